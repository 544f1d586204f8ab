"""The spans of the topographies of the eyes and the heart, and their fit to data."""

from __future__ import annotations

from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from mne_smoothsbl._preprocessing.artifacts import fields
from mne_smoothsbl._preprocessing.projection import project_out
from mne_smoothsbl._utils.typing import Array

# Fractions of a topography's power: for a match, and to refine the eyes' position.
MAX_RESIDUAL, MAX_COARSE_RESIDUAL = 0.12, 0.6
# Positions in the head frame of an adult, and distances, in meters.
HEART_POSITION, NECK_POSITION = (-0.02, 0.03, -0.25), (-0.02, 0.01, -0.09)
EYE_X, EYE_Z = 0.032, -0.01
BLINK_DECAY_LENGTHS = (0.03, 0.06)
DEFAULT_CENTER, DEFAULT_RADIUS = (0.0, 0.01, 0.045), 0.075  # of the brain
# The eyes and eyelids as a mirrored pair of dipoles: azimuth and elevation about the
# brain's center in radians, and the distance outside its convex hull.
PAIR_GRID = np.array(list(product([0.45], [-0.7, -0.35, 0.0], [0.012])))
PAIR_BOUNDS = np.array([[0.25, -0.9, 0.003], [0.65, 0.15, 0.035]])
PAIR_STEPS = np.array([0.1, 0.12, 0.007]) * np.vstack(
    [np.zeros(3), np.eye(3), -np.eye(3)]
)
N_PAIR_ITERATIONS = 5
# Added to the residual, times the largest variance over that of an axis. A combination
# of weak axes can match a template by chance.
WEAK_AXIS_PENALTY = 0.003


class Match(NamedTuple):
    """The combination of some orthonormal axes that is nearest to a template."""

    kind: str
    weights: Array  # (n_axes,), of unit norm
    residual: float  # the fraction of its power outside the template's span
    template: Array  # (n_channels, n)
    is_pair: bool = False  # whether the template is itself a fit of two dipoles


class Templates:
    """The templates of one modality, in units of ``scale``.

    ``source_positions`` outline the brain, or are None if a forward omits part of it.
    """

    def __init__(
        self,
        geometry: fields.SensorGeometry,
        scale: Array,
        source_positions: Array | None,
    ):
        self._geometry, self._scale = geometry, scale
        self._center, self._offsets = np.array(DEFAULT_CENTER), None
        if source_positions is not None:
            self._center = (source_positions.min(0) + source_positions.max(0)) / 2
            self._offsets = source_positions - self._center

    def find_matches(self, axes: Array, variances: Array, basis: Array) -> list[Match]:
        """Return the artifacts in the span of the orthonormal ``axes``, best first."""
        matches = [
            match_template(kind, template, axes, variances, basis)
            for kind, template in self._fixed
        ]
        matches.append(self._match_pair(axes, variances, basis))
        matches = [match for match in matches if match.residual < MAX_RESIDUAL]
        return sorted(matches, key=lambda match: match.residual)

    def _match_pair(self, axes: Array, variances: Array, basis: Array) -> Match:
        """Return the best match of a mirrored pair of dipoles in front of the brain."""
        pairs, templates = PAIR_GRID, self._coarse_pair_fields
        for iteration in range(N_PAIR_ITERATIONS + 1):
            matches = [
                match_template("blink", item, axes, variances, basis)
                for item in templates
            ]
            best = np.argmin([match.residual for match in matches])
            is_final = iteration == N_PAIR_ITERATIONS or (iteration and not best)
            if is_final or matches[best].residual > MAX_COARSE_RESIDUAL:
                break
            pairs = np.clip(pairs[best] + PAIR_STEPS, *PAIR_BOUNDS)
            templates = self._compute_pair_fields(pairs)
        return matches[best]._replace(is_pair=True)

    @cached_property
    def _coarse_pair_fields(self) -> Array:
        return self._compute_pair_fields(PAIR_GRID)

    def _compute_pair_fields(self, pairs: Array) -> Array:
        """Return the fields of mirrored moments, (n_pairs, n_channels, 3)."""
        azimuth, elevation, margin = pairs.T
        directions = np.column_stack(
            [np.sin(azimuth), np.cos(azimuth), np.tan(elevation)]
        )
        directions *= np.cos(elevation)[:, None]
        mirror = np.array([-1, 1, 1])
        offsets = directions * (self._compute_extent(directions) + margin)[:, None]
        positions = self._center + np.vstack([offsets, offsets * mirror])
        field = fields.compute_sphere_fields(self._geometry, positions, self._center)
        right, left = (
            (field / self._scale).reshape(len(field), 2, -1, 3).transpose(1, 2, 0, 3)
        )
        field = right + left * mirror
        return field / np.linalg.norm(field, axis=(1, 2), keepdims=True).clip(1e-300)

    def _compute_extent(self, directions: Array) -> Array:
        """Return the brain's extent from its center along the unit ``directions``."""
        if self._offsets is None:
            return np.full(len(directions), DEFAULT_RADIUS)
        return np.max(self._offsets @ directions.T, axis=0)

    @cached_property
    def _fixed(self) -> list[tuple[str, Array]]:
        """Each kind of artifact, with unit columns that span its topographies."""
        geometry = self._geometry
        # The eyes are below the frontal poles.
        eye_y = self._center[1] + self._compute_extent(np.eye(3))[1]
        eyes = [[-EYE_X, eye_y, EYE_Z], [EYE_X, eye_y, EYE_Z]]
        positions = np.array([*eyes, HEART_POSITION])
        left, right, heart = np.hsplit(
            fields.compute_dipole_fields(geometry, positions), 3
        )
        if geometry.normals is None:
            distances = np.linalg.norm(geometry.positions[:, None] - eyes, axis=2)
            decays = [np.exp(-distances / length) for length in BLINK_DECAY_LENGTHS]
            # Both eyes move together, which distinguishes them from one frontal source.
            templates = [
                ("blink", [(left + right)[:, 1:], *np.sum(decays, axis=2)]),
                ("saccade", [(left + right)[:, :1]]),
                (
                    "far field",
                    [heart, geometry.positions - geometry.positions.mean(axis=0)],
                ),
            ]
        else:
            *eye_loops, heart_loop = np.hsplit(
                fields.compute_loop_fields(geometry, positions), 3
            )
            far = [heart, heart_loop, fields.compute_linear_fields(geometry)]
            # The heart's volume currents enter the head through the neck.
            neck = fields.compute_dipole_fields(geometry, np.array([NECK_POSITION]))
            currents = fields.compute_sphere_fields(
                geometry, positions[2:], self._center
            )
            templates = [
                ("blink", [left, right, *eye_loops]),
                ("far field", far),
                ("far field", [*far, neck, currents]),
            ]
        scaled = [
            (kind, np.column_stack(parts) / self._scale) for kind, parts in templates
        ]
        return [
            (kind, columns / np.linalg.norm(columns, axis=0).clip(1e-300))
            for kind, columns in scaled
        ]


def match_template(
    kind: str, template: Array, axes: Array, variances: Array, basis: Array
) -> Match:
    """Return the best match of one template, with ``basis`` projected out."""
    projected = project_out(basis, template)
    gram = projected.T @ projected + 1e-3 * np.eye(template.shape[1])
    overlap = projected.T @ axes
    residuals = np.eye(len(variances)) - overlap.T @ np.linalg.solve(gram, overlap)
    penalties = np.diag(WEAK_AXIS_PENALTY * variances.max() / variances)
    weights = np.linalg.eigh(residuals + penalties)[1][:, 0]
    return Match(kind, weights, weights @ residuals @ weights, projected)
