"""A quick ranking of every source, to choose those that are scored in full.

With one value of S for all components, a source's evidence grows with the energy
that its columns explain of a few topographies, which is one matrix product.
"""

import numpy as np

from .._utils.linalg import (
    compute_inverse_cholesky,
    compute_principal_components,
    normalize_rows,
)
from .._utils.typing import Array
from ._posterior import Posterior

RIDGE = 1e-4  # of a source's squared norm; single precision leaves S no more digits
# Of the residual; the paper's model, with all columns, takes 8 times more.
N_TOPOGRAPHIES = 3
BLOCK_SIZE = 2**17  # entries of a temporary array, which then stays in the CPU cache

LowerTriangle = dict[tuple[int, int], Array]  # of a small matrix for every source


def compute_relevance(posterior: Posterior) -> tuple[Array, Array]:
    """Return each column's noise variance, and the part that a weak source explains."""
    whitened = posterior.whitened
    variance = 1 / np.mean(1 / whitened.variance, axis=1).repeat(whitened.data.shape[1])
    snr = posterior.eigenvalues / variance
    if whitened.data.shape[1] > 1:
        snr *= 6 / (snr.max() + 1e-300)
    else:  # λ is each component's share of the energy
        snr *= 3 * np.vdot(whitened.data, whitened.data) / whitened.data.shape[2]
    return variance, snr / (1 + snr) + 1e-300


class Screen:
    """Ranks the sources of one gain, and caches their Gram matrices."""

    def __init__(self) -> None:
        self.weights: Array | None = None

    def _set_weights(self, planes: Array, weights: Array) -> Array:
        """Return the row weights in use, which follow only large changes."""
        if self.weights is not None and np.std(np.log(weights / self.weights)) < 0.3:
            return self.weights
        self.weights = weights / weights.mean()
        n_orient, n_rows, n_sources = planes.shape
        pairs = [(a, b) for a in range(n_orient) for b in range(a + 1)]
        self.gram = {pair: np.empty(n_sources, np.float32) for pair in pairs}
        single, step = self.weights.astype(np.float32), BLOCK_SIZE // 2 // n_rows + 1
        for start in range(0, n_sources, step):
            part = slice(start, start + step)
            for a, b in pairs:
                self.gram[a, b][part] = single @ (
                    planes[a, :, part] * planes[b, :, part]
                )
        norms = np.sum([self.gram[a, a] for a in range(n_orient)], axis=0)
        self.floor = RIDGE * norms + np.float32(1e-30)
        return self.weights

    def score(self, planes: Array, posterior: Posterior, *, replace: bool) -> Array:
        """Return about the log evidence of each source, (n_variants, n_sources).

        With ``replace``, variant j is the model without atom j; otherwise there is one.
        """
        whitened, (n_orient, n_rows, n_sources) = posterior.whitened, planes.shape
        variance, relevance = compute_relevance(posterior)
        block_weights = (
            (relevance * variance).reshape(len(whitened.data), -1).sum(axis=1)
        )
        scale = np.sqrt(
            self._set_weights(planes, block_weights @ (1 / whitened.variance))
        )

        # C⁻¹ = I − UᵀU, at a typical λ.
        level = relevance @ (posterior.eigenvalues / variance) / relevance.sum()
        active = posterior.gain_columns * scale * posterior.prior_std[:, None]
        gram = level * active @ active.T
        whitener = compute_inverse_cholesky(gram + np.diag(1 + 1e-9 * gram.diagonal()))
        basis = np.sqrt(level) * whitener @ active
        if replace:
            shape = (posterior.n_atoms, posterior.block_size, -1)
            time_courses = (posterior.mean.T / np.sqrt(variance)).reshape(shape[0], -1)
            time_courses = normalize_rows(time_courses).reshape(-1, len(variance))
            topographies = (
                time_courses / np.sqrt(variance) @ whitened.data.reshape(-1, n_rows)
            )
            topographies *= scale
            # Without atom j, C⁻¹ increases by XᵀX, where X = downdate[j] @ U.
            downdate = whitener.T.reshape(shape)
            downdate = compute_inverse_cholesky(downdate @ downdate.mT) @ downdate
            restored = (
                topographies.reshape(shape) @ (downdate @ basis).mT @ downdate @ basis
            )
            topographies = (
                topographies
                - topographies @ basis.T @ basis
                + restored.reshape(-1, n_rows)
            )
        else:
            residual = posterior.weighted_residual * whitened.variance[:, None] * scale
            residual = (
                residual.reshape(-1, n_rows) * np.sqrt(relevance / variance)[:, None]
            )
            count = N_TOPOGRAPHIES * (1 if whitened.data.shape[1] == 1 else 8)
            topographies = compute_principal_components(residual.T, count) @ residual
            topographies -= (
                topographies @ basis.T @ basis * (whitened.data.shape[1] == 1)
            )
        peak = np.abs(topographies).max() + 1e-300
        rows = (np.vstack([basis, topographies / peak]) * scale).astype(np.float32)

        n_variants = posterior.n_atoms if replace else 1
        energy = np.empty((n_variants, n_sources), np.float32)
        step = 2 * BLOCK_SIZE // (len(rows) * n_orient) + 1
        for start in range(0, n_sources, step):
            part = slice(start, start + step)
            products = rows @ planes[:, :, part]
            overlap = products[:, None, : len(basis)]
            quality = products[:, len(basis) :].reshape(
                n_orient, n_variants, -1, products.shape[2]
            )
            sparsity = {
                (a, b): values[part] - _dot(overlap[a], overlap[b])
                for (a, b), values in self.gram.items()
            }
            if replace:
                cross = (
                    downdate.reshape(len(basis), -1).astype(np.float32) @ overlap[:, 0]
                )
                cross = cross.reshape(quality.shape)
                sparsity = {
                    (a, b): values + _dot(cross[a], cross[b])
                    for (a, b), values in sparsity.items()
                }
            energy[:, part] = _solve_quadratic(sparsity, quality, self.floor[part])
        return energy * np.float32(min(peak, 1e15) ** 2 / 2)


def _dot(first: Array, second: Array) -> Array:
    return np.einsum("vji,vji->vi", first, second)


def _solve_quadratic(sparsity: LowerTriangle, quality: Array, floor: Array) -> Array:
    """Return Σ qᵀS⁻¹q by Gaussian elimination, across all sources at once."""
    total = np.zeros(quality[0, :, 0].shape, np.float32)
    for a in range(len(quality)):
        inverse = 1 / (np.abs(sparsity[a, a]) + floor)
        total += _dot(quality[a], quality[a]) * inverse
        for b in range(a + 1, len(quality)):
            factor = sparsity[b, a] * inverse
            quality[b] -= factor[:, None] * quality[a]
            for c in range(a + 1, b + 1):
                sparsity[b, c] -= factor * sparsity[c, a]
    return total
