"""Detection of channels that are flat, or that the other channels cannot predict."""

from __future__ import annotations

import numpy as np

from mne_smoothsbl._preprocessing.artifacts.brain_model import BrainModel
from mne_smoothsbl._preprocessing.projection import (
    compute_orthonormal_basis,
    project_out,
)
from mne_smoothsbl._utils.typing import Array

MAX_BAD_FRACTION = 0.25
FLAT_POWER = 1e-6  # relative to the median of the sensor type
ATTENUATED_POWER = 0.02  # the same, after a projector
ATTENUATED_SNR = 0.1  # excludes a channel on the zero line of a large field
MAX_NOISE_FREE_RANK = 6
MIN_COMMON_MODE = 0.01  # relative power; data with less have the average reference
# Ratios of power. A channel's error is its value minus its prediction from the others.
MIN_ERROR_SCORE = 25.0  # the standardized error, over that of the median channel
MIN_ERROR_RATIO = 9.0  # the error, over the prediction: a gain of 4 or more
MIN_TRANSIENT_RATIO = 25.0  # the same, for an error that is absent from the noise
MIN_SHARP_RATIO = 2.0  # the same, for an error that no dipole explains: a gain of 2.5
MAX_DIPOLE_EVIDENCE = 0.8  # of a superficial dipole, over that of a channel's error
MIN_ERROR_POWER = 2.5  # the error, over the mean power of a channel
# Fractions of the power of an error's topography.
MAX_SHARED_ERROR = 0.5  # of its non-brain part, in the good channels
MAX_CHANNEL_SHARE = 0.7  # in one channel, for an ocular field
MAX_DIPOLE_RESIDUAL = 0.25  # for a superficial source
MAX_SHARED_VARIANCE = 0.8  # between an error and the other channels' noise


def find_flat_channels(
    model: BrainModel,
    data: Array,
    basis: Array,
    types: Array,
    noise_variance: Array,
    has_custom_ref: bool,
) -> Array:
    """Return a mask of the rows of mean-free ``data`` that wrongly have no variance."""
    power = np.einsum("ij,ij->i", data, data)
    is_flat = _is_below_median(power, types, FLAT_POWER)
    # A projector that was applied afterward gives a flat channel a small signal.
    is_attenuated = (model.modality == "meg") & basis.any(axis=1)
    is_attenuated &= _is_below_median(power, types, ATTENUATED_POWER)
    is_attenuated &= power / data.shape[1] < ATTENUATED_SNR * noise_variance
    if is_attenuated.any():
        noise_power = np.sum(_select_noise_differences(data, data) ** 2, axis=1)
        is_attenuated &= _is_below_median(noise_power, types, ATTENUATED_POWER)
    if not (is_flat | is_attenuated).any():
        return is_flat
    # Zero is the correct value of a reference electrode, and can be that of any
    # channel in a noise-free simulation. Then the other channels predict it.
    is_noise_free = np.linalg.matrix_rank(data, rtol=1e-5) <= MAX_NOISE_FREE_RANK
    may_be_reference = (
        model.modality == "eeg"
        and is_flat.sum() == 1
        and np.sum(data.mean(axis=0) ** 2) > MIN_COMMON_MODE * np.median(power)
    )
    if not (is_noise_free or may_be_reference):
        return is_flat | is_attenuated
    scores = _compute_error_scores(
        model.compute_precision_diagonal(basis), model.apply_precision(basis, data)
    )
    max_score = MIN_ERROR_SCORE ** (1 if has_custom_ref or is_noise_free else 0.5)
    return is_flat & (scores > max_score * np.mean(scores[~is_flat]))


def find_unpredictable_channels(model: BrainModel, data: Array, basis: Array) -> Array:
    """Return the indices of the channels that are far from their prediction.

    ``data`` is mean-free, and the vectors of ``basis`` are ignored.
    """
    weighted = model.apply_precision(basis, data)
    diagonal = model.compute_precision_diagonal(basis)
    candidate_columns = _select_candidates(model, data, basis, weighted, diagonal)
    indices = list(candidate_columns)
    # A bad channel inflates its neighbors' errors, so predict without all candidates.
    while indices:
        columns = np.column_stack([candidate_columns[index] for index in indices])
        errors = np.linalg.lstsq(columns[indices], weighted[indices])[0]
        repaired = data.copy()
        repaired[indices] -= errors
        scores = _compute_error_scores(diagonal, weighted - columns @ errors)
        scores[indices] = 0
        error_power = np.sum(errors**2, axis=1)
        variance = np.linalg.pinv(columns[indices]).diagonal()
        predicted_power = np.sum(project_out(basis, repaired) ** 2, axis=1)
        limits = np.max(
            [
                MIN_ERROR_SCORE * np.median(scores) * variance,
                MIN_SHARP_RATIO * predicted_power[indices],
                np.full(len(indices), MIN_ERROR_POWER * predicted_power.mean()),
            ],
            axis=0,
        )
        margins = error_power - limits
        if margins.min() > 0:
            is_bad = [
                _is_isolated(model, data @ error, basis, index, indices)
                and (
                    _is_large(model, data, repaired, basis, error, index, indices)
                    or _is_sharp(model, data @ error, basis, index, indices)
                )
                for index, error in zip(indices, errors, strict=True)
            ]
            return np.array(indices)[is_bad]
        del indices[int(np.argmin(error_power / np.maximum(limits, 1e-300)))]
    return np.empty(0, int)


