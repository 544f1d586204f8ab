"""The sources inside a translucent cortex, in PyVista."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.viz._figure import suppress_duplicate_display
from mne_smoothsbl.viz._markers import compute_label_positions
from mne_smoothsbl.viz._scene import Scene
from mne_smoothsbl.viz._style import NO_SOURCES, get_color

if TYPE_CHECKING:
    import pyvista

MARKER_RADIUS = 4.0  # mm, for the strongest source
MAX_CAPTION_ROWS = 18  # captions per column at the full font size
TILTS = ((20, 0), (40, 0), (0, 0), (20, 25), (20, -25), (45, 25), (45, -25))  # degrees


def draw_brain(
    scene: Scene, plotter: pyvista.Plotter | None, show: bool
) -> pyvista.Plotter:
    """Draw a scene in a plotter, or in a new one."""
    import pyvista

    if plotter is None:
        plotter = pyvista.Plotter(
            off_screen=None if show else True, window_size=[960, 700], title="Sources"
        )
        plotter.set_background("white")
    elif not isinstance(plotter, pyvista.BasePlotter):
        raise TypeError(
            f"axes must be a pyvista.Plotter for the 3D plot, got {plotter!r}. "
            'Matplotlib axes need mode="views".'
        )
    for index, (points, triangles, _) in enumerate(scene.surfaces):
        plotter.add_mesh(
            pyvista.PolyData.from_regular_faces(points, triangles),
            name=f"cortex {index}",
            color="#d8d8d8",
            opacity=0.17,
            smooth_shading=True,
            culling="back",
        )
    if not scene.surfaces:
        plotter.add_points(
            scene.grid, name="grid", color="gray", opacity=0.3, point_size=3
        )
    for index, corners in scene.patches.items():
        if len(corners):  # a cell of a complete source space has no whole triangle
            faces: Array = np.arange(3 * len(corners)).reshape(-1, 3)
            plotter.add_mesh(
                pyvista.PolyData.from_regular_faces(corners.reshape(-1, 3), faces),
                name=f"patch {index}",
                color=get_color(index),
                opacity=0.5,
                ambient=0.4,
            )
    for index, points in enumerate(scene.regions):
        plotter.add_mesh(
            pyvista.PolyData(points).glyph(
                orient=False, scale=False, geom=pyvista.Icosphere(radius=1.0, nsub=1)
            ),
            name=f"region {index}",
            color=get_color(index),
            opacity=0.35,
            lighting=False,
        )
    view = _select_view(scene.positions)
    origins, tips = scene.positions @ view[:, :2], scene.tips @ view[:, :2]
    for index, label_position in enumerate(compute_label_positions(origins, tips)):
        offset = view[:, :2] @ (label_position - origins[index])
        _add_source(plotter, scene, index, scene.positions[index] + offset)
    _add_captions(plotter, [f"{i}: {text}" for i, text in enumerate(scene.captions)])
    plotter.add_axes(xlabel="R", ylabel="A", zlabel="S", color="black")
    plotter.view_vector(view[:, 2], viewup=view[:, 1])
    plotter.camera.zoom(1.25)
    if show:
        plotter.show()
        suppress_duplicate_display(plotter)
    return plotter


def _select_view(positions: Array) -> Array:
    """Return the right, up and backward axes of a view with no overlapping markers.

    The view is from above, so that both hemispheres are visible, left on the left.
    """
    from scipy.spatial.distance import pdist
    from scipy.spatial.transform import Rotation

    views = Rotation.from_euler("xy", TILTS, degrees=True).as_matrix()
    min_distances = [
        pdist(positions @ view[:, :2]).min(initial=3 * MARKER_RADIUS) for view in views
    ]
    return views[np.argmax(min_distances)]


def _add_source(
    plotter: pyvista.Plotter, scene: Scene, index: int, label_position: Array
) -> None:
    import pyvista

    position, size = scene.positions[index], scene.sizes[index]
    direction = scene.tips[index] - position
    marker = pyvista.Sphere(radius=MARKER_RADIUS * size, center=position)
    if scene.is_unstable[index]:
        marker = pyvista.Octahedron(radius=1.4 * MARKER_RADIUS * size, center=position)
    arrow = pyvista.Arrow(
        start=position,
        direction=direction,
        scale="auto",
        shaft_radius=0.06,
        tip_radius=0.15,
    )
    for name, mesh in (("source", marker), ("orientation", arrow)):
        plotter.add_mesh(
            mesh,
            name=f"{name} {index}",
            color=get_color(index),
            ambient=0.2,
            smooth_shading=not scene.is_unstable[index],
        )
    plotter.add_lines(
        np.array([position, 0.2 * position + 0.8 * label_position]),
        color=get_color(index),
        width=1,
    )
    plotter.add_point_labels(
        label_position[None],
        [str(index)],
        name=f"number {index}",
        text_color="black"
        if scene.regions
        else get_color(index),  # contrasts with the credible set
        font_size=19,
        shape=None,
        show_points=False,
        always_visible=True,
        justification_horizontal="center",
        justification_vertical="center",
    )


def _add_captions(plotter: pyvista.Plotter, captions: list[str]) -> None:
    """List the sources on either side of the brain, below Jupyter's toolbar."""
    rows = max(MAX_CAPTION_ROWS, -(-len(captions) // 2))
    for index, caption in enumerate(captions or [NO_SOURCES]):
        column, row = divmod(index, rows)
        plotter.add_text(
            caption,
            position=(0.015 + 0.7 * column, 0.84 - 0.67 * row / rows),
            viewport=True,
            font_size=max(3, 9 * MAX_CAPTION_ROWS // rows),
            color=get_color(index),
        )
