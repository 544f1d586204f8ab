"""Baseline correction of the fitted data, and its spatial equivalent for ``apply``.

Subtracting a baseline in ``apply`` would make the estimate depend on the cropping, and
is undefined for continuous data. The operator instead cancels the fitted offsets'
topographies, with spatial filters that leave the fitted sources unchanged.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import mne
import numpy as np

from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._preprocessing.artifacts.offsets import compute_baseline_mean
from mne_smoothsbl._utils.typing import Array

# Each canceled offset uses one dimension, and so adds noise to the estimate.
MAX_RANK_FRACTION = 0.25
MIN_SINGULAR_VALUE = 1e-3  # relative; bounds the noise gain


def cancel_offsets(
    inverse: SmoothSBLInverse, whitener: Array, evokeds: Sequence[mne.Evoked]
) -> SmoothSBLInverse:
    """Return an inverse that ignores the baseline means of the uncorrected ``evokeds``.

    ``whitener`` is that of the fit, in double precision.
    """
    sensors = inverse.sensors
    offsets = np.hstack(
        [compute_baseline_mean(evoked, sensors.get_data(evoked)) for evoked in evokeds]
    )
    canceler = np.eye(len(offsets))
    is_eeg = np.array(sensors.ch_types) == "eeg"
    for mask in (is_eeg, ~is_eeg):
        if whitener[:, mask].any():
            canceler[np.ix_(mask, mask)] -= offsets[mask] @ _make_offset_filters(
                whitener[:, mask], inverse.gain_unwhitened[mask], offsets[mask]
            )
    return replace(
        inverse,
        sensors=replace(sensors, whitener=(whitener @ canceler).astype(np.float32)),
        kernel=inverse.kernel @ canceler,
        search_whitener=sensors.whitener,
    )


def _make_offset_filters(whitener: Array, gain: Array, offsets: Array) -> Array:
    """Return the F of least noise with F ``offsets`` = I and F ``gain`` = 0."""
    gain, offsets = whitener @ gain, whitener @ offsets
    residual = offsets - gain @ np.linalg.lstsq(gain, offsets, 1e-6)[0]
    left, singular_values, right = np.linalg.svd(residual, full_matrices=False)
    count = min(
        np.sum(singular_values > MIN_SINGULAR_VALUE * np.linalg.norm(offsets, 2)),
        int(MAX_RANK_FRACTION * np.sum(whitener.any(axis=1))),
    )
    return (right[:count].T / singular_values[:count]) @ left[:, :count].T @ whitener
