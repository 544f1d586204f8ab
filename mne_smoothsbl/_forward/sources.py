"""Source positions, normals and orientation constraints."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import mne
import numpy as np
from mne.io.constants import FIFF

from mne_smoothsbl._utils.frozen import FrozenDataclass
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import is_number

Loose = float | dict[str, float] | str

_KINDS = {"surf": "surface", "vol": "volume", "discrete": "discrete"}


@dataclass(frozen=True, eq=False)
class Sources(FrozenDataclass):
    """Some or all of the sources of a forward, in its order and in the head frame."""

    kind: str  # "surface", "volume", "discrete" or "mixed"
    subject: str | None
    space_kinds: tuple[str, ...]  # of each space; two surfaces come first, lh and rh
    loose: tuple[float, ...]  # of each space
    all_vertices: tuple[Array, ...]  # of each space
    mri_head_t: Array  # (4, 4)
    indices: Array  # (n,), among the forward's sources
    positions: Array  # (n, 3), meters
    normals: Array  # (n, 3); zero in a volume, and in a free discrete space
    frames: Array  # (n, 3, n_orient): moment in A·m = frame @ the solver's coefficients

    @property
    def n_orient(self) -> int:
        """The number of gain columns of each source."""
        return self.frames.shape[2]

    @property
    def space_indices(self) -> Array:
        """The index of the space that each source lies in."""
        ends = np.cumsum([len(vertices) for vertices in self.all_vertices])
        return np.searchsorted(ends, self.indices, side="right")

    @property
    def vertices(self) -> list[Array]:
        """The vertex numbers of these sources in each space."""
        vertex_numbers, spaces = (
            np.concatenate(self.all_vertices)[self.indices],
            self.space_indices,
        )
        return [
            vertex_numbers[spaces == i].astype(int)
            for i in range(len(self.space_kinds))
        ]

    @property
    def has_normals(self) -> bool:
        """Whether every space, in use or not, gives its sources a normal."""
        return all(map(_has_normals, self.space_kinds, self.loose))

    def pick(self, picks: Array) -> Sources:
        """Return the sources at the indices ``picks``."""
        names = ("indices", "positions", "normals", "frames")
        return replace(self, **{name: getattr(self, name)[picks] for name in names})

    def compute_moments(self, coef: Array) -> Array:
        """Convert (..., n * n_orient, n_times) to moments, (..., n, 3, n_times)."""
        shape = (*coef.shape[:-2], len(self.indices), self.n_orient, coef.shape[-1])
        return self.frames @ coef.reshape(shape)


def make_sources(forward: mne.Forward, loose: Loose) -> Sources:
    """Describe every source of a checked forward under an orientation constraint."""
    src = forward["src"]
    kinds = [_KINDS[space["type"]] for space in src]
    kind = "surface" if set(kinds) == {"surface"} else src.kind
    fixed = forward["source_ori"] == FIFF.FIFFV_MNE_FIXED_ORI
    by_kind = _resolve_loose(loose, set(kinds), fixed)
    space_loose = [by_kind[name] for name in kinds]
    vertices = [space["vertno"].astype(np.int32) for space in src]
    counts = [len(vertex_numbers) for vertex_numbers in vertices]

    if fixed or forward["surf_ori"]:
        normals = np.array(forward["source_nn"][np.s_[:] if fixed else np.s_[2::3]])
    else:
        normals = np.vstack([_compute_patch_normals(space) for space in src])
    normals[~np.repeat(list(map(_has_normals, kinds, space_loose)), counts)] = 0
    frames = _compute_frames(normals, np.repeat(space_loose, counts))

    if kinds == ["surface"]:  # an estimate always has two hemispheres
        missing_index = int(src[0]["id"] != FIFF.FIFFV_MNE_SURF_RIGHT_HEMI)
        vertices.insert(missing_index, vertices[0][:0])
        kinds, space_loose = kinds * 2, space_loose * 2
    return Sources(
        kind=kind,
        subject=src[0].get("subject_his_id"),
        space_kinds=tuple(kinds),
        loose=tuple(space_loose),
        all_vertices=tuple(vertices),
        mri_head_t=np.asarray(forward["mri_head_t"]["trans"], float),
        indices=np.arange(len(normals)),
        positions=np.asarray(forward["source_rr"], float),
        normals=np.asarray(normals, float),
        frames=frames,
    )


def _has_normals(kind: str, loose: float) -> bool:
    # MNE also types a grid with no MRI as discrete, with placeholder normals along z.
    return kind == "surface" or loose < 1


def _resolve_loose(loose: Any, kinds: set[str], fixed: bool) -> dict[str, float]:
    """Return the ratio of tangential to normal variance in each kind of space."""
    if isinstance(loose, str) and loose == "auto":
        loose = 0.0 if fixed else 0.2 if kinds == {"surface"} else 1.0
    by_kind = loose if isinstance(loose, dict) else dict.fromkeys(kinds, loose)
    if by_kind.keys() != kinds:
        raise ValueError(
            f"loose must have the keys {sorted(kinds)} of the forward's source "
            f"spaces, got {list(by_kind)}."
        )
    for kind, value in by_kind.items():
        if not (is_number(value) and 0 <= value <= 1):
            raise (ValueError if isinstance(value, str | float | int) else TypeError)(
                'loose must be "auto", a number from 0 to 1 or a dict of such '
                f"numbers, got {loose!r}."
            )
        if fixed and value > 0:
            raise ValueError(
                f"loose is {loose!r}, but the forward has fixed orientations. "
                "Use loose=0, or a forward with free orientations."
            )
        if kind == "volume" and value < 1:
            raise ValueError(
                f"loose is {loose!r}, but volume sources have no normal. Use loose=1, "
                "or for a mixed space loose=dict(surface=0.2, volume=1)."
            )
    return {kind: float(value) for kind, value in by_kind.items()}


def _compute_patch_normals(space: dict[str, Any]) -> Array:
    """Return the mean normal of the cortex around each source, as MNE's inverses do."""
    vertices = space["vertno"]
    normals = np.asarray(space["nn"][vertices], float)
    if space.get("patch_inds") is not None:
        nearest = np.asarray(space["nearest"], np.intp)
        sums = np.column_stack(
            [
                np.bincount(nearest, axis, space["np"])[vertices]
                for axis in space["nn"].T
            ]
        )
        normals = np.where(sums.any(axis=1, keepdims=True), sums, normals)
    length = np.sqrt(np.einsum("ij,ij->i", normals, normals))[:, None]
    return normals / np.where(length > 0, length, 1)


def _compute_frames(normals: Array, loose: Array) -> Array:
    """Return two scaled tangents and the normal as columns; x, y and z where free."""
    if not loose.any():
        return normals[:, :, None].astype(np.float32)
    frames = np.tile(np.eye(3, dtype=np.float32), (len(normals), 1, 1))
    is_constrained = loose < 1
    normal = normals[is_constrained]
    # The Householder reflection that maps z to ±normal maps x and y to tangents.
    reflector = normal.copy()
    reflector[:, 2] += np.copysign(1, normal[:, 2])
    tangents = (
        -reflector[:, :, None] * (reflector[:, :2] / np.abs(reflector[:, 2:]))[:, None]
    )
    tangents += np.eye(3, 2)
    frames[is_constrained, :, :2] = (
        tangents * np.sqrt(loose[is_constrained])[:, None, None]
    )
    frames[is_constrained, :, 2] = normal
    return frames
