"""Detection of a fit that explains little of a clear response."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver import SourceFilter
from mne_smoothsbl.solver._detection import MIN_Z_SCORE, Recording, compute_z_score
from mne_smoothsbl.solver._fit import RunData

MIN_EXPLAINED_FRACTION = 0.3  # of the peak power above the noise
MAX_SCORED_SAMPLES = 5000  # limits the memory for a long response
NOISE_QUANTILE = 0.75  # of each condition's residual power over time
MIN_CLEAR_Z_SCORE = 1.5 * MIN_Z_SCORE  # resting EEG stays below it


def describe_unexplained_response(run: RunData, operator: SourceFilter) -> list[str]:
    """Return a warning if ``operator`` explains little of a clear response."""
    fraction = compute_explained_fraction(run.data, operator)
    if fraction >= MIN_EXPLAINED_FRACTION or run.recording is None:
        return []
    # The score is the expensive test, so a good fit never computes it.
    if _compute_peak_z_score(run.data, run.recording) < MIN_CLEAR_Z_SCORE:
        return []
    return [
        f"The data contain a clear response, but the fit's {len(operator.directions)} "
        f"source(s) explain only {fraction:.0%} of its peak variance above the noise. "
        "Check that forward covers the active regions and matches the channel "
        "positions, and that the data contain no artifact."
    ]


def _compute_peak_z_score(data: Array, recording: Recording) -> float:
    """Return the score of the ``MAX_SCORED_SAMPLES`` around the peak power."""
    peak = int(np.einsum("cmt,cmt->t", data, data).argmax())
    start = max(
        min(peak - MAX_SCORED_SAMPLES // 2, data.shape[2] - MAX_SCORED_SAMPLES), 0
    )
    window, nulls = (
        np.s_[..., start : start + MAX_SCORED_SAMPLES],
        recording.null_averages,
    )
    recording = replace(
        recording,
        n_shared=max(recording.n_shared - start, 0),
        null_averages=None if nulls is None else nulls[window],
    )
    if recording.cov_samples:  # the projection corrects the noise for overfitting
        recording = recording.project(np.eye(data.shape[1]))
    return compute_z_score(data[window], recording, np.ones(data.shape[1]))


def compute_explained_fraction(data: Array, operator: SourceFilter) -> float:
    """Return the sources' share of the peak power of whitened data above the noise."""
    coef = operator.unmixing @ operator.projection @ data
    power = np.einsum("cmt,cmt->ct", data, data)
    gram = operator.gain.T @ operator.gain
    explained = np.sum(coef * (2 * operator.gain.T @ data - gram @ coef), axis=1)
    # Real noise drifts after baseline correction, so the baseline underestimates it.
    excess = power - np.quantile(power - explained, NOISE_QUANTILE, 1, keepdims=True)
    if excess.max() <= 0:
        return 1.0
    # The fitted sources may peak at other times than the data.
    is_peak = (excess >= excess.max() / 2) | (explained > explained.max() / 2)
    excess = np.maximum(excess, explained)
    return float(np.clip(explained[is_peak].sum() / excess[is_peak].sum(), 0, 1))
