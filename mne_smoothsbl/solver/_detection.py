"""Whether a recording contains a response, decided without any source model.

Real noise drifts after baseline correction, so power above the baseline's is no
proof of a response. The statistic is the peak power of the data's increments, both
whitened and in sensor space, where a large response is not masked by its own drift.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from scipy.ndimage import uniform_filter1d

from .._utils.linalg import iter_blocks, normalize_rows
from .._utils.typing import Array
from ._leverage import CovarianceSamples
from ._priors import compute_sampling_penalty
from ._spectrum import MIN_SAMPLES, VARIANCE_FLOOR, Smoother, Spectrum

LAGS_SECONDS = (0.03, 0.09)  # of the increments
MIN_Z_SCORE = 4.8  # of a response; about 1 in 20 averages of resting EEG exceeds it
MAX_EVENT_TRIALS = 4
MIN_BASELINE_SECONDS = 0.2  # before the window
MIN_POWER_RATIO = 2.5  # in sensor space, over the noise's typical power
# An event's power exceeds this quantile of the baseline's by the factor
# MIN_QUANTILE_RATIO + (DRIFT_SECONDS / the baseline's duration)².
BASELINE_QUANTILE, MIN_QUANTILE_RATIO, DRIFT_SECONDS = 0.9, 1.2, 0.45


@dataclass(frozen=True, eq=False)
class Recording:
    """What an evoked recording shows of its noise, whitened as the data are."""

    sfreq: float
    baseline: Array  # (n_conditions, n_rows, n_samples): the samples before the event
    n_shared: int  # how many of the fitted samples, the first ones, are baseline
    has_diagonal_cov: bool  # then the whitening has left the brain's noise correlated
    null_averages: Array | None = None  # (n, n_conditions, n_rows, n_times)
    nave: float = np.inf  # the total over the conditions
    cov_samples: CovarianceSamples | None = None  # None if overfitting is negligible
    uncorrected_baseline: Array | None = None  # if ``project`` has corrected it
    sampling_penalty: float = 0.0  # of any source, in nats, without a detection

    def project(self, basis: Array) -> "Recording":
        """Return the recording in the coordinates of ``basis``.

        What the covariance was estimated from gets the level of new noise.
        """
        samples, nulls = self.cov_samples, self.null_averages
        baseline, uncorrected = basis @ self.baseline, None
        if samples and not samples.is_from_trials:
            uncorrected = baseline
            baseline = np.array(
                [samples.project_left_out(item, basis) for item in self.baseline]
            )
        if nulls is not None and samples and samples.is_from_trials:
            full = nulls
            nulls = np.empty((*full.shape[:2], len(basis), full.shape[3]), full.dtype)
            for index in np.ndindex(full.shape[:2]):
                nulls[index] = samples.project_left_out(full[index], basis)
        elif nulls is not None:
            nulls = basis.astype(nulls.dtype) @ nulls
        penalty = self.sampling_penalty
        if samples:
            penalty = compute_sampling_penalty(samples.n_trials, basis.shape[1])
        return replace(
            self,
            sampling_penalty=penalty,
            baseline=baseline,
            null_averages=nulls,
            cov_samples=None,
            uncorrected_baseline=uncorrected,
        )


class Detection(NamedTuple):
    """The result of the tests for a response."""

    recording: Recording  # without any part of the baseline that has a response
    is_detected: bool
    is_event: bool  # detected by its power, in few trials
    noise_power: float  # the variance of one sample of noise, without slow drifts


def detect_response(
    data: Array, recording: Recording, sensor_weights: Array
) -> Detection:
    """Test (n_conditions, n_rows, n_times) for a response."""
    measured = recording  # power in sensor space does not depend on the whitener
    if recording.uncorrected_baseline is not None:
        measured = replace(recording, baseline=recording.uncorrected_baseline)
    is_detected = is_event = _detect_event(data, measured, sensor_weights)
    if is_event:
        recording = measured
    else:
        recording = _trim_active_baseline(recording, sensor_weights, data.shape[-1])
        is_detected = compute_z_score(data, recording, sensor_weights) > MIN_Z_SCORE
    noise_power = _estimate_noise_power(data, recording)
    return Detection(recording, is_detected, is_event, noise_power)


def _trim_active_baseline(
    recording: Recording, sensor_weights: Array, n_times: int
) -> Recording:
    """Keep only the first third of a baseline whose remainder contains a response.

    The activity of a movement or a spike begins before time 0.
    """
    length = recording.baseline.shape[-1] // 3
    # A fit of the baseline itself has no other description of the noise.
    is_only_noise = recording.has_diagonal_cov and recording.n_shared >= n_times - 1
    if length < MIN_SAMPLES or is_only_noise:
        return recording
    start, remainder = np.split(recording.baseline, [length], axis=-1)
    trimmed = replace(recording, baseline=start, n_shared=0, null_averages=None)
    if compute_z_score(remainder, trimmed, sensor_weights) <= MIN_Z_SCORE:
        return recording
    n_shared = max(recording.n_shared - remainder.shape[-1], 0)
    return replace(recording, baseline=start, n_shared=n_shared)


def compute_z_score(data: Array, recording: Recording, sensor_weights: Array) -> float:
    """Return the largest standard score over conditions, lags and the two metrics."""
    n_times, n_baseline = data.shape[-1], recording.baseline.shape[-1]
    metrics = np.array([np.ones(len(sensor_weights)), sensor_weights])
    # In a short recording, the lags shrink in proportion.
    duration = n_times - recording.n_shared + n_baseline
    rate = min(recording.sfreq, duration / (4 * LAGS_SECONDS[-1]))
    lags = [max(round(seconds * rate), 1) for seconds in LAGS_SECONDS]
    if recording.null_averages is not None:
        return _compare_with_nulls(data, recording.null_averages, lags, metrics)
    scores, width = [[0.0, 0.0]], lags[0]
    has_baseline = n_baseline >= 3 * width
    for lag in lags:
        lag = min(lag, n_baseline // 2) if has_baseline else lag
        if n_times < 2 * lag + 2:
            continue
        for condition, baseline in zip(data, recording.baseline, strict=True):
            noise = baseline if has_baseline else None
            scores.append(_compare_with_noise(condition, noise, metrics, lag, width))
    # The maximum over more conditions is larger by chance.
    return float(np.max(scores) - np.log(len(data)) / 2)


def _compute_increments(data: Array, lag: int, width: int) -> Array:
    smoothed = uniform_filter1d(data, width // 2 + 1, axis=-1)
    return smoothed[..., lag:] - smoothed[..., :-lag] if lag else smoothed


def _compute_power(data: Array, metrics: Array, lag: int, width: int) -> Array:
    """Return the increments' power in each metric, (..., n_metrics, n_increments)."""
    return np.asarray(
        sum(
            metrics[:, rows] @ _compute_increments(data[..., rows, :], lag, width) ** 2
            for rows in iter_blocks(data.swapaxes(0, -2))
        )
    )


