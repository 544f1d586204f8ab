"""The strongest sources of many fits, on one brain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import mne
import numpy as np
from mne.transforms import apply_trans
from scipy.spatial.distance import cdist

from mne_smoothsbl._inverse.evoked_solution import check_inverse
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._uncertainty.location import check_fitted_forward
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import Condition, check_forward, check_number
from mne_smoothsbl.viz._figure import show_figure
from mne_smoothsbl.viz._projection import STANDARD_VIEWS, VIEWS
from mne_smoothsbl.viz._scene import (
    LEFT,
    RIGHT,
    check_fit_lists,
    check_plot_data,
    describe_sources,
    make_anatomy_scene,
)
from mne_smoothsbl.viz._style import get_color
from mne_smoothsbl.viz._views import make_view_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MIN_CLUSTER_SIZE = 3
MAX_RADIUS = 0.2  # meters; a larger value is probably in millimeters
OUTLIER_COLOR = "0.15"
ARROW_LENGTH = 12.0  # mm


def plot_source_clusters(
    evokeds: Sequence[Condition | Sequence[Condition]],
    inverses: Sequence[SmoothSBLInverse],
    forward: mne.Forward,
    *,
    radius: float = 0.02,
    axes: Any = None,
    show: bool = True,
) -> Figure:
    """Plot the strongest source of each of many fits, such as spikes, on one brain.

    The strongest source has the largest peak moment in the fitted window. A cluster is
    at least three such sources within ``radius`` of one of them. The others are
    outliers, which are labeled with their index in ``inverses``. A marker's area
    increases with the number of fits at its vertex, and each line is one fit's
    orientation.

    Parameters
    ----------
    evokeds : list
        The data of each fit.
    inverses : list of SmoothSBLInverse
        The fits, as from :func:`~mne_smoothsbl.fit_many`. The legend counts those
        with no source.
    forward : mne.Forward
        A forward with the source space and the co-registration of all the fits.
    radius : float
        The radius of a cluster, in meters.
    axes : array-like of matplotlib.axes.Axes | None
        Three axes, for the views from the left, from above and from the right. None
        makes a new figure.
    show : bool
        Show the figure.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The three views.

    See Also
    --------
    plot_sources : All the sources of one fit, with their patches.
    mne_smoothsbl.fit_many

    Examples
    --------
    >>> spikes = list(epochs.iter_evoked(copy=True))
    >>> inverses = fit_many(spikes, forward, cov, tmin=-0.03, tmax=0)
    >>> plot_source_clusters(spikes, inverses, forward).savefig("spikes.pdf")
    """
    check_fit_lists(evokeds, inverses, "evokeds", 1, "fit_many")
    check_forward(forward)
    radius = check_number(radius, "radius", high=MAX_RADIUS, above=True)
    for inverse in inverses:
        check_inverse(inverse)
        check_fitted_forward(forward, inverse)
    scene = make_anatomy_scene(forward, inverses[0].subject)
    to_frame = scene.from_head
    indices = np.flatnonzero([inverse.n_sources for inverse in inverses])
    positions, orientations = np.zeros((2, len(indices), 3))
    for row, index in enumerate(indices.tolist()):
        inverse = inverses[index]
        peaks = describe_sources(check_plot_data(evokeds[index], inverse), inverse)[0]
        positions[row] = inverse.positions[peaks.argmax()]
        orientations[row] = inverse.orientations[peaks.argmax()]
    labels = find_clusters(positions, radius)
    positions = 1e3 * apply_trans(to_frame, positions)
    tips = positions + ARROW_LENGTH * apply_trans(to_frame, orientations, move=False)

    legend_height = 0.3 * (labels.max(initial=0) // 4 + 1)
    figure, view_axes = make_view_axes(scene, STANDARD_VIEWS, axes, legend_height)
    for ax, name in zip(view_axes, STANDARD_VIEWS, strict=True):
        mask = np.isin(np.where(positions[:, 0] < 0, LEFT, RIGHT), VIEWS[name].sides)
        segments = np.stack([positions[mask], tips[mask]], axis=1)
        segments = segments @ VIEWS[name].rotation[:, :2]
        _draw_fits(ax, segments, labels[mask], indices[mask])
    if axes is None:
        _add_legend(figure, labels, len(inverses))
    return show_figure(figure, show)


def find_clusters(positions: Array, radius: float) -> Array:
    """Return each position's cluster, in order of decreasing size; -1 is an outlier."""
    is_neighbor = cdist(positions, positions) <= radius
    labels = np.full(len(positions), -1)
    while is_neighbor.sum(axis=1).max(initial=0) >= MIN_CLUSTER_SIZE:
        members = np.flatnonzero(is_neighbor[is_neighbor.sum(axis=1).argmax()])
        labels[members] = labels.max() + 1
        is_neighbor[members] = is_neighbor[:, members] = False
    return labels


def _get_cluster_color(label: int) -> str:
    return get_color(label) if label >= 0 else OUTLIER_COLOR


def _draw_fits(ax: Axes, segments: Array, labels: Array, indices: Array) -> None:
    """Draw the fits whose position and tip are ``segments``, (n, 2, 2)."""
    for label in np.unique(labels):
        color, own = _get_cluster_color(label), segments[labels == label]
        ax.plot(*own.T, color=color, linewidth=0.8, zorder=2)
        points, counts = np.unique(own[:, 0], axis=0, return_counts=True)
        ax.scatter(
            points[:, 0],
            points[:, 1],
            s=30 * np.sqrt(counts),
            color=color,
            edgecolors="white",
            linewidths=0.6,
            zorder=3,
            gid=f"cluster {label}" if label >= 0 else "outliers",
        )
        if label < 0:
            for point in points:
                is_here = (segments[:, 0] == point).all(axis=1) & (labels < 0)
                text = ", ".join(map(str, indices[is_here]))
                ax.annotate(text, point, (5, 5), textcoords="offset points")


def _add_legend(figure: Figure, labels: Array, n_fits: int) -> None:
    from matplotlib.lines import Line2D

    handles = []
    for label in (*range(labels.max(initial=-1) + 1), -1):
        name = f"Cluster {label}" if label >= 0 else "Outliers"
        text = f"{name}: {np.sum(labels == label)} of {n_fits}"
        color = _get_cluster_color(label)
        handles.append(Line2D([], [], marker="o", ls="", color=color, label=text))
    text = f"No source: {n_fits - len(labels)} of {n_fits}"
    handles.append(Line2D([], [], ls="", label=text))
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
