"""Detection of activity that the fitted sources cannot explain.

Every fit has a residual, and real noise deviates from the covariance. The residual of
new data is therefore compared with the residual of the fitted data.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import mne
import numpy as np

from mne_smoothsbl._preprocessing.channels import get_data
from mne_smoothsbl._preprocessing.sensors import Sensors
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver import SourceFilter

BLOCK_SAMPLES = 4096  # limits the temporary memory of a long response
MIN_POWER_RATIO = 1.5  # relative to the residual power of the fitted data
MODEL_ERROR_FRACTION = 0.05  # of the explained power, attributed to errors in the gain


class PeakPower(NamedTuple):
    """The whitened power of a response; noise contributes about 1 per dimension."""

    explained: float  # the peak in the span of the active gain columns
    residual: float  # the peak in the orthogonal complement
    median_residual: float  # the median there, excluding the topography of that peak


def compute_peak_power(
    sensors: Sensors, source_filter: SourceFilter, data: Array, nave: float
) -> PeakPower:
    """Split the power of ``data``, (n_channels, n_times), by subspace."""
    whitener = sensors.whitener.astype(np.float32, copy=False)
    basis, singular_values, _ = np.linalg.svd(
        source_filter.gain @ source_filter.unmixing, full_matrices=False
    )
    basis = basis[:, singular_values > 1e-6 * singular_values.max(initial=0)]

    def split_data(block: Array) -> tuple[Array, Array]:
        block = sensors.apply_projection(block).astype(np.float32)
        whitened = np.sqrt(nave) * (whitener @ block)
        projected = basis.T @ whitened
        return projected, whitened - basis @ projected

    blocks = np.array_split(data, data.shape[1] // BLOCK_SAMPLES + 1, axis=1)
    explained, power = np.hstack(
        [[np.sum(part**2, axis=0) for part in split_data(block)] for block in blocks]
    )
    peak = float(power.max())
    # The peak's residual is orthogonal to ``basis``, so it applies to the data.
    peak_residual = split_data(data[:, [power.argmax()]])[1]
    weights = np.sqrt(nave) * sensors.apply_projection(whitener.T @ peak_residual)
    peak_component_power = (weights[:, 0] @ data) ** 2 / (peak or 1)
    median = float(np.median(power - peak_component_power))
    return PeakPower(float(explained.max()), peak, median)


def compute_fit_peak_power(
    sensors: Sensors, source_filter: SourceFilter, evokeds: Sequence[mne.Evoked]
) -> tuple[float, float]:
    """Return the maximum explained and residual power of the fitted conditions."""
    powers = [
        compute_peak_power(
            sensors,
            source_filter,
            sensors.subtract_offsets(e, get_data([e], sensors.ch_names)),
            e.nave,
        )
        for e in evokeds
    ]
    return max(p.explained for p in powers), max(p.residual for p in powers)


def has_unexplained_activity(
    power: PeakPower, fit_power: tuple[float, float], rank: int
) -> bool:
    """Return True if the peak residual power exceeds all detection thresholds."""
    fit_explained, fit_residual = fit_power
    # The peak-to-median ratio of noise power increases as ``rank`` decreases.
    noise_threshold = (MIN_POWER_RATIO + 10 / np.sqrt(rank)) * power.median_residual
    model_error_threshold = MODEL_ERROR_FRACTION * power.explained
    fit_threshold = MIN_POWER_RATIO * fit_residual
    return bool(
        power.residual > max(noise_threshold, model_error_threshold, fit_threshold)
        # Compare residual / explained, which is invariant to amplitude and ``nave``.
        and power.residual * fit_explained >= fit_threshold * power.explained
    )
