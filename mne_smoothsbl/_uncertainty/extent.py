"""The posterior extent of each cortical source.

A candidate is a geodesic disk with a uniform current along the cortical normals. The
posterior sums over its center, area and current density: extent is weakly determined,
so the single best disk is far less accurate.
"""

from __future__ import annotations

from typing import NamedTuple

import mne
import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse import csr_array
from scipy.special import softmax

from mne_smoothsbl._forward.gain import WhitenedGain
from mne_smoothsbl._forward.interpolation import get_unwhitened_gain
from mne_smoothsbl._forward.patches import Cortex, make_cortex, make_patches
from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._inverse.operator import BandPowerInverse, SmoothSBLInverse
from mne_smoothsbl._uncertainty.linearized_posterior import LinearizedPosterior
from mne_smoothsbl._uncertainty.location import compute_linearized_posterior
from mne_smoothsbl._uncertainty.location_likelihood import GainColumnLikelihood
from mne_smoothsbl._uncertainty.patch_likelihood import PatchLikelihood
from mne_smoothsbl._utils.threading import limit_blas_threads
from mne_smoothsbl._utils.typing import Array

AREA_RATIO = 2**0.5  # between adjacent candidates
AREAS = 0.25e-4 * AREA_RATIO ** np.arange(16)  # square meters, up to 45 cm²
AREA_MEDIAN, AREA_LOG_STD = 3e-4, 1.2  # of the log-normal prior
AREA_RESOLUTION = 0.25  # SD of the log area that the mesh and the shape leave undefined
# The logarithm of the peak current density has Student's t as its prior, whose tails
# allow for data in other units. The median is in A·m/m², so this is 0.3 nAm/mm².
DENSITY_MEDIAN, DENSITY_LOG_SCALE, DENSITY_DOF = 0.3e-3, 0.9, 4
CENTER_STD = 0.01  # meters between a patch's center and the fitted point
MAX_CENTER_DISTANCE, MAX_CENTERS = 0.025, 110
# The sensors' error over the fit's forward_error: it also covers co-registration.
SENSOR_ERROR_FACTOR = 1.3
N_LOCAL_CELLS, N_SAMPLED_CELLS = 24, 64
INTERVAL_QUANTILES = (0.5, 0.05, 0.95)


class Extent(NamedTuple):
    """The area of one source in square meters, and a patch that has this area."""

    area: float  # the posterior median
    area_low: float
    area_high: float
    indices: Array  # (n,): the patch's sources, among the forward's
    weights: Array  # (n,): their shares of its current, with sum 1
    moments: Array  # (n,): along the normals, per unit of the principal coefficient


@limit_blas_threads
def estimate_extents(
    inverse: SmoothSBLInverse,
    forward: mne.Forward,
    gain: WhitenedGain,
    sources: Sources,
) -> list[Extent | None]:
    """Return each extent; None in a volume, for the paper's model or band power."""
    if isinstance(inverse, BandPowerInverse):  # the priors are for evoked currents
        return [None] * inverse.n_sources
    is_cortical = np.equal(sources.space_kinds, "surface")[
        inverse.sources.space_indices
    ]
    if not (inverse.has_learned_hyperparameters and is_cortical.any()):
        return [None] * inverse.n_sources
    cortex = make_cortex(forward["src"])
    posterior = compute_linearized_posterior(inverse, correlated_sources=False)
    return [
        _estimate_extent(inverse, source, posterior, gain, sources, cortex)
        if is_cortical[source]
        else None
        for source in range(inverse.n_sources)
    ]


