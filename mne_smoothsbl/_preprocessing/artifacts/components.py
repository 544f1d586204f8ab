"""Detection of components whose topography no brain source generates.

The data and their noise covariance are in units of ``BrainModel.scale``.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mne_smoothsbl._preprocessing.artifacts.brain_model import BrainModel
from mne_smoothsbl._preprocessing.artifacts.templates import MAX_RESIDUAL, Match
from mne_smoothsbl._preprocessing.projection import project_out
from mne_smoothsbl._utils.typing import Array

MAX_COMPONENTS = 8
N_PRINCIPAL_COMPONENTS = 5
MIN_VARIANCE_FRACTION = 0.02  # of a principal component
# A component's peak power must exceed these multiples of the noise variance along it,
# of the total noise variance, and of the peak power of the remaining data.
MIN_DIRECTIONAL_SNR = 30.0
MIN_TOTAL_SNR = 5.0
MIN_PEAK_RATIO = {"meg": 0.04, "eeg": 0.3}
# These limits grow with a template's residual above CLOSE_RESIDUAL, up to this factor,
# because noise and mixtures of responses are not dipolar either.
CLOSE_RESIDUAL, POOR_MATCH_FACTOR = 0.018, 2.0
# Fractions of a topography's power.
MIN_NON_BRAIN_FRACTION = 0.1  # outside the span of the brain's topographies
MIN_DIPOLE_RESIDUAL = 0.25  # of two dipoles, if no template matches
MIN_MODEL_ERROR = 0.005  # added to both residuals of a ratio
# One or two dipoles are preferred to a template if the ratio of their residuals is
# below these values. Two dipoles have more parameters than a template.
MAX_RESIDUAL_RATIOS = {"meg": {1: 1.5, 2: 1.0}, "eeg": {1: 1.5, 2: 0.25}}
# A frontal source can resemble a blink, but only with a moment, in A·m, that is
# implausible for a slow evoked wave.
MAX_MOMENTS = {"meg": 350e-9, "eeg": 150e-9}
MIN_MOMENTS = {"meg": 0.0, "eeg": 100e-9}  # a smaller dipole that fits is kept
MAX_SI_MOMENT = 1e-4  # the moments of data in other units are not informative
IMPLAUSIBILITY_FACTOR = 5.0  # multiplies the dipoles' residual
# Seconds above half of the peak. Epileptic spikes do have such moments.
MAX_SPIKE_DURATION, MAX_QRS_DURATION, MIN_BLINK_DURATION = 0.055, 0.04, 0.055
MIN_LATERAL_FRACTION = 0.25  # of an EEG heartbeat's power, in the left-right gradient
TEMPLATE_ERROR_DOF = 20  # the error is spatially smooth
TEMPLATE_ERROR_FLOOR = 0.2  # of its mean variance, in every channel
# The prior standard deviation of a response in a topography, over its size in the
# remainder, from which the regression has removed the simultaneous part.
RESPONSE_PRIOR_FACTOR = 6.0


class Component(NamedTuple):
    """An artifact with a fixed topography."""

    kind: str
    topography: Array  # (n_channels,), of unit norm


def find_components(
    model: BrainModel, data: Array, basis: Array, noise_cov: Array, sfreq: float
) -> list[Component]:
    """Return the non-brain components of ``data``, with ``basis`` projected out."""
    components: list[Component] = []
    while len(components) < min(MAX_COMPONENTS, (len(data) - basis.shape[1]) // 6):
        data = project_out(basis, data)
        component = _find_next_component(model, data, basis, noise_cov, sfreq)
        if component is None:
            break
        components.append(component)
        basis = np.column_stack([basis, component.topography])
    return components


def _find_next_component(
    model: BrainModel, data: Array, basis: Array, noise_cov: Array, sfreq: float
) -> Component | None:
    """Return the first candidate that is large, and that dipoles do not explain."""
    power = np.einsum("ij,ij->j", data, data)
    total_noise = noise_cov.trace() - np.vdot(basis, noise_cov @ basis)
    total_noise = max(total_noise, 0.0)
    if power.max() <= MIN_TOTAL_SNR * total_noise:
        return None
    axes, variances = _compute_principal_components(data)
    scores = axes.T @ data
    residual_power = power - np.sum(scores**2, axis=0)
    for match in _iter_candidates(model, axes, variances, basis):
        kind, weights = match.kind, match.weights
        has_template = kind != "other"
        # The minimum-variance filter cancels the other principal components.
        time_course = (weights / variances) @ scores / (weights**2 @ (1 / variances))
        topography, magnitude = axes @ weights, np.abs(time_course)
        peak = magnitude.max()
        remaining_power = power - time_course * (2 * weights @ scores - time_course)
        # The covariance or nave can underestimate the noise, which the data bound
        # below. With no template, the other components could be such noise as well.
        background = residual_power if has_template else remaining_power
        noise_factor = max(np.median(background[power > 0]) / (total_noise or 1), 1)
        min_power = max(
            MIN_DIRECTIONAL_SNR * noise_factor * topography @ noise_cov @ topography,
            MIN_TOTAL_SNR * noise_factor * total_noise,
            MIN_PEAK_RATIO[model.modality] * remaining_power.max(),
        )
        factor = np.clip(match.residual / CLOSE_RESIDUAL, 1, POOR_MATCH_FACTOR)
        if peak**2 <= min_power * factor:
            continue
        refined = _refine_topography(data[:, magnitude > peak / 4], topography)
        duration = _measure_peak_duration(magnitude) / sfreq
        if kind == "blink":  # the filter distorts a time course that overlaps others
            duration = max(
                duration, _measure_peak_duration(abs(refined @ data)) / sfreq
            )
            if duration < MIN_BLINK_DURATION:
                continue
        # The candidate can be a mixture of responses that matches a template by
        # chance, and the refined topography then reverts to one of them.
        if (model.modality, kind) == ("eeg", "far field"):
            if not _is_eeg_heartbeat(model, peak * topography, duration, basis, match):
                continue
        elif any(
            _is_brain(model, peak * vector, duration, basis, match)
            for vector in (topography, refined)
        ):
            continue
        if has_template:
            refined = _remove_response(data, refined, match.template)
        return Component(kind, refined)
    return None


def _measure_peak_duration(magnitude: Array) -> int:
    """Return the number of consecutive samples around the peak above half of it."""
    below = np.flatnonzero(np.r_[True, magnitude <= magnitude.max() / 2, True]) - 1
    index = np.searchsorted(below, magnitude.argmax())
    return int(below[index] - below[index - 1] - 1)


def _compute_principal_components(data: Array) -> tuple[Array, Array]:
    """Return the leading axes and their variances, by subspace iteration."""
    norms = np.einsum("ij,ij->j", data, data)
    blocks = np.array_split(np.arange(len(norms)), min(12, len(norms)))
    axes = data[:, [block[norms[block].argmax()] for block in blocks]]
    axes = np.linalg.qr(data @ (data.T @ axes))[0]
    scores = axes.T @ data
    variances, rotation = np.linalg.eigh(scores @ scores.T)
    count = np.sum(variances > MIN_VARIANCE_FRACTION * norms.sum())
    count = np.clip(count, 1, N_PRINCIPAL_COMPONENTS)
    return axes @ rotation[:, -count:], variances[-count:]


def _iter_candidates(
    model: BrainModel, axes: Array, variances: Array, basis: Array
) -> Iterator[Match]:
    """Yield the templates' matches, and then a non-brain component of kind "other"."""
    yield from model.templates.find_matches(axes, variances, basis)

    outside = axes.T @ model.apply_precision(basis, axes)
    amplitudes = np.sqrt(variances)
    rotation = np.linalg.eigh(amplitudes[:, None] * outside * amplitudes)[1]
    weights = amplitudes * rotation[:, -1]
    weights /= np.linalg.norm(weights)
    if weights @ outside @ weights > MIN_NON_BRAIN_FRACTION:
        yield Match("other", weights, 1.0, axes[:, :0])


