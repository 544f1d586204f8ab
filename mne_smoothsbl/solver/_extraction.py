"""Reduction of the data to a few temporal components, with no source model.

This learns the paper's P at low rank: its eigenvectors are the data's principal
components, after weighting by a smooth spectrum and an envelope.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.fft import dct, idct

from .._utils.linalg import iter_blocks
from .._utils.typing import Array
from . import _detection, _priors
from ._components import Components, Noise
from ._detection import Detection, Recording
from ._dictionary import ReducedGain
from ._settings import Settings
from ._spectrum import (
    MIN_SAMPLES,
    VARIANCE_FLOOR,
    Smoother,
    Spectrum,
    compute_envelope,
    compute_gram,
    compute_power,
    estimate_noise_spectrum,
    smooth_variance,
)

MIN_COMPONENTS, MAX_COMPONENTS = 12, 32
MIN_SEARCHED_COMPONENTS = 5
TYPICAL_COLUMNS = 100  # up to this many, the envelope offsets the selection of noise


class NoiseSpectrum(NamedTuple):
    """The noise's variance at each frequency."""

    variance: Array  # whitens the data over time
    max_variance: Array  # bounds the learned noise, if a response is detected
    nulls: Array | None = None  # the DCT of the sign-flipped averages


def extract_components(
    gain: ReducedGain,
    spectrum: Spectrum,
    settings: Settings,
    detection: Detection | None,
) -> tuple[Components, Array]:
    """Return the components of a spectrum, and their levels in white noise.

    ``detection`` is None for a plain array.
    """
    coef, valid, _ = spectrum
    n_rows = len(coef)
    # 1. Whiten over time.
    variance, topographies = estimate_noise_spectrum(coef, valid)
    noise = _bound_noise_spectrum(variance, spectrum, gain, settings, detection)
    scale = valid / np.sqrt(noise.variance)

    # 2. Take the principal components of the data, where the response is strong.
    recording = detection and detection.recording
    weighted, n_columns = _weight_data(
        spectrum, scale, topographies, settings, recording
    )
    count = min(max(len(topographies) + 4, MIN_COMPONENTS), MAX_COMPONENTS)
    vectors, strength = _compute_temporal_basis(weighted, count)
    del weighted
    vectors *= scale
    data = vectors.reshape(len(vectors), coef[0].size) @ coef.reshape(n_rows, -1).T

    # 3. λ is each component's excess over the largest energy that noise would give it.
    energy = np.vecdot(data, data)
    # This is Marchenko and Pastur's edge, which grows with the window's length.
    n_columns = max(len(data), n_columns - TYPICAL_COLUMNS)
    inflation = (1 + np.sqrt(n_columns / n_rows)) ** 2
    signal = np.maximum(energy - inflation * n_rows, 0)
    # The trailing components have only noise, and would slow down the search.
    count = max(np.flatnonzero(signal).max(initial=0) + 1, MIN_SEARCHED_COMPONENTS)
    vectors, data, energy, signal, strength = (
        item[:count] for item in (vectors, data, energy, signal, strength)
    )
    ones = np.ones(len(data))
    eigenvalues = signal + n_rows / 2 * np.maximum(strength, 1e-3)

    # 4. The forward model's error is proportional to the response.
    error = data**2 @ gain.sensor_weights * signal / (energy + 1e-300)
    error_bounds = _priors.ERROR_SCALE_BOUNDS
    if settings.forward_error is not None:
        error_bounds = ((settings.forward_error / gain.error_std) ** 2,) * 2
    elif detection and detection.is_event and detection.recording.baseline.size:
        error *= _priors.EVENT_ERROR_INFLATION
        error_bounds = _priors.EVENT_ERROR_SCALE_BOUNDS

    low, high = VARIANCE_FLOOR * energy.max(initial=0) / n_rows + 1e-30, np.inf
    if settings.noise_precision is not None:
        low, high = 1.0, inflation
    components = Components(
        gain=gain,
        data=data[:, None],
        eigenvalues=eigenvalues[:, None] / eigenvalues.sum(),
        min_noise=Noise(low * ones, error_bounds[0]),
        max_noise=Noise(high * ones, error_bounds[1]),
        row_variance=np.ones(n_rows),
        error_variance=np.outer(error, gain.error_variance),
        background_variance=np.zeros(data.shape),
        noise_precision=scale**2,
        temporal_basis=vectors,
    )

    # 5. A recording also has distributed activity, and noise that resembles a source.
    if detection is not None:
        components = _add_background(components, signal, settings)
        if settings.noise_precision is None and len(data):
            components = _bound_noise(components, spectrum, noise, detection, inflation)
    norms = np.einsum("kcl,kcl->k", vectors, vectors)
    return components, inflation * np.median(variance) * norms


