"""The HTML of a report's findings, cautions and tables."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mne_smoothsbl.viz._style import format_moment, format_number, get_number_style

if TYPE_CHECKING:
    import pandas

# The last rule hides the tag by which ``replace=True`` finds a section's content.
STYLE = """<style>
.smoothsbl-number {display: inline-block; flex: none; min-width: 1.6em;
  border-radius: .3em; font-weight: bold; text-align: center}
.smoothsbl-table {font-size: .8rem; font-variant-numeric: tabular-nums}
.smoothsbl-table th {vertical-align: bottom}
.smoothsbl-table th, .smoothsbl-table td {padding-right: .7em !important}
.smoothsbl-table td {white-space: nowrap}
.smoothsbl-table td.smoothsbl-text {white-space: normal; overflow-wrap: anywhere;
  min-width: 11em}
.badge[data-mne-tag^="smoothsbl-"] {display: none}
</style>"""


class Column(NamedTuple):
    """A column of the report, which shows one or more of the source table's."""

    heading: str
    names: Sequence[str]
    template: str = "{}"
    decimals: int | None = 0  # None is the format of a moment
    definition: str = ""


def _name_axes(template: str) -> list[str]:
    return [template.format(axis) for axis in "xyz"]


POINT, INTERVAL = "{}, {}, {}", "{} to {}"
LOCATION_COLUMNS = (
    Column("Side", ["hemisphere"], definition="Left (lh) or right (rh) hemisphere."),
    Column(
        "Region",
        ["label"],
        definition="The label in the atlas; empty if there is none.",
    ),
    Column(
        "P(region)",
        ["label_probability"],
        decimals=2,
        definition="The probability that the source is in that region.",
    ),
    Column(
        "MNI (mm)",
        _name_axes("mni_{}_mm"),
        POINT,
        definition="x (right), y (anterior) and z (superior) in the standard brain.",
    ),
    Column(
        "Head (mm)",
        _name_axes("head_{}_mm"),
        POINT,
        definition="The same axes in the frame of the ears and the nasion.",
    ),
    Column("Vertex", ["vertex"]),
    Column(
        "Radius (mm)",
        ["location_radius_mm"],
        definition="The source is within this distance with 90% probability.",
    ),
    Column(
        "Area (cm²)",
        ["area_cm2", "area_low_cm2", "area_high_cm2"],
        "{} ({}–{})",
        1,
        "The extent of the active cortex, and its 90% interval.",
    ),
    Column(
        "Evidence (nats)",
        ["evidence_added_nats"],
        definition="How much more probable the data are with this source than without "
        "it, as a natural logarithm: 3 nats is a factor of 20. The search tries "
        "thousands of positions, so this is not a significance test.",
    ),
    Column(
        "Stability",
        ["stability"],
        decimals=2,
        definition="The fraction of fits to resampled trials that have a source within "
        "20 mm of this one.",
    ),
)
ACTIVITY_COLUMNS = (
    Column("Condition", ["condition"]),
    Column(
        "Orientation",
        _name_axes("ori_{}"),
        POINT,
        2,
        "The direction of positive current, as a unit vector in the head frame.",
    ),
    Column(
        "Peak (nAm)",
        ["peak_nAm"],
        decimals=None,
        definition="The largest current dipole moment in the fitted window, in "
        "nanoampere-meters. It is negative against the orientation.",
    ),
    Column(
        "Peak, 90% (nAm)",
        ["peak_low_nAm", "peak_high_nAm"],
        INTERVAL,
        None,
        "The interval of the peak over resampled trials; likewise for its latency.",
    ),
    Column(
        "Activity z",
        ["activity_z"],
        decimals=1,
        definition="The peak over the SD of noise and of leakage from other sources.",
    ),
    Column("Latency (ms)", ["peak_latency_ms"]),
    Column(
        "Latency, 90% (ms)", ["peak_latency_low_ms", "peak_latency_high_ms"], INTERVAL
    ),
    Column(
        "Onset (ms)",
        ["onset_ms"],
        definition="The last time before the peak at which the moment is 20% of it.",
    ),
    Column("Mean (nAm)", ["mean_nAm"], decimals=None),
    Column(
        "Power change (dB)",
        ["power_change_db"],
        decimals=1,
        definition="The active over the control power: 3 dB is a factor of 2.",
    ),
    Column(
        "Active (nAm)",
        ["active_rms_nAm"],
        decimals=None,
        definition="The root mean square current dipole moment in the band, in "
        "nanoampere-meters; likewise for the control.",
    ),
    Column("Control (nAm)", ["control_rms_nAm"], decimals=None),
)


