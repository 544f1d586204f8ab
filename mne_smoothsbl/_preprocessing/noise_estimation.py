"""Estimation of the noise covariance from trials, or from the baseline of averages."""

from __future__ import annotations

from collections.abc import Sequence

import mne
import numpy as np
from mne.utils import logger
from scipy import fft, linalg

from mne_smoothsbl._preprocessing import channels, covariance, projection
from mne_smoothsbl._preprocessing.trials import TrialStatistics
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import check_values

MIN_BASELINE_SAMPLES = 5
N_SPECTRUM_FLIPS = 4  # the null averages from which the noise spectrum is estimated
# A rank below this fraction of the independent samples is not due to their number.
MAX_RANK_PER_SAMPLE = 0.9


def estimate_noise_cov(
    conditions: Sequence[TrialStatistics], forward: mne.Forward
) -> mne.Covariance:
    """Return the single-trial covariance of the good channels that ``forward`` has.

    The trials are used if any condition has them, and otherwise the baselines. With
    trials, the key "shrinkage" has the weight of the target for MEG and for EEG.
    """
    evokeds = [condition.evoked for condition in conditions]
    names, types = _find_common_channels(evokeds, forward)
    if not names:  # match_channels raises the specific error
        return mne.Covariance(np.empty(0), [], [], [], nfree=0)
    for index, evoked in enumerate(evokeds):
        arg_name = f"evoked[{index}]" if len(evokeds) > 1 else "evoked"
        check_values(channels.get_data([evoked], names), names, arg_name)
    # The shrinkage must not depend on the reference, or on unapplied projectors.
    vectors = projection.get_proj_vectors(evokeds[0].info["projs"], names)
    is_eeg = types == "eeg"
    basis = linalg.block_diag(
        projection.compute_orthonormal_basis(vectors[~is_eeg]),
        projection.compute_orthonormal_basis(np.c_[vectors, is_eeg][is_eeg]),
    )
    if with_trials := [item for item in conditions if item.sample_cov is not None]:
        return _estimate_from_trials(with_trials, names, types, basis)
    data, nfree = _estimate_from_baselines(evokeds, names, types, basis)
    return mne.Covariance(data, names, [], [], nfree=nfree)


def _find_common_channels(
    evokeds: Sequence[mne.Evoked], forward: mne.Forward
) -> tuple[list[str], Array]:
    """Return the good channels' names and types: MEG, then EEG, each sorted by name."""
    common = set(forward["sol"]["row_names"]).intersection(
        *(set(evoked.ch_names) - set(evoked.info["bads"]) for evoked in evokeds)
    )
    types = {
        channel["ch_name"]: ch_type
        for channel in evokeds[0].info["chs"]
        if channel["ch_name"] in common
        and (ch_type := channels.get_sensor_type(channel))
    }
    names = sorted(types, key=lambda name: (types[name] == "eeg", name))
    return names, np.array([types[name] for name in names])


def _estimate_from_trials(
    conditions: Sequence[TrialStatistics], names: list[str], types: Array, basis: Array
) -> mne.Covariance:
    """Return the pooled and shrunk covariance."""
    pooled, dof = np.zeros((len(names), len(names))), 0
    noise: list[Array] = []
    for evoked, null_averages, sample_cov, step in conditions:
        assert null_averages is not None
        assert sample_cov is not None
        rows = channels.find_channel_indices(evoked.ch_names, names, "evoked")
        pooled += (evoked.nave - 1) * sample_cov[np.ix_(rows, rows)]
        dof += evoked.nave - 1
        if len(noise) < N_SPECTRUM_FLIPS:  # further conditions add only memory
            noise.append(null_averages[:N_SPECTRUM_FLIPS, rows, ::step])
    pooled = (
        projection.project_out(basis, projection.project_out(basis, pooled).T) / dof
    )
    samples = projection.project_out(basis, np.concatenate(noise))
    scale = covariance.compute_channel_scale(pooled.diagonal(), types, np.mean)
    logger.info(f"    Estimating the noise from {dof + len(conditions)} trials")
    blocks, weights = [], [0.0, 0.0]
    for index, mask in enumerate((types != "eeg", types == "eeg")):
        if mask.any():
            n_independent = dof * count_independent_samples(
                samples[:, mask] / scale[mask, None]
            )
            scales = np.outer(scale[mask], scale[mask])
            block = pooled[np.ix_(mask, mask)] / scales
            block, weights[index] = _compute_shrinkage(block, n_independent)
            blocks.append(scales * block)
    nfree = dof * len(evoked.times)
    cov = mne.Covariance(linalg.block_diag(*blocks), names, [], [], nfree=nfree)
    cov["shrinkage"] = tuple(weights)
    return cov


