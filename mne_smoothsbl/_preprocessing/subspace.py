"""The subspace that the data occupy, from the data, the covariance and the info.

Each preprocessing step subtracts multiples of a few vectors from the data, but not
from the gain. ``find_subspace`` collects those vectors. Once they are projected out,
the forward model describes the data again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import mne
import numpy as np
from mne.utils import logger

from mne_smoothsbl._preprocessing import (
    covariance,
    electrodes,
    maxwell,
    null_space,
    reconstruction,
)
from mne_smoothsbl._preprocessing.channels import find_channel_indices, get_channels
from mne_smoothsbl._preprocessing.ica import (
    Cleaning,
    compute_removed_vectors,
    find_unfitted_channels,
)
from mne_smoothsbl._preprocessing.null_space import Samples
from mne_smoothsbl._preprocessing.projection import (
    compute_orthonormal_basis,
    get_proj_vectors,
    is_in_span,
    project_out,
)
from mne_smoothsbl._utils.logging import format_names, warn
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import check_values

Rank = dict[str, int] | str | None

TRANSITION_BAND_FACTOR = 1.1  # a low-pass filter has a transition band above its cutoff
# Maximum relative norm of the data outside a reconstructed Maxwell basis. Fine
# calibration rotates the coils in the info, which alone causes about 2%.
MAX_MAXWELL_RESIDUAL = 0.05
MAX_REFERENCE_NORM = 2.0  # the L1 norm of a reference's weights, which sum to 1
MAX_SAMPLES = 2_000  # of all conditions together; more add nothing to a rank estimate


@dataclass(frozen=True)
class Modality:
    """The MEG or the EEG channels, which are whitened separately, as in MNE."""

    name: str  # "meg" or "eeg"
    ch_names: list[str]
    types: Array  # (n,): "mag", "grad" or "eeg"
    cov: Array  # (n, n), of single trials
    n_samples: float  # used to estimate cov; infinite if unknown
    projs: list[mne.Projection]  # of the data, the covariance and the ICA

    @cached_property
    def scale(self) -> Array:
        """For each channel, the median noise amplitude of its sensor type."""
        return covariance.compute_channel_scale(self.cov.diagonal(), self.types)

    @cached_property
    def proj_vectors(self) -> Array:
        """The vectors of the projectors and of the EEG reference, (n, n_vectors)."""
        vectors = get_proj_vectors(self.projs, self.ch_names)
        return np.c_[vectors, self.types == "eeg"]


class Subspace(NamedTuple):
    """The dimensions of a modality in which the forward model describes the data."""

    projection_basis: Array  # (n, n_removed): orthonormal, projected out
    cov_factor: Array  # (n, rank): spans the subspace; a square root of the covariance
    n_internal: int | None  # the number of components that Maxwell filtering retained


def check_rank(rank: Any) -> None:
    """Raise unless ``rank`` is None, "info", "full" or a dict of counts."""
    if rank is None or (isinstance(rank, str) and rank in ("info", "full")):
        return
    if not isinstance(rank, dict):
        raise (ValueError if isinstance(rank, str) else TypeError)(
            'rank must be None, "info", "full" or a dict such as {"meg": 64}, '
            f"got {rank!r}."
        )
    for key, count in rank.items():
        if key not in ("meg", "mag", "grad", "eeg"):
            raise ValueError(
                f'The keys of rank are "meg", "mag", "grad" and "eeg", got {key!r}.'
            )
        if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
            raise ValueError(
                f'rank["{key}"] must be a positive integer, got {count!r}.'
            )


def get_passband_fraction(info: mne.Info) -> float:
    """Return the fraction of the spectrum in the low-pass filter's passband."""
    return min(
        1.0, TRANSITION_BAND_FACTOR * (info["lowpass"] or np.inf) / (info["sfreq"] / 2)
    )


