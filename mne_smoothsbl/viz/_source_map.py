"""The plot of the dense source map, with the numbered sources."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import mne
import numpy as np

from mne_smoothsbl._inverse.operator import BandPowerInverse, SmoothSBLInverse
from mne_smoothsbl._postprocessing.peaks import get_measurement_window
from mne_smoothsbl._postprocessing.source_map import compute_source_map
from mne_smoothsbl._utils.logging import shorten_comment
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import Condition
from mne_smoothsbl.viz import _views
from mne_smoothsbl.viz._figure import show_figure
from mne_smoothsbl.viz._projection import (
    STANDARD_VIEWS,
    VIEWS,
    check_views,
    find_visible_points,
    select_views,
)
from mne_smoothsbl.viz._scene import check_plot_data, make_scene
from mne_smoothsbl.viz._style import format_number

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CORTEX_VIEWS = ("left_lateral", "right_lateral", "left_medial", "right_medial")
MIN_PERCENTILE, MAX_RATIO = 90, 100  # limit the logarithmic color scale
MAX_POINT_RADIUS = 10.0  # mm


def plot_source_map(
    evoked: Condition | Sequence[Condition],
    inverse: SmoothSBLInverse,
    forward: mne.Forward,
    *,
    tmin: float | None = None,
    tmax: float | None = None,
    views: str | Sequence[str] = "auto",
    stability: pandas.DataFrame | None = None,
    show: bool = True,
) -> Figure:
    """Plot the dense map of :func:`~mne_smoothsbl.compute_source_map`, and the sources.

    Each vertex has its peak magnitude in the window. The scale is logarithmic, since
    the distributed part is much weaker than the sources. It starts at the 90th
    percentile, or at 1% of the maximum if that is higher. A view shows the largest
    value along the line of sight among the vertices near its surface, so activity in a
    sulcus is visible.

    For a band power inverse, the map is the change in decibels, on a linear scale.

    Parameters
    ----------
    evoked : mne.Evoked | mne.Epochs | list
        The response. Of several conditions, each vertex's largest peak is shown.
    inverse : SmoothSBLInverse
        The fitted inverse.
    forward : mne.Forward
        The forward of the fit.
    tmin, tmax : float | None
        The window, in seconds. None is that end of the fitted window.
    views : str | list of str
        As in :func:`plot_sources`. On a cortex, "auto" is the lateral and medial views,
        and the others that are needed to show each source.
    stability : pandas.DataFrame | None
        As in :func:`plot_sources`.
    show : bool
        Show the figure.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure.

    See Also
    --------
    plot_sources
    mne_smoothsbl.compute_source_map

    Examples
    --------
    >>> plot_source_map(evoked, inverse, forward, tmin=0.07, tmax=0.13)
    """
    from matplotlib.ticker import LogLocator
    from scipy.spatial import KDTree

    evokeds, names = check_plot_data(evoked, inverse), check_views(views)
    scene = make_scene(evokeds, inverse, forward, stability=stability, patches=False)
    values, label, colors = _compute_map(evokeds, inverse, forward, tmin, tmax)
    required = CORTEX_VIEWS if scene.surfaces else STANDARD_VIEWS
    names = names or select_views(scene, required)
    column_count = 2 if len(names) == len(CORTEX_VIEWS) else 3
    extra_height = _views.get_legend_height(scene) + 0.3
    figure, axes = _views.make_view_axes(scene, names, None, extra_height, column_count)
    is_visible = find_visible_points(scene, np.arange(len(scene.grid)))
    spacings = KDTree(scene.grid).query(scene.grid, 2)[0][:, 1]
    radius = 0.75 * np.quantile(spacings.clip(max=MAX_POINT_RADIUS), 0.9)
    for ax, name in zip(axes, names, strict=True):
        points = scene.grid[is_visible[name]] @ VIEWS[name].rotation[:, :2]
        _draw_projection(ax, points, values[is_visible[name]], radius, colors)
    keys = _views.draw_sources(axes, scene, names)
    options: Any = dict(location="top", shrink=0.4, aspect=30, pad=0.03, format="{x:g}")
    colorbar = figure.colorbar(colors, ax=axes, **options)
    colorbar.set_label(label, parse_math=False)
    if colors.norm.vmin > 0:
        colorbar.set_ticks(LogLocator(subs=(1, 2, 5)))
        colorbar.minorticks_off()
    _views.add_source_legend(figure, scene, keys)
    return show_figure(figure, show)


def _compute_map(
    evokeds: Sequence[Any],
    inverse: SmoothSBLInverse,
    forward: mne.Forward,
    tmin: float | None,
    tmax: float | None,
) -> tuple[Array, str, Any]:
    """Return each vertex's value, their label, and the color mapping."""
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import CenteredNorm, LogNorm

    if isinstance(inverse, BandPowerInverse):
        if tmin is not None or tmax is not None:
            raise ValueError(
                f"tmin ({tmin}) and tmax ({tmax}) must be None for a BandPowerInverse, "
                "whose map has one time point."
            )
        change: Any = compute_source_map(evokeds, inverse, forward)
        label = f"Change in power, {inverse.fmin:g} to {inverse.fmax:g} Hz (dB)"
        norm = CenteredNorm(halfrange=max(np.abs(change.data).max(), 1))
        return change.data[:, 0], label, ScalarMappable(norm, "RdBu_r")
    values = np.zeros(forward["nsource"])
    for evoked in evokeds:  # one at a time, since each map is large
        window = get_measurement_window(evoked, inverse, tmin, tmax)
        stc: Any = compute_source_map(evoked, inverse, forward)
        values = np.maximum(values, 1e9 * np.abs(stc.data[:, window]).max(axis=1))
    start, stop = map(format_number, 1e3 * evoked.times[window][[0, -1]])
    name = shorten_comment(evoked) if len(evokeds) == 1 else "All conditions"
    label = f"{name}: peak" if name else "Peak"
    label += f" moment per vertex, {start} to {stop} ms (nAm)"
    vmax = values.max() or 1.0
    vmin = np.clip(np.percentile(values, MIN_PERCENTILE), vmax / MAX_RATIO, vmax / 2)
    return values, label, ScalarMappable(LogNorm(vmin, vmax), "inferno_r")


