"""The plots and the table of a fit, in an MNE report."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from html import escape
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mne
import numpy as np

from mne_smoothsbl._inverse.operator import BandPowerInverse, SmoothSBLInverse
from mne_smoothsbl._postprocessing.methods_text import make_methods_text
from mne_smoothsbl._postprocessing.table import source_table
from mne_smoothsbl._utils.validation import Condition, check_type
from mne_smoothsbl.viz import _report_html, _report_text
from mne_smoothsbl.viz._diagnostics import plot_convergence, plot_fit
from mne_smoothsbl.viz._electrodes import find_scalp, plot_electrodes
from mne_smoothsbl.viz._explained import compute_explained_variances
from mne_smoothsbl.viz._page import CONDITION_DASHES
from mne_smoothsbl.viz._scene import check_plot_data
from mne_smoothsbl.viz._slices import find_mri
from mne_smoothsbl.viz._source_map import plot_source_map
from mne_smoothsbl.viz._sources import plot_sources
from mne_smoothsbl.viz._stability import INTERVAL_COLUMNS, check_stability
from mne_smoothsbl.viz._summary import plot_summary
from mne_smoothsbl.viz._time_courses import plot_time_courses

if TYPE_CHECKING:
    import pandas

# Report.add_figure shears an image unless its size in pixels is exactly an integer.
# With a power of two, the product of inches and DPI has no rounding error.
DPI = 128
ELEMENT_TITLES = (
    "Findings",
    "Cautions",
    "Summary",
    "Table",
    "Sources",
    "MRI slices",
    "Source map",
    "Time courses",
    "Fit",
    "Electrodes",
    "Convergence",
    "Methods",
)
CREDIBLE_SET_CAPTION = (
    "The dots are each source's credible set: the fewest positions that contain it "
    "with 90% probability. An arrow is the direction of positive current."
)


def add_to_report(
    report: mne.Report,
    evoked: Condition | Sequence[Condition],
    inverse: SmoothSBLInverse,
    forward: mne.Forward,
    *,
    title: str = "Smooth SBL",
    stability: pandas.DataFrame | None = None,
    atlas: str | Path | None = None,
    subjects_dir: str | Path | None = None,
    tags: Sequence[str] = ("source-estimate",),
    replace: bool = False,
) -> None:
    """Add a section to a report, with the findings, the table and the plots of a fit.

    The section opens with the findings in sentences and the :ref:`reasons for caution
    <report>`, and ends with the text of :func:`~mne_smoothsbl.make_methods_text`.
    It needs neither a display nor OpenGL, so it suits batch jobs.

    Parameters
    ----------
    report : mne.Report
        The report to which the section is added.
    evoked : mne.Evoked | mne.Epochs | list
        The response, or the conditions.
    inverse : SmoothSBLInverse
        The fitted inverse.
    forward : mne.Forward
        The forward of the fit.
    title : str
        The section's title.
    stability : pandas.DataFrame | None
        From :func:`~mne_smoothsbl.bootstrap_sources`, for the text, table and plots.
    atlas : str | path-like | None
        As in :func:`~mne_smoothsbl.source_table`.
    subjects_dir : path-like | None
        The FreeSurfer subjects directory, for MRI slices, the scalp, MNI coordinates
        and labels. None is the report's, or else MNE's ``SUBJECTS_DIR``.
    tags : tuple of str
        The tags by which the report filters its content.
    replace : bool
        Remove the content of any earlier section with this title.

    See Also
    --------
    plot_summary
    mne_smoothsbl.source_table

    Examples
    --------
    >>> report = mne.Report()
    >>> add_to_report(report, evoked, inverse, forward)
    >>> report.save("report.html")
    """
    import matplotlib.pyplot as plt

    check_type(report, mne.Report, "report", "mne.open_report")
    evokeds = check_plot_data(evoked, inverse)
    # A report copies MNE's configured directory, which need not contain the subject.
    if not subjects_dir and report.subjects_dir:
        is_configured = Path(report.subjects_dir) == mne.utils.get_subjects_dir(None)
        subjects_dir = None if is_configured else report.subjects_dir
    table = source_table(
        evokeds, inverse, forward, atlas=atlas, subjects_dir=subjects_dir
    )
    fractions, intervals = check_stability(stability, evokeds, inverse)
    table["stability"] = fractions[table.source]
    if not isinstance(inverse, BandPowerInverse):
        table[INTERVAL_COLUMNS] = intervals.reshape(-1, len(INTERVAL_COLUMNS))
    findings, cautions = _format_introduction(evokeds, inverse, table)

    # Report.remove selects by title and tags, not by section.
    section_tag = f"smoothsbl-{zlib.crc32(title.encode()):08x}"
    if replace:
        _remove_section(report, section_tag)
    tags = (tags, section_tag) if isinstance(tags, str) else (*tags, section_tag)
    options: dict[str, Any] = dict(section=title, tags=tags, replace=replace)
    report.add_html(findings, "Findings", **options)
    report.add_html(cautions, "Cautions", **options)
    figures = _iter_figures(evokeds, inverse, forward, stability, atlas, subjects_dir)
    # In interactive mode, a desktop would open a window for each figure.
    with plt.ioff(), plt.rc_context({"savefig.bbox": None}):
        for name, figure, caption in figures:
            figure.set_dpi(DPI)
            figure.set_size_inches(np.ceil(figure.get_size_inches() * DPI) / DPI)
            report.add_figure(figure, name, caption=caption, **options)
            plt.close(figure)
            if name == "Summary" and inverse.n_sources:
                report.add_html(_report_html.format_tables(table), "Table", **options)
    report.add_html(
        f"<p>{escape(make_methods_text(inverse))}</p>", "Methods", **options
    )


def _format_introduction(
    evokeds: Sequence[Any], inverse: SmoothSBLInverse, table: pandas.DataFrame
) -> tuple[str, str]:
    """Return the HTML of the findings and of the cautions."""
    names, explained, note = [], [], ""
    if not isinstance(inverse, BandPowerInverse):
        names = _report_text.name_conditions(evokeds)
        results = compute_explained_variances(evokeds, inverse)
        explained = list(zip(names, results, strict=True))
        if inverse.n_sources:
            note = (
                "The explained signal is a fraction of the whitened data, in which "
                "each channel is weighted by its noise; noise counts as unexplained."
            )
        if table.stability.isna().any():
            note += " Stability was not assessed: bootstrap_sources does that."
    findings = _report_html.format_findings(
        _report_text.describe_fit(inverse, explained),
        _report_text.describe_findings(table, names),
    )
    cautions = _report_text.iter_cautions(inverse, table, explained)
    return findings, _report_html.format_cautions(cautions, note)


def _iter_figures(
    evokeds: Sequence[Any],
    inverse: SmoothSBLInverse,
    forward: mne.Forward,
    stability: pandas.DataFrame | None,
    atlas: str | Path | None,
    subjects_dir: str | Path | None,
) -> Iterator[tuple[str, Any, str | None]]:
    """Yield the title, the figure and the caption of each plot, one at a time."""
    fit, is_band_power = (inverse, forward), isinstance(inverse, BandPowerInverse)
    options: dict[str, Any] = dict(stability=stability, show=False)
    anatomy: dict[str, Any] = dict(options, subjects_dir=subjects_dir)
    figure: Any
    limit = len(CONDITION_DASHES)
    caption = f"The first {limit} conditions." if len(evokeds) > limit else None
    yield (
        "Summary",
        plot_summary(evokeds[:limit], *fit, atlas=atlas, **anatomy),
        caption,
    )
    if inverse.n_sources:
        figure = plot_sources(evokeds, *fit, regions=True, mode="flat", **anatomy)
        yield "Sources", figure, CREDIBLE_SET_CAPTION
        has_cortex = "surface" in inverse.sources.space_kinds
        if has_cortex and find_mri(inverse.subject, subjects_dir):
            figure = plot_sources(evokeds, *fit, regions=True, mode="slices", **anatomy)
            yield "MRI slices", figure, CREDIBLE_SET_CAPTION
    yield (
        "Source map",
        plot_source_map(evokeds, *fit, **options),
        "The sources, and a distributed estimate of the rest, which includes noise."
        if inverse.n_sources
        else "A distributed estimate. It is never empty, so it may show only noise.",
    )
    if inverse.n_sources:
        yield "Time courses", plot_time_courses(evokeds, inverse, **options), None
    caption = (
        "A whitened power of 1 is the noise level. A residual well above its own "
        "baseline is activity that the sources do not explain."
    )
    fitted = evokeds[:1] if is_band_power else evokeds
    for number, item in enumerate(fitted, 1):
        name = f"Fit of condition {number}" if len(fitted) > 1 else "Fit"
        figure = plot_fit(item, inverse, show=False)
        yield name, figure, None if is_band_power else caption
    if "eeg" in inverse.sensors.ch_types and find_scalp(forward, subjects_dir):
        figure = plot_electrodes(forward, subjects_dir=subjects_dir, show=False)
        yield (
            "Electrodes",
            figure,
            "Check that the positions match those of the recording.",
        )
    yield (
        "Convergence",
        plot_convergence(inverse, show=False),
        "The log evidence is the log probability of the data under the model.",
    )


def _remove_section(report: mne.Report, section_tag: str) -> None:
    for name in ELEMENT_TITLES:
        report.remove(title=name, tags=[section_tag], remove_all=True)
    for number in count(1):
        name = f"Fit of condition {number}"
        if not report.remove(title=name, tags=[section_tag], remove_all=True):
            break
