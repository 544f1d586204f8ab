"""The linearized Gaussian posterior of the parameters that the fit treats as fixed.

The projected data are the fitted prediction plus perturbations, each the product of a
gain column and a time course, with a Gaussian prior on its coefficient. For each source
they are a translation, a rotation, a change of time course, and an unmodeled source
with the same time course (a correlated source). Each channel also has a calibration
error. The variances of the last two, and of the noise, are estimated from the data.
The model is linear, so the marginalization is exact.
"""

import numpy as np
from scipy.linalg import lapack
from scipy.special import softmax

from mne_smoothsbl._forward.interpolation import GainJacobian
from mne_smoothsbl._inverse.projected_data import ProjectedData
from mne_smoothsbl._utils.typing import Array

N_DIPOLE_PARAMS = 5  # per source: three translations and two rotations
MIN_NOISE_FRACTION = 1e-7  # of the signal energy, as the gain is in single precision
MAX_CALIBRATION_STD = 0.3
# Energy of a correlated source relative to the fitted source, with a uniform prior.
CORRELATED_ENERGY_RATIOS = np.logspace(-3, 0, 7)
# Principal components that model one correlated source, and the limit on their total.
N_COMPONENTS, MAX_TOTAL_COMPONENTS = 40, 400
MIN_RESIDUAL_DOF = 4