def _is_below_median(power: Array, types: Array, fraction: float) -> Array:
    """Return where ``power`` is below ``fraction`` of its sensor type's median."""
    is_below = np.zeros(len(power), bool)
    for ch_type in np.unique(types):
        mask = types == ch_type
        is_below[mask] = power[mask] < fraction * np.median(power[mask])
    return is_below


def _select_noise_differences(values: Array, data: Array) -> Array:
    """Return the differences of ``values`` where those of ``data`` are the smallest.

    Differences do not depend on the temporal mean, which contains the response.
    """
    power = np.sum(np.diff(data) ** 2, axis=0)
    return np.diff(values)[..., power <= np.median(power)]


def _compute_error_scores(diagonal: Array, weighted: Array) -> Array:
    """Return the power of each leave-one-out error, over its expected variance."""
    # The floor is for channels that are projected out, whose ratio is 0 / 0.
    return np.einsum("ij,ij->i", weighted, weighted) / diagonal.clip(1e-4)


def _select_candidates(
    model: BrainModel, data: Array, basis: Array, weighted: Array, diagonal: Array
) -> dict[int, Array]:
    """Remove the worst channel while its error exceeds a typical channel's power.

    Return the column of the precision matrix of each removed channel, by index.
    """
    data = project_out(basis, data)
    min_power = MIN_ERROR_POWER * np.median(np.einsum("ij,ij->i", data, data))
    columns: dict[int, Array] = {}
    factor = np.empty((len(data), 0))  # partial Cholesky factor of the precision
    while len(columns) < MAX_BAD_FRACTION * len(data):
        scores = _compute_error_scores(diagonal, weighted)
        index = int(scores.argmax())
        if diagonal[index] < 1e-4 or scores[index] <= min_power * diagonal[index]:
            break
        columns[index] = model.apply_precision(basis, np.arange(len(data)) == index)
        column = columns[index] - factor @ factor[index]
        weighted = weighted - np.outer(column / column[index], weighted[index])
        factor = np.column_stack([factor, column / np.sqrt(column[index])])
        diagonal = diagonal - factor[:, -1] ** 2
    return columns


def _is_isolated(
    model: BrainModel, topography: Array, basis: Array, index: int, indices: list[int]
) -> bool:
    """Return True if no field explains the ``topography`` of channel ``index``'s error.

    ``indices`` are all the channels with a large error.
    """
    others = [other for other in indices if other != index]
    remaining, total = (
        topography @ model.apply_precision(_add_channels(basis, rows), topography)
        for rows in (indices, others)
    )
    # Interference with a rough topography affects the good channels as well.
    if remaining > MAX_SHARED_ERROR * total:
        return False
    # The field of an eye is concentrated in a few channels.
    topography = project_out(basis, topography)
    topography /= np.linalg.norm(topography)
    return bool(
        topography[index] ** 2 > MAX_CHANNEL_SHARE
        or not model.templates.find_matches(topography[:, None], np.ones(1), basis)
    )


def _is_large(
    model: BrainModel,
    data: Array,
    repaired: Array,
    basis: Array,
    error: Array,
    index: int,
    indices: list[int],
) -> bool:
    """Return True if ``error`` exceeds the prediction by more than a source's can."""
    repaired = project_out(basis, repaired)
    ratio = error @ error / (repaired[index] @ repaired[index] + 1e-300)
    return bool(
        (ratio > MIN_ERROR_RATIO and _is_persistent(error, repaired, index))
        or (
            ratio > MIN_TRANSIENT_RATIO
            and not _is_dipolar(model, data @ error, basis, index, indices)
        )
    )


def _is_sharp(
    model: BrainModel, topography: Array, basis: Array, index: int, indices: list[int]
) -> bool:
    """Return True if the error is more confined to its channel than any dipole is."""
    basis = _add_channels(basis, [other for other in indices if other != index])
    ratio = model.compare_dipole_with_channel(topography, basis, index)
    return ratio < MAX_DIPOLE_EVIDENCE


def _is_persistent(error: Array, repaired: Array, index: int) -> bool:
    """Return True if ``error`` is also large where the data are mostly noise."""
    error = _select_noise_differences(error, repaired)
    repaired = _select_noise_differences(repaired, repaired)
    error_power, channel_power = error @ error, np.sum(repaired**2, axis=1)
    # Without noise, a source has the same topography in every sample.
    is_independent = np.sum((repaired @ error) ** 2) < (
        MAX_SHARED_VARIANCE * error_power * channel_power.sum()
    )
    return bool(
        is_independent
        and error_power > MIN_ERROR_RATIO * channel_power[index]
        and error_power > MIN_ERROR_RATIO * np.median(channel_power)
    )


def _is_dipolar(
    model: BrainModel, topography: Array, basis: Array, index: int, indices: list[int]
) -> bool:
    """Return True if a source below channel ``index`` explains ``topography``."""
    basis = _add_channels(basis, [other for other in indices if other != index])
    return model.fit_dipoles(topography, basis, 1).residual < MAX_DIPOLE_RESIDUAL


def _add_channels(basis: Array, indices: list[int]) -> Array:
    """Return ``basis``, extended by the unit vectors of the channels ``indices``."""
    vectors = np.eye(len(basis))[:, indices]
    return compute_orthonormal_basis(np.hstack([basis, vectors]), 1e-6)
