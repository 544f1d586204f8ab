"""The sensor side of an inverse: its channels, projectors and whitener."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import mne
import numpy as np
from mne.utils import logger

from mne_smoothsbl._preprocessing import channels, head_position, projection, units
from mne_smoothsbl._preprocessing.artifacts.detection import (
    check_reject_artifacts,
    make_detectors,
)
from mne_smoothsbl._preprocessing.artifacts.offsets import compute_baseline_mean
from mne_smoothsbl._preprocessing.artifacts.report import Artifacts
from mne_smoothsbl._preprocessing.ica import Cleaning, check_ica_channels, get_ica_projs
from mne_smoothsbl._preprocessing.subspace import (
    Modality,
    Rank,
    check_rank,
    find_subspace,
    remove_vectors,
)
from mne_smoothsbl._preprocessing.whitening import make_whitener
from mne_smoothsbl._utils.frozen import FrozenDataclass
from mne_smoothsbl._utils.logging import format_names, warn
from mne_smoothsbl._utils.threading import limit_blas_threads
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import check_values


@dataclass(frozen=True, eq=False)
class Sensors(FrozenDataclass):
    """The channels of a fit, with their projection and whitener."""

    ch_names: tuple[str, ...]
    ch_types: tuple[str, ...]  # "mag", "grad" or "eeg"
    whitener: Array  # (rank, n_channels), for single trials; includes the projection
    projection_basis: Array  # (n_channels, n): orthonormal, projected out
    proj_vectors: Array  # (n_channels, n): the data's own SSP vectors
    compensation_grade: int
    # These two are None until ``record_fitted_data``, and in format 1 files.
    dev_head_t: Array | None = None  # (4, 4); also None without MEG
    data_amplitudes: Array | None = None  # (n_channels,), peak to peak
    artifacts: Artifacts = field(default_factory=Artifacts)
    eeg_gain_scale: float = 1.0  # the learned factor of the forward's EEG rows

    def record_fitted_data(self, evokeds: Sequence[mne.Evoked]) -> Sensors:
        """Return a copy with the head position and the amplitudes of ``evokeds``."""
        amplitudes = [
            units.compute_channel_amplitudes(
                e.data[
                    channels.find_channel_indices(e.ch_names, self.ch_names, "evoked")
                ]
            )
            for e in evokeds
        ]
        has_meg = set(self.ch_types) != {"eeg"}
        dev_head_t = head_position.get_dev_head_t(evokeds[0].info) if has_meg else None
        return replace(
            self, dev_head_t=dev_head_t, data_amplitudes=np.max(amplitudes, axis=0)
        )

    def check_head_position(
        self, info: mne.Info, arg_name: str, on_mismatch: str
    ) -> None:
        """Raise or warn if the head position in ``info`` is not the fitted one."""
        head_position.check_on_mismatch(on_mismatch)
        transforms = {
            "the fitted data": self.dev_head_t,
            arg_name: head_position.get_dev_head_t(info),
        }
        head_position.check_head_positions(transforms, on_mismatch)

    def check_units(self, data: Array, arg_name: str) -> None:
        """Raise if ``data``, (n_channels, n_times), is not in the fitted units."""
        if self.data_amplitudes is not None:
            units.check_units(data, self.data_amplitudes, self.ch_types, arg_name)

    def apply_projection(self, data: Array) -> Array:
        """Project ``projection_basis`` out of ``data``, (..., n_channels, n)."""
        return projection.project_out(self.projection_basis, data)

    def find_channel_indices(self, info: mne.Info, arg_name: str) -> Array:
        """Validate ``info`` against the fit, and return the fitted channels' rows."""
        channels.check_no_derived_channels(self._select_fitted_channels(info), arg_name)
        rows = channels.find_channel_indices(info["ch_names"], self.ch_names, arg_name)
        if bads := sorted(set(info["bads"]).intersection(self.ch_names)):
            raise ValueError(
                f"{arg_name} marks {format_names(bads)} as bad, but the inverse was "
                "fitted with them. Interpolate them, or mark them bad and fit again."
            )
        grade = channels.get_compensation_grade(
            info, [info["chs"][row] for row in rows]
        )
        if grade != self.compensation_grade:
            raise ValueError(
                "The inverse was fitted at compensation grade "
                f"{self.compensation_grade}, but {arg_name} is at grade {grade}. "
                "Before epoching, call "
                f"raw.apply_gradient_compensation({self.compensation_grade})."
            )
        self._check_projectors(info["projs"], arg_name)
        return rows

    def get_data(self, evoked: mne.Evoked, arg_name: str = "evoked") -> Array:
        """Return the checked data of the fitted channels, (n_channels, n_times)."""
        data = evoked.data[self.find_channel_indices(evoked.info, arg_name)]
        check_values(data, self.ch_names, arg_name)
        return data

    def subtract_offsets(self, evoked: mne.Evoked, data: Array) -> Array:
        """Baseline-correct ``data``, (..., len(evoked.times)), if the fit does."""
        if self.artifacts.has_offsets:
            return data - compute_baseline_mean(evoked, data)
        return data

    def _select_fitted_channels(self, info: mne.Info) -> list[channels.Channel]:
        """Return the fitted channels of info, or all if some are missing."""
        names = set(self.ch_names)
        fitted_chs = [channel for channel in info["chs"] if channel["ch_name"] in names]
        return fitted_chs if len(fitted_chs) == len(names) else info["chs"]

    def _check_projectors(self, projs: Sequence[mne.Projection], arg_name: str) -> None:
        # The EEG reference may differ, since the common mode is projected out.
        projs = projection.drop_average_reference(projs)
        vectors = projection.get_proj_vectors(projs, self.ch_names)
        reference = np.array(self.ch_types) == "eeg"
        data_basis = projection.compute_orthonormal_basis(
            np.column_stack([vectors, reference])
        )
        if not (
            projection.is_in_span(self.projection_basis, vectors)
            and projection.is_in_span(data_basis, self.proj_vectors)
        ):
            descriptions = format_names([proj["desc"] for proj in projs]) or "none"
            raise ValueError(
                f"{arg_name} has other projectors ({descriptions}) than the data of "
                "the fit. Give all data the same projectors, or fit them separately."
            )