def count_independent_samples(noise: Array) -> float:
    """Return the effective number of samples in a row of ``noise``, (..., n_times).

    For a temporal covariance T it is tr(T)² / tr(T²), the number of independent
    samples that estimate a variance equally well. The DCT nearly diagonalizes T.
    """
    coef = fft.dct(noise.reshape(-1, noise.shape[-1]), norm="ortho")
    spectrum = np.einsum("ij,ij->j", coef, coef)
    return float(spectrum.sum() ** 2 / (spectrum @ spectrum)) if spectrum.any() else 1.0


def shrink_covariance(cov: Array, n_independent: float) -> Array:
    """Shrink ``cov``, whose mean variance is 1, toward the identity on its range.

    The weight is the oracle approximating shrinkage of Chen et al. (2010),
    without its terms in 2 / n_dimensions. If the number of samples can explain the
    rank, the target includes all non-flat channels.
    """
    return _compute_shrinkage(cov, n_independent)[0]


def _compute_shrinkage(cov: Array, n_independent: float) -> tuple[Array, float]:
    """Return ``shrink_covariance`` and the weight of its target."""
    if not cov.any():
        return cov, 0.0
    factor = covariance.factorize_covariance(cov, np.ones(len(cov)))
    rank = factor.shape[1]
    if rank < min(len(cov), MAX_RANK_PER_SAMPLE * n_independent):
        range_basis = np.linalg.qr(factor)[0]
        target, cov = range_basis @ range_basis.T, factor @ factor.T
    else:
        target = np.diag(cov.diagonal() > covariance.FLOAT64_TOL).astype(float)
    n_dimensions, trace, squared_norm = np.trace(target), np.trace(cov), np.sum(cov**2)
    error = (squared_norm + trace**2) / (n_independent + 1)
    weight = error / max(squared_norm - trace**2 / n_dimensions, error)
    return (1 - weight) * cov + weight * trace / n_dimensions * target, float(weight)


def _estimate_from_baselines(
    evokeds: Sequence[mne.Evoked], names: list[str], types: Array, basis: Array
) -> tuple[Array, int]:
    """Return the shrunk variances of the baselines, and their number of samples.

    Correlations from so few samples would whiten the baseline better than the noise
    after it, which would then resemble a response.
    """
    baselines = []
    for evoked in evokeds:
        data = channels.get_data([evoked], names)[:, _find_baseline_indices(evoked)]
        if data.size and np.ptp(data, axis=1).any():
            data = data - data.mean(axis=1, keepdims=True)
            baselines.append(np.sqrt(evoked.nave) * projection.project_out(basis, data))
    if not baselines:
        times = evokeds[0].times
        raise ValueError(
            "noise_cov is None, and the noise cannot be estimated: evoked has neither "
            f"two different trials nor a baseline of {MIN_BASELINE_SAMPLES} samples "
            f"with noise (its times are {times[0]:.4g} to {times[-1]:.4g} s). Pass "
            "the Epochs, an average that includes its baseline, or a noise_cov from "
            "mne.compute_covariance(epochs, tmax=0) or mne.make_ad_hoc_cov(info)."
        )
    dof = sum(data.shape[1] - 1 for data in baselines)
    logger.info(
        f"    Estimating the noise from {dof + len(baselines)} baseline samples"
    )
    variance = np.sum(np.hstack(baselines) ** 2, axis=1) / dof
    for ch_type in np.unique(types):
        mask = (types == ch_type) & (variance > 0)
        if not mask.any():
            continue
        mean = variance[mask].mean()
        n_independent = sum(
            count_independent_samples(data[mask] / np.sqrt(mean)) for data in baselines
        )
        relative = variance[mask] / mean
        # The fraction of the variances' dispersion that is sampling error.
        error = 2 * np.mean(relative**2) / (n_independent + 2)
        weight = error / max(relative.var(), error)
        variance[mask] = mean * ((1 - weight) * relative + weight)
    return variance, dof


def _find_baseline_indices(evoked: mne.Evoked) -> Array:
    """Return the samples of ``evoked.baseline``, else those before 0, else none."""
    times, tolerance = evoked.times, 0.1 / evoked.info["sfreq"]
    masks = [times < -tolerance]
    if evoked.baseline is not None:
        start, stop = evoked.baseline
        is_baseline = (times > start - tolerance) & (times < stop + tolerance)
        # The part of an interval that extends past time 0 can contain the response.
        masks = [is_baseline & (times < tolerance), is_baseline, *masks]
    for mask in masks:
        if mask.sum() >= MIN_BASELINE_SAMPLES:
            return np.flatnonzero(mask)
    return np.empty(0, int)
