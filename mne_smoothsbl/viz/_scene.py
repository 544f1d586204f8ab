"""The geometry of a source plot, independent of the renderer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import apply_trans

from mne_smoothsbl._forward.patches import find_patch_triangles
from mne_smoothsbl._inverse.evoked_solution import (
    apply_to_evokeds,
    check_fitted_data,
    check_inverse,
)
from mne_smoothsbl._inverse.operator import BandPowerInverse, SmoothSBLInverse
from mne_smoothsbl._postprocessing.peaks import measure_peaks
from mne_smoothsbl._uncertainty.extent import estimate_extents
from mne_smoothsbl._uncertainty.location import (
    check_fitted_forward,
    credible_set,
    location_probability,
    make_full_gain,
)
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import check_evokeds, check_forward
from mne_smoothsbl.viz._band_power import format_changes
from mne_smoothsbl.viz._stability import (
    MIN_STABILITY,
    check_stability,
    format_stability,
)
from mne_smoothsbl.viz._style import format_moment, format_number

ARROW_LENGTH = 22.0  # mm, for the strongest source
LEFT, RIGHT = -1, 1


class Surface(NamedTuple):
    """The cortex of one hemisphere."""

    points: Array
    triangles: Array
    side: int


@dataclass(frozen=True)
class Scene:
    """Anatomy and sources in millimeters, in the MRI frame if there is a subject."""

    frame: str  # "MRI" or "head"
    from_head: Array  # (4, 4): the transform to this frame, in meters
    surfaces: list[Surface]
    grid: Array  # (n, 3): every source of the forward
    grid_sides: Array  # (n,): LEFT or RIGHT
    is_cortical: Array  # (n,)
    indices: Array  # (n_sources,), in grid
    orientations: Array  # (n_sources, 3)
    sizes: Array  # (n_sources,): from 0.6 to 1, so that the weakest is visible
    is_unstable: Array  # (n_sources,)
    captions: list[str]
    # The points of each credible set; empty unless requested.
    regions: list[Array] = field(default_factory=list)
    # By source index: the corners of its patch's triangles, (n, 3, 3).
    patches: dict[int, Array] = field(default_factory=dict)

    @property
    def positions(self) -> Array:
        """The sources' positions."""
        return self.grid[self.indices]

    @property
    def tips(self) -> Array:
        """The ends of the sources' arrows."""
        return self.positions + ARROW_LENGTH * self.sizes[:, None] * self.orientations

    @property
    def outline(self) -> Array:
        """The points that a view must contain."""
        return np.vstack([self.grid, *(surface.points for surface in self.surfaces)])


def check_plot_data(evoked: Any, inverse: Any) -> list[Any]:
    """Return the conditions, with Epochs averaged unless the fit is of band power."""
    check_inverse(inverse)
    if not isinstance(inverse, BandPowerInverse):
        return check_evokeds(evoked)
    check_fitted_data(evoked, inverse)
    return list(evoked) if isinstance(evoked, list | tuple) else [evoked]


def check_fit_lists(
    data: Any, inverses: Any, arg_name: str, min_count: int, function_name: str
) -> None:
    """Raise unless ``data`` and ``inverses`` are lists with one item for each fit."""
    for name, value in ((arg_name, data), ("inverses", inverses)):
        if not isinstance(value, list | tuple):
            raise TypeError(
                f"{name} must be a list with one item per fit, got "
                f"{type(value).__name__}. For one fit, use plot_summary."
            )
    if not min_count <= len(data) == len(inverses):
        raise ValueError(
            f"{arg_name} and inverses must have one length of at least {min_count}, "
            f"got {len(data)} and {len(inverses)}. Pass the input and the result of "
            f"{function_name}."
        )


def find_largest_peaks(
    evokeds: Sequence[mne.Evoked], inverse: SmoothSBLInverse
) -> tuple[Array, Array, Array]:
    """Return each source's largest signed peak, its time index and its condition."""
    measured = [measure_peaks(s, inverse) for s in apply_to_evokeds(evokeds, inverse)]
    amplitudes = np.array([condition.amplitudes for condition in measured])
    indices = np.array([condition.indices for condition in measured])
    largest = np.abs(amplitudes).argmax(axis=0), np.arange(inverse.n_sources)
    return amplitudes[largest], indices[largest], largest[0]


