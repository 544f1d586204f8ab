"""The stationary model of the sources that the search found, as a linear operator."""

from typing import NamedTuple

import numpy as np

from .._utils.linalg import iter_blocks
from .._utils.typing import Array
from ..priors import Prior, Stationary
from ._filter import SourceFilter, TemporalBasis
from ._objective import Run
from ._posterior import Atoms, Posterior, WhitenedData
from ._priors import make_initial_spectrum
from ._settings import Settings
from ._spectrum import (
    VARIANCE_FLOOR,
    Smoother,
    Spectrum,
    compute_envelope,
    smooth_variance,
)

N_UPDATES = 6
# Of a source's strongest direction, below which least squares omits a direction.
ORIENTATION_RTOL = 0.2


class StationaryModel(NamedTuple):
    """The result of ``fit_stationary_model``, in the units of the input."""

    operator: SourceFilter
    gamma: Array
    log_evidence: float
    envelope: Array
    coef: Array  # (n_axes, n_conditions, n_band): the time courses' DCT, unscaled
    atoms: Atoms
    axes: Array  # (n_columns, n_axes): each atom's axes, over the active columns


def fit_stationary_model(
    run: Run, spectrum: Spectrum, settings: Settings, gain: Array, n_passed: int
) -> StationaryModel:
    """Refit γ, and whichever of P and the noise is learned, over the whole band.

    ``gain`` has the columns of the active sources, in sorted order. A learned P
    passes the first ``n_passed`` DCT components equally.
    """
    coef, valid, n_times = spectrum
    n_rows, n_conditions, n_band = coef.shape
    atoms, whitened = run.posterior.atoms, run.posterior.whitened
    if settings.prior is not None and not settings.is_paper_model:
        atoms = _convert_to_blocks(atoms)

    # The rows are weighted as in the response's components, with their forward error.
    row_variance = np.ones(n_rows)
    if settings.noise_precision is None and len(whitened.data):
        row_variance = whitened.eigenvalues[:, 0] @ whitened.variance
    row_scale = (row_variance * np.mean(1 / row_variance)) ** -0.5
    columns = atoms.columns * row_scale
    span = np.linalg.qr((atoms.axes @ columns).reshape(-1, n_rows).T)[0]
    atoms = atoms._replace(columns=columns @ span)
    projected = np.tensordot(span.T * row_scale, coef, 1)
    residual_power = np.zeros(n_band)
    for part in iter_blocks(coef.T):
        residual = coef[..., part] * row_scale[:, None, None]
        residual -= np.tensordot(span, projected[..., part], 1)
        residual_power[part] = np.einsum("mcl,mcl->l", residual, residual)
    residual_dof = (n_rows - span.shape[1]) * n_conditions
    if settings.noise_precision is None:
        floor = VARIANCE_FLOOR * np.einsum("mcl,mcl", coef, coef) / coef.size + 1e-300
        dof = max(residual_dof, 1)
        noise = smooth_variance(residual_power / dof, valid, floor)
        # A peak that is two standard errors above the smooth spectrum is real.
        noise = np.maximum(noise, valid * residual_power / (dof + 2 * np.sqrt(2 * dof)))
    else:
        noise = np.full(n_band, 1 / settings.noise_precision)

    def make_posterior(basis: TemporalBasis, atoms: Atoms) -> Posterior:
        data = basis.analyze(projected).reshape(len(projected), n_conditions * n_band)
        eigenvalues = np.tile(basis.eigenvalues, n_conditions)
        variance = np.ones((1, len(data)))
        return Posterior(WhitenedData(data.T[None], eigenvalues[None], variance), atoms)

    prior: Prior | None = settings.prior
    power = (
        make_initial_spectrum(n_band, n_band / 3)
        if prior is None
        else prior.in_dct(n_times)
    )
    basis = TemporalBasis(power, noise)
    if not settings.is_paper_model and len(atoms.sources):
        energy = np.sum(run.posterior.mean**2, axis=0) + 1e-3
        if prior is not None:
            energy = np.bincount(
                np.unique(run.posterior.atoms.sources, return_inverse=True)[1], energy
            )
        total = np.sum(projected**2 / noise) / (basis.eigenvalues.sum() + 1e-300)
        atoms = atoms._replace(
            gamma=energy / energy.sum() * (total + 1e-100) / n_conditions
        )
        for _ in range(N_UPDATES):
            posterior = make_posterior(basis, atoms)
            atoms = atoms._replace(gamma=posterior.compute_gamma_update())
            if prior is None:
                power = _update_spectrum(posterior, atoms.gamma, noise)
                basis = TemporalBasis(power, noise)
    posterior = make_posterior(basis, atoms)
    log_evidence = posterior.log_evidence - 0.5 * (
        np.sum(residual_power / noise)
        + residual_dof * n_band * np.log(2 * np.pi)
        + n_rows * n_conditions * np.log(noise).sum()
        - 2 * n_band * n_conditions * np.log(row_scale).sum()
    )
    time_courses = basis.synthesize(posterior.mean.T.reshape(-1, n_conditions, n_band))
    envelope = np.ones(n_times)
    noise, level = np.pad(noise, (0, n_times - n_band), "edge"), 1.0
    if prior is None:
        envelope = compute_envelope(time_courses, n_times)
        power = np.pad(power, (0, n_times - n_band))
        # New data may have a sharper or later peak, so the passband is flat.
        power[:n_passed] = np.max(power / noise) * noise[:n_passed]
        prior, level = Stationary(power / power.mean()), power.mean()
    projection = (span.T * row_scale) @ run.components.gain.basis
    prior_std = posterior.prior_std * np.sqrt(level) / run.components.gain.scale
    active, source_indices = np.unique(atoms.sources, return_inverse=True)

    # Each source's columns, in terms of the axes of all atoms.
    n_atoms, block_size, n_orient = atoms.axes.shape
    axes: Array = np.zeros((len(active), n_orient, n_atoms, block_size))
    axes[source_indices, :, np.arange(n_atoms)] = atoms.axes.mT
    axes = axes.reshape(len(active), n_orient, n_atoms * block_size)
    # With more axes than rows, the posterior variance needs the null space too.
    left, singular, right = np.linalg.svd(
        posterior.gain_columns.T * posterior.prior_std
    )
    padding = (0, len(right) - len(singular))
    projection = np.pad(left.T @ projection, (padding, (0, 0)))
    moments = axes @ time_courses.reshape(len(right), n_conditions * n_band)
    operator = SourceFilter(
        gain=gain,
        directions=np.linalg.eigh(moments @ moments.mT)[1][..., -1],
        projection=projection,
        unmixing=compute_unmixing(projection @ gain, axes),
        mixing=axes.reshape(gain.shape[1], len(right)) @ (right * prior_std).T,
        singular=np.pad(singular, padding) * np.sqrt(level),
        prior=prior,
        noise=noise,
        band=max(n_band, n_passed * (settings.prior is None)) / n_times,
    )
    gamma = np.bincount(source_indices, prior_std[::block_size] ** 2, len(active))
    atoms = atoms._replace(gamma=prior_std[::block_size] ** 2)
    axes = axes.reshape(operator.mixing.shape)
    return StationaryModel(
        operator, gamma, float(log_evidence), envelope, time_courses, atoms, axes
    )