def _bound_noise_spectrum(
    variance: Array,
    spectrum: Spectrum,
    gain: ReducedGain,
    settings: Settings,
    detection: Detection | None,
) -> NoiseSpectrum:
    """Return the noise, given the ``variance`` outside the leading topographies."""
    n_band = len(variance)
    if settings.noise_precision is not None:
        variance = np.full(n_band, 1 / settings.noise_precision)
    elif detection is None:  # colored noise and many sources are indistinguishable here
        variance = np.minimum(variance, np.median(variance))
    elif (averages := detection.recording.null_averages) is not None:
        nulls = dct(averages, norm="ortho")[..., :n_band]
        power = np.mean(nulls**2, axis=(0, 1, 2), dtype=float)
        floor = VARIANCE_FLOOR * variance.max()
        variance = smooth_variance(power, spectrum.valid, floor)
        return NoiseSpectrum(variance, variance, nulls)
    elif detection.is_detected:  # a widespread slow wave must not count as noise
        level = detection.noise_power * spectrum.n_times / n_band
        level *= _priors.compute_max_noise_color(gain.error_std)
        limits = np.maximum([level / 2, level], variance.min())
        return NoiseSpectrum(*np.minimum(variance, limits[:, None]))
    return NoiseSpectrum(variance, variance)


def _compute_temporal_basis(weighted: Array, count: int) -> tuple[Array, Array]:
    """Return the leading right singular vectors, and their relative energies."""
    n_rows, *shape = weighted.shape
    power, left = np.linalg.eigh(compute_gram(weighted, np.ones(shape[1])))
    # Below this fraction, a component is the rounding error of ``weighted``.
    count = min(count, int(np.sum(power > 1e-13 * power[-1])))
    power, left = power[::-1][:count], left[:, ::-1][:, :count]
    weighted = weighted.reshape(n_rows, -1)
    vectors = np.empty((count, weighted.shape[1]))
    for block in iter_blocks(weighted.T):
        vectors[:, block] = (left / np.sqrt(power)).T @ weighted[:, block]
    return vectors.reshape(count, *shape), power / power[:1]


def _add_background(
    components: Components, signal: Array, settings: Settings
) -> Components:
    """Return the components with a recording's priors and distributed activity."""
    gain, n_rows = components.gain, components.data.shape[2]
    # This scale makes a source's evidence independent of the number of sensors.
    shape = gain.background_variance * (settings.forward_error != 0)
    shape /= 10 * gain.background_variance @ gain.background_variance
    off_grid = _priors.OFF_GRID_ENERGY * np.outer(signal, shape)
    energy = _priors.compute_background_energy(signal, shape, gain.error_std)
    return replace(
        components,
        error_variance=components.error_variance + off_grid,
        background_variance=np.outer(energy, shape),
        response_energy=max(signal.sum(), n_rows),
        response_log_odds=_priors.RESPONSE_LOG_ODDS,
    )


