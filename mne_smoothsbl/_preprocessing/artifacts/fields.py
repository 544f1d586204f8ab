"""Approximate topographies of sources that the forward does not contain.

The formulas are those of an infinite medium. Axial gradiometers count as
magnetometers: the span of a few such topographies is nearly the same for both.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import mne
import numpy as np
from scipy.spatial.distance import cdist

from mne_smoothsbl._preprocessing.channels import get_channels
from mne_smoothsbl._utils.typing import Array

PLANAR_BASELINE = 0.0168  # meters


class SensorGeometry(NamedTuple):
    """The sensors of one modality, in the head frame."""

    positions: Array  # (n, 3)
    normals: Array | None  # (n, 3); None for EEG
    is_planar: Array  # (n,): whether the sensor is a planar gradiometer
    gradient_axes: Array  # (n, 3)


def get_sensor_geometry(
    info: mne.Info, names: list[str], types: Array
) -> SensorGeometry:
    """Return the geometry of the channels ``names``, which are all MEG or all EEG."""
    loc = np.array([ch["loc"] for ch in get_channels(info, names, "forward")], float)
    loc = np.nan_to_num(loc).reshape(-1, 4, 3)
    if types[0] == "eeg":
        return SensorGeometry(loc[:, 0], None, types == "grad", loc[:, 1])
    transform = info["dev_head_t"]["trans"]
    loc = loc @ transform[:3, :3].T
    return SensorGeometry(
        loc[:, 0] + transform[:3, 3], loc[:, 3], types == "grad", loc[:, 1]
    )


def compute_dipole_fields(geometry: SensorGeometry, positions: Array) -> Array:
    """Return the fields of current dipoles, (n, 3 * n_positions), up to a factor."""
    points, normals = _get_integration_points(geometry)
    offsets, distances = _compute_offsets(points, positions)
    field = offsets / (distances * distances * distances)
    if normals is not None:
        field = np.cross(field, normals[:, None])
    return _integrate_field(geometry, field)


def compute_sphere_fields(
    geometry: SensorGeometry, positions: Array, center: Array
) -> Array:
    """Return ``compute_dipole_fields`` with the magnetic field of a sphere's currents.

    The formula is that of Sarvas (1987), doi:10.1088/0031-9155/32/1/004.
    """
    points, normals = _get_integration_points(geometry)
    if normals is None:
        return compute_dipole_fields(geometry, positions)
    points, positions = points - center, positions - center
    a = cdist(points, positions).clip(1e-3)
    r = np.linalg.norm(points, axis=1, keepdims=True)
    a_dot_r = r**2 - points @ positions.T
    f = a * (r * a + a_dot_r)
    shared = a + 2 * r + a_dot_r / a
    normal_gradient = (a**2 / r + a + shared) * np.vecdot(points, normals)[:, None]
    normal_gradient -= shared * (normals @ positions.T)
    vectors = normals[:, None] - (normal_gradient / f)[..., None] * points[:, None]
    return _integrate_field(geometry, np.cross(positions, vectors) / f[..., None])


def fit_sphere_center(points: Array) -> Array:
    """Return the center of the least-squares sphere through ``points``, (n, 3)."""
    design = np.c_[2 * points, np.ones(len(points))]
    return np.linalg.lstsq(design, np.sum(points**2, axis=1))[0][:3]


def compute_loop_fields(geometry: SensorGeometry, positions: Array) -> Array:
    """Return the fields of magnetic dipoles, which represent the volume currents."""
    points, normals = _get_integration_points(geometry)
    offsets, distances = _compute_offsets(points, positions)
    squared = distances * distances
    field = 3 * (offsets @ normals[:, :, None]) / squared * offsets - normals[:, None]
    return _integrate_field(geometry, field / (squared * distances))


def compute_linear_fields(geometry: SensorGeometry) -> Array:
    """Return the three uniform fields, and the five with a uniform gradient."""
    points, normals = _get_integration_points(geometry)
    mixed = points * normals[:, [1, 2, 0]] + points[:, [1, 2, 0]] * normals
    field = np.hstack([normals, mixed, np.diff(points * normals, axis=1)])
    return _integrate_field(geometry, field)


def _compute_offsets(points: Array, positions: Array) -> tuple[Array, Array]:
    """Return the vectors from ``positions`` to ``points``, and their lengths."""
    return points[:, None] - positions, cdist(points, positions).clip(1e-3)[..., None]


def _get_integration_points(geometry: SensorGeometry) -> tuple[Array, Any]:
    """Return a point and normal of each sensor, then another of each gradiometer."""
    positions, normals, is_planar, axes = geometry
    step = PLANAR_BASELINE / 2 * is_planar[:, None] * axes
    points = np.vstack([positions + step, (positions - step)[is_planar]])
    return points, None if normals is None else np.vstack([normals, normals[is_planar]])


def _integrate_field(geometry: SensorGeometry, field: Array) -> Array:
    """Return each sensor's output, given the field at the integration points."""
    is_planar = geometry.is_planar
    output, second = np.split(field.reshape(len(field), -1), [len(is_planar)])
    output[is_planar] = (output[is_planar] - second) / PLANAR_BASELINE
    return output
