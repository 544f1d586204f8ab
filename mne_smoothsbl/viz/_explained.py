"""The explained variance over time, and at the peak of the response."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import mne
import numpy as np

from mne_smoothsbl._inverse.evoked_solution import apply_to_evokeds
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._postprocessing.peaks import get_measurement_window
from mne_smoothsbl._postprocessing.residual import compute_explained_fraction
from mne_smoothsbl._preprocessing.artifacts.offsets import subtract_baseline
from mne_smoothsbl._utils.typing import Array


class ExplainedVariance(NamedTuple):
    """The explained fraction of one condition's whitened power."""

    fractions: Array  # (n_times,)
    peak_fraction: float  # where the whitened power is largest in the fitted window
    peak_latency_ms: float


def remove_offsets(
    evokeds: Sequence[mne.Evoked], inverse: SmoothSBLInverse
) -> list[mne.Evoked]:
    """Subtract the baseline of each condition if the fit did."""
    has_offsets = inverse.artifacts.has_offsets
    return [subtract_baseline(e) if has_offsets else e for e in evokeds]


def compute_explained_variances(
    evokeds: Sequence[mne.Evoked], inverse: SmoothSBLInverse
) -> list[ExplainedVariance]:
    """Return the explained variance of each condition."""
    results = []
    for solution in apply_to_evokeds(remove_offsets(evokeds, inverse), inverse):
        window = get_measurement_window(solution.evoked, inverse, None, None)
        data = inverse.sensors.apply_projection(solution.data[:, window])
        power = np.sum((inverse.sensors.whitener @ data) ** 2, axis=0)
        peak = window.start + power.argmax()
        fractions = compute_explained_fraction(solution, inverse, axis=0)
        latency_ms = 1e3 * solution.evoked.times[peak]
        results.append(ExplainedVariance(fractions, fractions[peak], latency_ms))
    return results
