"""The averages and the noise of a fit's conditions, from Evoked or Epochs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import mne
import numpy as np

from mne_smoothsbl._preprocessing.noise_estimation import estimate_noise_cov
from mne_smoothsbl._preprocessing.trials import (
    TrialStatistics,
    compute_trial_statistics,
    get_decimation_step,
)
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import Condition

N_FLIPS_RANGE = (2, 20)
MAX_NULL_VALUES = 25_000_000  # of all conditions together: 100 MB
# A fit's copies of the null averages: on all channels, and on at most 100 reduced rows.
N_FULL_COPIES, N_REDUCED_COPIES = 2, 5
BASE_BYTES, DATA_FRACTION = 22e6, 1.25  # of the copies' memory limit


class Averages(NamedTuple):
    """Each condition's average and null averages, and their noise covariance."""

    evokeds: list[mne.Evoked]
    null_averages: list[Array | None]
    noise_cov: mne.Covariance


def average_conditions(
    conditions: Sequence[Condition],
    forward: mne.Forward,
    noise_cov: mne.Covariance | None,
) -> Averages:
    """Average the Epochs among checked conditions, and estimate a missing noise_cov."""
    statistics = compute_condition_statistics(conditions, with_cov=noise_cov is None)
    return Averages(
        [item.evoked for item in statistics],
        [item.null_averages for item in statistics],
        estimate_noise_cov(statistics, forward) if noise_cov is None else noise_cov,
    )


def compute_condition_statistics(
    conditions: Sequence[Condition], with_cov: bool
) -> list[TrialStatistics]:
    """Return the statistics of each checked condition; an Evoked has only itself."""
    epochs = [item for item in conditions if isinstance(item, mne.BaseEpochs)]
    if not epochs:
        return list(map(TrialStatistics, conditions))
    n_flips, step = _choose_flip_count(epochs), None
    if with_cov:
        n_trials = sum(len(item.events) for item in epochs)
        step = get_decimation_step(epochs[0].info, len(epochs[0].times), n_trials)
    statistics = []
    # Conditions with equal channels share one array, the mean of their covariances.
    pools: dict[tuple[str, ...], tuple[Array, int]] = {}
    for index, condition in enumerate(conditions):
        item = TrialStatistics(condition)
        if isinstance(condition, mne.BaseEpochs):
            arg_name = f"evoked[{index}]" if len(conditions) > 1 else "evoked"
            item = compute_trial_statistics(condition, n_flips, step, arg_name)
        if item.sample_cov is not None:
            names, dof = tuple(condition.ch_names), item.evoked.nave - 1
            pooled, pooled_dof = pools.get(names, (item.sample_cov, 0))
            with np.errstate(invalid="ignore"):  # bad channels can contain infinity
                pooled += dof / (pooled_dof + dof) * (item.sample_cov - pooled)
            pools[names] = pooled, pooled_dof + dof
            item = item._replace(sample_cov=pooled)
        statistics.append(item)
    return statistics


def _choose_flip_count(epochs: Sequence[mne.BaseEpochs]) -> int:
    """Return the number of null averages that a fit has the memory for."""
    n_trials, n_channels = np.transpose(
        [(len(item.events), len(item.ch_names)) for item in epochs]
    )
    n_times = len(epochs[0].times)
    n_rows = N_FULL_COPIES * n_channels + N_REDUCED_COPIES * n_channels.clip(max=100)
    max_bytes = BASE_BYTES + DATA_FRACTION * 8 * n_times * (n_trials @ n_channels)
    count = min(
        max_bytes // (4 * n_times * n_rows.sum()),
        MAX_NULL_VALUES // (n_times * n_channels.sum()),
    )
    return int(np.clip(count, *N_FLIPS_RANGE))
