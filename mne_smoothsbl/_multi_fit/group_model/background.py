"""Whitening of the correlated noise that a subject's diagonal covariance omits.

A subject's noise samples are its baseline and, if it has no detectable response, its
fitted window, which also shows the slow noise. They are too few for a full covariance,
so two models are mixed. Activity spread over the brain has the principal axes of the
gain, with a smooth variance along them. The other subjects' samples give a full
covariance, whose weight is the one that best predicts the subject's own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mne_smoothsbl._forward.gain import WhitenedGain
from mne_smoothsbl._inverse.solver_input import count_baseline_samples, make_recording
from mne_smoothsbl._inverse.whitened import whiten_data
from mne_smoothsbl._multi_fit.jobs import Job
from mne_smoothsbl._utils.threading import limit_blas_threads
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver._detection import MIN_Z_SCORE, compute_z_score
from mne_smoothsbl.solver._dictionary import N_SAMPLED_COLUMNS
from mne_smoothsbl.solver._spectrum import MIN_SAMPLES, smooth_variance

MIN_VARIANCE_FRACTION = 1e-4  # of the largest
POOLED_WEIGHTS = np.linspace(0, 0.95, 20)


@limit_blas_threads
def whiten_background(jobs: Sequence[Job]) -> list[Job]:
    """Return the jobs, with other whiteners where the covariance is diagonal."""
    noise_samples = {
        index: noise
        for index, job in enumerate(jobs)
        if (noise := _get_noise_samples(job)) is not None
    }
    names = np.unique(
        [name for i in noise_samples for name in jobs[i].sensors.ch_names]
    )
    blocks = {}
    total, count = np.zeros((2, len(names), len(names)))
    for index, noise in noise_samples.items():
        rows = np.searchsorted(names, jobs[index].sensors.ch_names)
        blocks[index] = np.ix_(rows, rows)
        total[blocks[index]] += _compute_relative_cov(jobs[index], noise)[0]
        count[blocks[index]] += 1
    result = list(jobs)
    for index, noise in noise_samples.items():
        job, block = jobs[index], blocks[index]
        own, scale = _compute_relative_cov(job, noise)
        others = (total[block] - own) / np.maximum(count[block] - 1, 1)
        whitener = _make_whitener(job, noise, others * np.outer(scale, scale))
        record = job.fit_params.record._replace(has_background_cov=True)
        result[index] = job._replace(
            sensors=replace(job.sensors, whitener=whitener),
            fit_params=job.fit_params._replace(record=record),
        )
    return result


def _get_noise_samples(job: Job) -> Array | None:
    """Return noise at the level of single trials, or None to keep the whitener."""
    params, sensors = job.fit_params, job.sensors
    evokeds, window = params.evokeds, params.window
    count = count_baseline_samples(evokeds[0], window)
    is_noise_given = not isinstance(params.settings["noise_precision"], str)
    has_samples = len(evokeds) * (count - 1) >= MIN_SAMPLES
    if is_noise_given or not (params.has_diagonal_cov and has_samples):
        return None
    samples = np.array(
        [
            np.sqrt(e.nave) * sensors.subtract_offsets(e, sensors.get_data(e))
            for e in evokeds
        ]
    )
    baseline = samples[..., :count] - samples[..., :count].mean(axis=-1, keepdims=True)
    if not baseline.any():
        return None
    recording = make_recording(sensors, evokeds, window, params.null_averages, True)
    data = whiten_data(sensors, evokeds, window)
    if compute_z_score(data, recording, np.ones(data.shape[1])) > MIN_Z_SCORE:
        return sensors.apply_projection(np.hstack(list(baseline)))
    return sensors.apply_projection(np.hstack(list(samples[..., : window.stop])))


def _compute_relative_cov(job: Job, noise: Array) -> tuple[Array, Array]:
    """Return the covariance at a mean variance of 1 per channel type, and the scale."""
    types = np.unique(job.sensors.ch_types, return_inverse=True)[1]
    power = np.bincount(types, np.mean(noise**2, axis=1)) / np.bincount(types)
    scale = np.sqrt(power[types])
    scaled = noise / np.where(scale > 0, scale, 1)[:, None]
    return scaled @ scaled.T / scaled.shape[1], scale


def _make_whitener(job: Job, noise: Array, pooled_cov: Array) -> Array:
    """Return the whitener of the mixture, in which MEG and EEG stay separate."""
    sensors = job.sensors
    gain = WhitenedGain(job.gain, sensors, job.sources)
    step = max(gain.shape[1] // N_SAMPLED_COLUMNS, 1)
    columns = gain.get_columns(job.sources.indices[::step])
    whitener, is_eeg = sensors.whitener.copy(), np.array(sensors.ch_types) == "eeg"
    for mask in (is_eeg, ~is_eeg):
        rows = sensors.whitener[:, mask].any(axis=1)
        if not (whitener[rows] @ noise).any():
            continue
        block = (
            np.linalg.eigh(columns[rows] @ columns[rows].T)[1].T[::-1] @ whitener[rows]
        )
        power = np.mean((block @ noise) ** 2, axis=1)
        floor = MIN_VARIANCE_FRACTION * power.max()
        block /= np.sqrt(smooth_variance(power, power >= 0, floor))[:, None]

        values, vectors = np.linalg.eigh(block @ pooled_cov @ block.T)
        values, block = values.clip(0), vectors.T @ block
        power = np.mean((block @ noise) ** 2, axis=1)
        variances = 1 + np.outer(POOLED_WEIGHTS, values / (values.mean() or 1) - 1)
        levels = np.mean(power / variances, axis=1)
        best = np.argmin(np.log(levels) + np.log(variances).mean(axis=1))
        whitener[rows] = block / np.sqrt(levels[best] * variances[best])[:, None]
    return whitener
