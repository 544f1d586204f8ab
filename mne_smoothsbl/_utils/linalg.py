"""Operations on stacks of small vectors and matrices."""

from collections.abc import Iterator

import numpy as np

from mne_smoothsbl._utils.typing import Array

MAX_BLOCK_SIZE = 2**19  # entries of a temporary array


def iter_blocks(array: Array) -> Iterator[slice]:
    """Yield slices of the first axis, with about ``MAX_BLOCK_SIZE`` entries each."""
    step = max(MAX_BLOCK_SIZE * len(array) // max(array.size, 1), 1)
    return (slice(start, start + step) for start in range(0, len(array), step))


def normalize_rows(vectors: Array) -> Array:
    """Return unit vectors along the last axis, also for a zero vector."""
    vectors = vectors + 1e-150
    return vectors / np.sqrt(np.vecdot(vectors, vectors))[..., None]


def compute_trace(matrices: Array) -> Array:
    """Return the traces, with shape (..., 1, 1)."""
    return np.einsum("...oo", matrices)[..., None, None]


def compute_inverse_cholesky(matrices: Array) -> Array:
    """Return R such that RᵀR is the inverse of each positive definite matrix."""
    if matrices.shape[-1] == 1:
        return matrices**-0.5
    return np.linalg.inv(np.linalg.cholesky(matrices))


def compute_principal_components(matrix: Array, count: int) -> Array:
    """Return up to ``count`` leading right singular vectors, as rows."""
    n_rows, n_columns = matrix.shape
    if n_columns <= n_rows:
        return np.linalg.eigh(matrix.T @ matrix)[1][:, : -count - 1 : -1].T
    left = np.linalg.eigh(matrix @ matrix.T)[1][:, : -count - 1 : -1]
    return np.linalg.qr((left.T @ matrix).T)[0].T
