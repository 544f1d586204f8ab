"""The sensor topographies of the sources and of the residual."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import mne
import numpy as np

from mne_smoothsbl._inverse.evoked_solution import apply_to_evokeds
from mne_smoothsbl._inverse.operator import BandPowerInverse, SmoothSBLInverse
from mne_smoothsbl._postprocessing.peaks import get_measurement_window
from mne_smoothsbl._utils.logging import shorten_comment
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import Condition
from mne_smoothsbl.viz import _style
from mne_smoothsbl.viz._band_power import compute_channel_changes, format_changes
from mne_smoothsbl.viz._explained import remove_offsets
from mne_smoothsbl.viz._figure import add_axes, make_figure, show_figure
from mne_smoothsbl.viz._scene import check_plot_data, find_largest_peaks
from mne_smoothsbl.viz._sensor_layout import (
    HEAD_RADIUS,
    MIN_POSITION_COUNT,
    make_sensor_layout,
)
from mne_smoothsbl.viz._stability import check_stability

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_COLUMNS = 7
MAP_SIZE, LABEL_WIDTH, COLORBAR_WIDTH = 1.3, 0.4, 0.9  # inches


class Topographies(NamedTuple):
    """The maps of one channel type: each source's, and last the residual's."""

    name: str
    unit: str
    positions: Array  # (n_positions, 2)
    values: Array  # (n_sources + 1, n_positions), in ``unit``
    limits: tuple[float, float]


def plot_source_topomaps(
    evoked: Condition | Sequence[Condition],
    inverse: SmoothSBLInverse,
    *,
    stability: pandas.DataFrame | None = None,
    show: bool = True,
) -> Figure:
    """Plot each source's sensor topography beside the residual's.

    A source's map is the field that it contributes at its peak. The residual is shown
    where its whitened power is largest in the fitted window. Each channel type has one
    color scale, so a residual that is as strong as a source, and dipolar, suggests a
    missing source. Sensors at one position, such as a pair of planar gradiometers,
    are combined to their root mean square.

    For a band power inverse, the maps are of the change in power.

    Parameters
    ----------
    evoked : mne.Evoked | mne.Epochs | list
        The response. Of several conditions, each map is from that of its largest
        value. Electrodes with no position need names of the 10-05 system.
    inverse : SmoothSBLInverse
        The fitted inverse.
    stability : pandas.DataFrame | None
        From :func:`~mne_smoothsbl.bootstrap_sources`, for the titles.
    show : bool
        Show the figure.

    Returns
    -------
    figure : matplotlib.figure.Figure
        A row for each channel type, and a column for each source and the residual.

    See Also
    --------
    plot_fit : The residual over time.
    plot_summary

    Examples
    --------
    >>> plot_source_topomaps(evoked, inverse).savefig("topographies.pdf")
    """
    evokeds = check_plot_data(evoked, inverse)
    fractions = check_stability(stability, evokeds, inverse).fractions
    by_type, titles = compute_topographies(evokeds, inverse)
    if not by_type:
        raise ValueError(
            f"evoked has fewer than {MIN_POSITION_COUNT} fitted channels of one type "
            "with a position. Set a montage, or use plot_fit."
        )
    for index in np.flatnonzero(np.isfinite(fractions)).tolist():
        titles[index] += f"\nstability {fractions[index]:.0%}"
    return show_figure(_draw_grid(list(by_type.values()), titles), show)


def _draw_grid(rows: list[Topographies], titles: list[str]) -> Figure:
    """Draw the maps in blocks of at most ``MAX_COLUMNS`` columns."""
    block_count = -(-len(titles) // MAX_COLUMNS)
    column_count = -(-len(titles) // block_count)
    title_height = 0.35 + 0.16 * max(title.count("\n") + 1 for title in titles)
    block_height = title_height + MAP_SIZE * len(rows) + 0.1
    width = LABEL_WIDTH + MAP_SIZE * column_count + COLORBAR_WIDTH
    figure = make_figure((width, block_count * block_height), layout="none")
    for index, title in enumerate(titles):
        block, column = divmod(index, column_count)
        for row, maps in enumerate(rows):
            left = LABEL_WIDTH + MAP_SIZE * column
            top = block * block_height + title_height + MAP_SIZE * row
            ax = add_axes(figure, left + 0.04, top, MAP_SIZE - 0.08, MAP_SIZE - 0.08)
            image = draw_topomap(ax, maps, index)
            if column == 0:
                ax.set_ylabel(maps.name)
                left = width - COLORBAR_WIDTH + 0.1
                bar = add_axes(figure, left, top + 0.2, 0.08, MAP_SIZE - 0.45)
                figure.colorbar(image, cax=bar)
                bar.set_title(maps.unit, size="small", loc="left")
                bar.tick_params(labelsize="small")
            if row == 0:
                ax.set_title(title, size="small", pad=3, parse_math=False)
                text = "Residual"
                style: dict[str, Any] = dict(ha="center", va="center_baseline")
                if index < len(titles) - 1:
                    text, style = str(index), _style.get_number_style(index)
                y = 1 + (title_height - 0.17) / (MAP_SIZE - 0.08)
                ax.text(0.5, y, text, transform=ax.transAxes, **style)
    return figure


def draw_topomap(ax: Axes, maps: Topographies, index: int) -> Any:
    """Draw the map of source ``index``, or for -1 the residual's; return the image."""
    values = maps.values[index]
    # The contours are relative to each map, so that a weak source's shape is visible.
    levels = np.abs(values).max() * np.array([-5, -3, -1, 1, 3, 5]) / 6
    image, contours = mne.viz.plot_topomap(
        values,
        maps.positions,
        axes=ax,
        vlim=maps.limits,
        cmap="RdBu_r" if maps.limits[0] else "Reds",
        contours=levels if np.ptp(values) else 0,
        sensors=False,
        sphere=HEAD_RADIUS,
        show=False,
    )
    for line in ax.lines:
        line.set_linewidth(0.6)
    if contours is not None:
        contours.set_linewidth(0.3)
    return image


