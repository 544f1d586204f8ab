"""The anatomical views, and which of them show each source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.viz._scene import LEFT, RIGHT, Scene

DEPTH_BIN_SIZE = 4.0  # mm; three adjacent bins span a sulcus
MIN_OCCLUDER_COUNT = 20_000  # vertices of a hemisphere suffice for those bins
# A view shows a source if it is at most this many mm deeper than in its best view.
DEPTH_TOL = 12.0


class View(NamedTuple):
    """An orthographic projection of one hemisphere or of both."""

    title: str
    rotation: Array  # columns: the figure's x and y, and the direction to the camera
    sides: tuple[int, ...]


def _make_view(title: str, right: Any, up: Any, *sides: int) -> View:
    return View(title, np.column_stack([right, up, np.cross(right, up)]), sides)


X, Y, Z = np.eye(3)
VIEWS = {
    "left_lateral": _make_view("Left lateral", -Y, Z, LEFT),
    "right_lateral": _make_view("Right lateral", Y, Z, RIGHT),
    "left_medial": _make_view("Left medial", Y, Z, LEFT),
    "right_medial": _make_view("Right medial", -Y, Z, RIGHT),
    "dorsal": _make_view("Dorsal", X, Y, LEFT, RIGHT),
    "ventral": _make_view("Ventral", -X, Y, LEFT, RIGHT),
    "posterior": _make_view("Posterior", X, Z, LEFT, RIGHT),
    "anterior": _make_view("Anterior", -X, Z, LEFT, RIGHT),
}
STANDARD_VIEWS = ("left_lateral", "dorsal", "right_lateral")


def check_views(views: Any) -> list[str] | None:
    """Return the names of the requested views, or None for "auto"."""
    if isinstance(views, str) and views == "auto":
        return None
    names = list(views) if isinstance(views, list | tuple) else [views]
    if not names or not all(isinstance(n, str) and n in VIEWS for n in names):
        raise ValueError(
            f'views must be "auto" or one or more of {tuple(VIEWS)}, got {views!r}.'
        )
    return names


def compute_depths(scene: Scene, view: View, indices: Array) -> Array:
    """Return the grid points' distances behind the cortex; inf on the other side."""
    from scipy.ndimage import maximum_filter

    is_on_side = np.isin(scene.grid_sides[indices], view.sides)
    targets = scene.grid[indices[is_on_side]] @ view.rotation
    occluders = [
        s.points[:: len(s.points) // MIN_OCCLUDER_COUNT or 1]
        for s in scene.surfaces
        if s.side in view.sides
    ]
    depths = np.where(is_on_side, 0, np.inf)
    if occluders and len(targets):
        points = np.vstack([targets, np.vstack(occluders) @ view.rotation])
        bins = ((points[:, :2] - points[:, :2].min(0)) // DEPTH_BIN_SIZE).astype(int)
        front = np.full(bins.max(axis=0) + 1, -np.inf)
        np.maximum.at(front, tuple(bins.T), points[:, 2])
        front = maximum_filter(front, 3)[tuple(bins[: len(targets)].T)]
        depths[is_on_side] = front - targets[:, 2]
    return depths


def find_visible_points(scene: Scene, indices: Array) -> dict[str, Array]:
    """Return, by view, a mask of the grid points that are near the surface there."""
    depths = np.array([compute_depths(scene, v, indices) for v in VIEWS.values()])
    return dict(zip(VIEWS, depths <= depths.min(axis=0) + DEPTH_TOL, strict=True))


def select_views(scene: Scene, required: Sequence[str] = STANDARD_VIEWS) -> list[str]:
    """Return ``required``, and then further views until each source is visible."""
    is_visible, names = find_visible_points(scene, scene.indices), list(required)
    while (is_occluded := ~np.any([is_visible[name] for name in names], axis=0)).any():
        names.append(max(VIEWS, key=lambda name: is_visible[name][is_occluded].sum()))
    return [*required, *(name for name in VIEWS if name in names[len(required) :])]
