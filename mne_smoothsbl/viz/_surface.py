"""A shaded triangle mesh as an image, rendered with no OpenGL."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mne_smoothsbl._utils.typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PIXELS_PER_MM = 5  # 300 DPI for a brain that is 3 inches long
LIGHT_DIRECTION = (-0.25, 0.35, 0.9)


def draw_surface(ax: Axes, points: Array, triangles: Array) -> None:
    """Draw the front-facing triangles of a mesh in the view's coordinates, in mm."""
    from matplotlib.backends.backend_agg import RendererAgg
    from matplotlib.transforms import IdentityTransform

    corners = points[triangles]
    faces = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals: Array = np.column_stack(
        [np.bincount(triangles.ravel(), x.repeat(3), len(points)) for x in faces.T]
    )
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-12)
    colors = np.ones((len(points), 4))
    colors[:, :3] = 0.52 + 0.42 * (normals @ LIGHT_DIRECTION).clip(0)[:, None]
    front = np.flatnonzero(faces[:, 2] > 0)
    order = triangles[front[corners[front, :, 2].sum(axis=1).argsort()]]

    origin = points[:, :2].min(axis=0) - 1
    pixels = PIXELS_PER_MM * (points[:, :2] - origin)
    width, height = pixels.max(axis=0).astype(int) + PIXELS_PER_MM
    renderer = RendererAgg(width, height, 72)
    renderer.draw_gouraud_triangles(
        renderer.new_gc(), pixels[order], colors[order], IdentityTransform()
    )
    right, top = origin + np.array([width, height]) / PIXELS_PER_MM
    ax.imshow(
        np.array(renderer.buffer_rgba()),
        extent=(origin[0], right, origin[1], top),
        origin="upper",
        interpolation="auto",
    )