class LinearizedPosterior:
    """The perturbations' normal equations, marginalized over calibration errors.

    ``gain_unwhitened`` has shape (n_sources, n_orient, n_channels), and ``directions``
    is each source's principal combination of its columns. Perturbations are ordered
    by source: dipole parameters, amplitude, other time courses, correlated source.
    With ``correlated_sources=False`` the model contains only the fitted sources.
    """

    def __init__(
        self,
        whitener: Array,
        gain_unwhitened: Array,
        directions: Array,
        projected_data: ProjectedData,
        gain_jacobian: GainJacobian,
        correlated_sources: bool,
    ) -> None:
        coef, self.cell_fraction = projected_data.coef, gain_jacobian.cell_fraction
        self.n_sources = len(coef)
        self.principal_columns = np.einsum("ko,koc->kc", directions, gain_unwhitened)
        self.principal_time_courses = np.einsum("ko,kot->kt", directions, coef)
        self.signal = gain_jacobian.gain_columns.T @ self.principal_time_courses

        whitener = whitener.astype(float)
        predicted = whitener @ np.einsum("koc,kot->ct", gain_unwhitened, coef)
        local_gain = (
            np.vstack([self.principal_columns, *gain_jacobian.jacobian]) @ whitener.T
        )
        whitener, residual = _rescale_to_noise(
            [whitener, projected_data.data - predicted],
            projected_data.noise_cov_sqrt,
            local_gain,
            MIN_NOISE_FRACTION * np.sum(predicted**2),
        )
        self.noise_cov_inv, self.residual = whitener.T @ whitener, residual.T @ whitener

        # The error variance combines two estimates: one from temporal noise samples,
        # and one from the spatial dimensions not used by positions and moments.
        residual_dof = max(
            len(whitener) - (1 + N_DIPOLE_PARAMS) * self.n_sources, MIN_RESIDUAL_DOF
        )
        self.dof = 1 / (1 / projected_data.n_noise_samples + 1 / residual_dof)

        columns, self.time_courses, correlated_indices = self._make_perturbations(
            gain_jacobian, correlated_sources
        )
        self.gain_columns = columns
        self.weighted_gain = columns @ self.noise_cov_inv
        gram = (self.weighted_gain @ columns.T) * (
            self.time_courses @ self.time_courses.T
        )
        rhs = np.vecdot(self.time_courses @ self.residual, columns)
        overlap = self.weighted_gain * (self.time_courses @ self.signal.T)
        channel_gram = self.noise_cov_inv * (self.signal @ self.signal.T)
        channel_rhs = np.vecdot(self.signal, self.residual.T)

        fitted_indices = np.setdiff1d(np.arange(len(rhs)), correlated_indices)
        cov_sqrt = compute_inverse_cholesky(
            gram[np.ix_(fitted_indices, fitted_indices)]
        )
        coupling = cov_sqrt @ overlap[fitted_indices]
        self.calibration_std = _estimate_calibration_std(
            channel_gram - coupling.T @ coupling,
            channel_rhs - cov_sqrt @ rhs[fitted_indices] @ coupling,
        )
        self.calibration_cov_sqrt = self.calibration_std * compute_inverse_cholesky(
            self.calibration_std**2 * channel_gram
        )
        self.overlap = overlap @ self.calibration_cov_sqrt.T
        self.calibration_rhs = self.calibration_cov_sqrt @ channel_rhs
        self.gram = gram - self.overlap @ self.overlap.T
        self.rhs = rhs - self.overlap @ self.calibration_rhs

        self.scale = np.ones(len(rhs))  # prior standard deviations
        if correlated_sources:
            self.scale[correlated_indices] = self._estimate_correlated_std(
                fitted_indices, correlated_indices
            )[:, None]

    def _make_perturbations(
        self, gain_jacobian: GainJacobian, correlated_sources: bool
    ) -> tuple[Array, Array, Array]:
        """Return gain columns, time courses and the correlated sources' indices."""
        source_columns, time_course = (
            self.principal_columns[:, None],
            self.principal_time_courses[:, None],
        )
        temporal_basis = (
            np.linalg.svd(time_course)[2]
            * np.linalg.norm(time_course, axis=2)[..., None]
        )
        columns = [
            gain_jacobian.jacobian,
            source_columns.repeat(temporal_basis.shape[1], 1),
        ]
        time_courses = [time_course.repeat(N_DIPOLE_PARAMS, 1), temporal_basis]
        if correlated_sources:
            count = int(
                np.clip(MAX_TOTAL_COMPONENTS // self.n_sources, 1, N_COMPONENTS)
            )
            components = _compute_principal_components(
                gain_jacobian.background_columns, self.noise_cov_inv, count
            )
            columns.append(
                np.sqrt(source_columns @ self.noise_cov_inv @ source_columns.mT)
                * components
            )
            time_courses.append(time_course.repeat(count, 1))
        stacked_columns = np.hstack(columns)
        indices = np.arange(stacked_columns[..., 0].size).reshape(self.n_sources, -1)
        correlated_indices = indices[:, N_DIPOLE_PARAMS + temporal_basis.shape[1] :]
        return (
            np.concatenate(stacked_columns),
            np.concatenate(np.hstack(time_courses)),
            correlated_indices,
        )

    def _estimate_correlated_std(
        self, fitted_indices: Array, correlated_indices: Array
    ) -> Array:
        """Return the posterior RMS relative amplitude of each correlated source."""
        cov_sqrt = compute_inverse_cholesky(
            self.gram[np.ix_(fitted_indices, fitted_indices)]
        )
        coupling = self.gram[correlated_indices][..., fitted_indices] @ cov_sqrt.T
        gram = (
            self.gram[correlated_indices[:, :, None], correlated_indices[:, None]]
            - coupling @ coupling.mT
        )
        rhs = self.rhs[correlated_indices] - coupling @ (
            cov_sqrt @ self.rhs[fitted_indices]
        )
        values, vectors = np.linalg.eigh(gram)
        ratios = CORRELATED_ENERGY_RATIOS[:, None, None]
        variance = 1 + ratios * np.maximum(values, 0)
        explained = ratios * (rhs[:, None] @ vectors)[:, 0] ** 2 / variance
        log_evidence = np.sum(explained - np.log(variance), axis=-1) / 2
        return np.sqrt(CORRELATED_ENERGY_RATIOS @ softmax(log_evidence, axis=0))

    def compute_cov_sqrt(self, picks: Array, scale: Array) -> Array:
        """Return R such that RᵀR is the posterior covariance of ``picks``."""
        return (
            compute_inverse_cholesky(
                self.gram[np.ix_(picks, picks)] * np.outer(scale, scale)
            )
            * scale
        )

    def compute_translation_moments(self) -> tuple[Array, Array]:
        """Return each source's posterior mean translation and its 3 × 3 covariance.

        Both are in units of the prior standard deviation.
        """
        cov_sqrt = self.compute_cov_sqrt(np.arange(len(self.rhs)), self.scale)
        mean = (cov_sqrt @ self.rhs @ cov_sqrt).reshape(self.n_sources, -1)
        blocks = cov_sqrt.T.reshape(self.n_sources, -1, len(cov_sqrt))[:, :3]
        return mean[:, :3], blocks @ blocks.mT

    def compute_fit_error_sqrt(self, kernel: Array) -> Array:
        """Return a square root of the posterior covariance of the fit's errors.

        Its shape is (n, n_sources, n_reduced + 2): ``kernel`` times the error of each
        source's gain column, then the source's two rotations.
        """
        cov_sqrt = self.compute_cov_sqrt(np.arange(len(self.rhs)), self.scale)
        flat = self._convert_to_fit_errors(cov_sqrt, kernel).reshape(len(cov_sqrt), -1)
        if len(flat) > flat.shape[1]:
            flat = np.asarray(np.linalg.qr(flat, mode="r"))
        return flat.reshape(len(flat), self.n_sources, -1)

    def compute_fit_error_mean(self, kernel: Array) -> Array:
        """Return the errors' posterior mean, as a row of ``compute_fit_error_sqrt``."""
        cov_sqrt = self.compute_cov_sqrt(np.arange(len(self.rhs)), self.scale)
        return self._convert_to_fit_errors(cov_sqrt @ self.rhs @ cov_sqrt, kernel)

    def _convert_to_fit_errors(self, coef: Array, kernel: Array) -> Array:
        """Return the fit's errors for each row of perturbation coefficients."""
        reduced_columns = (self.gain_columns @ kernel.T).reshape(
            self.n_sources, -1, len(kernel)
        )
        # compute_filter_covariance already includes the errors of the time courses.
        reduced_columns[
            :, N_DIPOLE_PARAMS : N_DIPOLE_PARAMS + self.time_courses.shape[1]
        ] = 0
        coef = coef.reshape(-1, *reduced_columns.shape[:2]).swapaxes(0, 1)
        blocks = [coef @ reduced_columns, coef[..., 3:N_DIPOLE_PARAMS]]
        return np.concatenate(blocks, axis=2).swapaxes(0, 1)


def compute_inverse_cholesky(gram: Array) -> Array:
    """Return R such that RᵀR is the inverse of I + gram."""
    return lapack.dtrtri(np.linalg.cholesky(np.eye(len(gram)) + gram), lower=True)[0]


def _rescale_to_noise(
    arrays: list[Array], noise_cov_sqrt: Array, local_gain: Array, min_variance: float
) -> list[Array]:
    """Whiten with one noise variance in the span of ``local_gain`` and one outside it.

    The rows of ``local_gain`` are the sources' gain columns and then their Jacobian.
    The former were fitted to the noise, so they are excluded from the estimate.
    """
    basis = np.linalg.qr(local_gain.T)[0]
    projected_power = np.sum((basis.T @ noise_cov_sqrt) ** 2, axis=1)
    n_sources = len(local_gain) // (1 + N_DIPOLE_PARAMS)
    local_level = outer_level = 1.0
    if noise_cov_sqrt.size and len(projected_power) > n_sources:
        local_level = outer_level = projected_power[n_sources:].mean()
        if len(basis) > 2 * len(projected_power):
            outer_level = (np.sum(noise_cov_sqrt**2) - projected_power.sum()) / (
                len(basis) - len(projected_power)
            )
    local_level, outer_level = (
        max(level, min_variance, 1e-30) ** -0.5 for level in (local_level, outer_level)
    )
    return [
        outer_level * rows + (local_level - outer_level) * basis @ (basis.T @ rows)
        for rows in arrays
    ]


def _compute_principal_components(
    columns: Array, noise_cov_inv: Array, count: int
) -> Array:
    """Return the first ``count`` principal components of the normalized columns."""
    gram = columns @ noise_cov_inv @ columns.T
    scale = (len(gram) * gram.diagonal() + 1e-12 * gram.trace() + 1e-100) ** -0.5
    return (
        np.linalg.eigh(gram * np.outer(scale, scale))[1][:, -count:].T * scale
    ) @ columns


def _estimate_calibration_std(gram: Array, rhs: Array) -> float:
    """Estimate the channels' relative calibration error by the method of moments.

    One standard error is added to the variance, so that noisy data do not give zero.
    """
    weights = 1 / (gram.diagonal() + MAX_CALIBRATION_STD**-2)
    excess = max(weights @ (rhs**2 - gram.diagonal()), 0)
    sensitivity = weights @ gram**2
    variance = (excess + np.sqrt(2 * sensitivity @ weights)) / (
        sensitivity.sum() + 1e-300
    )
    return min(float(np.sqrt(variance)), MAX_CALIBRATION_STD)