def _compare_with_noise(
    data: Array, baseline: Array | None, metrics: Array, lag: int, width: int
) -> list[float]:
    """Return the peak power over the noise's, as normal deviates of Fisher's F."""
    powers = np.abs(uniform_filter1d(_compute_power(data, metrics, lag, width), width))
    baseline_power = (
        None if baseline is None else _compute_power(baseline, metrics, lag, width)
    )
    scores = []
    for index, (power, weights) in enumerate(zip(powers, metrics, strict=True)):
        noise, times = data, np.flatnonzero(power <= np.median(power))
        noise_power = power[times] if baseline_power is None else baseline_power[index]
        if baseline is not None and len(times) < len(noise_power) > 2 * (lag + width):
            noise, times = baseline, np.arange(len(noise_power))
        variance = 2 / 9 * _measure_similarity(noise, times, weights, lag, width)
        noise_variance = variance / max(len(noise_power) / lag, 1)
        level = noise_power.mean() + 1e-12 * power.max() + 1e-300
        root = np.cbrt(power.max() / level)
        deviation = (1 - noise_variance) * root - 1 + variance
        scores.append(deviation / np.sqrt(variance + 0.3 * noise_variance * root**2))
    return scores


def _measure_similarity(
    data: Array, times: Array, weights: Array, lag: int, width: int
) -> float:
    """Return the mean squared cosine of independent increments: 1 / their dimension."""
    times, size = times[:: len(times) // 100 + 1], width // 2 + 1
    indices = times + np.array([lag, 0])[:, None, None] - size // 2
    indices = np.clip(indices + np.arange(size)[:, None], 0, data.shape[1] - 1)
    later, earlier = data.T[indices].sum(axis=1)
    samples = normalize_rows((later - earlier) * np.sqrt(weights))
    cosines = (samples @ samples.T)[np.abs(times[:, None] - times) > lag + width]
    return float(np.mean(cosines**2)) + 1e-9 if cosines.size else 1.0


def _compare_with_nulls(
    data: Array, null_averages: Array, lags: list[int], metrics: Array
) -> float:
    """Return the peak power as a standard score among the sign-flipped averages."""
    stack = np.concatenate([data[None], null_averages], dtype=null_averages.dtype)
    stack /= np.abs(stack).max() + 1e-30
    scores = []
    for lag in (0, *(lag for lag in lags if lag < data.shape[-1])):
        power = _compute_power(stack, metrics.astype(stack.dtype), lag, lags[0])
        power = np.abs(uniform_filter1d(power, lags[0]))
        level = power[1:].mean(axis=0)
        level += 0.2 * level.mean(axis=-1, keepdims=True) + 1e-20
        peaks = np.cbrt((power / level).max(axis=(1, 3)).astype(float))
        deviation = peaks[0] - peaks[1:].mean(axis=0)
        scores.append(deviation / (peaks[1:].std(axis=0) + 1e-6))
    # Few flips, and trials that overlap, give this score heavier tails than the other.
    return 0.7 * float(np.max(scores))


def _estimate_noise_power(data: Array, recording: Recording) -> float:
    """Return the variance of one sample of noise, without slow drifts."""
    if recording.baseline.shape[-1] > 5:
        return float(recording.baseline.var(axis=-1).mean())
    power = np.einsum("cmt,cmt->ct", data, data) / data.shape[1]
    return float(np.quantile(power, 0.1))


def measure_baseline_share(
    components: Array, vectors: Array, spectrum: Spectrum, recording: Recording
) -> Array:
    """Return each topography's power in the baseline, over that in the fitted window.

    It is near 1 for ongoing activity, such as a rhythm, a muscle or line noise.
    """
    n_baseline, n_band = recording.baseline.shape[-1], len(spectrum.valid)
    if n_baseline < MIN_SAMPLES:
        return np.zeros(len(components))
    # Both are weighted by the spectrum of the component's own time course.
    smooth, share = Smoother(n_band), np.empty(len(components))
    for block in iter_blocks(vectors):
        weights = [smooth(power) for power in np.sum(vectors[block] ** 2, axis=1)]
        power = np.mean(np.tensordot(components[block], spectrum.coef, 1) ** 2, axis=1)
        baseline = compute_baseline_power(components[block], recording, spectrum)
        share[block] = np.vecdot(weights, baseline) / (
            np.vecdot(weights, power) + 1e-300
        )
    return share


def compute_baseline_power(
    topographies: Array, recording: Recording, spectrum: Spectrum
) -> Array:
    """Return the baseline's power along each topography, at the data's frequencies."""
    n_baseline = recording.baseline.shape[-1]
    power = np.mean(dct(topographies @ recording.baseline, norm="ortho") ** 2, axis=0)
    indices = np.arange(len(spectrum.valid)) * n_baseline / spectrum.n_times
    return power[:, np.clip(np.round(indices).astype(int), 1, n_baseline - 1)]


def measure_heterogeneity(spectrum: Spectrum) -> float:
    """Return how alike independent frequencies are: 1 in spatially white noise."""
    samples = spectrum.coef[..., np.flatnonzero(spectrum.valid)[:128]]
    samples = samples.reshape(len(samples), -1).T[:256]
    if min(samples.shape) < 8:
        return 1.0
    power = np.linalg.eigvalsh(samples.T @ samples)[::-1]
    if power[min(samples.shape) // 4] <= VARIANCE_FLOOR * power[0]:  # noise-free data
        return 1.0
    # Three leading topographies may be sources.
    samples = normalize_rows(samples)
    samples = normalize_rows(samples @ np.linalg.eigh(samples.T @ samples)[1][:, :-3])
    n_samples, n_rows = samples.shape
    squared_cosines = np.sum((samples.T @ samples) ** 2) - n_samples
    return n_rows * squared_cosines / (n_samples * (n_samples - 1))


def _detect_event(data: Array, recording: Recording, sensor_weights: Array) -> bool:
    """Return True if a window that the increments cannot test exceeds the noise.

    A spike's rising phase and a segment of a seizure have neither a baseline nor a
    window longer than the response, so their power is tested.
    """
    if recording.nave > MAX_EVENT_TRIALS:
        return False
    sfreq, baseline = recording.sfreq, recording.baseline
    baseline = baseline[..., : baseline.shape[-1] - recording.n_shared]
    if baseline.shape[-1] >= MIN_BASELINE_SECONDS * sfreq:
        if data.shape[-1] > 2 * LAGS_SECONDS[-1] * sfreq:
            return False
        baseline_power = sensor_weights @ baseline**2
        noise = np.median(baseline_power)  # robust to other events
        width = max(round(LAGS_SECONDS[0] * sfreq), 1)
        power = uniform_filter1d(sensor_weights @ data**2, width).max()
        # The power of ongoing rhythms fluctuates, and a short baseline shows too little
        # of that: it has few cycles, and its correction removes the slow ones.
        upper = np.quantile(uniform_filter1d(baseline_power, width), BASELINE_QUANTILE)
        margin = MIN_QUANTILE_RATIO + (DRIFT_SECONDS * sfreq / baseline.shape[-1]) ** 2
        if power <= margin * upper:
            return False
    elif recording.baseline.shape[-1] or (
        recording.has_diagonal_cov and recording.nave > 1
    ):
        return False
    else:  # only the covariance describes the noise
        noise = sensor_weights.sum()
        power = np.einsum("m,cmt,cmt->ct", sensor_weights, data, data).mean()
    return bool(power > MIN_POWER_RATIO * noise)