@limit_blas_threads
def make_sensors(
    evokeds: Sequence[mne.Evoked],
    forward: mne.Forward,
    noise_cov: mne.Covariance,
    rank: Rank = None,
    ica: Cleaning | None = None,
    on_mismatch: str = "warn",
    reject_artifacts: bool | str = "auto",
    *,
    is_time_domain: bool = True,
) -> Sensors:
    """Match the channels of checked inputs, and find their subspace and whitener.

    Offsets and components are recognized by their time courses, so unless
    ``is_time_domain``, only bad channels are excluded.
    """
    check_rank(rank)
    reject = check_reject_artifacts(reject_artifacts)
    head_position.check_on_mismatch(on_mismatch)
    info = evokeds[0].info
    names = channels.match_channels([e.info for e in evokeds], forward, noise_cov)
    data_chs = channels.get_channels(info, names, "evoked")
    types = np.array([channels.get_sensor_type(channel) for channel in data_chs])

    is_eeg = types == "eeg"
    if not is_eeg.all():
        transforms = {
            f"evoked[{index}]": head_position.get_dev_head_t(evoked.info)
            for index, evoked in enumerate(evokeds)
        }
        head_position.check_head_positions(transforms, on_mismatch)
    if len(set(types)) > 1 and is_time_domain:
        first = evokeds[0]
        rows = channels.find_channel_indices(first.ch_names, names, "evoked")
        samples = first.data[rows, :: len(first.times) // units.N_SAMPLES + 1]
        check_values(samples, names, "evoked[0]" if len(evokeds) > 1 else "evoked")
        units.check_consistent_units(samples, types, "evoked")
    if ica is not None:
        check_ica_channels(ica, names)
    projs = [*info["projs"], *noise_cov["projs"], *get_ica_projs(ica)]

    # Bad channels are dropped first, because they distort the subspace and each other.
    bad_channels: list[str] = []
    while True:
        modalities = _split_modalities(names, types, noise_cov, projs)
        detectors = make_detectors(modalities, evokeds, forward) if reject else {}
        detected = [name for d in detectors.values() for name in d.find_bad_channels()]
        if not detected:
            break
        bad_channels += detected
        types = types[~np.isin(names, detected)]
        names = [name for name in names if name not in detected]
    if bad_channels:
        warn(
            f"Excluding {format_names(bad_channels, 30)}: flat, or inconsistent with "
            'the other channels. Add them to info["bads"] to silence this warning, or '
            "pass reject_artifacts=False to use them."
        )
    detectors = detectors if is_time_domain else {}
    has_offsets = any(detector.has_offsets() for detector in detectors.values())

    whiteners, projection_bases, component_kinds = [], [], []
    topographies = []
    for modality in modalities:
        picks = channels.find_channel_indices(names, modality.ch_names, "evoked")
        subspace = find_subspace(modality, evokeds, forward, rank, ica)
        if (detector := detectors.get(modality.name)) and (
            components := detector.find_components(
                subspace.projection_basis, has_offsets
            )
        ):
            vectors = np.column_stack(
                [component.topography for component in components]
            )
            vectors /= np.linalg.norm(vectors, axis=0)
            subspace = remove_vectors(subspace, vectors, modality)
            component_kinds += [component.kind for component in components]
            topographies.append(_expand_rows(vectors, picks, names))
        projection_bases.append(_expand_rows(subspace.projection_basis, picks, names))
        if subspace.projection_basis.shape[1] == len(picks):  # as for one electrode
            logger.info(f"    {modality.name.upper()}: rank 0 after projection")
            continue
        whitener = make_whitener(modality, subspace, rank, info)
        whiteners.append(_expand_rows(whitener.T, picks, names))
    artifacts = Artifacts(
        tuple(bad_channels),
        tuple(component_kinds),
        np.hstack(topographies).T if component_kinds else np.empty((0, 0)),
        has_offsets,
    )
    if artifacts:
        logger.info(f"    Excluding artifacts: {artifacts}")
    if not whiteners:
        raise ValueError(
            "evoked has rank 0 after applying the projectors and the average EEG "
            f"reference (n_channels={len(names)}, ch_names={format_names(names)}). "
            "Pick more channels."
        )
    ssp_projs = projection.drop_average_reference(info["projs"])
    return Sensors(
        ch_names=tuple(names),
        ch_types=tuple(types.tolist()),
        whitener=np.hstack(whiteners).T,
        projection_basis=np.hstack(projection_bases),
        proj_vectors=projection.get_proj_vectors(ssp_projs, names),
        compensation_grade=channels.get_compensation_grade(info, data_chs),
        artifacts=artifacts,
    )


def _split_modalities(
    names: list[str],
    types: Array,
    noise_cov: mne.Covariance,
    projs: list[mne.Projection],
) -> list[Modality]:
    """Return the MEG and the EEG channels, if there are any."""
    modalities = []
    name_order = np.argsort(names)  # so that the channels' order cannot matter
    for name, mask in (("meg", types != "eeg"), ("eeg", types == "eeg")):
        if (picks := name_order[mask[name_order]]).size:
            ch_names = [names[pick] for pick in picks]
            cov, n_samples = _pick_covariance(noise_cov, ch_names)
            modalities.append(
                Modality(name, ch_names, types[picks], cov, n_samples, projs)
            )
    return modalities


def _pick_covariance(
    noise_cov: mne.Covariance, names: list[str]
) -> tuple[Array, float]:
    """Return the square covariance of these channels, and its number of samples."""
    rows = channels.find_channel_indices(noise_cov["names"], names, "noise_cov")
    values, n_samples = noise_cov["data"], noise_cov["nfree"]
    diagonal = values.ndim == 1
    cov = np.diag(values[rows]) if diagonal else values[rows][:, rows]
    check_values(cov.diagonal()[:, None], names, "noise_cov")
    check_values(cov, names, "noise_cov")
    # Covariances that were not estimated have an nfree of 0 or 1.
    return np.asarray(cov, float), np.inf if diagonal or n_samples <= 1 else n_samples


def _expand_rows(columns: Array, picks: Array, names: Sequence[str]) -> Array:
    """Return ``columns`` at rows ``picks`` of a zero array with a row per name."""
    expanded = np.zeros((len(names), columns.shape[1]))
    expanded[picks] = columns
    return expanded
