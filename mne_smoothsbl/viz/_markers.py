"""Sources and their regions, projected on a Matplotlib axes in millimeters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.viz._scene import Scene
from mne_smoothsbl.viz._style import get_color, get_number_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABEL_DISTANCE = 1.75  # in units of the font size
MIN_LABEL_DISTANCE = 15.0  # mm


def get_marker_style(scene: Scene, index: int) -> dict[str, Any]:
    """Return the line properties of a source's marker; a diamond if it is unstable."""
    marker = "D" if scene.is_unstable[index] else "o"
    return dict(marker=marker, ls="", color=get_color(index))


def draw_markers(
    ax: Axes,
    scene: Scene,
    picks: Sequence[int],
    plane: Array,
    occluded: Sequence[int] = (),
    has_numbers: bool = True,
) -> None:
    """Draw the sources ``picks``; ``plane`` is (3, 2), the axes' x and y vectors.

    Those also in ``occluded`` have an open marker and no arrow.
    """
    from matplotlib import rcParams

    font_size = rcParams["font.size"]
    origins, tips = scene.positions[picks] @ plane, scene.tips[picks] @ plane
    points_per_mm = 72 * ax.bbox.width / ax.figure.dpi / np.ptp(ax.get_xlim())
    distance = max(LABEL_DISTANCE * font_size / points_per_mm, MIN_LABEL_DISTANCE)
    label_positions = compute_label_positions(
        origins, tips, distance, (ax.get_xlim(), ax.get_ylim())
    )
    for index, origin, tip, label_position in zip(
        picks, origins, tips, label_positions, strict=True
    ):
        color, size = get_color(index), scene.sizes[index]
        _draw_areas(ax, scene, index, plane, index in occluded)
        style: dict[str, Any] = get_marker_style(scene, index)
        style |= dict(mec="white", mew=0.08 * font_size)
        if index in occluded:
            style |= dict(mec=color, mfc="white", mew=0.15 * font_size)
        else:
            ax.arrow(
                *origin,
                *(tip - origin),
                width=2.4,
                head_width=6.5,
                head_length=min(6, np.linalg.norm(tip - origin)),
                length_includes_head=True,
                facecolor=color,
                edgecolor="white",
                linewidth=0.05 * font_size,
                zorder=3,
            )
        scale = 0.75 if index in occluded or scene.is_unstable[index] else 1
        # Smaller markers are on top, so a strong source cannot occlude a weak one.
        ax.plot(
            *origin,
            ms=scale * font_size * size,
            zorder=5 - size,
            gid=f"source {index}",
            **style,
        )
        if not has_numbers:
            continue
        ax.plot(*np.transpose([origin, label_position]), color=color, lw=0.7, zorder=2)
        ax.text(
            label_position[0],
            label_position[1],
            str(index),
            size=0.9 * font_size,
            zorder=6,
            gid=f"number {index}",
            **get_number_style(index),
        )


def _draw_areas(
    ax: Axes, scene: Scene, index: int, plane: Array, is_occluded: bool
) -> None:
    """Draw a source's patch and its credible set, if the scene has them."""
    from matplotlib import rcParams
    from matplotlib.collections import PolyCollection
    from matplotlib.colors import to_rgb

    color = get_color(index)
    if index in scene.patches and not is_occluded:
        # An opaque tint, since the folds of a patch overlap in projection.
        patch = PolyCollection(
            list(scene.patches[index] @ plane),
            color=0.5 + 0.5 * np.array(to_rgb(color)),
            linewidths=0.3,
            zorder=1.5,
            rasterized=True,
            gid=f"patch {index}",
        )
        ax.add_collection(patch, autolim=False)
    if scene.regions:
        x, y = np.unique(np.round(scene.regions[index] @ plane, 1), axis=0).T
        ax.scatter(
            x,
            y,
            s=(0.28 * rcParams["font.size"]) ** 2,
            color=color,
            alpha=0.45,
            linewidths=0,
            zorder=2,
            gid=f"region {index}",
        )


def compute_label_positions(
    origins: Array,
    tips: Array,
    distance: float = MIN_LABEL_DISTANCE,
    limits: Any = ((-np.inf, np.inf),) * 2,
) -> list[Array]:
    """Return each source's label position, in ``limits`` and clear of others."""
    from scipy.spatial.distance import cdist

    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    offsets = distance * np.column_stack([np.sin(angles), np.cos(angles)])
    offsets = np.vstack([offsets, 1.6 * offsets, 2.2 * offsets])
    low, high = np.transpose(limits) + distance * np.array([[0.3], [-0.3]])
    occupied = [*origins, *tips, *(origins + tips) / 2]
    positions: list[Array] = []
    for origin in origins:
        candidates = origin + offsets
        # The last term keeps the leader line from passing below another label.
        clearance = np.minimum(
            cdist(candidates, occupied).min(axis=1),
            1.5 * cdist(origin + 0.6 * offsets, positions or [low]).min(axis=1),
        )
        clearance *= ((candidates > low) & (candidates < high)).all(axis=1)
        # The first maximum is on the innermost ring that has enough clearance.
        positions.append(
            candidates[clearance.clip(max=0.8 * distance).round(3).argmax()]
        )
        occupied += [positions[-1], (origin + positions[-1]) / 2]
    return positions
