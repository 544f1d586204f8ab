"""Conversion of a fit's validated MNE objects to the solver's arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import mne
import numpy as np

from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._preprocessing.sensors import Sensors
from mne_smoothsbl._preprocessing.subspace import get_passband_fraction
from mne_smoothsbl._preprocessing.trials import get_decimation_step
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver._detection import Recording
from mne_smoothsbl.solver._leverage import CovarianceSamples
from mne_smoothsbl.solver._objective import SourcePrior

MIN_HEMISPHERE_SOURCES = 100  # fewer do not define the midline
MIN_FLIPS, MIN_FLIPPED_DOF = 8, 7  # with fewer, the baseline describes the noise
MIN_LEVERAGE = 0.03  # rows per independent sample of the covariance, for a correction


def count_baseline_samples(evoked: mne.Evoked, window: slice) -> int:
    """Return the number of initial samples that contain only noise."""
    # An event such as a spike begins before time 0; its declared baseline ends earlier.
    stop = min(evoked.baseline[1], 0) if evoked.baseline else 0
    count = int(np.searchsorted(evoked.times, stop - 0.1 / evoked.info["sfreq"]))
    return window.start if count >= window.stop else count  # a fit of the baseline


def describe_cov_samples(
    sensors: Sensors,
    evokeds: Sequence[mne.Evoked],
    window: slice,
    shrinkage: tuple[float, float] | None,
    n_given_samples: float,
    has_trials: Sequence[bool],
) -> CovarianceSamples | None:
    """Return the samples of the covariance, or None if they are too many to overfit.

    They are the trials of the conditions that have any if their ``shrinkage`` is not
    None, and otherwise the ``n_given_samples`` of a given covariance.
    """
    info, n_times = evokeds[0].info, len(evokeds[0].times)
    fraction, n_rows = get_passband_fraction(info), len(sensors.whitener)
    count, step = n_given_samples, max(int(0.5 / fraction), 1)
    length = count_baseline_samples(evokeds[0], window) or n_times
    if shrinkage is not None:
        n_trials = int(sum(evoked.nave for evoked in compress(evokeds, has_trials)))
        count, length = max(n_trials - sum(has_trials), 1) * n_times, n_times
        step = get_decimation_step(info, n_times, n_trials)
    if n_rows < MIN_LEVERAGE * fraction * count:
        return None
    is_eeg = np.array(sensors.ch_types) == "eeg"
    n_meg = n_rows - int(sensors.whitener[:, is_eeg].any(axis=1).sum())
    rows = slice(n_meg), slice(n_meg, None)
    weights = [(1 - weight) / count for weight in shrinkage or (0, 0)]
    modalities = list(zip(rows, weights, strict=True))
    return CovarianceSamples(count / length, step, modalities, shrinkage is not None)


def make_recording(
    sensors: Sensors,
    evokeds: Sequence[mne.Evoked],
    window: slice,
    null_averages: Sequence[Array | None],
    has_diagonal_cov: bool,
    cov_samples: CovarianceSamples | None = None,
) -> Recording:
    """Return the whitened baseline and sign-flipped averages of the conditions."""
    first = evokeds[0]
    n_baseline = count_baseline_samples(first, window)
    count = min(0 if averages is None else len(averages) for averages in null_averages)
    # Fewer flips, or the few distinct ones of few trials, do not determine a variance.
    if (
        count < MIN_FLIPS
        or sum(evoked.nave - 1 for evoked in evokeds) < MIN_FLIPPED_DOF
    ):
        count = 0
    shape = len(evokeds), len(sensors.whitener), window.stop - window.start
    baselines, nulls = [], np.empty((count, *shape), np.float32)
    for index, (evoked, averages) in enumerate(
        zip(evokeds, null_averages, strict=True)
    ):
        rows = sensors.find_channel_indices(evoked.info, "evoked")
        whitener = np.sqrt(evoked.nave) * sensors.whitener
        data = sensors.subtract_offsets(evoked, evoked.data[rows])
        baselines.append(whitener @ data[:, :n_baseline])
        if averages is not None:
            whitener = whitener.astype(np.float32)
            for average, out in zip(averages, nulls[:, index], strict=False):
                data = sensors.subtract_offsets(evoked, average[rows])
                np.matmul(whitener, data[:, window], out=out)
    return Recording(
        sfreq=first.info["sfreq"],
        baseline=np.array(baselines),
        n_shared=max(n_baseline - window.start, 0),
        has_diagonal_cov=has_diagonal_cov,
        null_averages=nulls if count else None,
        nave=sum(evoked.nave for evoked in evokeds),
        cov_samples=cov_samples,
    )


def check_symmetric(symmetric: Any) -> None:
    """Raise unless ``symmetric`` is "auto", True or False."""
    if not isinstance(symmetric, bool | np.bool_) and not (
        isinstance(symmetric, str) and symmetric == "auto"
    ):
        error = ValueError if isinstance(symmetric, str) else TypeError
        raise error(f'symmetric must be "auto", True or False, got {symmetric!r}.')


def make_source_prior(sources: Sources, symmetric: bool | str) -> SourcePrior:
    """Return what is known about the locations, with positions about the midline."""
    positions, spaces = sources.positions, sources.space_indices
    is_surface = np.equal(sources.space_kinds, "surface")[spaces]
    prior = SourcePrior(surfaces=(positions, np.where(is_surface, spaces, -1)))
    if not symmetric:
        return prior
    left, right = positions[spaces == 0], positions[spaces == 1]
    if sources.space_kinds[:2] == ("surface", "surface") and (
        min(len(left), len(right))
        >= max(MIN_HEMISPHERE_SOURCES, 0.8 * len(left), 0.8 * len(right))
    ):
        # The head frame's x = 0 is only as accurate as the fiducials.
        left, right = left.mean(axis=0), right.mean(axis=0)
        axes = np.linalg.svd((right - left)[None])[2]
        positions = (positions - (left + right) / 2) @ axes.T
    return replace(
        prior, positions=positions, is_symmetric=not isinstance(symmetric, str)
    )
