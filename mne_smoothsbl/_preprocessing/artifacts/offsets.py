"""Detection of the offsets of an average with no baseline correction."""

from __future__ import annotations

import mne
import numpy as np

from mne_smoothsbl._preprocessing.artifacts.brain_model import BrainModel
from mne_smoothsbl._preprocessing.projection import project_out
from mne_smoothsbl._utils.typing import Array

MIN_BASELINE_SAMPLES = 5
# The offset's power, relative to the baseline's variance and to its sampling error.
MIN_POWER_RATIO, MIN_SIGNIFICANCE = 0.25, 4.0
MAX_DRIFT_SNR = 1.0  # below this multiple of the noise variance, it is slow noise
MIN_NON_BRAIN_FRACTION = 0.1
# A larger offset with a brain topography can be a response that precedes time 0,
# unless it is this multiple of the baseline's variance. A linear ramp has 3.
MIN_STATIONARITY = 6.0
NOISE_FREE_VARIANCE, MAX_DIPOLE_RESIDUAL = 1e-12, 0.01  # of the offset's power


def get_baseline_mask(evoked: mne.Evoked) -> Array:
    """Return the samples of ``evoked.baseline``, or else those up to time 0."""
    tmin, tmax = evoked.baseline or (-np.inf, 0.0)
    if evoked.baseline and tmin < evoked.times[0] - 2 / evoked.info["sfreq"]:
        return np.zeros(len(evoked.times), bool)  # corrected, and then cropped
    return (evoked.times >= tmin) & (evoked.times <= tmax)


def has_offset(
    model: BrainModel,
    baseline: Array,
    basis: Array,
    noise_variance: float,
    n_independent: float,
) -> bool:
    """Return True if the mean of ``baseline`` is not sampling error or a response."""
    if baseline.shape[1] < MIN_BASELINE_SAMPLES:
        return False
    baseline = project_out(basis, baseline)
    offset, variance = baseline.mean(axis=1), baseline.var(axis=1).sum()
    power = offset @ offset
    if power <= max(MIN_POWER_RATIO, MIN_SIGNIFICANCE / n_independent) * variance:
        return False
    if power < MAX_DRIFT_SNR * min(noise_variance, variance):
        return True
    if variance < NOISE_FREE_VARIANCE * power:  # a simulated source can be constant
        return model.fit_dipoles(offset, basis, 2).residual > MAX_DIPOLE_RESIDUAL
    outside = offset @ model.apply_precision(basis, offset)
    return bool(
        outside > MIN_NON_BRAIN_FRACTION * power or power > MIN_STATIONARITY * variance
    )


def compute_baseline_mean(evoked: mne.Evoked, data: Array) -> Array:
    """Return the baseline mean of ``data``, (..., n_times), or 0 without a baseline."""
    mask = get_baseline_mask(evoked)
    return data[..., mask].sum(axis=-1, keepdims=True) / max(int(mask.sum()), 1)


def subtract_baseline(evoked: mne.Evoked) -> mne.Evoked:
    """Return a copy of ``evoked`` with a baseline mean of zero."""
    corrected = evoked.copy()
    with np.errstate(invalid="ignore"):  # bad channels can contain infinity
        corrected.data = evoked.data - compute_baseline_mean(evoked, evoked.data)
    return corrected
