"""The scale of the EEG gain relative to the MEG gain, which conductivities change.

A few dipoles are fitted to the MEG alone, and the EEG is regressed on the potentials of
their tangential moments. Radial moments are nuisance regressors, and the residual EEG
sets the standard error. So activity that MEG does not measure leaves the scale at 1.
A mislocated dipole also biases the regression, so a joint fit must confirm its result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import mne
import numpy as np
from scipy import linalg

from mne_smoothsbl._forward.gain import WhitenedGain
from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._preprocessing.sensors import Sensors
from mne_smoothsbl._utils.typing import Array

MIN_ROWS, MAX_ROWS = 12, 48  # of each modality
MAX_SAMPLES, N_COMPONENTS, MAX_DIPOLES = 200, 3, 4
N_COARSE_SOURCES, N_LOCAL_SOURCES = 400, 40
SEARCH_RADII = (0.02, 0.01)  # meters, of successive relocations
MIN_RESIDUAL_DECREASE = 0.25  # relative, for another dipole
MIN_RESIDUAL = 0.01  # of the energy of the data: the error of the forward model
MAX_MEG_RESIDUAL = 0.4  # of the MEG's energy; dipoles fitted to noise leave more
RESIDUAL_DOF = 20  # unmodeled sources are spatially smooth, so they do not average out
# The relative error of a moment from MEG, which the error of its depth dominates: in
# any data, and in units of its standard error at a known position.
MOMENT_ERROR, DEPTH_ERROR_FACTOR = 0.12, 2.0

PRIOR_STD, MAX_STD = 0.8, 0.4  # of the log scale; an estimate above MAX_STD is ignored
MIN_Z_SCORE = 2.0  # of the log scale; below it, the forward is used as it is
MIN_JOINT_DECREASE = 0.05  # of the EEG's share of the residual at a scale of 1
MAX_MEASURED_SCALE = 5.0  # a larger ratio indicates sources that MEG does not measure
MAX_SCALE, STEPS_PER_OCTAVE = 2.5, 8


class LogScale(NamedTuple):
    """A Gaussian likelihood of the log scale."""

    mean: float = 0.0
    precision: float = 0.0


class ReducedModalities:
    """The MEG and the EEG, on ``MAX_ROWS`` spatial components each."""

    def __init__(self, gain: WhitenedGain, masks: Array, whitener: Array, data: Array):
        self._gain = gain
        last = gain.shape[1] // gain.n_orient - 1
        sampled = gain.get_columns(np.linspace(0, last, MAX_ROWS // gain.n_orient))
        bases = np.zeros((2, MAX_ROWS, len(whitener)))
        for basis, mask in zip(bases, masks, strict=True):
            axes = np.linalg.qr(sampled[mask])[0]
            basis[: axes.shape[1], mask] = axes.T
        self._operator = bases.reshape(-1, len(whitener)) @ whitener
        data = bases @ data
        time_courses = np.linalg.svd(data[0], full_matrices=False)[2][:N_COMPONENTS]
        self.meg, self.eeg = data @ time_courses.T

    def get_columns(self, sources: Array) -> Array:
        """Return the MEG and the EEG gain, (2, len(sources), n_orient, MAX_ROWS)."""
        columns = self._gain.get_unwhitened_columns(sources).T @ self._operator.T
        return columns.reshape(len(sources), -1, 2, MAX_ROWS).transpose(2, 0, 1, 3)


def measure_log_scale(
    forward: mne.Forward, sensors: Sensors, sources: Sources, data: Array
) -> LogScale:
    """Return the likelihood that whitened data, (n_conditions, rank, n_times), give."""
    is_eeg = sensors.whitener[:, np.array(sensors.ch_types) == "eeg"].any(axis=1)
    masks = np.array([~is_eeg, is_eeg])
    positions = sources.positions
    # A fixed-orientation forward cannot separate tangential from radial moments.
    is_fixed = forward["sol"]["data"].shape[1] == len(positions)
    if is_fixed or masks.sum(axis=1).min() < MIN_ROWS:
        return LogScale()
    frames = np.broadcast_to(np.eye(3, dtype=np.float32), (len(positions), 3, 3))
    gain = WhitenedGain(forward, sensors, replace(sources, frames=frames))
    # Around its peak, a response has the fewest sources relative to its energy.
    power = np.einsum("cmt,cmt,m->ct", data, data, masks[0])
    excess = power - np.quantile(power, 0.1)
    count = np.clip(np.sum(excess > excess.max() / 3), N_COMPONENTS, MAX_SAMPLES)
    conditions, times = np.unravel_index(np.argsort(power, None)[-count:], power.shape)
    samples = data[conditions, :, times].T
    reduced = ReducedModalities(gain, masks, sensors.whitener, samples)
    if not (reduced.meg.any() and reduced.eeg.any()):
        return LogScale()
    indices, residual = _fit_dipoles(reduced, positions)
    if residual > MAX_MEG_RESIDUAL * np.sum(reduced.meg**2):
        return LogScale()
    columns = reduced.get_columns(np.array(indices))
    columns = np.linalg.svd(columns[0])[0].mT @ columns  # by decreasing MEG sensitivity
    likelihood = _regress_eeg(reduced, *columns)
    if likelihood.mean**2 * likelihood.precision < MIN_Z_SCORE**2:
        return likelihood
    if abs(likelihood.mean) < np.log(MAX_MEASURED_SCALE) and _improves_joint_fit(
        reduced, positions, indices, np.exp(likelihood.mean)
    ):
        return likelihood
    return LogScale()


def estimate_eeg_scale(likelihoods: Sequence[LogScale]) -> float:
    """Return the factor of the EEG gain, given the recordings of one head.

    It is 1 unless the data clearly differ from that. It is rounded to a grid, so that
    fits can share their work on the gain.
    """
    means, precisions = np.transpose(likelihoods)
    # The recordings have the same sources, so their errors do not average out.
    precision = precisions.max()
    if precision < MAX_STD**-2:
        return 1.0
    mean = np.average(means, weights=precisions)
    if mean**2 * precision < MIN_Z_SCORE**2:
        return 1.0
    mean *= precision / (precision + PRIOR_STD**-2)
    octaves = np.round(mean / np.log(2) * STEPS_PER_OCTAVE) / STEPS_PER_OCTAVE
    return float(np.clip(2**octaves, 1 / MAX_SCALE, MAX_SCALE))


def _find_nearby_sources(positions: Array, source: int, radius: float) -> Array:
    """Return ``source``, and a sample of the sources within ``radius`` of it."""
    offsets = positions - positions[source]
    nearby = np.flatnonzero(np.einsum("ij,ij->i", offsets, offsets) < radius**2)
    return np.r_[source, nearby[:: len(nearby) // N_LOCAL_SOURCES + 1]]


def _fit_dipoles(
    reduced: ReducedModalities,
    positions: Array,
    eeg_scale: float | None = None,
    initial_sources: Sequence[int] = (),
) -> tuple[list[int], float]:
    """Return the sources and the residual energy of a greedy least-squares fit.

    It is to the MEG alone if ``eeg_scale`` is None. Given ``initial_sources``, it only
    relocates them.
    """
    data = reduced.meg if eeg_scale is None else np.vstack([reduced.meg, reduced.eeg])
    # MEG alone hardly measures a radial moment. With EEG it must not be shrunk.
    rtol = 0.02 if eeg_scale is None else 1e-3

    def get_gain(sources: Array) -> Array:
        meg, eeg = reduced.get_columns(sources)
        return meg if eeg_scale is None else np.dstack([meg, eeg_scale * eeg])

    def relocate_dipole(index: int, radius: float) -> float:
        nearby = _find_nearby_sources(positions, sources[index], radius)
        gain, others = get_gain(nearby), active[:index] + active[index + 1 :]
        residuals = _compute_residuals(data, gain, others, rtol)
        best = residuals.argmin()
        sources[index], active[index] = nearby[best], gain[best]
        return float(residuals[best])

    sources, residual = list(initial_sources), float(np.sum(data**2))
    active = list(get_gain(np.array(sources))) if sources else []
    if not sources:
        coarse = np.arange(0, len(positions), len(positions) // N_COARSE_SOURCES + 1)
        coarse_gain = np.ascontiguousarray(get_gain(coarse))
        while len(sources) < MAX_DIPOLES:
            residuals = _compute_residuals(data, coarse_gain, active, rtol)
            if residuals.min() > (1 - MIN_RESIDUAL_DECREASE) * residual:
                break
            sources.append(coarse[residuals.argmin()])
            active.append(coarse_gain[residuals.argmin()])
            for index in reversed(range(len(sources))):
                residual = relocate_dipole(index, SEARCH_RADII[0])
    for radius in SEARCH_RADII[0 if initial_sources else 1 :]:
        for index in range(len(sources)):
            residual = relocate_dipole(index, radius)
    return sources, residual


def _improves_joint_fit(
    reduced: ReducedModalities, positions: Array, sources: Sequence[int], scale: float
) -> bool:
    """Return True if the relocated dipoles fit better with ``scale`` than with 1."""
    unscaled, scaled = (
        _fit_dipoles(reduced, positions, item, sources)[1] for item in (1.0, scale)
    )
    eeg_fraction = np.sum(reduced.eeg**2) / np.sum(reduced.meg**2 + reduced.eeg**2)
    return bool(scaled < (1 - MIN_JOINT_DECREASE * eeg_fraction) * unscaled)


def _compute_residuals(
    data: Array, gain: Array, active: Sequence[Array], rtol: float
) -> Array:
    """Return the residual energy of the ``active`` gains with each of ``gain``."""
    basis = linalg.orth(np.reshape(active, (-1, len(data))).T, rtol)
    residual = data - basis @ (basis.T @ data)
    rhs, overlap = gain @ residual, gain @ basis
    ridge = 2.5 * rtol**2 * np.sum(gain**2, axis=(1, 2), keepdims=True) + 1e-300
    gram = gain @ gain.mT - overlap @ overlap.mT + ridge * np.eye(gain.shape[1])
    explained = np.sum(rhs * np.linalg.solve(gram, rhs), axis=(1, 2))
    return np.sum(residual**2) - explained + MIN_RESIDUAL * np.sum(data**2)


def _regress_eeg(
    reduced: ReducedModalities, meg_gain: Array, eeg_gain: Array
) -> LogScale:
    """Return the likelihood, given the dipoles' gains, (n_dipoles, 3, MAX_ROWS)."""
    n_dipoles = len(meg_gain)
    # 1. The tangential moments, and each dipole's relative error.
    tangential = meg_gain[:, :2].reshape(-1, MAX_ROWS)
    inverse_gram = np.linalg.pinv(tangential @ tangential.T, rtol=1e-9, hermitian=True)
    moments = inverse_gram @ tangential @ reduced.meg
    variances = (
        np.sum((reduced.meg - tangential.T @ moments) ** 2, axis=0) / RESIDUAL_DOF
    )
    moments = moments.reshape(n_dipoles, 2, -1)
    snr = np.sum(moments**2 / (variances + 1e-300), axis=(1, 2))
    snr /= inverse_gram.diagonal().reshape(-1, 2).mean(axis=1) + 1e-300
    errors = MOMENT_ERROR**2 + DEPTH_ERROR_FACTOR**2 / (snr + 1e-12)

    # 2. The regression, with one coefficient for each dipole.
    radial = linalg.orth(eeg_gain[:, 2].T)
    fields = np.concatenate([eeg_gain[:, :2].mT @ moments, reduced.eeg[None]])
    fields -= radial @ (radial.T @ fields)
    variances = np.ones(fields.shape[2])
    for _ in range(2):
        weighted = (fields / np.sqrt(variances)).reshape(n_dipoles + 1, -1)
        cov = np.linalg.pinv(weighted[:-1] @ weighted[:-1].T, hermitian=True)
        coef = cov @ weighted[:-1] @ weighted[-1]
        residual = fields[-1] - np.tensordot(coef, fields[:-1], 1)
        variances = np.sum(residual**2 + MIN_RESIDUAL * fields[-1] ** 2, axis=0)
        variances = variances / RESIDUAL_DOF + 1e-12 * variances.max()

    # 3. The coefficients' mean. The dipoles' errors are proportional to the scale.
    scale = np.abs(coef).max()
    for _ in range(4):
        precision = np.linalg.pinv(cov + scale**2 * np.diag(errors), hermitian=True)
        scale = np.sum(precision @ coef) / (precision.sum() + 1e-300)
    if not scale > 0:
        return LogScale()
    dispersion = (coef - scale) @ precision @ (coef - scale) / max(n_dipoles - 1, 1)
    return LogScale(np.log(scale), scale**2 * precision.sum() / max(dispersion, 1))