def _estimate_extent(
    inverse: SmoothSBLInverse,
    source: int,
    posterior: LinearizedPosterior,
    gain: WhitenedGain,
    sources: Sources,
    cortex: Cortex,
) -> Extent:
    # 1. The candidates, on the cells that they cover, nearest first.
    offsets = sources.positions[: len(cortex.areas)] - inverse.positions[source]
    distances = np.linalg.norm(offsets, axis=1)
    # Near the midline, the other hemisphere is also within MAX_CENTER_DISTANCE.
    space_indices = sources.space_indices[: len(distances)]
    distances[space_indices != inverse.sources.space_indices[source]] = np.inf
    centers, log_prior = _select_centers(distances, cortex.areas)
    if inverse.log_spatial_prior is not None:
        log_prior += inverse.log_spatial_prior[centers]
    patches = make_patches(cortex, centers, AREAS)
    cells = np.flatnonzero(np.bincount(patches.indices))
    cells = cells[np.argsort(distances[cells])]
    patches, net_areas = patches[:, cells], cortex.net_areas[cells]
    log_prior = np.add.outer(
        log_prior, -0.5 * (np.log(AREAS / AREA_MEDIAN) / AREA_LOG_STD) ** 2
    )
    # A restricted source space cannot contain the larger patches.
    is_incomplete = (patches @ cortex.areas[cells]).reshape(
        -1, len(AREAS)
    ) < 0.9 * AREAS
    log_prior[:, 1:][is_incomplete[:, 1:]] = -np.inf

    # 2. The likelihood of their fields.
    columns = get_unwhitened_gain(gain, cells)
    normal_coef = sources.normals[cells, None] @ sources.frames[cells]
    normal_gain = (normal_coef @ columns)[:, 0]
    column_likelihood = GainColumnLikelihood(posterior, source)
    fitted_column = posterior.principal_columns[source]
    likelihood = PatchLikelihood(
        column_likelihood.precision,
        column_likelihood.rhs,
        fitted_column,
        gain.compute_error_std(fitted_column[:, None])
        * (SENSOR_ERROR_FACTOR * inverse.forward_error / gain.error_std),
        np.concatenate(columns[:N_LOCAL_CELLS]),
        normal_gain[:: len(cells) // N_SAMPLED_CELLS + 1],
    )
    scores = likelihood.score_fields(
        patches @ (normal_gain @ likelihood.whitener * net_areas[:, None])
    )

    # 3. The posterior, with the prior on current density at each amplitude's estimate.
    peak = np.sqrt(inverse.gamma[source] * inverse.envelope.max()) + 1e-100
    deviation = np.log(scores.amplitude_rms * peak / DENSITY_MEDIAN) / DENSITY_LOG_SCALE
    probability = softmax(
        scores.log_likelihood
        + log_prior.reshape(-1, 1)
        - np.log(scores.amplitude_rms)
        - (DENSITY_DOF + 1) / 2 * np.log1p(deviation**2 / DENSITY_DOF)
    )
    area, low, high = _compute_area_quantiles(probability)
    rows, weights, moments = _summarize_patches(
        patches,
        probability,
        scores.amplitude_mean,
        cortex.areas[cells],
        net_areas,
        area,
    )
    if inverse.log_spatial_prior is not None:
        shares = weights * np.exp(inverse.log_spatial_prior[cells[rows]])
        shares /= shares.sum()
        weights, moments = shares, np.sign(moments) * np.abs(moments).sum() * shares
    return Extent(area, low, high, cells[rows], weights, moments)


def _select_centers(distances: Array, areas: Array) -> tuple[Array, Array]:
    """Return the candidate centers and their log priors, thinning a dense grid."""
    centers = np.flatnonzero(distances < MAX_CENTER_DISTANCE)
    near, far = np.split(centers[np.argsort(distances[centers])], [MAX_CENTERS // 2])
    step = 2 * len(far) // MAX_CENTERS + 1
    centers = np.concatenate([near, far[::step]])
    weights = areas[centers] + 1e-12
    weights[len(near) :] *= step
    return centers, np.log(weights) - distances[centers] ** 2 / (2 * CENTER_STD**2)


def _compute_area_quantiles(probability: Array) -> Array:
    """Return INTERVAL_QUANTILES, with each of AREAS as a bin of the logarithm."""
    marginal = probability.sum(axis=1).reshape(-1, len(AREAS)).sum(axis=0)
    marginal = gaussian_filter1d(marginal, AREA_RESOLUTION / np.log(AREA_RATIO))
    bins = np.interp(
        INTERVAL_QUANTILES, np.r_[0, np.cumsum(marginal)], np.arange(len(AREAS) + 1)
    )
    return AREAS[0] * AREA_RATIO ** (bins - 0.5)


def _summarize_patches(
    patches: csr_array,
    probability: Array,
    amplitudes: Array,
    areas: Array,
    net_areas: Array,
    area: float,
) -> tuple[Array, Array, Array]:
    """Return the cells of highest posterior density that fill ``area``.

    The posterior mean itself would add the uncertainty of the position to the extent.
    """
    patch_probability = probability.sum(axis=1)
    density = patch_probability / np.resize(AREAS, len(probability)) @ patches
    rows = np.argsort(-density)
    covered = (area - np.cumsum(areas[rows])).clip(max=0) + areas[rows]
    rows, covered = rows[covered > 0], covered[covered > 0]
    weights = covered * density[rows]
    weights /= weights.sum()
    signs = np.sign(np.sum(probability * amplitudes, axis=1) @ patches)[rows]
    # The geometric mean is robust to the patches whose normals nearly cancel.
    totals = np.abs(amplitudes) * (patches @ net_areas)[:, None]
    total = np.exp(np.sum(probability * np.log(totals + 1e-100)))
    return rows, weights, total * signs * weights
