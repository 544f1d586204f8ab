"""The posterior standard deviation of the source time courses."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.special import chndtrix

from mne_smoothsbl._inverse.evoked_solution import (
    EvokedSolution,
    apply_to_evokeds,
    check_evoked_inverse,
    unwrap_if_single,
)
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._inverse.source_estimate import (
    Estimate,
    check_pick_ori,
    make_estimate,
    resolve_dense,
)
from mne_smoothsbl._uncertainty.filter_errors import (
    compute_filter_covariance,
    iter_leakage,
)
from mne_smoothsbl._uncertainty.location import compute_linearized_posterior
from mne_smoothsbl._utils.threading import limit_blas_threads
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import Condition

# The relative SD of the gain's scale, over ``forward_error``. Errors of conductivity
# and depth scale a whole gain column, so they leave no residual that would bound them.
SCALE_ERROR_FACTOR = 2.0


@limit_blas_threads
def posterior_std(
    evoked: Condition | Sequence[Condition],
    inverse: SmoothSBLInverse,
    *,
    pick_ori: str | None = "max-power",
    dense: bool | None = None,
) -> Estimate | list[Estimate]:
    """Compute the standard deviation of each value that :func:`apply` gives.

    If the fit was given both ``prior`` and ``noise_precision``, it is that of the
    posterior covariance Σ of Luessi et al. (2013). Otherwise it also accounts for the
    uncertain positions, orientations and scale of the gain, and so increases with the
    sources' amplitude. It includes the bias of the fitted vertices, to the extent that
    a symmetric 95% band requires.

    Parameters
    ----------
    evoked : mne.Evoked | mne.Epochs | list
        Data with the fitted channels and projectors. Its ``nave`` sets the noise.
    inverse : SmoothSBLInverse
        From :func:`make_smooth_sbl_inverse`.
    pick_ori : None | "normal" | "max-power" | "vector"
        As in :func:`apply`. For a magnitude, it is the standard deviation along the
        estimated moment at each time.
    dense : bool | None
        As in :func:`apply`.

    Returns
    -------
    std : source estimate | list of source estimate
        Shaped as the result of :func:`apply`, in ampere-meters. The estimate plus
        and minus 1.96 times this is a 95% band. A list gives a list.

    See Also
    --------
    apply
    location_probability

    References
    ----------
    Luessi, Babacan, Molina and Katsaggelos (2013). Bayesian simultaneous sparse
    approximation with smooth signals. *IEEE Trans. Signal Process.*
    doi:10.1109/TSP.2013.2280441.

    Examples
    --------
    >>> stc = apply(evoked, inverse, pick_ori="max-power")
    >>> std = posterior_std(evoked, inverse)
    >>> lower, upper = stc - 1.96 * std, stc + 1.96 * std
    """
    check_evoked_inverse(inverse, "posterior_std")
    solutions = apply_to_evokeds(evoked, inverse)
    check_pick_ori(pick_ori, inverse.sources)
    dense = resolve_dense(dense, inverse.sources)
    fit_error_sqrt = compute_moment_error_sqrt(inverse)
    stcs = []
    for solution in solutions:
        axes = _get_output_axes(solution, inverse, pick_ori)
        std = compute_std_along(axes, solution, inverse, fit_error_sqrt)
        std = std if pick_ori == "vector" else std[:, 0]
        tmin, tstep = solution.evoked.times[0], 1 / solution.evoked.info["sfreq"]
        stcs.append(make_estimate(std, inverse.sources, tmin, tstep, dense))
    return unwrap_if_single(stcs, evoked)


def compute_amplitude_stds(
    solutions: Sequence[EvokedSolution], inverse: SmoothSBLInverse
) -> list[Array]:
    """Return the max-power time courses' SDs, (2, n_sources, n_times) per condition.

    The first is that of ``posterior_std``. The second holds if that source alone is
    inactive, and omits the errors of its own gain, which scale with its moment.
    """
    axes = inverse.orientations[:, None, :, None]
    error_sqrt = compute_moment_error_sqrt(inverse)
    return [
        np.array(
            [
                compute_std_along(axes, solution, inverse, error_sqrt, exclude_own=flag)
                for flag in (False, True)
            ]
        )[:, :, 0]
        for solution in solutions
    ]


def compute_moment_error_sqrt(
    inverse: SmoothSBLInverse, centered: bool = False
) -> tuple[Array, Array] | None:
    """Return the gain errors and the rotations; None for the paper's model.

    Row 0 is the posterior mean relative to the fit, or zero with ``centered=True``.
    The other rows are a square root of the posterior covariance.
    """
    if not (inverse.n_sources and inverse.has_learned_hyperparameters):
        return None
    posterior = compute_linearized_posterior(inverse)
    blocks = posterior.compute_fit_error_sqrt(inverse.kernel)
    mean = np.zeros_like(blocks[:1])
    if not centered:  # as for refined dipoles, in the model without correlated sources
        if inverse.record is not None:  # a file of format 1 keeps its error bands
            posterior = compute_linearized_posterior(inverse, correlated_sources=False)
        mean = posterior.compute_fit_error_mean(inverse.kernel)
    blocks = np.concatenate([mean, blocks])
    return blocks[..., :-2], blocks[..., -2:]


def compute_std_along(
    axes: Array,
    solution: EvokedSolution,
    inverse: SmoothSBLInverse,
    fit_error_sqrt: tuple[Array, Array] | None,
    smooth: bool = True,
    exclude_own: bool = False,
) -> Array:
    """Return the moments' standard deviations, (n_sources, n_axes, n_times).

    ``axes`` contains unit vectors, (n_sources, n_axes, 3, 1 or n_times). With
    ``exclude_own`` it omits the errors of each source's own gain.
    """
    n_times = len(solution.evoked.times)
    noise_ratio = inverse.nave / solution.evoked.nave
    if inverse.forward_error and inverse.n_sources:
        # The rows are weighted for the forward model's error, and so is their noise.
        noise_ratio *= np.mean(np.sum(inverse.filter.projection**2, axis=1))
    if smooth:
        blocks = compute_filter_covariance(inverse.filter, n_times, noise_ratio)
    else:
        unmixing = inverse.filter.unmixing.reshape(*inverse.filter.directions.shape, -1)
        blocks = (noise_ratio * unmixing @ unmixing.mT)[..., None].repeat(n_times, -1)
    weights = np.einsum("kvat,kao->kvot", axes, inverse.sources.frames)
    variance = np.einsum("kvot,kopt,kvpt->kvt", weights, blocks, weights) / inverse.nave
    variance = np.maximum(variance, 0)
    if fit_error_sqrt is None:
        return np.sqrt(variance)
    bias, fit_variance = _compute_fit_errors(
        solution, inverse, axes, fit_error_sqrt, exclude_own
    )
    if inverse.record is None:
        return np.sqrt(variance + fit_variance + bias**2)
    return widen_for_bias(np.sqrt(variance + fit_variance), bias)


def _get_output_axes(
    solution: EvokedSolution, inverse: SmoothSBLInverse, pick_ori: str | None
) -> Array:
    """Return the unit vectors, (n_sources, 1 or 3, 3, 1 or n_times), of the values."""
    sources, axes = inverse.sources, inverse.orientations[:, :, None]
    if pick_ori == "vector":
        return np.tile(np.eye(3)[..., None], (inverse.n_sources, 1, 1, 1))
    if pick_ori == "normal":
        axes = sources.normals[:, :, None]
    elif pick_ori is None:
        moments = sources.compute_moments(solution.coef)
        moments = np.where(moments.any(axis=1, keepdims=True), moments, axes)
        axes = moments / np.linalg.norm(moments, axis=1, keepdims=True)
    return axes[:, None]


def _compute_fit_errors(
    solution: EvokedSolution,
    inverse: SmoothSBLInverse,
    axes: Array,
    fit_error_sqrt: tuple[Array, Array],
    exclude_own: bool,
) -> tuple[Array, Array]:
    """Return the bias and the variance due to the fitted positions and orientations."""
    gain_errors, rotations = fit_error_sqrt
    directions = inverse.filter.directions
    time_courses = np.einsum(
        "ko,kot->kt", directions, solution.coef.reshape(*directions.shape, -1)
    )
    rotations = np.einsum("nkd,kda->nka", rotations, inverse.gain_jacobian.rotations)
    scale_std = SCALE_ERROR_FACTOR * inverse.forward_error
    if exclude_own:
        rotations, scale_std = np.zeros_like(rotations), 0.0
    leakages = iter_leakage(inverse.filter, gain_errors, time_courses, exclude_own)
    errors = (
        np.einsum(
            "kvat,kat->kvt",
            axes,
            inverse.sources.compute_moments(leakage)
            - rotation[:, :, None] * time_courses[:, None],
        )
        for leakage, rotation in zip(leakages, rotations, strict=True)
    )
    bias = next(errors)
    moments = inverse.sources.compute_moments(solution.coef)
    scale_variance = (scale_std * np.einsum("kvat,kat->kvt", axes, moments)) ** 2
    return bias, sum((error**2 for error in errors), scale_variance)


def widen_for_bias(std: Array, bias: Array) -> Array:
    """Return the SD of the centered normal with the 95% band of N(bias, std²).

    The root mean square would count a large bias 1.96 times, on both sides.
    """
    ratios = np.linspace(0, 2, 41)  # beyond 2, the opposite tail is negligible
    margins = np.sqrt(chndtrix(0.95, 1, ratios**2)) - ratios
    margin = np.interp(np.abs(bias) / (std + 1e-100), ratios, margins)
    return (np.abs(bias) + margin * std) / margins[0]
