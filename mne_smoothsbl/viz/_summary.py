"""One figure of a fit, for a paper."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mne
import numpy as np

from mne_smoothsbl._inverse.operator import BandPowerInverse, SmoothSBLInverse
from mne_smoothsbl._postprocessing.table import source_table
from mne_smoothsbl._preprocessing.band_power.segments import check_instance
from mne_smoothsbl._utils.validation import Condition, check_flag
from mne_smoothsbl.viz import _page, _style
from mne_smoothsbl.viz._band_power import (
    compute_band_amplitudes,
    compute_channel_changes,
)
from mne_smoothsbl.viz._curves import Curves, check_ci, compute_curves
from mne_smoothsbl.viz._explained import compute_explained_variances
from mne_smoothsbl.viz._figure import show_figure
from mne_smoothsbl.viz._scene import check_plot_data, make_scene
from mne_smoothsbl.viz._slices import find_mri, read_mri
from mne_smoothsbl.viz._stability import check_stability
from mne_smoothsbl.viz._topomaps import Topographies, compute_topographies, draw_topomap

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_summary(
    evoked: Condition | Sequence[Condition],
    inverse: SmoothSBLInverse,
    forward: mne.Forward,
    *,
    ci: float | bool | None = 0.95,
    regions: bool = False,
    stability: pandas.DataFrame | None = None,
    atlas: str | Path | None = None,
    subjects_dir: str | Path | None = None,
    width: float = 7.2,
    show: bool = True,
) -> Figure:
    """Plot the sources, their time courses and topographies, and the fit's quality.

    Part a has the views of :func:`plot_sources`, or for a volume its MRI slices. Part b
    has each source's location, peak, time course and field at its peak. Part c has the
    explained variance of the whitened data, and the largest residual. The text is 7
    points at any ``width``, and remains editable in PDF, EPS and SVG files.

    For a band power inverse, the time courses are RMS moments in the band, and part c
    compares each channel's predicted and measured change in power.

    Parameters
    ----------
    evoked : mne.Evoked | mne.Epochs | list
        The response, or up to eight conditions, which differ by line style.
    inverse : SmoothSBLInverse
        The fitted inverse.
    forward : mne.Forward
        The forward of the fit.
    ci : float | bool | None
        As in :func:`plot_time_courses`.
    regions : bool
        Also mark each source's 90% credible set.
    stability : pandas.DataFrame | None
        From :func:`~mne_smoothsbl.bootstrap_sources`. It adds each source's stability,
        and a box that spans the 90% intervals of its peak's latency and moment.
    atlas : str | path-like | None
        As in :func:`~mne_smoothsbl.source_table`.
    subjects_dir : path-like | None
        The FreeSurfer subjects directory, for MNI coordinates, labels and slices. None
        is MNE's ``SUBJECTS_DIR``.
    width : float
        The figure's width in inches, from 3 to 20. The default spans two columns of a
        journal, and 3.5 spans one.
    show : bool
        Show the figure.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure.

    See Also
    --------
    plot_group_sources : The same layout for several subjects.
    add_to_report

    Examples
    --------
    >>> plot_summary(evoked, inverse, forward, width=3.5).savefig("figure_1.pdf")
    """
    from matplotlib import rc_context

    evokeds, level = check_plot_data(evoked, inverse), check_ci(ci)
    width = _page.check_page(width, len(evokeds), "evoked")
    check_flag(regions, "regions")
    scene = make_scene(evokeds, inverse, forward, stability=stability, regions=regions)
    locations = _page.describe_locations(
        source_table(
            evokeds, inverse, atlas=atlas, subjects_dir=subjects_dir, smooth=False
        )
    )
    mri_path = None if scene.surfaces else find_mri(inverse.subject, subjects_dir)
    mri = read_mri(mri_path, scene) if mri_path else None
    by_type, map_titles = compute_topographies(evokeds, inverse)
    if "mag" in by_type:  # its field is signed, unlike that of the gradiometer pairs
        by_type.pop("grad", None)
    maps = list(by_type.values())
    conditions, axis_labels, keys = _compute_conditions(
        evokeds, inverse, level, stability
    )

    with rc_context(_page.PAGE_PARAMS):
        page = _page.Page(width, inverse.n_sources, extra_count=1)
        if mri is None:
            page.add_views(scene)
        elif not inverse.n_sources:
            page.add_slices(mri, None)
        for index, header in enumerate(zip(locations, scene.captions, strict=True)):
            if mri is not None:
                page.add_slices(mri, index)
            map_axes = page.add_source(
                index, header, conditions, axis_labels, len(maps)
            )
            for ax, item in zip(map_axes, maps, strict=True):
                draw_topomap(ax, item, index)
        if isinstance(inverse, BandPowerInverse):
            map_axes = _add_channel_changes(page, inverse, list(by_type))
        else:
            map_axes = _add_explained_variance(page, evokeds, inverse, len(maps))
        _add_residual_maps(map_axes, maps, map_titles[-1].partition("\n")[0])
        page.keys += keys if inverse.n_sources else []
        if maps and inverse.n_sources:
            names = " and ".join(
                m.name if m.name.isupper() else m.name.lower() for m in maps
            )
            page.keys.append(f"maps: {names}, on the residual's color scale")
        page.add_footer([curves.label for curves in conditions])
    return show_figure(page.figure, show)


def _compute_conditions(
    evokeds: Sequence[Any], inverse: SmoothSBLInverse, level: float, stability: Any
) -> tuple[list[Curves], _page.AxisLabels, list[str]]:
    """Return the time courses, their axis labels and the explanations of symbols."""
    if isinstance(inverse, BandPowerInverse):
        conditions = []
        for index, item in enumerate(evokeds):
            times, rms = compute_band_amplitudes(
                check_instance(item, "evoked"), inverse
            )
            name = f", evoked[{index}]" if len(evokeds) > 1 else ""
            label = f"{inverse.fmin:g} to {inverse.fmax:g} Hz{name}"
            conditions.append(Curves(label, times, 1e9 * rms))
        return conditions, _page.AxisLabels("Time (s)", "RMS"), []
    intervals = check_stability(stability, evokeds, inverse).intervals
    keys = [f"band: {100 * level:g}% credible interval"] if level else []
    if len(evokeds) > 1:
        keys.append("peak: the largest of all conditions")
    if np.isfinite(intervals).any():
        keys.append("box: 90% bootstrap intervals of the peak")
    conditions = compute_curves(evokeds, inverse, level, intervals)
    return conditions, _page.AxisLabels(), keys


def _add_explained_variance(
    page: _page.Page,
    evokeds: Sequence[mne.Evoked],
    inverse: SmoothSBLInverse,
    map_count: int,
) -> list[Axes]:
    """Add the explained variance over time; return the axes for the residual."""
    results = compute_explained_variances(evokeds, inverse)
    peaks = [f"{result.peak_fraction:.0%}" for result in results]
    subtitle = f"{', '.join(peaks)} at the peak"
    if len(results) == 1:
        subtitle += f", {_style.format_number(results[0].peak_latency_ms)} ms"
    subtitle = subtitle if inverse.n_sources else _style.NO_SOURCES
    ax, map_axes, _ = page.add_panel(
        "Explained variance",
        subtitle,
        map_count,
        True,
        _page.AxisLabels(y_name="Explained", y_unit="%"),
    )
    for condition, (evoked, result) in enumerate(zip(evokeds, results, strict=True)):
        ax.plot(
            1e3 * evoked.times,
            100 * result.fractions,
            marker=_style.get_point_marker(evoked.times),
            **_page.get_condition_style(condition, _page.NEUTRAL_COLOR),
        )
    ax.set(ylim=(0, 100), gid="explained")
    ax.set_yticks([0, 50, 100])
    return map_axes


def _add_channel_changes(
    page: _page.Page, inverse: BandPowerInverse, ch_types: list[str]
) -> list[Axes]:
    """Add the predicted against the measured change of one channel type's power."""
    ch_type = (ch_types or inverse.sensors.ch_types)[0]
    name, _, scale = _style.CHANNEL_UNITS[ch_type]
    subtitle = f"{name} ({_style.POWER_UNITS[ch_type]})"
    subtitle = subtitle if inverse.n_sources else _style.NO_SOURCES
    title = "Change in channel power"
    ax, map_axes, _ = page.add_panel(
        title,
        subtitle,
        len(ch_types),
        True,
        _page.AxisLabels("Measured", "Predicted", ""),
    )
    is_type = np.array(inverse.sensors.ch_types) == ch_type
    measured, predicted, _ = compute_channel_changes(inverse)
    x, y = scale**2 * measured[is_type], scale**2 * predicted[is_type]
    ax.plot([x.min(), x.max()], [x.min(), x.max()], color="0.75", lw=0.5)
    ax.plot(x, y, ".", ms=3, color=_page.NEUTRAL_COLOR)
    ax.margins(x=0.04)
    return map_axes


def _add_residual_maps(
    axes: Sequence[Axes], maps: Sequence[Topographies], latency: str
) -> None:
    """Draw the residual, and the color bars that all the maps share."""
    for ax, item in zip(axes, maps, strict=True):
        image = draw_topomap(ax, item, -1)
        bar = ax.inset_axes((0.14, -0.1, 0.72, 0.06))
        ax.figure.colorbar(image, cax=bar, orientation="horizontal")
        low, high = item.limits
        # The largest number with one significant digit that is on the scale.
        step = 10 ** np.floor(np.log10(high))
        tick = step * (high // step)
        bar.set_xticks([-tick if low else 0, tick])
        bar.tick_params(labelsize=_page.FONT_SIZE - 1, length=1.5, width=0.5, pad=1)
        bar.set_xlabel(item.unit, labelpad=0.5, size=_page.FONT_SIZE - 1)
        ax.set_title(f"Residual\n{latency}".strip(), size=_page.FONT_SIZE, pad=1)