def _is_brain(
    model: BrainModel,
    topography: Array,
    duration: float,
    basis: Array,
    match: Match,
) -> bool:
    """Return True if one or two dipoles are the better model of ``topography``."""
    if match.kind == "other":
        return model.fit_dipoles(topography, basis, 2).residual < MIN_DIPOLE_RESIDUAL
    for count, max_ratio in MAX_RESIDUAL_RATIOS[model.modality].items():
        residual, moment, is_frontal = model.fit_dipoles(topography, basis, count)
        if (
            count == 1
            and moment < MIN_MOMENTS[model.modality]
            and residual < MAX_RESIDUAL
        ):
            return True
        ratio = (residual + MIN_MODEL_ERROR) / (match.residual + MIN_MODEL_ERROR)
        may_be_ocular = is_frontal and match.kind != "far field"
        if (
            may_be_ocular
            and duration > MAX_SPIKE_DURATION
            and (MAX_MOMENTS[model.modality] < moment < MAX_SI_MOMENT)
        ):
            ratio *= IMPLAUSIBILITY_FACTOR
        if ratio < max(max_ratio, match.is_pair):
            return True
    return False


def _is_eeg_heartbeat(
    model: BrainModel, topography: Array, duration: float, basis: Array, match: Match
) -> bool:
    """Return True for a brief, large and lateral gradient, which no deep source has."""
    x = project_out(basis, model.geometry.positions[:, 0])
    lateral_power = (x @ topography) ** 2 / (x @ x + 1e-300)
    if (
        duration > MAX_QRS_DURATION
        or lateral_power < MIN_LATERAL_FRACTION * topography @ topography
    ):
        return False
    residual, moment, _ = model.fit_dipoles(topography, basis, 1)
    return MAX_MOMENTS["eeg"] < moment < MAX_SI_MOMENT and residual > match.residual


