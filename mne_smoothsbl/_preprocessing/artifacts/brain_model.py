"""The topographies that brain sources generate on the sensors of one modality."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import mne
import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from mne_smoothsbl._preprocessing.artifacts import fields
from mne_smoothsbl._preprocessing.artifacts.templates import Templates
from mne_smoothsbl._preprocessing.channels import find_channel_indices
from mne_smoothsbl._preprocessing.projection import project_out
from mne_smoothsbl._utils.typing import Array

N_PRIOR_COLUMNS = 400  # of the gain, which estimate the spatial covariance
N_SCAN_SOURCES, N_NEARBY_SOURCES = 1_000, 100
# Spatially white variance, relative to that of a random source at a typical sensor.
WHITE_VARIANCE = 0.03
# A forward omits part of the brain if a quarter of the sensors are this far from it.
MAX_SOURCE_DISTANCE = {"eeg": 0.055, "meg": 0.075}  # meters
MAX_SUPERFICIAL_DISTANCE = {"eeg": 0.03, "meg": 0.065}  # from a sensor to the cortex
MAX_POLE_DISTANCE = 0.055  # meters behind the frontal pole
GENERIC_RADII = (0.75, 0.6, 0.35)  # of substitute sources, relative to the sensors'


class DipoleFit(NamedTuple):
    """The fit of a few dipoles to a topography."""

    residual: float  # the unexplained fraction of its power
    moment: float  # the largest one, in A·m
    is_frontal: bool = False  # whether any dipole is in the frontal lobe


class BrainModel:
    """A Gaussian model and a dipole model of brain topographies.

    Topographies are in units of ``scale``, which equalizes the sensor types.
    """

    def __init__(self, forward: mne.Forward, names: list[str], types: Array):
        self.geometry = fields.get_sensor_geometry(forward["info"], names, types)
        self.modality = "eeg" if types[0] == "eeg" else "meg"
        self._matrix = forward["sol"]["data"]
        self._rows = find_channel_indices(forward["sol"]["row_names"], names, "forward")
        self._n_orient = self._matrix.shape[1] // len(forward["source_rr"])
        self._positions = forward["source_rr"]
        self._scan_step = len(self._positions) // N_SCAN_SOURCES + 1
        positions = forward["source_rr"][:: len(forward["source_rr"]) // 300 + 1]
        distances = cdist(self.geometry.positions, positions).min(axis=1)
        self._is_partial = (
            np.mean(distances > MAX_SOURCE_DISTANCE[self.modality]) > 0.25
        )

        # The step cycles through the three orientations.
        step = 3 * (self._matrix.shape[1] // (3 * N_PRIOR_COLUMNS)) + 1
        gain = self._get_columns(slice(None, None, step))
        if self._is_partial:
            gain = self._generic_gain
        power = np.einsum("ij,ij->i", gain, gain, dtype=float)
        self.scale = np.ones((len(names), 1))
        for ch_type in np.unique(types):
            self.scale[types == ch_type] = np.sqrt(power[types == ch_type].mean()) or 1
        outline = None if self._is_partial else positions
        self.templates = Templates(self.geometry, self.scale, outline)
        # The condition number is below 1e4, so single precision suffices.
        gain = np.divide(gain, self.scale.astype(gain.dtype), dtype=np.float32)
        if self.modality == "eeg":
            gain -= gain.mean(axis=0)
        power = np.einsum("ij,ij->j", gain, gain)
        power += 0.1 * power.mean() + 1e-20
        gain *= np.sqrt(len(gain) / len(power) / WHITE_VARIANCE / power)
        cov = linalg.blas.ssyrk(1.0, gain.T, trans=1, lower=1)
        np.fill_diagonal(cov, cov.diagonal() + 1)
        lower = linalg.lapack.spotrf(cov, lower=1, overwrite_a=1)[0]
        lower = linalg.lapack.spotri(lower, lower=1, overwrite_c=1)[0]
        self._precision = np.add(lower, lower.T, dtype=float)
        np.fill_diagonal(self._precision, lower.diagonal())

    def apply_precision(self, basis: Array, data: Array) -> Array:
        """Multiply by the inverse covariance, given infinite variance along ``basis``.

        Its eigenvalues are near 0 for brain topographies, and 1 outside their span.
        """
        weighted = self._precision @ basis
        coef = np.linalg.solve(basis.T @ weighted, weighted.T @ data)
        return self._precision @ data - weighted @ coef

    def compute_precision_diagonal(self, basis: Array) -> Array:
        """Return the diagonal of the matrix of ``apply_precision``."""
        weighted = self._precision @ basis
        coef = np.linalg.solve(basis.T @ weighted, weighted.T)
        return self._precision.diagonal() - np.einsum("ij,ji->i", weighted, coef)

    def compare_dipole_with_channel(
        self, topography: Array, basis: Array, index: int
    ) -> float:
        """Return the evidence for a dipole below channel ``index``, over that for it.

        Each is the non-brain power of ``topography`` that it explains.
        """
        distances = cdist(self.geometry.positions[[index]], self._positions)[0]
        if (
            self._is_partial
            or distances.min() > MAX_SUPERFICIAL_DISTANCE[self.modality]
        ):
            return 1.0  # the forward may lack that dipole
        gain = self._get_source_gain(np.argsort(distances)[: 3 * N_NEARBY_SOURCES])
        channel = np.arange(len(topography)) == index
        columns = np.vstack([gain.reshape(-1, len(topography)), channel])
        weighted = self.apply_precision(basis, columns.T).T
        rhs = weighted[:-1].reshape(gain.shape) @ topography[:, None]
        gram = weighted[:-1].reshape(gain.shape) @ gain.mT
        explained = np.max(rhs.mT @ np.linalg.pinv(gram, 1e-3, hermitian=True) @ rhs)
        return explained * weighted[-1, index] / (weighted[-1] @ topography) ** 2

    def fit_dipoles(self, topography: Array, basis: Array, count: int) -> DipoleFit:
        """Fit 1 or 2 dipoles to ``topography``, with ``basis`` projected out."""
        topography = project_out(basis, topography)
        gain = self._scan_gain - (self._scan_gain @ basis) @ basis.T
        selected = _scan_dipoles(gain, topography, [], count, 2 * count - 1)
        if count == 2:  # one dipole between a bilateral pair is a local optimum
            is_left = self.geometry.positions[:, 0] < 0
            start = _scan_dipoles(gain, is_left * topography, [], 1, 1)
            selected = min(
                (
                    _scan_dipoles(gain, topography, item, 2, 3)
                    for item in (selected, start)
                ),
                key=lambda item: _fit_moments(gain[item], topography).residual,
            )
        if self._is_partial:
            return _fit_moments(gain[selected], topography)._replace(moment=np.nan)
        # Relocate them again, among all the nearby sources.
        positions = self._positions
        distances = cdist(positions[self._scan_step * np.array(selected)], positions)
        nearby = np.argsort(distances, axis=1)[:, :N_NEARBY_SOURCES].T.ravel()
        gain = self._get_source_gain(nearby)
        gain -= (gain @ basis) @ basis.T
        selected = _scan_dipoles(gain, topography, list(range(count)), count, count**2)
        distance = positions[:, 1].max() - positions[nearby[selected], 1].max()
        fit = _fit_moments(gain[selected], topography)
        return fit._replace(is_frontal=distance < MAX_POLE_DISTANCE)

    @cached_property
    def _scan_gain(self) -> Array:
        """The gain of the candidate dipoles, (n_sources, n_orient, n_channels)."""
        gain = self._get_source_gain(
            np.arange(0, len(self._positions), self._scan_step)
        )
        if not self._is_partial:
            return gain
        generic = (self._generic_gain / self.scale).T.reshape(-1, *gain.shape[1:])
        return np.vstack([part / (part.std() or 1) for part in (gain, generic)])

    @cached_property
    def _generic_gain(self) -> Array:
        """The fields of sources below the sensors, for the brain outside a forward."""
        points = np.unique(self.geometry.positions.round(3), axis=0)
        center = fields.fit_sphere_center(points)
        offsets = points[:: len(points) // 128 + 1] - center
        positions = center + np.vstack([radius * offsets for radius in GENERIC_RADII])
        return fields.compute_dipole_fields(self.geometry, positions)

    def _get_source_gain(self, sources: Array) -> Array:
        """Return the scaled gain of ``sources``, (n_sources, n_orient, n_channels)."""
        columns = sources[:, None] * self._n_orient + np.arange(self._n_orient)
        gain = self._get_columns(columns.ravel()) / self.scale
        return np.ascontiguousarray(gain.T).reshape(*columns.shape, -1)

    def _get_columns(self, columns: Array | slice) -> Array:
        """Return gain columns; ``WhitenedGain`` validates non-finite values."""
        gain = self._matrix[:, columns][self._rows]
        return gain if np.isfinite(gain).all() else np.where(np.isfinite(gain), gain, 0)


def _fit_moments(gain: Array, topography: Array) -> DipoleFit:
    """Fit the dipoles of ``gain``, (n_dipoles, n_orient, n_channels)."""
    columns = gain.reshape(-1, len(topography)).T
    coef = np.linalg.lstsq(columns, topography, rcond=3e-2)[0]
    residual = np.sum((topography - columns @ coef) ** 2) / np.sum(topography**2)
    moment = np.linalg.norm(coef.reshape(len(gain), -1), axis=1).max()
    return DipoleFit(float(residual), moment)


def _scan_dipoles(
    gain: Array, topography: Array, selected: list[int], count: int, n_steps: int
) -> list[int]:
    """Add the best of ``gain`` in each step, and keep the latest ``count``."""
    ridge = 1e-4 * np.sum(gain**2, axis=(1, 2))[:, None, None] + 1e-30
    gram = gain @ gain.mT + ridge * np.eye(gain.shape[1])
    flat = gain.reshape(-1, len(topography))
    for _ in range(n_steps):
        selected = selected[len(selected) == count :]
        others = linalg.orth(gain[selected].reshape(-1, len(topography)).T, 1e-3)
        vectors = np.c_[project_out(others, topography), others]
        products = (flat @ vectors).reshape(*gain.shape[:2], -1)
        rhs, overlap = products[..., :1], products[..., 1:]
        coef = np.linalg.solve(gram - overlap @ overlap.mT, rhs)
        selected.append(int(np.sum(coef * rhs, axis=(1, 2)).argmax()))
    return selected