def _convert_to_blocks(atoms: Atoms) -> Atoms:
    """Return one atom for each source, with all its columns, as a given P implies."""
    atoms = atoms.take(np.unique(atoms.sources, return_index=True)[1])
    n_atoms, n_orient, _ = atoms.columns.shape
    return atoms._replace(axes=np.tile(np.eye(n_orient), (n_atoms, 1, 1)))


def _update_spectrum(posterior: Posterior, gamma: Array, noise: Array) -> Array:
    """Return P's spectrum after one MacKay update, pooled over nearby components."""
    n_band = len(noise)
    smooth, previous = (
        Smoother(n_band, 1.7, 0.17),
        posterior.eigenvalues[:n_band] * noise,
    )
    terms = posterior.mean**2 @ (1 / gamma), posterior.determined_fraction.sum(axis=1)
    numerator, denominator = np.reshape(terms, (2, -1, n_band)).sum(axis=1)
    # Pooling relative to the previous spectrum preserves a steep slope.
    shape = np.sqrt(previous)
    power = shape * smooth(numerator * noise / shape) / (smooth(denominator) + 1e-3)
    return np.maximum(power, 1e-12 * power.max() + 1e-300)


def compute_unmixing(gain: Array, axes: Array) -> Array:
    """Return the pseudo-inverse of the gain over the axes that the sensors resolve."""
    n_sources, n_orient, _ = axes.shape
    resolved: Array = np.zeros((n_sources, n_orient, n_sources, n_orient))
    for source, source_axes in enumerate(axes):
        span = source_axes @ np.linalg.pinv(source_axes, rtol=1e-6)
        columns = gain[:, source * n_orient : (source + 1) * n_orient] @ span
        power, vectors = np.linalg.eigh(columns.T @ columns)
        resolved[source, :, source] = vectors * (
            power > ORIENTATION_RTOL**2 * power[-1]
        )
    resolved = resolved.reshape(gain.shape[1], gain.shape[1])
    return resolved @ np.linalg.pinv(gain @ resolved, rtol=1e-10)