def describe_sources(
    evokeds: Sequence[mne.Evoked], inverse: SmoothSBLInverse
) -> tuple[Array, list[str]]:
    """Return each source's magnitude and caption."""
    if isinstance(inverse, BandPowerInverse):
        return np.abs(inverse.power_change_db), format_changes(inverse)
    peaks, indices, conditions = find_largest_peaks(evokeds, inverse)
    return np.abs(peaks), [
        format_peak(1e9 * peak, 1e3 * evokeds[condition].times[index])
        for peak, index, condition in zip(peaks, indices, conditions, strict=True)
    ]


def format_peak(nam: float, latency_ms: float) -> str:
    """Describe a peak; a time course of zeros has no latency."""
    latency = f" at {format_number(latency_ms)} ms" if nam else ""
    return f"{format_moment(nam)} nAm{latency}"


def make_anatomy_scene(forward: mne.Forward, subject: str | None) -> Scene:
    """Return a scene with no sources."""
    from_head = np.eye(4)
    if subject is not None:
        from_head = np.linalg.inv(forward["mri_head_t"]["trans"])
    grid = 1e3 * apply_trans(from_head, forward["source_rr"])
    surfaces, space_sides = [], np.zeros(len(forward["src"]), int)
    for index, space in enumerate(forward["src"]):
        if space["type"] == "surf":
            side = RIGHT if space["id"] == FIFF.FIFFV_MNE_SURF_RIGHT_HEMI else LEFT
            points = 1e3 * apply_trans(from_head, space["rr"])
            surfaces.append(Surface(points, space["tris"], side))
            space_sides[index] = side
    sides = space_sides.repeat([len(space["vertno"]) for space in forward["src"]])
    return Scene(
        frame="head" if subject is None else "MRI",
        from_head=from_head,
        surfaces=surfaces,
        grid=grid,
        grid_sides=np.where(sides, sides, np.where(grid[:, 0] < 0, LEFT, RIGHT)),
        is_cortical=sides != 0,
        indices=np.zeros(0, int),
        orientations=np.zeros((0, 3)),
        sizes=np.zeros(0),
        is_unstable=np.zeros(0, bool),
        captions=[],
    )


def add_sources(
    scene: Scene,
    indices: Array,
    orientations: Array,
    magnitudes: Array,
    captions: list[str],
) -> Scene:
    """Return ``scene`` with sources, whose ``orientations`` are in the head frame."""
    return replace(
        scene,
        indices=indices,
        orientations=apply_trans(scene.from_head, orientations, move=False),
        sizes=0.6 + 0.4 * magnitudes / (magnitudes.max(initial=0) or 1),
        is_unstable=np.zeros(len(indices), bool),
        captions=captions,
    )


def make_scene(
    evokeds: Sequence[mne.Evoked],
    inverse: SmoothSBLInverse,
    forward: mne.Forward,
    *,
    stability: Any,
    regions: bool = False,
    patches: bool = True,
) -> Scene:
    """Return the anatomy and the sources, optionally with credible sets and patches."""
    check_forward(forward)
    check_fitted_forward(forward, inverse)
    scene = make_anatomy_scene(forward, inverse.subject)
    fractions = check_stability(stability, evokeds, inverse).fractions
    magnitudes, captions = describe_sources(evokeds, inverse)
    columns = location_probability(evokeds, inverse, forward).data.T if regions else ()
    corners_by_source = {}
    if patches and scene.surfaces:
        extents = estimate_extents(inverse, forward, *make_full_gain(forward, inverse))
        for index, extent in enumerate(extents):
            if extent is not None:
                corners = find_patch_triangles(forward["src"], extent.indices)
                corners_by_source[index] = 1e3 * apply_trans(scene.from_head, corners)
                captions[index] += f", {1e4 * extent.area:.1f} cm²"
    captions = [
        caption + format_stability(fraction)
        for caption, fraction in zip(captions, fractions, strict=True)
    ]
    indices, orientations = inverse.sources.indices, inverse.orientations
    return replace(
        add_sources(scene, indices, orientations, magnitudes, captions),
        is_unstable=fractions < MIN_STABILITY,
        regions=[scene.grid[credible_set(column)] for column in columns],
        patches=corners_by_source,
    )