def compute_topographies(
    evokeds: Sequence[Any], inverse: SmoothSBLInverse
) -> tuple[dict[str, Topographies], list[str]]:
    """Return the maps of each channel type that has positions, and the maps' titles."""
    if is_power := isinstance(inverse, BandPowerInverse):
        fields, titles = _compute_power_changes(inverse)
    else:
        fields, titles = _compute_peak_fields(evokeds, inverse)
    by_type = {}
    for ch_type, (name, unit, scale) in _style.CHANNEL_UNITS.items():
        picks = np.flatnonzero(np.array(inverse.sensors.ch_types) == ch_type)
        names = [inverse.sensors.ch_names[pick] for pick in picks]
        layout = names and make_sensor_layout(evokeds[0].info, names, ch_type)
        if not layout:
            continue
        positions, groups = layout
        values, is_rms = scale * fields[:, picks], False
        if is_power:
            values, unit = scale * values @ groups, _style.POWER_UNITS[ch_type]
        elif is_rms := ch_type == "grad" or groups.max(axis=0).min() < 1:
            values = np.sqrt(values**2 @ groups)
        else:
            values = values @ groups
        limit = np.abs(values).max() or 1.0
        limits = (0.0 if is_rms else -limit, limit)
        by_type[ch_type] = Topographies(name, unit, positions, values, limits)
    return by_type, titles


def _compute_peak_fields(
    evokeds: Sequence[mne.Evoked], inverse: SmoothSBLInverse
) -> tuple[Array, list[str]]:
    """Return the sources' and the residual's fields, (n_sources + 1, n_channels)."""
    sensors, n_orient = inverse.sensors, inverse.sources.n_orient
    _, samples, conditions = find_largest_peaks(evokeds, inverse)
    solutions, fields = apply_to_evokeds(remove_offsets(evokeds, inverse), inverse), []
    peaks = list(zip(conditions, samples, strict=True))
    for source, (condition, sample) in enumerate(peaks):
        columns = np.s_[source * n_orient : (source + 1) * n_orient]
        coef = solutions[condition].coef[columns, sample]
        fields.append(inverse.gain_unwhitened[:, columns] @ coef)
    candidates = []
    for condition, (evoked, _, data, coef) in enumerate(solutions):
        window = get_measurement_window(evoked, inverse, None, None)
        residual = sensors.apply_projection(data) - inverse.gain_unwhitened @ coef
        power = evoked.nave * np.sum((sensors.whitener @ residual[:, window]) ** 2, 0)
        sample = window.start + power.argmax()
        candidates.append((power.max(), (condition, sample), residual[:, sample]))
    _, peak, field = max(candidates, key=lambda candidate: candidate[0])
    titles = []
    for condition, sample in [*peaks, peak]:
        evoked = evokeds[condition]
        name = f"\n{shorten_comment(evoked, 20)}" if len(evokeds) > 1 else ""
        titles.append(f"{_style.format_number(1e3 * evoked.times[sample])} ms{name}")
    return np.array([*fields, field]), titles


def _compute_power_changes(inverse: BandPowerInverse) -> tuple[Array, list[str]]:
    """Return each source's change in channel power, and the unexplained change."""
    measured, predicted, by_source = compute_channel_changes(inverse)
    return np.vstack([by_source, measured - predicted]), [*format_changes(inverse), ""]