def find_subspace(
    modality: Modality,
    evokeds: Sequence[mne.Evoked],
    forward: mne.Forward,
    rank: Rank,
    ica: Cleaning | None,
) -> Subspace:
    """Return the vectors to project out, and the covariance in what remains."""
    info, names = evokeds[0].info, modality.ch_names
    conditions = _sample_conditions(evokeds, names)
    data = np.hstack([condition.data for condition in conditions])
    is_eeg = modality.name == "eeg"
    record = None if is_eeg else maxwell.get_maxwell_record(info)
    n_internal = len(maxwell.get_retained_components(record)[0]) if record else None

    # 1. Projectors and the EEG reference.
    basis = compute_orthonormal_basis(modality.proj_vectors)

    # 2. Interpolated electrodes, and a reference that differs between electrodes.
    is_redundant = np.zeros(len(names), bool)
    positions = np.array([ch["loc"][:3] for ch in get_channels(info, names, "evoked")])
    if is_eeg and rank != "full" and np.all(np.linalg.norm(positions, axis=1) > 0):
        is_redundant = electrodes.find_interpolated_electrodes(
            [condition.data for condition in conditions], positions, info
        )
        if info["custom_ref_applied"]:
            vectors = _find_reference_vectors(modality, data, positions, ~is_redundant)
            basis = _extend_basis(basis, vectors)

    # 3. ICA, and the channels that it was fitted without.
    if ica is not None and not record:  # Maxwell filtering precedes ICA, with no bads
        is_redundant |= find_unfitted_channels(ica, names, modality.types)
    basis = _exclude_channels(basis, names, is_redundant)
    if ica is not None:
        vectors = compute_removed_vectors(ica, names, basis, data, modality.cov)
        basis = _extend_basis(basis, vectors)

    # 4. The range of the covariance, and the Maxwell basis.
    factor = _factorize_projected_cov(modality, basis)
    if rank == "full" or not factor.shape[1]:
        return Subspace(basis, factor, n_internal)
    if record and n_internal and factor.shape[1] > n_internal:
        internal = _compute_maxwell_subspace(modality, basis, data, info, record)
        if internal is not None:
            projected = internal @ (internal.T @ factor)
            factor = covariance.factorize_covariance(
                projected @ projected.T, modality.scale
            )

    # 5. Dimensions that the data lack although no recorded step removed them.
    filters = _find_null_filters(
        modality, conditions, basis, factor if record else None, n_internal
    )
    if not record:
        dependent = null_space.find_dependent_channels(
            modality.scale[:, None] * filters
        )
        if len(dependent):
            is_dependent = np.isin(np.arange(len(names)), dependent)
            is_redundant |= is_dependent
            basis = _exclude_channels(basis, names, is_dependent)
            factor = _factorize_projected_cov(modality, basis)
            filters = _find_null_filters(modality, conditions, basis)
        if not is_redundant.any():  # interpolation also violates a projector
            _check_not_reconstructed(modality, evokeds[0], forward, conditions)
    if filters.shape[1]:
        if factor.shape[1] - filters.shape[1] < (n_internal or np.inf) - basis.shape[1]:
            _warn_about_missing_dimensions(modality, filters.shape[1], ica)
        # If the covariance predates the step, cov @ filters is the removed field.
        # Otherwise that field is unknown, and the ridge term dominates.
        vectors = (
            factor @ (factor.T @ filters)
            + 1e-3 * modality.scale[:, None] ** 2 * filters
        )
        return remove_vectors(Subspace(basis, factor, n_internal), vectors, modality)
    # The weights of a custom reference, such as REST, can have both signs too.
    is_plain_eeg = is_eeg and basis.shape[1] == 1 and not info["custom_ref_applied"]
    if is_plain_eeg and _has_hidden_null_filter(modality, conditions):
        _warn_about_missing_dimensions(modality, 1, ica)
    return Subspace(basis, factor, n_internal)


