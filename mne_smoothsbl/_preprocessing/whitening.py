"""The whitener of the data's subspace (equations 47 and 48)."""

from __future__ import annotations

import mne
import numpy as np
from mne.utils import logger

from mne_smoothsbl._preprocessing import covariance
from mne_smoothsbl._preprocessing.projection import project_out
from mne_smoothsbl._preprocessing.subspace import (
    Modality,
    Rank,
    Subspace,
    get_passband_fraction,
)
from mne_smoothsbl._utils.logging import warn
from mne_smoothsbl._utils.typing import Array

# Maxwell filtering slightly distorts a source's field. With magnetometers alone,
# whitening would amplify that distortion in the directions of lowest variance.
MAXWELL_VARIANCE_FLOOR = 3e-3
SAMPLES_PER_DIMENSION = 3  # independent samples required to estimate a variance
# Relative to the median channel: a regularized covariance has no smaller eigenvalue.
REGULARIZED_VARIANCE = 0.02


def make_whitener(
    modality: Modality, subspace: Subspace, rank: Rank, info: mne.Info
) -> Array:
    """Return the whitener of single trials, (rank, n), including the projection."""
    projection_basis, factor, n_internal = subspace
    n_channels, n_removed = projection_basis.shape
    scale = modality.scale
    ranks = _get_requested_ranks(modality, rank, n_internal is not None)
    max_rank = ranks.pop(modality.name, None)
    if ranks:
        cov = factor @ factor.T
        for ch_type, count in ranks.items():
            cov = _truncate_sensor_type(cov, modality.types == ch_type, count)
        factor = covariance.factorize_covariance(cov, scale)
    n_dimensions = n_channels - n_removed
    if n_internal is not None and rank != "full":
        n_dimensions = min(n_dimensions, n_internal)
        if rank == "info":
            factor = covariance.truncate_rank(factor, n_internal - n_removed)
    if not factor.shape[1]:
        raise ValueError(
            f"noise_cov has no variance in the {modality.name.upper()} channels. "
            "Estimate it from noise that they recorded, or drop them."
        )
    floor = MAXWELL_VARIANCE_FLOOR if n_internal is not None else 0.0
    factor = _clip_eigenvalues(factor, scale, modality, n_dimensions, floor, info)
    if max_rank is not None:
        if max_rank > factor.shape[1]:
            warn(
                f"rank requests {max_rank} {modality.name.upper()} dimensions, but the "
                f"data and noise_cov have rank {factor.shape[1]}, which is used."
            )
        factor = covariance.truncate_rank(factor, max_rank)
    logger.info(
        f"    {modality.name.upper()}: rank {factor.shape[1]} from {n_channels} "
        f"channels, with {n_removed} vectors projected out"
    )
    whitener = covariance.compute_pseudo_inverse(factor)
    return project_out(projection_basis, whitener.T).T


def _clip_eigenvalues(
    factor: Array,
    scale: Array,
    modality: Modality,
    n_dimensions: int,
    floor: float,
    info: mne.Info,
) -> Array:
    """Return ``factor`` with a lower bound on its underestimated eigenvalues."""
    rank, n_samples = factor.shape[1], modality.n_samples
    # A regularized covariance covers more dimensions than it had samples.
    is_undersampled = rank - 1 <= n_samples < n_dimensions
    if is_undersampled:
        warn(
            f"noise_cov comes from too few samples ({n_samples:.0f}) for "
            f"{len(factor)} {modality.name.upper()} channels, so only the {rank} "
            "dimensions that it covers are used. Regularize it with "
            'mne.cov.regularize(noise_cov, info, rank="full"), or with '
            'mne.compute_covariance(epochs, tmax=0, method="shrunk", rank="info").'
        )
    # Eigenvalues beyond the first n_estimable are strongly biased toward zero, so
    # whitening would amplify the noise in their directions.
    n_estimable = n_samples * get_passband_fraction(info) / SAMPLES_PER_DIMENSION
    if n_estimable >= rank and not floor:
        return factor
    eigenvalues, columns = covariance.compute_eigenspectrum(factor, scale)
    is_nearly_singular = n_estimable < rank / 2
    limit = (
        REGULARIZED_VARIANCE if is_nearly_singular else covariance.SIGNIFICANT_VARIANCE
    )
    if n_estimable < rank and (is_undersampled or eigenvalues[-1] < limit):
        floor = max(floor, eigenvalues[int(n_estimable)])
        logger.info(
            f"    noise_cov has few independent samples: clipping all but its "
            f"{int(n_estimable)} largest eigenvalues"
        )
    return columns * np.sqrt(np.maximum(floor / eigenvalues, 1))


def _get_requested_ranks(
    modality: Modality, rank: Rank, is_maxwell_filtered: bool
) -> dict[str, int]:
    """Return the entries of a rank dict that concern this modality."""
    if not isinstance(rank, dict):
        return {}
    ch_types = set(modality.types.tolist())
    ranks: dict[str, int] = {}
    for key in sorted(rank.keys() & {modality.name, *ch_types}):
        is_whole_modality = key == modality.name or len(ch_types) == 1
        if is_maxwell_filtered and not is_whole_modality:
            raise ValueError(
                f'rank["{key}"] is undefined after Maxwell filtering, which mixes '
                'magnetometers and gradiometers. Use the key "meg", or rank=None.'
            )
        n_channels = (
            len(modality.types) if is_whole_modality else np.sum(modality.types == key)
        )
        if rank[key] > n_channels:
            raise ValueError(
                f'rank["{key}"] is {rank[key]}, more than the {n_channels} good '
                "channels. Lower it, or use rank=None."
            )
        ranks.setdefault(modality.name if is_whole_modality else key, rank[key])
    return ranks


def _truncate_sensor_type(cov: Array, mask: Array, count: int) -> Array:
    """Project out all but the ``count`` leading eigenvectors of one sensor type."""
    trailing = np.zeros((len(cov), mask.sum() - count))
    trailing[mask] = np.linalg.eigh(cov[np.ix_(mask, mask)])[1][:, :-count]
    return project_out(trailing, project_out(trailing, cov).T)