def _remove_response(data: Array, topography: Array, template: Array) -> Array:
    """Return ``topography`` without the part that is due to a simultaneous response.

    That part is a combination of the other principal components, and the posterior
    mean of their weights follows from the topography's deviation from ``template``.
    """
    time_course = topography @ data
    remainder = data - np.outer(topography, time_course)
    axes = _compute_principal_components(remainder * np.abs(time_course) ** 0.5)[0]
    # A component can contribute as much as it has while the artifact is active.
    prior_variance = (axes.T @ remainder) ** 2 @ time_course**2 / np.sum(time_course**4)
    prior_std = RESPONSE_PRIOR_FACTOR * np.sqrt(prior_variance)
    columns = np.column_stack([axes * prior_std, topography])
    # A template's error is largest where its field is.
    fitted = template @ np.linalg.lstsq(template, topography, 1e-2)[0]
    weights = (fitted**2 + TEMPLATE_ERROR_FLOOR * np.mean(fitted**2))[:, None] ** -0.5
    residuals = project_out(linalg.orth(weights * template, 1e-2), weights * columns)
    design, target = residuals[:, :-1], residuals[:, -1]
    coef = np.linalg.lstsq(design, target)[0]
    variance = np.sum((target - design @ coef) ** 2) / TEMPLATE_ERROR_DOF + 1e-12
    coef = np.linalg.solve(
        design.T @ design + variance * np.eye(len(coef)), design.T @ target
    )
    topography = topography - columns[:, :-1] @ coef
    return topography / np.linalg.norm(topography)


def _refine_topography(data: Array, topography: Array) -> Array:
    """Reestimate a topography from the samples in which little else is active.

    Any part of a response that remained in it would be projected out with it, and
    would add the artifact's time course to that of the sources.
    """
    for _ in range(4):
        time_course = topography @ data
        remainder = np.sum((data - np.outer(topography, time_course)) ** 2, axis=0)
        floor = 0.1 * np.median(remainder) + 1e-12 * time_course @ time_course
        topography = data @ (time_course / (remainder + floor))
        topography /= np.linalg.norm(topography)
    return topography