def remove_vectors(subspace: Subspace, vectors: Array, modality: Modality) -> Subspace:
    """Return ``subspace`` with the columns of ``vectors`` projected out as well."""
    basis = _extend_basis(subspace.projection_basis, vectors)
    projected = project_out(basis, subspace.cov_factor)
    factor = covariance.factorize_covariance(projected @ projected.T, modality.scale)
    return Subspace(basis, factor, subspace.n_internal)


def _sample_conditions(
    evokeds: Sequence[mne.Evoked], names: list[str]
) -> list[Samples]:
    """Return a bounded number of validated samples of each condition."""
    n_times = sum(len(evoked.times) for evoked in evokeds)
    step = -(-n_times // max(MAX_SAMPLES, 4 * len(names)))
    conditions = []
    for index, evoked in enumerate(evokeds):
        arg_name = f"evoked[{index}]" if len(evokeds) > 1 else "evoked"
        rows = find_channel_indices(evoked.ch_names, names, arg_name)
        data = evoked.data[rows, ::step]
        check_values(data, names, arg_name)
        # Offsets need not be in the subspace: ica.apply restores the training mean.
        data = np.sqrt(evoked.nave) * (data - data.mean(axis=1, keepdims=True))
        conditions.append(Samples(data, int(np.sum(evoked.times[::step] < 0))))
    return conditions


def _extend_basis(basis: Array, vectors: Array) -> Array:
    """Return an orthonormal basis of the span of ``basis`` and ``vectors``."""
    if not vectors.shape[1]:
        return basis
    return compute_orthonormal_basis(np.hstack([basis, vectors]), 1e-6)


def _exclude_channels(basis: Array, names: list[str], mask: Array) -> Array:
    """Extend ``basis`` so that the channels in ``mask`` get zero weight."""
    if not mask.any():
        return basis
    excluded = format_names(np.array(names)[mask].tolist())
    logger.info(f"    Ignoring {excluded}: interpolated, or not cleaned by the ICA")
    return _extend_basis(basis, np.eye(len(names))[:, mask])


def _find_reference_vectors(
    modality: Modality, data: Array, positions: Array, is_measured: Array
) -> Array:
    """Return the vectors of separate left and right references, if there are any."""
    measured = data[is_measured]
    covs = [measured @ measured.T]  # regularization can hide the step in noise_cov
    if np.isfinite(modality.n_samples):
        covs.insert(0, modality.cov[is_measured][:, is_measured])
    for cov in covs:
        vectors = electrodes.find_lateral_reference_vectors(cov, positions[is_measured])
        if vectors.shape[1]:
            logger.info("    Projecting out separate left and right EEG references")
            break
    return np.eye(len(data))[:, is_measured] @ vectors


def _factorize_projected_cov(modality: Modality, basis: Array) -> Array:
    """Return a factor of the covariance with ``basis`` projected out."""
    if basis.shape[1] == len(basis):
        return basis[:, :0]
    cov = project_out(basis, project_out(basis, modality.cov).T)
    return covariance.factorize_covariance(cov, modality.scale)


def _find_null_filters(
    modality: Modality,
    conditions: Sequence[Samples],
    basis: Array,
    maxwell_factor: Array | None = None,
    n_internal: int | None = None,
) -> Array:
    """Return filters, (n, n_null), that cancel both ``basis`` and the data.

    After Maxwell filtering, only the span of ``maxwell_factor`` is searched.
    """
    # Shrinkage is toward the mean variance of each sensor type.
    scale = covariance.compute_channel_scale(
        modality.cov.diagonal(), modality.types, np.mean
    )[:, None]
    axes = np.linalg.qr(basis / scale, mode="complete")[0][:, basis.shape[1] :]
    if maxwell_factor is not None:
        axes = axes @ np.linalg.qr(axes.T @ (maxwell_factor / scale))[0]
    filters = axes / scale
    return filters @ null_space.find_null_filters(
        filters.T @ modality.cov @ filters,
        [condition.transform(filters.T) for condition in conditions],
        min(n_internal or len(basis), filters.shape[1]),
    )


def _has_hidden_null_filter(modality: Modality, conditions: Sequence[Samples]) -> bool:
    """Return True if the EEG lacks one dimension, and a reference is not the cause.

    Such data have full rank once the common mode is projected out. A reference is a
    weighted mean of electrodes, whereas the weights of an ICA filter have both signs.
    """
    filters = _find_null_filters(modality, conditions, np.empty((len(modality.cov), 0)))
    return filters.shape[1] == 1 and bool(
        np.abs(filters).sum() > MAX_REFERENCE_NORM * np.abs(filters.sum())
    )


def _check_not_reconstructed(
    modality: Modality,
    evoked: mne.Evoked,
    forward: mne.Forward,
    conditions: Sequence[Samples],
) -> None:
    """Raise ValueError if ``reconstruct_proj`` was applied to the data."""
    violated = reconstruction.find_violated_projectors(evoked, modality.ch_names)
    if not violated:
        return
    # A simulation with the info of a recording also violates its projectors.
    scale = modality.scale[:, None]
    reference = compute_orthonormal_basis(np.full_like(scale, modality.name == "eeg"))
    null_filters = _find_null_filters(modality, conditions, reference)
    vectors = get_proj_vectors(modality.projs, modality.ch_names)
    is_rank_reduced = not is_in_span(_extend_basis(reference, vectors), null_filters)
    if is_rank_reduced or (
        np.isfinite(modality.n_samples)
        and reconstruction.is_spatially_smoothed(
            [item._replace(data=item.data / scale) for item in conditions],
            modality.cov / scale / scale.T,
            reconstruction.sample_gain(forward, modality.ch_names) / scale,
        )
    ):
        raise ValueError(
            f"evoked marks the projectors {format_names(violated)} as applied, but its "
            "data were modified afterward, as by reconstruct_proj, and the forward "
            "does not describe them. Use the data from before that step."
        )


def _warn_about_missing_dimensions(
    modality: Modality, count: int, ica: Cleaning | None
) -> None:
    remedy = "Pass the ICA or EOGRegression that cleaned the data as ica="
    if ica is not None:
        remedy = "Set ica.exclude and ica.n_pca_components to the values of ica.apply"
    warn(
        f"The {modality.name.upper()} data lack {count} dimension(s) that the "
        "projectors and ica do not account for, as after ICA, xDAWN, regression on "
        "other channels or interpolation. The forward does not describe that step, so "
        f"sources can be displaced. {remedy}, mark interpolated channels bad, or use "
        "the data from before that step."
    )


def _compute_maxwell_subspace(
    modality: Modality,
    projection_basis: Array,
    data: Array,
    info: mne.Info,
    record: dict[str, Any],
) -> Array | None:
    """Return an orthonormal basis of the filter's output, if the data lie in it."""
    if len(modality.ch_names) <= record["in_order"] * (record["in_order"] + 2):
        return None
    if info.compensation_grade and not info["comps"]:  # reference channels were dropped
        return None
    data, scale = project_out(projection_basis, data), modality.scale
    internal_basis = maxwell.compute_internal_basis(info, record, modality.ch_names)

    def project_basis(vectors: Array) -> Array:
        return compute_orthonormal_basis(
            project_out(projection_basis, compute_orthonormal_basis(vectors, 1e-10)),
            1e-5,
        )

    def compute_residual_norm(basis: Array) -> float:
        return float(np.linalg.norm(project_out(basis, data) / scale[:, None]))

    candidates = [
        project_basis(internal_basis[:, retained])
        for retained in maxwell.get_retained_components(record)
    ]
    # With movement compensation, the components that were kept change over time.
    for basis in (
        min(candidates, key=compute_residual_norm),
        project_basis(internal_basis),
    ):
        if compute_residual_norm(basis) <= MAX_MAXWELL_RESIDUAL * np.linalg.norm(
            data / scale[:, None]
        ):
            return basis
    logger.info("    Ignoring the recorded Maxwell basis: the data are outside it")
    return None
