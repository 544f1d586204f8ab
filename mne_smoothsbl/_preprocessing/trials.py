"""The average, the scatter and the null averages of trials, in one pass."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from itertools import chain, cycle, islice
from typing import NamedTuple

import mne
import numpy as np
from scipy.linalg.blas import sgemm

from mne_smoothsbl._preprocessing.channels import get_sensor_type
from mne_smoothsbl._preprocessing.subspace import get_passband_fraction
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import check_values

CHUNK_VALUES = 1_000_000  # the number of values that are read at a time
MIN_SCATTER_TIMES = 32  # per trial, after decimation
# Whitening with this many independent samples inflates new noise by a factor of 40/39.
SAMPLES_PER_CHANNEL, MIN_SCATTER_SAMPLES = 40, 20_000
SIGN_SEED = 0


class TrialStatistics(NamedTuple):
    """The statistics of one condition. Only ``evoked`` exists without variability."""

    evoked: mne.Evoked
    # (n_flips, n_channels, n_times), float32, with the noise variance of the average.
    null_averages: Array | None = None
    # (n_channels, n_channels): the unbiased sample covariance of single trials.
    sample_cov: Array | None = None
    step: int = 1  # between the samples of ``sample_cov``


def get_decimation_step(info: mne.Info, n_times: int, n_trials: int) -> int:
    """Return the step between the samples from which the covariance is estimated.

    It skips those that the passband makes redundant, or that ``n_trials`` do.
    """
    n_required = max(SAMPLES_PER_CHANNEL * info["nchan"], MIN_SCATTER_SAMPLES)
    step = max(int(1 / get_passband_fraction(info)), n_trials * n_times // n_required)
    return max(min(step, n_times // MIN_SCATTER_TIMES), 1)


class TrialSums:
    """Sums over trials of their differences from ``origin``, which cancels offsets."""

    def __init__(self, origin: Array, n_flips: int, step: int | None) -> None:
        self.origin, self.step, self.count = origin, step, 0
        self.total, self.sign_sums = np.zeros(origin.shape), np.zeros(n_flips)
        self.signed = np.zeros((n_flips, origin.size), np.float32)
        self.scatter = np.zeros((len(origin),) * 2 if step else 0)
        self._rng = np.random.default_rng(SIGN_SEED)

    def add_trials(self, trials: Iterator[Array], chunk_size: int) -> None:
        """Add ``trials``, with at most ``chunk_size`` of them in memory."""
        difference = np.empty(self.origin.shape)
        decimated = difference[:, :: self.step] if self.step else difference[:, :0]
        chunk = np.empty((chunk_size, difference.size), np.float32)
        samples = np.empty((len(difference), chunk_size, decimated.shape[1]))
        while True:
            count = 0
            for count, trial in enumerate(islice(trials, chunk_size), 1):
                np.subtract(trial, self.origin, out=difference, dtype=float)
                self.total += difference
                chunk[count - 1], samples[:, count - 1] = difference.ravel(), decimated
            if not count:
                return
            is_negative = self._rng.random((count, len(self.signed))) < 0.5
            signs = np.where(is_negative, -1, 1).astype(np.float32)
            self.count += count
            self.sign_sums += signs.sum(axis=0)
            # BLAS adds the product in place, without a temporary of the sums' size.
            self.signed = sgemm(
                1.0, chunk[:count].T, signs, 1.0, self.signed.T, overwrite_c=True
            ).T
            if self.step:
                block = samples[:, :count].reshape(len(samples), -1)
                self.scatter += block @ block.T


def compute_trial_statistics(
    epochs: mne.BaseEpochs, n_flips: int, step: int | None, arg_name: str
) -> TrialStatistics:
    """Read the accepted trials once, and return their statistics.

    The covariance is of every ``step``-th sample, and is skipped if that is None.
    For random signs s with sum c, a null average is Σ s_i (x_i − mean) / √(n² − c²).
    It contains no response, and its noise has the variance of the mean of n trials.
    """
    # Epochs are their own iterator, so a shallow copy keeps the argument unmodified.
    trials = (trial for trial in copy.copy(epochs))
    origin = next(trials, None)
    if origin is None:
        raise ValueError(
            f"{arg_name} has no trials: all {len(epochs.drop_log)} were dropped or "
            "rejected. Check its reject and flat criteria, and its annotations."
        )
    if np.iscomplexobj(origin):
        check_values(origin, epochs.ch_names, arg_name)
    sums = TrialSums(origin, n_flips, step)
    chunk_size = int(np.clip(CHUNK_VALUES // origin.size, 1, len(epochs.events)))
    with np.errstate(invalid="ignore", over="ignore"):  # bad channels can be infinite
        sums.add_trials(chain([origin], trials), chunk_size)
        n_trials, mean = sums.count, sums.total / sums.count
        evoked = _make_evoked(epochs, origin + mean, n_trials)
        is_sensor = [bool(get_sensor_type(channel)) for channel in epochs.info["chs"]]
        is_valid = np.abs(sums.sign_sums) < n_trials
        if not (is_valid.any() and np.any(np.abs(mean[is_sensor]) > 0)):
            return TrialStatistics(evoked)
        null_averages = sums.signed.reshape(n_flips, *mean.shape)
        for flip in np.flatnonzero(is_valid):
            null_averages[flip] -= sums.sign_sums[flip] * mean
            null_averages[flip] /= math.sqrt(n_trials**2 - sums.sign_sums[flip] ** 2)
        # A flip with equal signs is identically zero, so another one replaces it.
        for flip, other in zip(
            np.flatnonzero(~is_valid), cycle(np.flatnonzero(is_valid))
        ):
            null_averages[flip] = null_averages[other]
        if not step:
            return TrialStatistics(evoked, null_averages)
        mean = np.ascontiguousarray(mean[:, ::step])
        scatter = sums.scatter - n_trials * (mean @ mean.T)
    sample_cov = scatter / ((n_trials - 1) * mean.shape[1])
    return TrialStatistics(evoked, null_averages, sample_cov, step)


def _make_evoked(epochs: mne.BaseEpochs, data: Array, nave: int) -> mne.Evoked:
    """Return ``data`` with all channels of ``epochs``: picking costs a second Info."""
    tmin, comment = epochs.times[0], " + ".join(epochs.event_id)
    evoked = mne.EvokedArray(data, epochs.info, tmin, comment, nave)
    if evoked.times[0] != tmin:  # EvokedArray rounds tmin to a multiple of 1 / sfreq
        evoked.shift_time(tmin, relative=False)
    evoked.baseline = epochs.baseline
    return evoked