def _draw_projection(
    ax: Axes, points: Array, values: Array, radius: float, colors: Any
) -> None:
    """Draw the value of largest magnitude within ``radius`` of each 1 mm pixel."""
    from scipy.ndimage import gaussian_filter, maximum_filter

    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    columns, rows = (points - (left, bottom)).astype(int).T
    shape = int(top - bottom) + 1, int(right - left) + 1
    offsets = np.arange(-int(radius), int(radius) + 1)
    footprint = np.hypot(offsets, offsets[:, None]) <= radius
    extrema = np.zeros((2, *shape))
    for image, signed in zip(extrema, (values, -values), strict=True):
        np.maximum.at(image, (rows, columns), signed)
        image[:] = maximum_filter(image, footprint=footprint)
    image = np.where(extrema[0] >= extrema[1], extrema[0], -extrema[1])
    # The color is interpolated, so that a logarithmic scale does not widen a peak.
    zero = 0.5 if colors.norm.vmin < 0 else 0.0
    levels = np.ma.filled(colors.norm(image), zero).clip(0, 1)
    levels = gaussian_filter(levels, radius / 4)
    rgba = colors.cmap(levels)
    rgba[..., 3] = 0.85 * (np.abs(levels - zero) / (1 - zero) / 0.2).clip(max=1)
    extent = left, left + shape[1], bottom, bottom + shape[0]
    ax.imshow(rgba, extent=extent, origin="lower", interpolation="bilinear", gid="map")
    ax.set(xlim=(left, right), ylim=(bottom, top))
