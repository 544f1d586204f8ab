"""Dense source estimates, for morphing, plotting and vertex-wise statistics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import mne
import numpy as np

from mne_smoothsbl._forward.gain import WhitenedGain
from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._inverse.evoked_solution import apply_to_evokeds, unwrap_if_single
from mne_smoothsbl._inverse.operator import BandPowerInverse, SmoothSBLInverse
from mne_smoothsbl._inverse.source_estimate import (
    Estimate,
    check_pick_ori,
    make_estimate,
)
from mne_smoothsbl._postprocessing.band_power_map import compute_band_power_map
from mne_smoothsbl._uncertainty.extent import Extent, estimate_extents
from mne_smoothsbl._uncertainty.location import (
    N_CANDIDATES,
    credible_set,
    iter_likelihoods,
    make_full_gain,
    scan_candidates,
)
from mne_smoothsbl._utils.threading import limit_blas_threads
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import Condition, check_flag

SPREAD_LEVEL = 0.5  # a source is spread over its credible set of this probability
SPREAD_STD = 0.01  # meters
SPREAD_RIDGE = 1e-4  # the fraction of a source's field energy that may be lost
PATCH_RIDGE = 3e-3  # the same for an extended source, whose field is not a point's
# Few vertices would fit the forward model's error with large moments, so its variance
# is taken to be this many times larger.
ERROR_INFLATION = 20.0
# Of an extended source, the fraction that stays at its fitted vertex: the map then
# peaks there, even where the normals are inaccurate.
POINT_FRACTION = 0.2
INCOHERENT_FRACTION = 0.2  # of a source's variance, which its vertices do not share
# Of the distributed estimate, in amplitude: against the noise, and against the forward
# model's error, which whitening amplifies where the noise is low.
DISTRIBUTED_SNR, DISTRIBUTED_ERROR_SNR = 30.0, 3.0
DEPTH_EXPONENT, DEPTH_LIMIT = 0.8, 10.0  # as in mne.minimum_norm.make_inverse_operator


def compute_source_map(
    evoked: Condition | Sequence[Condition],
    inverse: SmoothSBLInverse,
    forward: mne.Forward,
    *,
    distributed: bool = True,
    pick_ori: str | None = None,
) -> Estimate | list[Estimate]:
    """Compute a dense estimate, which MNE treats like a minimum-norm estimate.

    Each source is spread over its :ref:`patch <extent>` or, if it has none, over its
    most probable vertices. For one inverse and a signed ``pick_ori``, the map is
    linear in the data.

    Parameters
    ----------
    evoked : mne.Evoked | mne.Epochs | list
        Data with the fitted channels and projectors.
    inverse : SmoothSBLInverse
        From :func:`make_smooth_sbl_inverse`.
    forward : mne.Forward
        The forward of the fit.
    distributed : bool
        True adds a depth-weighted minimum-norm estimate of the residual, so that
        the map is never empty.
    pick_ori : None | "normal" | "max-power" | "vector"
        As in :func:`apply`. "max-power" is signed along the orientation of the source
        that a vertex belongs to, and elsewhere along the vertex's direction of
        largest gain.

    Returns
    -------
    stc : source estimate | list of source estimate
        On every vertex of ``forward``, in ampere-meters. A list gives a list. A
        :class:`BandPowerInverse` gives one estimate of the :ref:`change in decibels
        <band-power>`, with one time point.

    See Also
    --------
    apply : One time course for each source.
    location_probability

    References
    ----------
    Hämäläinen and Ilmoniemi (1994). Interpreting magnetic fields of the brain:
    minimum norm estimates. *Med. Biol. Eng. Comput.* doi:10.1007/BF02512476.

    Examples
    --------
    >>> stc = compute_source_map(evoked, inverse, forward)
    >>> morphed = mne.compute_source_morph(stc, subject_to="fsaverage").apply(stc)
    """
    if isinstance(inverse, BandPowerInverse):
        return compute_band_power_map(evoked, inverse, forward, distributed, pick_ori)
    solutions = apply_to_evokeds(evoked, inverse)
    check_pick_ori(pick_ori, inverse.sources)
    check_flag(distributed, "distributed")
    gain, sources = make_full_gain(forward, inverse)
    extents = estimate_extents(inverse, forward, gain, sources)
    support, weights = _compute_vertex_weights(inverse, gain, sources, extents)
    columns = gain.get_columns(support) if len(support) else np.zeros((inverse.rank, 0))
    noise_cov = _compute_noise_cov(inverse, gain)
    currents = _make_patch_currents(inverse, sources, support, extents)
    spread = _make_spread_matrix(inverse, columns, weights, noise_cov, currents)
    variance = INCOHERENT_FRACTION * inverse.gamma @ weights
    weighted = columns * variance.repeat(sources.n_orient)
    local_kernel = np.linalg.solve(weighted @ columns.T + noise_cov, weighted).T
    kernel = _make_distributed_kernel(gain) if distributed else None
    axes = _get_output_axes(inverse, gain, sources, support, weights, pick_ori)

    stcs = []
    for solution in solutions:
        data = inverse.sensors.whitener @ inverse.sensors.apply_projection(
            solution.data
        )
        coef = spread @ solution.coef
        coef += local_kernel @ (data - columns @ coef)
        n_times = data.shape[1]
        indices, frames = support, sources.frames[support]
        values = coef.reshape(len(support), sources.n_orient, n_times)
        if kernel is not None:
            indices, frames, local = sources.indices, sources.frames, values
            values = kernel.apply(data - columns @ coef)
            values[support] += local
        if pick_ori == "vector":
            values = frames @ values
        elif axes is None:
            # A frame's columns are orthogonal.
            values *= np.linalg.norm(frames, axis=1)[..., None]
            values = np.sqrt(np.einsum("iot,iot->it", values, values))
        else:
            values = np.einsum(
                "io,iot->it", (axes[indices, None] @ frames)[:, 0], values
            )
        subset = sources if kernel is not None else sources.pick(support)
        tmin, tstep = solution.evoked.times[0], 1 / solution.evoked.info["sfreq"]
        stcs.append(make_estimate(values, subset, tmin, tstep, dense=True))
    return unwrap_if_single(stcs, evoked)


@limit_blas_threads
def _compute_vertex_weights(
    inverse: SmoothSBLInverse,
    gain: WhitenedGain,
    sources: Sources,
    extents: list[Extent | None],
) -> tuple[Array, Array]:
    """Return the vertices of all sources, and each source's weights on them."""
    weights = np.zeros((inverse.n_sources, len(sources.indices)))
    likelihoods = iter_likelihoods(inverse, sources, correlated_sources=False)
    for source, extent in enumerate(extents):
        if extent is not None:
            weights[source, extent.indices] = (1 - POINT_FRACTION) * extent.weights
            weights[source, inverse.sources.indices[source]] += POINT_FRACTION
    for source, (likelihood, candidates) in enumerate(
        () if all(extents) else likelihoods
    ):
        if extents[source] is not None:
            continue
        probability = scan_candidates(
            likelihood, gain, candidates[:N_CANDIDATES], likelihood.compute_probability
        )[1]
        offsets = (
            sources.positions[candidates[: len(probability)]]
            - inverse.positions[source]
        )
        probability = probability * np.exp(
            -np.vecdot(offsets, offsets) / (2 * SPREAD_STD**2)
        )
        probability /= probability.sum() + 1e-300
        # The search and the linearized posterior may disagree, so the fitted vertex,
        # which is the nearest, is never below the mode.
        probability[0] = max(probability.max(), 1e-3)
        rows = credible_set(probability / probability.sum(), SPREAD_LEVEL)
        weights[source, candidates[rows]] = probability[rows] / probability[rows].sum()
    support = np.flatnonzero(weights.any(axis=0))
    return support, weights[:, support]


