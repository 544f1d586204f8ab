"""Approximate sources for the part of the brain that a restricted forward omits.

Without them, the forward's sources would have to explain activity elsewhere.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import mne
import numpy as np
from scipy.spatial.distance import cdist

from mne_smoothsbl._forward.gain import WhitenedGain
from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._preprocessing.artifacts import fields
from mne_smoothsbl._preprocessing.sensors import Sensors
from mne_smoothsbl._utils.typing import Array

# A forward is restricted if this fraction of its surfaces is this far from any source.
MIN_OMITTED_FRACTION, MAX_COVERED_DISTANCE = 0.1, 0.025
GRID_SPACING, MIN_FORWARD_DISTANCE = 0.011, 0.015  # meters
# The radius of the grid, relative to that of the sphere through the sensors.
GRID_RADIUS = {"meg": 0.75, "eeg": 0.8}


class OutsideSources(NamedTuple):
    """Dipoles on a grid, with as many gain columns each as the forward's sources."""

    positions: Array  # (n, 3), in the head frame
    gain: Array  # (rank, n, n_orient), whitened
    unit_grid: Array  # (n_points, 3), in the unit ball


@dataclass(frozen=True, eq=False)
class ExtendedGain:
    """The forward's sources and then the outside ones, as a ``LazyGain``."""

    inside: WhitenedGain
    outside: OutsideSources

    @property
    def shape(self) -> tuple[int, int]:
        return self.inside.shape[0], self.inside.shape[1] + self.outside.gain[0].size

    @property
    def error_std(self) -> float:
        return self.inside.error_std

    def get_columns(self, sources: Array) -> Array:
        rank, _, n_orient = self.outside.gain.shape
        indices = sources - self.inside.shape[1] // n_orient
        columns = self.outside.gain[:, indices.clip(0)]
        if (is_inside := indices < 0).any():
            inside = self.inside.get_columns(sources[is_inside])
            columns[:, is_inside] = inside.reshape(rank, -1, n_orient)
        return columns.reshape(rank, -1)

    def project(self, rows: Array) -> Array:
        outside = np.tensordot(rows, self.outside.gain, 1).transpose(2, 0, 1)
        return np.concatenate([self.inside.project(rows), outside], 2, dtype=np.float32)

    def compute_error_factor(self, sources: Array) -> Array:
        # The factor has one scale per channel type, taken from the exact columns.
        n_inside = self.inside.shape[1] // self.inside.n_orient
        inside = sources[sources < n_inside]
        powers = [np.mean(self.get_columns(item) ** 2) for item in (sources, inside)]
        return self.inside.compute_error_factor(inside) * np.sqrt(powers[0] / powers[1])


def is_restricted(forward: mne.Forward) -> bool:
    """Return True if the forward has only one hemisphere, or only some labels."""
    surfaces = [space for space in forward["src"] if space["type"] == "surf"]
    if not surfaces:
        return all(space.get("seg_name") for space in forward["src"])
    if len(surfaces) == 1:
        return True
    # A restricted surface keeps the positions of its unused vertices.
    vertices = np.vstack([_subsample(space["rr"], 50) for space in surfaces])
    distances = cdist(vertices, _subsample(forward["source_rr"], 2000)).min(axis=1)
    return bool(np.mean(distances > MAX_COVERED_DISTANCE) > MIN_OMITTED_FRACTION)


def make_outside_sources(
    info: mne.Info,
    sensors: Sensors,
    sources: Sources,
    gain: WhitenedGain,
    unit_grid: Array | None = None,
) -> OutsideSources:
    """Return the dipoles of a spherical head that are far from ``sources``.

    With the ``unit_grid`` of another recording, they correspond to its dipoles.
    """
    names, types = np.array(sensors.ch_names), np.array(sensors.ch_types)
    masks = {"meg": types != "eeg", "eeg": types == "eeg"}
    geometries = {
        name: fields.get_sensor_geometry(info, names[mask].tolist(), types[mask])
        for name, mask in masks.items()
        if mask.any()
    }
    # Electrodes are on the scalp, so they locate the head better than MEG coils do.
    modality = max(geometries, key=lambda name: name == "eeg" and masks[name].sum() > 9)
    points = geometries[modality].positions
    center = fields.fit_sphere_center(points)
    radius = GRID_RADIUS[modality] * np.median(np.linalg.norm(points - center, axis=1))
    if unit_grid is None:
        unit_grid = _make_unit_grid(GRID_SPACING / np.clip(radius, 0.04, 0.1))
        distances = cdist(
            center + radius * unit_grid, _subsample(sources.positions, 2000)
        )
        unit_grid = unit_grid[distances.min(axis=1) > MIN_FORWARD_DISTANCE]
    positions = center + radius * unit_grid

    sampled = _subsample(sources.indices, 200)
    exact = gain.get_unwhitened_columns(sampled)
    columns = np.zeros((len(names), 3 * len(positions)))
    for name, geometry in geometries.items():
        mask = masks[name]
        points = np.vstack([sources.positions[sampled], positions])
        field = fields.compute_sphere_fields(geometry, points, center)
        inside, outside = np.hsplit(field, [3 * len(sampled)])
        # The forward's own sources calibrate each modality's unknown factor.
        inside = inside.reshape(len(field), -1, 3).swapaxes(0, 1)
        inside = inside @ sources.frames[sampled]
        scale = exact[mask].std(axis=0).mean() / (inside.std(axis=1).mean() + 1e-300)
        columns[mask] = scale * outside
    whitened = (sensors.whitener @ columns).reshape(gain.shape[0], -1, sources.n_orient)
    if sources.n_orient > 1:  # the same prior variance as the forward's sources have
        whitened *= np.sqrt(np.mean(sources.frames**2) * 3)
    positions = positions.repeat(3 // sources.n_orient, axis=0)
    return OutsideSources(positions, whitened, unit_grid)


def _make_unit_grid(spacing: float) -> Array:
    """Return the points of a cubic grid in the unit ball, without its center."""
    count = np.ceil(1 / spacing)
    axis = (np.arange(-count, count) + 0.5) * spacing
    grid = np.stack(np.meshgrid(axis, axis, axis), axis=-1).reshape(-1, 3)
    return grid[np.linalg.norm(grid, axis=1) < 1]


def _subsample(values: Array, max_count: int) -> Array:
    return values[:: len(values) // max_count + 1]
