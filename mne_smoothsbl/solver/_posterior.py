"""The evidence and the posterior of a few active sources.

Column l of the data is N(0, V_l + λ_l A Aᵀ). V_l is diagonal, and A has the active
gain columns, each scaled by the square root of its γ. Columns with equal V form a
block, which one thin SVD diagonalizes: the paper's model is a single block.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._utils.linalg import compute_inverse_cholesky
from .._utils.typing import Array


class Atoms(NamedTuple):
    """The active terms of a model.

    An atom is a source with one variance γ for its ``block_size`` axes: all its
    columns in the paper's model, or one learned direction. In the second case a
    rotating source has several atoms.
    """

    sources: Array  # (n_atoms,)
    axes: Array  # (n_atoms, block_size, n_orient)
    columns: Array  # (n_atoms, n_orient, n_rows): all columns of the source
    gamma: Array  # (n_atoms,)

    def take(self, *indices: Array) -> "Atoms":
        """Return the atoms that index arrays or a mask select."""
        return Atoms(*(values[indices] for values in self))

    def concatenate(self, other: "Atoms") -> "Atoms":
        """Return these atoms, followed by ``other``."""
        return Atoms(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class WhitenedData:
    """Independent columns of data, with their prior and noise variances."""

    data: Array  # (n_blocks, n_columns, n_rows)
    eigenvalues: Array  # (n_blocks, n_columns): λ
    variance: Array  # (n_blocks, n_rows): V
    error_scale: float = 0.0  # η, which V includes


class Posterior:
    """The posterior of ``atoms``. Results concatenate the columns of all blocks."""

    def __init__(self, whitened: WhitenedData, atoms: Atoms) -> None:
        self.whitened, self.atoms = whitened, atoms
        self.n_atoms, self.block_size, _ = atoms.axes.shape
        self.eigenvalues = whitened.eigenvalues.ravel()
        _, n_columns, n_rows = whitened.data.shape
        self.gain_columns = (atoms.axes @ atoms.columns).reshape(
            self.n_atoms * self.block_size, n_rows
        )
        self.prior_std = np.sqrt(atoms.gamma).repeat(self.block_size)
        self.row_scale = whitened.variance[:, None] ** -0.5
        weighted = self.row_scale.mT * (self.gain_columns.T * self.prior_std)
        self.left, singular, self.right = np.linalg.svd(weighted, full_matrices=False)
        self.singular = singular[:, None]
        snr = self.singular**2 * whitened.eigenvalues[..., None]
        self.residual_fraction = 1 / (1 + snr)
        data = whitened.data * self.row_scale
        self.projected = data @ self.left
        self._orthogonal = data - self.projected @ self.left.mT
        misfit = np.vdot(self._orthogonal, self._orthogonal)
        misfit += np.vdot(self.projected**2, self.residual_fraction)
        log_det = n_columns * np.log(2 * np.pi * whitened.variance).sum()
        # Equation 16, without the prior on β.
        self.log_evidence = -0.5 * float(log_det + np.log1p(snr).sum() + misfit)

    def _flatten(self, values: Array) -> Array:
        return values.reshape(len(self.eigenvalues), values.shape[-1])

    @cached_property
    def weighted_residual(self) -> Array:
        """C⁻¹ times the data, (n_blocks, n_columns, n_rows)."""
        projected = (self.residual_fraction * self.projected) @ self.left.mT
        return (self._orthogonal + projected) * self.row_scale

    @cached_property
    def quality(self) -> Array:
        """Aᵀ C⁻¹ y, (n_columns, n_axes), without cancellation."""
        weights = self.singular * self.residual_fraction
        return self._flatten((weights * self.projected) @ self.right)

    @cached_property
    def mean(self) -> Array:
        """The posterior mean along each axis of each atom, (n_columns, n_axes)."""
        return self.eigenvalues[:, None] * self.prior_std * self.quality

    @cached_property
    def determined_fraction(self) -> Array:
        """One minus posterior over prior variance, (n_columns, n_axes)."""
        return self._flatten((1 - self.residual_fraction) @ self.right**2)

    def compute_gamma_update(self) -> Array:
        """Return γ after one MacKay update of every atom."""
        terms = self.eigenvalues @ self.quality**2, self.determined_fraction.sum(axis=0)
        numerator, denominator = np.reshape(terms, (2, -1, self.block_size)).sum(axis=2)
        return self.atoms.gamma * np.clip(numerator / (denominator + 1e-300), 1e-2, 1e2)

    @cached_property
    def _downdate(self) -> tuple[Array, Array, Array]:
        """Return X, X Uᵀy and the loss of log evidence for the removal of each atom.

        Without atom j, C⁻¹ increases by U XᵀX Uᵀ. X has the shape (n_atoms, n_blocks,
        n_columns, block_size, rank).
        """
        n_blocks, rank, n_axes = self.right.shape
        right = self.right.reshape(n_blocks, 1, rank, self.n_atoms, self.block_size)
        right = right.transpose(3, 0, 1, 4, 2)
        weighted = right * self.residual_fraction[:, :, None]
        covariance = weighted @ right.mT  # posterior over prior
        if rank < n_axes:  # the data do not determine every combination of atoms
            covariance += (1 + 1e-12) * np.eye(self.block_size) - right @ right.mT
        else:
            covariance += 1e-14 * covariance * np.eye(self.block_size)
        whitener = compute_inverse_cholesky(covariance)
        scale = np.sqrt(self.whitened.eigenvalues)[..., None] * self.singular
        factor = whitener @ (weighted * scale[:, :, None])
        projected = np.vecdot(factor, self.projected[:, :, None])
        log_det = -2 * np.log(np.einsum("...ww->...w", whitener))
        return factor, projected, 0.5 * np.sum(projected**2 + log_det, axis=(1, 2, 3))

    @property
    def evidence_added(self) -> Array:
        """The log evidence that each atom adds to all the others."""
        return self._downdate[2]

    def compute_factors(self, columns: Array, *, replace: bool) -> tuple[Array, Array]:
        """Return the sparsity and quality factors S and Q of candidate sources.

        ``columns`` has the shape (n_variants, n_candidates, n_orient, n_rows). With
        ``replace``, variant j is the model without atom j; otherwise there is one.
        S is (..., n_orient, n_orient, n_columns), and Q (..., n_orient, n_columns).
        """
        *shape, n_orient, n_rows = columns.shape
        n_blocks, n_columns, rank = self.projected.shape
        flat = columns.reshape(-1, n_rows)
        quality = flat @ self._flatten(self.weighted_residual).T
        quality = quality.reshape(*shape, n_orient, n_blocks, n_columns)
        products = columns[..., :, None, :] * columns[..., None, :, :]
        gram = products.reshape(-1, n_rows) @ (1 / self.whitened.variance).T
        overlap = flat @ (self.left * self.row_scale.mT)
        overlap = overlap.reshape(n_blocks, *shape, n_orient, rank)
        pairs = overlap[..., :, None, :] * overlap[..., None, :, :]
        pairs = pairs.reshape(n_blocks, len(gram), rank)
        explained = pairs @ (1 - self.residual_fraction).mT
        sparsity = gram[..., None] - explained.swapaxes(0, 1)
        sparsity = sparsity.reshape(*shape, n_orient, n_orient, -1)
        if replace:
            factor, projected, _ = self._downdate
            overlap = overlap.swapaxes(0, 1).reshape(self.n_atoms, n_blocks, -1, rank)
            cross = overlap @ factor.reshape(self.n_atoms, n_blocks, -1, rank).mT
            cross = cross.swapaxes(1, 2).reshape(*quality.shape, self.block_size)
            quality += np.vecdot(cross, projected[:, None, None])
            cross = cross.reshape(*shape, n_orient, -1, self.block_size)
            sparsity += np.einsum("...olw,...plw->...opl", cross, cross)
        return sparsity, quality.reshape(*shape, n_orient, -1)
