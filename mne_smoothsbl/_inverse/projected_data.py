"""The data projected on the sources' time courses, from which locations follow."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import dct

from mne_smoothsbl._utils.linalg import iter_blocks
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver._result import Fit
from mne_smoothsbl.solver._spectrum import Smoother

MAX_TIME_COURSES, MAX_NOISE_COMPONENTS = 12, 40
# The noise is measured only if this fraction of it is orthogonal to the time courses.
MIN_NOISE_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class ProjectedData:
    """Whitened data on a few orthonormal time courses, in which the noise is white."""

    data: Array  # (n_rows, n_time_courses)
    coef: Array  # (n_sources, n_orient, n_time_courses), the posterior mean
    noise_cov_sqrt: Array  # (n_rows, n): of the noise at the same frequencies

    @property
    def n_noise_samples(self) -> float:
        """The effective number of samples in ``noise_cov_sqrt``."""
        power = np.sum(self.noise_cov_sqrt.astype(float) ** 2, axis=0)
        return power.sum() ** 2 / (power @ power) if power.any() else np.inf


def project_onto_time_courses(fit: Fit, data: Array, coef: Array) -> ProjectedData:
    """Reduce the fitted data and the active rows of W, both with conditions first."""
    n_conditions, n_rows, _ = data.shape
    operator, n_band = fit.operator, len(fit.trusted)
    weights = fit.trusted / np.sqrt(operator.noise[:n_band])
    coef = np.concatenate(dct(coef, norm="ortho")[..., :n_band] * weights, axis=1)
    coef = coef.reshape(*operator.directions.shape, n_conditions * n_band)
    time_courses = np.einsum("ko,kol->kl", operator.directions, coef)
    time_courses /= np.linalg.norm(time_courses, axis=1, keepdims=True) + 1e-300
    basis = np.linalg.svd(time_courses, full_matrices=False)[2][:MAX_TIME_COURSES]

    # Orthogonal time courses with the same spectrum contain only noise.
    power = np.sum(time_courses.reshape(-1, n_band) ** 2, axis=0)
    power = np.tile(Smoother(n_band)(power) * fit.trusted, n_conditions)
    indices = np.argsort(-power)[:MAX_NOISE_COMPONENTS]
    residual_power = power[indices] @ (1 - np.sum(basis[:, indices] ** 2, axis=0))
    if residual_power <= MIN_NOISE_FRACTION * power[indices].sum():
        indices = indices[:0]
    projected = np.empty((n_rows, len(basis)))
    noise = np.empty((n_rows, len(indices)))
    for block in iter_blocks(data.swapaxes(0, 1)):
        rows = np.hstack(dct(data[:, block], norm="ortho")[..., :n_band] * weights)
        projected[block], noise[block] = rows @ basis.T, rows[:, indices]
    noise -= projected @ basis[:, indices]
    noise *= np.sqrt(power[indices] / residual_power)
    return ProjectedData(projected, coef @ basis.T, noise.astype(np.float32))