def _make_patch_currents(
    inverse: SmoothSBLInverse,
    sources: Sources,
    support: Array,
    extents: list[Extent | None],
) -> Array:
    """Return the matrix from the sources' coefficients to their patches' currents."""
    n_orient = sources.n_orient
    currents = np.zeros((len(support), n_orient, inverse.n_sources, n_orient))
    for source, extent in enumerate(extents):
        if extent is not None:
            indices = extent.indices
            currents[np.searchsorted(support, indices), :, source] = np.einsum(
                "n,na,nao,p->nop",
                (1 - POINT_FRACTION) * extent.moments,
                sources.normals[indices],
                sources.frames[indices],
                inverse.filter.directions[source],
            )
            row = np.searchsorted(support, inverse.sources.indices[source])
            currents[row, :, source] += POINT_FRACTION * np.eye(n_orient)
    return currents.reshape(len(support) * n_orient, inverse.n_sources * n_orient)


@limit_blas_threads
def _make_spread_matrix(
    inverse: SmoothSBLInverse,
    columns: Array,
    weights: Array,
    noise_cov: Array,
    currents: Array,
) -> Array:
    """Add to ``currents`` the weighted minimum norm that reproduces each gain."""
    n_orient = inverse.sources.n_orient
    whitener = np.linalg.inv(np.linalg.cholesky(noise_cov))
    columns, targets = whitener @ columns, whitener @ inverse.filter.gain
    spread, targets = currents.copy(), targets - columns @ currents
    for source, source_weights in enumerate(weights.repeat(n_orient, axis=1)):
        rows, own = (
            np.flatnonzero(source_weights),
            slice(source * n_orient, (source + 1) * n_orient),
        )
        weighted = columns[:, rows] * source_weights[rows]
        cov = weighted @ columns[:, rows].T
        ridge = PATCH_RIDGE if currents[:, own].any() else SPREAD_RIDGE
        cov += ridge * np.trace(cov) * np.eye(len(cov))
        spread[rows, own] += weighted.T @ np.linalg.solve(cov, targets[:, own])
    return spread