def _bound_noise(
    components: Components,
    spectrum: Spectrum,
    noise: NoiseSpectrum,
    detection: Detection,
    inflation: float,
) -> Components:
    """Return the components with the noise bounds and prior odds of a detection."""
    vectors, data = components.temporal_basis, components.data[:, 0]
    assert vectors is not None
    recording = detection.recording
    if noise.nulls is not None:
        nulls = np.tensordot(noise.nulls, vectors.astype(np.float32), ((1, 3), (1, 2)))
        power = np.mean(nulls**2, axis=(0, 2), dtype=float)
        row_variance = 0.2 + 0.8 * power / (power.mean() + 1e-300)
        components = replace(components, row_variance=row_variance)
    if not detection.is_detected:
        penalty = _priors.compute_heterogeneity_penalty(
            _detection.measure_heterogeneity(spectrum), recording.has_diagonal_cov
        )
        log_odds = components.response_log_odds - penalty - recording.sampling_penalty
        return replace(components, response_log_odds=log_odds)

    share = np.zeros(len(data))
    if not detection.is_event:  # whose baseline may contain its onset, or other events
        share = _detection.measure_baseline_share(data, vectors, spectrum, recording)
    high = inflation * np.einsum("kcl,kcl,l->k", vectors, vectors, noise.max_variance)
    high = np.maximum(high, 2 * share * np.mean(data**2, axis=1))
    is_ongoing = share > max(_priors.MAX_BASELINE_SHARE, share.min())
    eigenvalues = components.eigenvalues.copy()
    eigenvalues[is_ongoing], high[is_ongoing] = 1e-6 * eigenvalues.min(), np.inf
    return replace(
        components,
        eigenvalues=eigenvalues / eigenvalues.sum(),
        min_noise=components.min_noise._replace(levels=np.full(len(data), 0.5)),
        max_noise=components.max_noise._replace(levels=high),
        response_log_odds=_priors.DETECTED_LOG_ODDS,
    )


def _weight_data(
    spectrum: Spectrum,
    scale: Array,
    topographies: Array,
    settings: Settings,
    recording: Recording | None,
) -> tuple[Array, float]:
    """Return the whitened data, attenuated where and when the response is weak.

    Also return the effective number of columns that the attenuation leaves.
    """
    coef, valid, n_times = spectrum
    n_band = len(valid)
    time_courses = np.tensordot(topographies, coef, 1)
    power = compute_power(time_courses) * scale**2
    if settings.prior is None:
        smooth, corner = Smoother(n_band, 1.7, 0.17), n_band / 3
        power = smooth(power)
        if recording is not None:
            corner = min(corner, 2 * _priors.CORNER_HZ * n_times / recording.sfreq)
        if recording is not None and recording.baseline.shape[-1] >= MIN_SAMPLES:
            baseline = _detection.compute_baseline_power(
                topographies, recording, spectrum
            )
            power /= np.maximum(1.5 * smooth(baseline.mean(axis=0) * scale**2), 1)
        # Past the corner, the data must show more to overrule the prior.
        initial = _priors.make_initial_spectrum(n_band, corner)
        snr = np.maximum(power - 1 - 1.5 * (1 - initial), 0) + initial / 2
    else:
        snr = np.abs(settings.prior.spectrum(n_times))
        snr = snr[:n_band] * (snr[:n_band] > 1e-12 * snr.max()) * scale**2
        snr *= max(power.max(), 1) / (snr.max() + 1e-300)
    weights = valid * snr / (1 + snr)
    taper = None
    if settings.prior is None and n_times >= MIN_SAMPLES:
        # Equal norms keep the envelope open for a weak source beside a strong one.
        time_courses *= weights
        time_courses /= (
            np.linalg.norm(time_courses, axis=(1, 2), keepdims=True) + 1e-300
        )
        envelope = compute_envelope(time_courses, n_times) + 0.1
        taper = np.sqrt(envelope / (envelope + 0.5))
    weighted = np.empty(coef.shape, np.float32)  # it only selects the components
    for block in iter_blocks(coef):
        rows = coef[block] * np.sqrt(weights)
        if taper is not None:
            samples = idct(rows, n=n_times, norm="ortho") * taper
            rows = dct(samples, norm="ortho", overwrite_x=True)[..., :n_band]
        weighted[block] = rows * scale
    return weighted, coef.shape[1] * weights.sum() ** 2 / (weights @ weights + 1e-300)
