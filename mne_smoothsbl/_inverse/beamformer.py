"""The spatial filter that estimates the time courses of a band power fit."""

import numpy as np

from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.priors import Stationary
from mne_smoothsbl.solver import SourceFilter
from mne_smoothsbl.solver._fit import ComponentFit
from mne_smoothsbl.solver._objective import Run
from mne_smoothsbl.solver._posterior import Posterior

# Of the forward model's error variance. Without it, the filter for a strong source
# would amplify the noise that correlates with the source by chance.
DIAGONAL_LOADING = 0.02
# Of a component's energy: no error is attributed to weaker combinations of sources.
AMPLITUDE_RIDGE = 0.03
MAX_LEAKAGE_Z = 2.0  # in standard deviations of the leakage that the error can cause


def make_beamformer(fit: ComponentFit, gain_columns: Array, cov: Array) -> SourceFilter:
    """Return the filter that passes each source, and cancels the others.

    The rows are whitened by the activity in the band, so least squares has the minimum
    output variance. ``gain_columns`` are the sources' whitened columns, and ``cov`` is
    the whitened covariance in the band.
    """
    gain, axes = fit.run.components.gain, fit.source_axes
    n_sources, n_orient, n_atoms = axes.shape
    error_variance = _get_error_variance(fit.run)
    scale = (1 + DIAGONAL_LOADING * error_variance.sum(axis=0)) ** -0.5
    columns = gain.scale * _correct_gain_columns(fit.run.posterior, error_variance)
    filters = np.linalg.pinv((columns * scale).T) * scale
    cov = gain.basis @ cov @ gain.basis.T
    projection = _cancel_leakage(filters, cov, fit.run, error_variance) @ gain.basis
    moments = axes @ fit.run.posterior.mean.T
    unmixing = axes.reshape(n_sources * n_orient, n_atoms)
    return SourceFilter(
        gain=gain_columns,
        directions=np.linalg.eigh(moments @ moments.mT)[1][..., -1],
        projection=projection,
        unmixing=unmixing,
        # Equal white prior and noise halve every frequency, so nothing is smoothed.
        mixing=2 * unmixing,
        singular=np.ones(n_atoms),
        prior=Stationary(np.ones(2)),
        noise=np.ones(2),
        band=1.0,
    )


def _get_error_variance(run: Run) -> Array:
    """Return the variance of the forward model's error, (n_components, n_rows)."""
    components = run.components
    error_variance = run.noise.error_scale * components.error_variance
    return error_variance + components.background_variance


def _correct_gain_columns(posterior: Posterior, error_variance: Array) -> Array:
    """Return the gain columns plus the posterior mean of the forward model's error.

    A minimum-variance filter for an inexact field would cancel the source itself.
    """
    columns = posterior.gain_columns
    errors = error_variance * posterior.weighted_residual[:, 0]
    norms = np.linalg.norm(columns, axis=1)
    amplitudes = posterior.mean * norms
    gram = amplitudes @ amplitudes.T
    gram += np.diag(AMPLITUDE_RIDGE * gram.diagonal() + 1)
    return columns + norms[:, None] * (amplitudes.T @ np.linalg.solve(gram, errors))


def _cancel_leakage(
    filters: Array, cov: Array, run: Run, error_variance: Array
) -> Array:
    """Regress the other outputs out of each, as far as field errors explain them.

    A strong source otherwise leaks into a weak one. Any further correlation is kept.
    """
    if len(filters) < 2:
        return filters
    gain = run.components.gain
    sensor_energy = run.components.error_variance.sum() / gain.error_variance.sum()
    leakage_variance = np.outer(
        filters**2 @ error_variance.sum(axis=0) / sensor_energy,
        (gain.scale * run.posterior.gain_columns) ** 2 @ gain.sensor_weights,
    )
    precision = np.linalg.pinv(filters @ cov @ filters.T, hermitian=True)
    regression_coef = np.eye(len(filters)) - precision / precision.diagonal()[:, None]
    limits = MAX_LEAKAGE_Z * np.sqrt(leakage_variance)
    return filters - np.clip(regression_coef, -limits, limits) @ filters
