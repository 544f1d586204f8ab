"""Projection vectors of SSP and the EEG reference, and operations on their span.

An SSP projector, a change of EEG reference and ICA cleaning each subtract some
multiple of a few fixed vectors. Projecting those vectors out of the data, the
gain and the covariance makes them consistent, whether the step was orthogonal or
oblique, applied or not, and whichever channels were dropped afterward.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import mne
import numpy as np
from mne.io.constants import FIFF

from mne_smoothsbl._utils.typing import Array

COLLINEARITY_TOL = 1e-2  # relative singular value below which MNE merges projectors


def get_proj_vectors(projs: Sequence[mne.Projection], names: Sequence[str]) -> Array:
    """Return the projectors' vectors on these channels, (n_channels, n_vectors)."""
    # Consecutive projectors usually have the same channels, which are matched once.
    groups = groupby((proj["data"] for proj in projs), itemgetter("col_names"))
    blocks = [
        reindex_rows(np.vstack([item["data"] for item in group]).T, row_names, names)
        for row_names, group in groups
    ]
    return np.hstack([np.empty((len(names), 0)), *blocks])


def drop_average_reference(projs: Sequence[mne.Projection]) -> list[mne.Projection]:
    """Return the projectors other than the average EEG reference."""
    return [proj for proj in projs if proj["kind"] != FIFF.FIFFV_PROJ_ITEM_EEG_AVREF]


def compute_orthonormal_basis(
    vectors: Array, tolerance: float = COLLINEARITY_TOL
) -> Array:
    """Return orthonormal columns that span ``vectors``, regardless of their norms."""
    norms = np.linalg.norm(vectors, axis=0)
    normalized = vectors[:, norms > 0] / norms[norms > 0]
    basis, singular_values, _ = np.linalg.svd(normalized, full_matrices=False)
    return basis[:, singular_values > tolerance * singular_values.max(initial=0)]


def project_out(basis: Array, data: Array) -> Array:
    """Return data, (..., n_channels, n), minus their projection on ``basis``."""
    return data - basis @ (basis.T @ data)


def is_in_span(basis: Array, vectors: Array) -> bool:
    """Return True if all ``vectors`` are in the span of the orthonormal ``basis``."""
    residual_norm = np.linalg.norm(project_out(basis, vectors), axis=0)
    return bool(
        np.all(residual_norm <= 3 * COLLINEARITY_TOL * np.linalg.norm(vectors, axis=0))
    )


def reindex_rows(
    vectors: Array, row_names: Sequence[str], names: Sequence[str]
) -> Array:
    """Return the rows in the order of ``names``, with zeros for missing channels."""
    index_by_name = {name: index for index, name in enumerate(row_names)}
    padded = np.vstack([vectors, np.zeros(vectors.shape[1])])
    return padded[[index_by_name.get(name, -1) for name in names]]