def format_findings(summary: str, sentences: Sequence[str]) -> str:
    """Return a paragraph, and a list with each source's number in its color."""
    items = "".join(
        f'<li class="d-flex align-items-baseline gap-2 mb-1">'
        f"{_format_source_number(index)}<span>{escape(sentence)}</span></li>"
        for index, sentence in enumerate(sentences)
    )
    lead = f'<p class="fs-5">{escape(summary)}</p>'
    return f'{STYLE}{lead}<ul class="list-unstyled mb-0">{items}</ul>'


def format_cautions(cautions: Iterable[tuple[str, str]], note: str) -> str:
    """Return a highlighted list of headings and texts, followed by ``note``."""
    items = "".join(
        f"<li><strong>{escape(heading)}.</strong> {escape(text)}</li>"
        for heading, text in cautions
    )
    html = "<p>No diagnostic is outside its limit.</p>"
    if items:
        html = f'<div class="alert alert-warning"><ul class="mb-0">{items}</ul></div>'
    return f'{html}<p class="small text-muted mb-0">{escape(note)}</p>'


def format_tables(table: pandas.DataFrame) -> str:
    """Return the sources' locations and their activity, with the terms' definitions."""
    locations = _format_table(table.drop_duplicates("source"), LOCATION_COLUMNS)
    return locations + _format_table(table, ACTIVITY_COLUMNS)


def _format_table(table: pandas.DataFrame, columns: Sequence[Column]) -> str:
    """Return those of ``columns`` that have a value; the region is always shown."""
    columns = [
        column
        for column in columns
        if column.names[0] == "label"
        or (column.names[0] in table and table[column.names[0]].notna().any())
    ]
    headings = "".join(f"<th>{column.heading}</th>" for column in columns)
    rows = "".join(
        f"<tr><td>{_format_source_number(row['source'])}</td>"
        f"{''.join(_format_cell(row, column) for column in columns)}</tr>"
        for row in table.to_dict("records")
    )
    definitions = "".join(
        f'<dt class="col-2">{column.heading}</dt>'
        f'<dd class="col-10 mb-0">{escape(column.definition)}</dd>'
        for column in columns
        if column.definition
    )
    return (
        '<div class="table-responsive"><table class="table table-sm smoothsbl-table">'
        f"<thead><tr><th>Source</th>{headings}</tr></thead><tbody>{rows}</tbody>"
        f'</table></div><dl class="row small text-muted mb-4">{definitions}</dl>'
    )


def _format_cell(row: dict[str, Any], column: Column) -> str:
    values = [row[name] for name in column.names]
    if isinstance(values[0], str):
        attribute = ' class="smoothsbl-text"' * (column.names[0] != "hemisphere")
        return f"<td{attribute}>{escape(values[0])}</td>"
    if values[0] is None or np.isnan(values[0]):
        return "<td></td>"
    decimals = column.decimals
    texts = [
        format_moment(value) if decimals is None else format_number(value, decimals)
        for value in values
    ]
    return f"<td>{column.template.format(*texts)}</td>"


def _format_source_number(index: int) -> str:
    style = get_number_style(index)
    colors = f"color: {style['color']}; background: {style['bbox']['fc']}"
    return f'<span class="smoothsbl-number" style="{colors}">{index}</span>'
