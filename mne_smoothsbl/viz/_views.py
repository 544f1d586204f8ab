"""The sources in several anatomical views, with no OpenGL."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.viz._figure import make_axes
from mne_smoothsbl.viz._markers import draw_markers, get_marker_style
from mne_smoothsbl.viz._projection import VIEWS, View, find_visible_points
from mne_smoothsbl.viz._scene import Scene
from mne_smoothsbl.viz._stability import MIN_STABILITY
from mne_smoothsbl.viz._style import NO_SOURCES, format_number
from mne_smoothsbl.viz._surface import draw_surface

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MARGIN = 14  # mm, for arrows and numbers
MAX_COLUMNS = 4
FIGURE_WIDTH, NARROW_FIGURE_WIDTH, MAX_VIEW_WIDTH = 10, 8.5, 3.6  # inches


class ViewLayout(NamedTuple):
    """A grid of views at one scale."""

    names: Sequence[str]  # in row-major order
    widths: Array  # of the columns, in mm
    heights: Array  # of the rows


def make_view_layout(
    scene: Scene, names: Sequence[str], max_columns: int = MAX_COLUMNS
) -> ViewLayout:
    """Distribute the views evenly over the fewest rows."""
    row_count = -(-len(names) // max_columns)
    spans = np.zeros((row_count, -(-len(names) // row_count), 2))
    size = np.ptp(scene.outline, axis=0)
    spans.reshape(-1, 2)[: len(names)] = [
        size @ np.abs(VIEWS[name].rotation[:, :2]) + 2 * MARGIN for name in names
    ]
    return ViewLayout(names, spans[..., 0].max(axis=0), spans[..., 1].max(axis=1))


def make_view_axes(
    scene: Scene,
    names: Sequence[str],
    axes: Any,
    extra_height: float,
    max_columns: int = MAX_COLUMNS,
) -> tuple[Figure, list[Axes]]:
    """Draw the anatomy; a new figure has ``extra_height`` inches for a legend."""
    layout = make_view_layout(scene, names, max_columns if axes is None else len(names))
    shape = len(layout.heights), len(layout.widths)
    width = FIGURE_WIDTH if shape[1] > 2 else NARROW_FIGURE_WIDTH
    scale = min(width / layout.widths.sum(), MAX_VIEW_WIDTH / layout.widths.max())
    figure, grid = make_axes(
        axes,
        shape,
        (width, scale * layout.heights.sum() + 0.3 * shape[0] + extra_height),
        width_ratios=layout.widths,
        height_ratios=layout.heights,
    )
    for ax in grid.flat[len(names) :]:
        ax.remove()
    view_axes = list(grid.flat[: len(names)])
    draw_anatomy(view_axes, scene, layout)
    return figure, view_axes


def draw_views(scene: Scene, names: Sequence[str], axes: Any) -> Figure:
    """Draw the sources in the views ``names``, with a legend in a new figure."""
    figure, view_axes = make_view_axes(scene, names, axes, get_legend_height(scene))
    keys = draw_sources(view_axes, scene, names)
    if axes is None:
        add_source_legend(figure, scene, keys)
    elif not scene.captions:
        view_axes[len(names) // 2].set_title(NO_SOURCES)
    return figure


def draw_sources(axes: Sequence[Axes], scene: Scene, names: Sequence[str]) -> list[str]:
    """Draw each source where it is visible; return the explanation of each symbol."""
    is_visible = find_visible_points(scene, scene.indices)
    is_never_visible = ~np.any([is_visible[name] for name in names], axis=0)
    has_open_marker = False
    for ax, name in zip(axes, names, strict=True):
        # The dorsal view gives every source's distance from the midline.
        is_on_side = np.isin(scene.grid_sides[scene.indices], VIEWS[name].sides)
        is_occluded = is_on_side & ~is_visible[name]
        is_occluded &= is_never_visible | (name == "dorsal")
        picks = np.flatnonzero(is_visible[name] | is_occluded).tolist()
        occluded = np.flatnonzero(is_occluded).tolist()
        draw_markers(ax, scene, picks, VIEWS[name].rotation[:, :2], occluded)
        has_open_marker |= bool(occluded)
    keys = {
        "open marker: below the surface in that view": has_open_marker,
        **describe_symbols(scene),
    }
    return [text for text, is_used in keys.items() if is_used]


def describe_symbols(scene: Scene) -> dict[str, bool]:
    """Return the explanation of each optional symbol, and whether the scene has it."""
    return {
        "tint: cortical patch": bool(scene.patches),
        "dots: 90% credible set": bool(scene.regions),
        f"diamond: stability below {MIN_STABILITY:.0%}": bool(scene.is_unstable.any()),
    }


def format_keys(keys: Sequence[str]) -> str:
    """Join the explanations of symbols to one sentence."""
    text = "; ".join(keys)
    return text and f"{text[0].upper()}{text[1:]}."


def _count_legend_columns(scene: Scene) -> int:
    return 3 if max(map(len, scene.captions), default=0) < 34 else 2


def get_legend_height(scene: Scene) -> float:
    """Return the height of the legend, in inches."""
    return 0.35 + 0.21 * -(-len(scene.captions) // _count_legend_columns(scene))


def add_source_legend(figure: Figure, scene: Scene, keys: Sequence[str]) -> None:
    """List the sources below the views."""
    from matplotlib.lines import Line2D

    handles = [
        Line2D([], [], label=f"{index}: {caption}", **get_marker_style(scene, index))
        for index, caption in enumerate(scene.captions)
    ]
    figure.legend(
        handles=handles or [Line2D([], [], ls="", label=NO_SOURCES)],
        loc="outside lower center",
        ncols=_count_legend_columns(scene),
        frameon=False,
        handletextpad=0.2,
        title=format_keys(keys),
        title_fontsize="small",
    )


def draw_anatomy(axes: Sequence[Axes], scene: Scene, layout: ViewLayout) -> None:
    """Draw the cortex, or the outline of a volume, in each view."""
    outline = scene.outline
    center = (outline.min(axis=0) + outline.max(axis=0)) / 2
    for index, (ax, name) in enumerate(zip(axes, layout.names, strict=True)):
        view = VIEWS[name]
        surfaces = [s for s in scene.surfaces if s.side in view.sides]
        for points, triangles, _ in surfaces:
            draw_surface(ax, points @ view.rotation, triangles)
        if scene.surfaces:
            is_drawn = ~scene.is_cortical & np.isin(scene.grid_sides, view.sides)
            x, y = (scene.grid[is_drawn] @ view.rotation[:, :2]).T
            ax.plot(x, y, ".", ms=3, color="0.75", zorder=-1)
            ax.set_axis_off()
        else:
            _draw_volume(ax, scene, view)
        row, column = divmod(index, len(layout.widths))
        x, y = center @ view.rotation[:, :2]
        half_width, half_height = layout.widths[column] / 2, layout.heights[row] / 2
        ax.set(
            aspect="equal",
            xlim=(x - half_width, x + half_width),
            ylim=(y - half_height, y + half_height),
        )
        ax.set_title(view.title, size="medium", pad=2)
        if sign := view.rotation[0, 0]:
            offset, top = np.ptp(outline[:, 0]) / 2, y + half_height - MARGIN
            for letter, side in (("L", -1), ("R", 1)):
                ax.text(x + side * sign * offset, top, letter, ha="center", va="top")


def _draw_volume(ax: Axes, scene: Scene, view: View) -> None:
    """Draw the convex hull of the grid, on axes that name the coordinate frame."""
    from matplotlib.ticker import FuncFormatter
    from scipy.spatial import ConvexHull

    points = scene.grid @ view.rotation[:, :2]
    # The offsets give the hull an area even for collinear points.
    padded = (
        points[:, None] + 2 * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
    ).reshape(-1, 2)
    ax.fill(*padded[ConvexHull(padded).vertices].T, fc="0.92", ec="0.6", zorder=0)
    for axis, vector in zip((ax.xaxis, ax.yaxis), view.rotation.T, strict=False):
        axis.set_label_text(f"{scene.frame} {'xyz'[np.abs(vector).argmax()]} (mm)")
        axis.set_major_formatter(FuncFormatter(partial(_format_tick, vector.sum())))
    ax.spines[["top", "right"]].set_visible(False)


def _format_tick(sign: float, value: float, _: Any) -> str:
    """Label a coordinate, which increases leftward or downward if ``sign`` is −1."""
    return format_number(sign * value)
