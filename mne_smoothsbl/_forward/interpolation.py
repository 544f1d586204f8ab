"""Interpolation of the gain between vertices, and its Jacobian."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from mne_smoothsbl._forward.gain import WhitenedGain
from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._utils.typing import Array

N_COLUMNS = 72  # gain columns to which each Taylor expansion is fitted
LENGTH_SCALE = 0.03  # meters over which a gain column changes by about its norm
GAIN_NOISE_STD = 1e-3  # relative error of the gain that is not smooth in position
POSITION_PRIOR_STD = 0.015  # meters
ORIENTATION_PRIOR_STD = 0.5  # radians
N_ADJACENT, N_BACKGROUND = 4, 48
# Standard deviation of position in a vertex's Voronoi cell, over the vertex spacing.
CELL_STD_FRACTION = 0.45
_TRIU_ROWS, _TRIU_COLUMNS = np.triu_indices(3)


@dataclass(frozen=True, eq=False)
class GainJacobian:
    """The active gain columns and their derivatives, unprojected and unwhitened."""

    gain_columns: Array  # (n_sources, n_channels), along each principal orientation
    # (n_sources, 5, n_channels), per prior SD of 3 translations and 2 rotations
    jacobian: Array
    rotations: Array  # (n_sources, 2, 3): the change of moment for each rotation
    cell_fraction: Array  # (n_sources, 5): SD within a Voronoi cell, over the prior SD
    background_columns: Array  # (n, n_channels), sampled across the source space


def find_nearest_sources(sources: Sources, points: Array, count: int) -> Array:
    """Return the sources nearest each of (n, 3) points, in order: (n, count)."""
    count = min(count, len(sources.positions))
    # For so few points, building a tree would take longer.
    nearest = np.empty((len(points), count), int)
    for point, row in zip(points, nearest, strict=True):
        distances = cdist(point[None], sources.positions, "sqeuclidean")[0]
        indices = np.argpartition(distances, count - 1)[:count]
        row[:] = indices[np.argsort(distances[indices])]
    return nearest


def get_unwhitened_gain(gain: WhitenedGain, picks: Array) -> Array:
    """Return some sources' unwhitened gain, (*picks.shape, n_orient, n_channels)."""
    columns = gain.get_unwhitened_columns(picks.ravel())
    return columns.T.reshape(*picks.shape, gain.n_orient, len(columns))


def interpolate_gain(
    gain: WhitenedGain, sources: Sources, points: Array
) -> tuple[Array, Array]:
    """Fit the gain near each point: quadratic in position, linear in the moment.

    Returns the sources used, nearest first, and (n_points, 4, 3, n_channels): the
    unwhitened gain for moments along x, y and z, and its derivatives by position.
    """
    neighbors = find_nearest_sources(sources, points, N_COLUMNS // sources.n_orient)
    offsets = (sources.positions[neighbors] - points[:, None]) / LENGTH_SCALE
    squares = offsets[..., _TRIU_ROWS] * offsets[..., _TRIU_COLUMNS]
    terms = np.concatenate([np.ones((*neighbors.shape, 1)), offsets, squares], axis=2)
    # The truncation error grows as the cube of the distance.
    weights = 1 / (GAIN_NOISE_STD + np.linalg.norm(offsets, axis=2, keepdims=True) ** 3)
    shape = (len(points), neighbors.shape[1] * sources.n_orient)
    design = np.einsum("knt,knao->knota", terms * weights, sources.frames[neighbors])
    design = design.reshape(*shape, 30)
    solution = np.linalg.inv(design.mT @ design + np.eye(30))[:, :12] @ design.mT
    solution *= weights.repeat(sources.n_orient, axis=1).mT
    neighbor_gain = get_unwhitened_gain(gain, neighbors)
    n_channels = neighbor_gain.shape[-1]
    expansion = solution @ neighbor_gain.reshape(*shape, n_channels)
    expansion[:, 3:] /= LENGTH_SCALE
    return neighbors, expansion.reshape(len(points), 4, 3, n_channels)


def compute_gain_jacobian(
    gain: WhitenedGain, sources: Sources, active: Array, directions: Array
) -> GainJacobian:
    """Return the derivatives of the active columns by position and orientation."""
    points, frames = sources.positions[active], sources.frames[active]
    moments = np.einsum("kao,ko->ka", frames, directions)
    neighbors, expansion = interpolate_gain(gain, sources, points)
    _, norms, axes = np.linalg.svd(moments[:, None])
    rotations = ORIENTATION_PRIOR_STD * norms[..., None] * axes[:, 1:]
    position_derivatives = POSITION_PRIOR_STD * np.einsum(
        "ka,kdac->kdc", moments, expansion[:, 1:]
    )

    adjacent = neighbors[:, 1 : N_ADJACENT + 1]
    spacings = np.linalg.norm(sources.positions[adjacent] - points[:, None], axis=2)
    # With a fixed orientation, the normal may be that of an adjacent vertex.
    fixed = frames.any(axis=1).sum(axis=1, keepdims=True) == 1
    cosines = np.einsum("kna,ka->kn", sources.normals[adjacent], moments)
    sines = fixed * np.sqrt(np.abs(1 - cosines**2))
    cell = np.stack(
        [CELL_STD_FRACTION * spacings / POSITION_PRIOR_STD] * 3
        + [sines / ORIENTATION_PRIOR_STD] * 2,
        axis=1,
    )

    background_indices = np.linspace(0, len(sources.indices) - 1, N_BACKGROUND).astype(
        int
    )
    active_gain, background = np.split(
        get_unwhitened_gain(gain, np.r_[active, background_indices]), [len(active)]
    )
    return GainJacobian(
        gain_columns=np.einsum("ko,koc->kc", directions, active_gain).astype(
            np.float32
        ),
        jacobian=np.hstack(
            [position_derivatives, rotations @ expansion[:, 0]], dtype=np.float32
        ),
        rotations=rotations,
        cell_fraction=np.minimum(cell.sum(axis=2) / max(adjacent.shape[1], 1), 1),
        background_columns=background.sum(axis=1).astype(np.float32),
    )