def _compute_noise_cov(inverse: SmoothSBLInverse, gain: WhitenedGain) -> Array:
    """Return the whitened covariance of the noise and the forward model's error."""
    noise_cov = np.eye(inverse.rank) * inverse.filter.noise.mean() / inverse.nave
    if inverse.n_sources and inverse.forward_error:
        factor = gain.compute_error_factor(inverse.sources.indices)
        scale = inverse.gamma.sum() * (inverse.forward_error / gain.error_std) ** 2
        noise_cov += ERROR_INFLATION * scale * factor @ factor.T
    return noise_cov


class DistributedKernel(NamedTuple):
    """The factors of a minimum-norm kernel, whose product would take longer."""

    planes: Array  # (n_orient, rank, n_sources): the gain times the prior variance
    precision: Array  # (rank, rank): of the whitened data

    def apply(self, data: Array) -> Array:
        """Return the estimate of whitened data, (n_sources, n_orient, n_times)."""
        weighted = (self.precision @ data).astype(np.float32)
        return (self.planes.mT @ weighted).swapaxes(0, 1)


def _make_distributed_kernel(gain: WhitenedGain) -> DistributedKernel:
    """Return the depth-weighted minimum-norm kernel."""
    rank = gain.shape[0]
    sampled = np.arange(0, gain.shape[1] // gain.n_orient, 50)
    sample = gain.get_columns(sampled)
    scale = np.sqrt(np.mean(sample**2)) or 1.0  # keeps single precision in range
    planes = gain.project(np.eye(rank) / scale)
    power = np.einsum("omi,omi->i", planes, planes)
    std = np.maximum(power, power.max() / DEPTH_LIMIT**2) ** (-DEPTH_EXPONENT / 2)
    planes *= std
    cov = sum((plane @ plane.T).astype(float) for plane in planes)
    factor = gain.compute_error_factor(sampled)
    error_cov = factor @ factor.T / np.sum(factor**2) / DISTRIBUTED_ERROR_SNR**2
    cov += np.trace(cov) * (np.eye(rank) / rank / DISTRIBUTED_SNR**2 + error_cov)
    planes *= std
    return DistributedKernel(planes, np.linalg.inv(cov) / scale)


def _get_output_axes(
    inverse: SmoothSBLInverse,
    gain: WhitenedGain,
    sources: Sources,
    support: Array,
    weights: Array,
    pick_ori: str | None,
) -> Array | None:
    """Return each vertex's unit vector for a signed estimate, else None."""
    if pick_ori == "normal" or sources.n_orient == 1:
        return sources.normals
    if pick_ori != "max-power":
        return None
    planes = gain.project(np.eye(inverse.rank)).astype(float)
    directions = np.linalg.eigh(np.einsum("omi,pmi->iop", planes, planes))[1][..., -1]
    axes = np.einsum("iao,io->ia", sources.frames, directions)
    reference = np.where(sources.normals.any(axis=1, keepdims=True), sources.normals, 1)
    axes *= np.copysign(1, np.vecdot(axes, reference))[:, None]
    if inverse.n_sources:
        axes[support] = inverse.orientations[weights.argmax(axis=0)]
    return axes / np.linalg.norm(axes, axis=1, keepdims=True)
