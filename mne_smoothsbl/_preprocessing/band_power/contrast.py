"""The components of the difference between two covariances.

Let D be the difference, whitened by the pooled covariance. For a spatial filter u,
D u is the change in the covariance of every row with the filter's output: the field
of whatever changes in that output, in nearly white noise. The filters are those whose
change exceeds its sign-flip null distribution.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mne_smoothsbl._preprocessing.band_power.covariances import BandCovariance
from mne_smoothsbl._preprocessing.covariance import FLOAT64_TOL
from mne_smoothsbl._preprocessing.noise_estimation import shrink_covariance
from mne_smoothsbl._utils.linalg import normalize_rows
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver import _priors
from mne_smoothsbl.solver._components import Components, Noise
from mne_smoothsbl.solver._dictionary import ReducedGain

MAX_COMPONENTS = 12
N_EIGENVALUE_FLIPS, N_FILTER_FLIPS, N_FILTERS = 12, 300, 2500
# Of the largest score over all sampled filters: for any change, and for a further one.
FALSE_ALARM_RATES = (0.02, 0.05)
# An eigenvalue this far above the null's largest has an accurate eigenvector.
EIGENVALUE_MARGIN = 1.25
MIN_IMBALANCE = 0.05  # below it, the skew of a difference is negligible
MIN_COMPONENT_Z = 2.5
MIN_ATTENUATION = 3.0  # of a topography's power by the whitener, over a typical field's
# A few components determine η poorly, so its lower bound is above an evoked fit's.
MIN_ERROR_SCALE = 0.3
# Fraction of the energy of a field between vertices that the nearest one lacks.
OFF_GRID_ENERGY = {"mag": 0.05, "grad": 0.05, "eeg": 0.005}
RANDOM_SEED = 0


class Contrast(NamedTuple):
    """The whitened difference between two conditions, as a sum over blocks."""

    blocks: Array  # (n_blocks, n_rows, n_rows): each is times its weight
    weights: Array  # (n_blocks,): they sum to 1
    pooled: Array  # (n_rows, n_rows): the identity, but for shrinkage
    # From -1 to 1: the control's excess of samples over the total. The difference is
    # skewed toward the condition with fewer, and symmetric only at 0.
    imbalance: float = 0.0


def pool_covariances(active: BandCovariance, control: BandCovariance) -> Array:
    """Return the pooled covariance, which is uncorrelated with a null difference."""
    counts = np.array([active.counts.sum(), control.counts.sum()])
    return (counts[0] * active.mean + counts[1] * control.mean) / counts.sum()


def make_band_whitener(active: BandCovariance, control: BandCovariance) -> Array:
    """Return the inverse square root of the shrunk pooled covariance."""
    pooled = pool_covariances(active, control)
    level = np.trace(pooled) / len(pooled)
    if not level:
        raise ValueError("inst has no power from fmin to fmax: its data are constant.")
    count = active.counts.sum() + control.counts.sum()
    values, vectors = np.linalg.eigh(shrink_covariance(pooled / level, count))
    # A very strong source can make the covariance numerically singular.
    values = np.maximum(values, values[values > FLOAT64_TOL].min())
    return (vectors / np.sqrt(level * values)).T


def make_contrast(
    active: BandCovariance, control: BandCovariance, whitener: Array, min_ratio: float
) -> Contrast:
    """Return the whitened excess of ``active`` over ``min_ratio`` times ``control``."""
    weights = 1 / (1 / active.counts + 1 / control.counts)
    weights /= weights.sum()
    blocks = weights[:, None, None] * (active.blocks - min_ratio * control.blocks)
    pooled = whitener @ pool_covariances(active, control) @ whitener.T
    n_active, n_control = active.counts.sum(), control.counts.sum()
    # A ratio above 1 already shifts the null distribution by more than its skew.
    imbalance = (min_ratio == 1) * (n_control - n_active) / (n_control + n_active)
    return Contrast(whitener @ blocks @ whitener.T, weights, pooled, float(imbalance))


def find_filters(
    contrast: Contrast, gain: ReducedGain, *, only_increases: bool, min_count: int
) -> Array:
    """Return orthonormal filters, (n, n_rows), whose output power changes."""
    rng = np.random.default_rng(RANDOM_SEED)
    flips = rng.choice([-1.0, 1.0], (N_FILTER_FLIPS, len(contrast.blocks)))
    difference = contrast.blocks.sum(axis=0)
    get_size = np.positive if only_increases else np.abs
    max_count = min(MAX_COMPONENTS, len(difference) // 2 + 1)

    # 1. Eigenvectors find a large change, whatever its field.
    values, vectors = np.linalg.eigh(difference)
    residuals = contrast.blocks - contrast.weights[:, None, None] * difference
    nulls = np.tensordot(flips[:N_EIGENVALUE_FLIPS], residuals, 1)
    edge = np.abs(np.linalg.eigvalsh(nulls)).max(axis=1).mean()
    order = np.argsort(-get_size(values))[:max_count]
    # At r rows per sample, the flips' edge is 2√r, but a covariance's is 2√r + r.
    skew = np.maximum(contrast.imbalance * np.sign(values), 0) * min(edge, 2) / 4
    is_large = get_size(values) > EIGENVALUE_MARGIN * edge * (1 + skew)
    filters = vectors[:, order[is_large[order]]].T

    # 2. A small change is lost among the noise's eigenvalues, but exceeds the null of
    # the far fewer filters that pass a possible field.
    candidates = _sample_filters(gain, rng)
    candidates -= candidates @ filters.T @ filters
    for best, p_value in _iter_best_filters(contrast, candidates, flips, get_size):
        is_significant = p_value < FALSE_ALARM_RATES[len(filters) > 0]
        if len(filters) >= (max_count if is_significant else min(min_count, max_count)):
            break
        filters = np.vstack([filters, best])

    # 3. Filters that pass parts of one change, as of coherent sources, are combined.
    values, rotation = np.linalg.eigh(filters @ difference @ filters.T)
    filters = rotation.T @ filters
    std = np.linalg.norm(np.vecdot(filters @ residuals, filters), axis=0)
    z_scores = get_size(values) / (std + 1e-300)
    count = max(np.sum(z_scores > MIN_COMPONENT_Z), min_count)
    return filters[np.argsort(-z_scores)[:count]]


def _iter_best_filters(
    contrast: Contrast, candidates: Array, flips: Array, get_size: np.ufunc
) -> Iterator[tuple[Array, float]]:
    """Yield the best candidate and its corrected p-value, and then project it out."""
    candidates, blocks, pooled, flips = (
        item.astype(np.float32)
        for item in (candidates, contrast.blocks, contrast.pooled, flips)
    )
    changes = np.array([np.vecdot(candidates @ block, candidates) for block in blocks])
    null_maxima = None
    while True:
        power = np.vecdot(candidates @ pooled, candidates)
        scores = _standardize_changes(_remove_skew(changes / (power + 1e-4), contrast))
        if null_maxima is None:
            null_maxima = np.abs(flips @ scores).max(axis=1)
        sizes = get_size(scores.sum(axis=0))
        best = normalize_rows(candidates[sizes.argmax()].astype(float))
        yield best, float(np.mean(null_maxima >= sizes.max()))
        best = best.astype(np.float32)
        overlap, products = candidates @ best, blocks @ best
        changes += overlap * (
            np.outer(products @ best, overlap) - 2 * products @ candidates.T
        )
        candidates -= np.outer(overlap, best)


def _sample_filters(gain: ReducedGain, rng: np.random.Generator) -> Array:
    """Return unit filters matched to random dipoles, given the forward's error."""
    n_orient, _, n_sources = gain.values.shape
    columns = gain.get_columns(np.arange(N_FILTERS) * n_sources // N_FILTERS)
    moments = rng.standard_normal((N_FILTERS, 1, n_orient))
    fields = normalize_rows((moments @ columns)[:, 0])
    error = np.outer(fields**2 @ gain.sensor_weights, gain.error_variance)
    return normalize_rows(fields / (1 + len(gain.basis) * error))


def _remove_skew(changes: Array, contrast: Contrast) -> Array:
    """Make the relative changes, (n_blocks, n_filters), symmetric under the null.

    Sign flips assume that symmetry. A block's power is a χ² variable, whose cube root
    is nearly normal, with a mean that is below 1 by the root's variance.
    """
    if abs(imbalance := contrast.imbalance) < MIN_IMBALANCE:
        return changes
    weights = contrast.weights[:, None].astype(changes.dtype)
    roots = np.cbrt(np.maximum(1 + imbalance * changes / weights, 0))
    means = np.sum(weights * roots, axis=0)
    scatter = np.sum(weights * (roots - means) ** 2, axis=0) / (means**2 + 1e-6)
    # Each block's variance is this value divided by its weight.
    variance = np.median(scatter) / (len(roots) - 1)
    return 3 / imbalance * (weights * (roots - 1) + variance)


def _standardize_changes(changes: Array) -> Array:
    """Scale (n_blocks, n_filters) so that a sign-flipped sum has a variance near 1."""
    variance = np.sum(changes**2, axis=0)
    # A filter's own variance allows for bursts, and the median for its sampling error.
    return changes / np.sqrt((variance + np.median(variance)) / 2 + 1e-30)


def compute_topographies(contrast: Contrast, filters: Array) -> tuple[Array, Array]:
    """Return D u in unit noise, (n, n_rows), and the noise of each of its blocks."""
    products = filters @ contrast.blocks
    data, n_blocks = products.sum(axis=0), len(products)
    residuals = products - contrast.weights[:, None, None] * data
    residuals *= np.sqrt(n_blocks / (n_blocks - 1))
    std = np.sqrt(np.sum(residuals**2, axis=0).mean(axis=1, keepdims=True)) + 1e-12
    return data / std, residuals / std


def compute_amplification(data: Array, gain: ReducedGain) -> Array | None:
    """Return the matrix that undoes the whitening of strong topographies, if any.

    The pooled whitener attenuates a strong source but not the fields near it, which
    misleads the search. A topography's noise along itself changes only its amplitude.
    """
    weights = gain.sensor_weights / (gain.sensor_weights @ gain.background_variance)
    basis, singular, _ = np.linalg.svd(data.T, full_matrices=False)
    noise = 2 * weights.sum() / singular**2
    ratios, rotation = np.linalg.eigh(basis.T * weights @ basis - np.diag(noise))
    if not (is_strong := ratios > MIN_ATTENUATION).any():
        return None
    axes, factors = basis @ rotation[:, is_strong], np.sqrt(ratios[is_strong])
    return np.eye(len(basis)) + axes * (factors - 1) @ axes.T


def make_contrast_components(
    data: Array, residuals: Array, gain: ReducedGain, ch_types: Sequence[str]
) -> tuple[Components, Array]:
    """Return the solver's input, and a square root of its noise covariance."""
    n_blocks, n_components, n_rows = residuals.shape
    row_variance = (np.sum(residuals**2, axis=(0, 1)) + 1) / (n_components + 1)
    energy = np.vecdot(data, data)
    signal = np.maximum(energy - n_rows, energy / 3)
    error = data**2 @ gain.sensor_weights * signal / energy
    off_grid_energy = max(OFF_GRID_ENERGY[kind] for kind in ch_types) * signal
    ones, blocks = np.ones(n_components), np.arange(n_blocks * (n_components > 0))
    noise = residuals[blocks, blocks % max(n_components, 1)]
    return Components(
        gain=gain,
        data=data[:, None],
        eigenvalues=signal[:, None] / signal.sum(),
        min_noise=Noise(ones, MIN_ERROR_SCALE),
        max_noise=Noise(ones, _priors.ERROR_SCALE_BOUNDS[1]),
        row_variance=row_variance,
        error_variance=np.outer(error, gain.error_variance),
        background_variance=np.outer(off_grid_energy, gain.background_variance),
        response_energy=signal.sum(),
        response_log_odds=_priors.DETECTED_LOG_ODDS,
    ), noise
