"""Matching channels by name between the data, the forward and the covariance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.utils import logger

from mne_smoothsbl._utils.logging import format_names, warn
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import MAX_CHANNELS

Channel = dict[str, Any]  # an entry of info["chs"]

MAX_DISPLACEMENT = 0.005  # meters, between a sensor's positions in two infos
_DERIVED_COILS = {
    FIFF.FIFFV_COIL_EEG_BIPOLAR: "bipolar",
    FIFF.FIFFV_COIL_EEG_CSD: "current-source-density",
}
_VECTORVIEW_COILS = range(FIFF.FIFFV_COIL_VV_PLANAR_W, FIFF.FIFFV_COIL_VV_MAG_T4 + 1)
_INTRACRANIAL_KINDS = {
    FIFF.FIFFV_SEEG_CH: "seeg",
    FIFF.FIFFV_ECOG_CH: "ecog",
    FIFF.FIFFV_DBS_CH: "dbs",
}
_MEG, _EEG, _GRADIENT = FIFF.FIFFV_MEG_CH, FIFF.FIFFV_EEG_CH, FIFF.FIFF_UNIT_T_M


def get_sensor_type(channel: Channel) -> str | None:
    """Return "mag", "grad" or "eeg", or None for any other channel type."""
    if channel["kind"] == _MEG:
        return "grad" if channel["unit"] == _GRADIENT else "mag"
    return "eeg" if channel["kind"] == _EEG else None


def find_channel_indices(
    available: Sequence[str], names: Sequence[str], arg_name: str
) -> Array:
    """Return the index in ``available`` of each of ``names``."""
    index_by_name = {name: index for index, name in enumerate(available)}
    if missing := [name for name in names if name not in index_by_name]:
        raise ValueError(
            f"{arg_name} lacks {format_names(missing)}, which the inverse was fitted "
            "on. Fit again on the channels that both have."
        )
    return np.array([index_by_name[name] for name in names], dtype=int)


def get_data(evokeds: Sequence[mne.Evoked], names: Sequence[str]) -> Array:
    """Return the data of channels ``names``, with conditions concatenated in time."""
    data = [e.data[find_channel_indices(e.ch_names, names, "evoked")] for e in evokeds]
    return np.hstack(data) if len(data) > 1 else data[0]


def get_channels(info: mne.Info, names: Sequence[str], arg_name: str) -> list[Channel]:
    """Return the entry of ``info["chs"]`` for each of ``names``."""
    channels = info["chs"]
    return [
        channels[row] for row in find_channel_indices(info["ch_names"], names, arg_name)
    ]


def match_channels(
    infos: Sequence[mne.Info], forward: mne.Forward, noise_cov: mne.Covariance
) -> list[str]:
    """Return the good MEG and EEG channels common to all inputs, in data order."""
    bads = set(noise_cov["bads"]).union(*(info["bads"] for info in infos))
    good_chs = {
        channel["ch_name"]: channel
        for info in infos
        for channel in info["chs"]
        if channel["kind"] in (_MEG, _EEG) and channel["ch_name"] not in bads
    }
    if not good_chs:
        raise ValueError(
            "evoked has no good MEG or EEG channel. Check its channel types, and "
            "the bad channels of evoked.info and of noise_cov."
        )
    data_kinds = {channel["kind"] for info in infos for channel in info["chs"]}
    for kind, ch_type in _INTRACRANIAL_KINDS.items():
        if kind in data_kinds:
            logger.info(f"    Excluding the {ch_type} channels: not MEG or EEG")
    # Derived channels of a modality that the forward lacks are ignored.
    kinds = {channel["kind"] for channel in forward["info"]["chs"]}
    modeled = [channel for channel in good_chs.values() if channel["kind"] in kinds]
    check_no_derived_channels(modeled or list(good_chs.values()), "evoked")

    available_names = {"forward": forward["sol"]["row_names"]}
    if len(infos) > 1:
        available_names |= {
            f"evoked[{i}]": info["ch_names"] for i, info in enumerate(infos)
        }
    available_names["noise_cov"] = noise_cov["names"]
    types = {name: get_sensor_type(channel) for name, channel in good_chs.items()}
    for arg_name, available in available_names.items():
        types = _intersect_channels(types, available, arg_name)
    if len(types) > MAX_CHANNELS:
        raise ValueError(
            f"evoked has {len(types):,} good channels, and the limit is "
            f"{MAX_CHANNELS:,}. Pick fewer."
        )
    _check_sensor_geometry(infos, forward["info"], list(types))
    return list(types)


def check_no_derived_channels(channels: Sequence[Channel], arg_name: str) -> None:
    """Raise ValueError if a channel is a linear combination of physical sensors."""
    # as_type, which is for Vectorview data, appends "_v" to the name of every channel.
    is_virtual = all(
        channel["ch_name"].endswith("_v") and channel["coil_type"] in _VECTORVIEW_COILS
        for channel in channels
        if channel["kind"] == _MEG
    )
    for channel in channels:
        name = channel["ch_name"]
        kind = _DERIVED_COILS.get(channel["coil_type"])
        if channel["kind"] == _MEG and is_virtual:
            kind = "virtual (as_type)"
        if kind:
            raise ValueError(
                f'{arg_name} has {kind} channels, such as "{name}", and the forward '
                "does not describe them. Use the data from before that step, or drop "
                "them."
            )


def get_compensation_grade(info: mne.Info, channels: Sequence[Channel]) -> int:
    """Return the compensation grade of ``info``, or 0 if ``channels`` has no MEG."""
    has_meg = any(channel["kind"] == _MEG for channel in channels)
    return info.compensation_grade if has_meg else 0


def _intersect_channels(
    types: dict[str, Any], available: Sequence[str], arg_name: str
) -> dict[str, Any]:
    """Return the items of ``types`` that are in ``available``, and report the rest."""
    present = set(available)
    shared = {name: kind for name, kind in types.items() if name in present}
    if not shared:
        raise ValueError(
            f"evoked and {arg_name} have no good channel in common: evoked has "
            f"{format_names(list(types), 3)}, and {arg_name} has "
            f"{format_names(available, 3)}. Use the {arg_name} of this recording, or "
            "match the spelling with evoked.rename_channels."
        )
    shared_types = set(shared.values())
    for kind in sorted(set(types.values()) - shared_types):
        logger.info(f"    Excluding the {kind} channels: {arg_name} has none of them")
    if missing := [
        n for n, kind in types.items() if n not in present and kind in shared_types
    ]:
        warn(
            f"Excluding {format_names(missing)}, which {arg_name} lacks. "
            "Drop these channels or mark them bad to silence this warning."
        )
    return shared


def _check_sensor_geometry(
    infos: Sequence[mne.Info], forward_info: mne.Info, names: list[str]
) -> None:
    """Compare the compensation grade and sensor positions with the forward's."""
    forward_chs = get_channels(forward_info, names, "forward")
    forward_grade = get_compensation_grade(forward_info, forward_chs)
    is_meg = np.array([channel["kind"] == _MEG for channel in forward_chs])
    forward_positions = _get_sensor_positions(forward_chs, is_meg, forward_info)
    # A template forward also records each electrode's position before its fit.
    original_positions = np.array([channel["loc"][6:9] for channel in forward_chs])
    displacements = []
    for info in infos:
        data_chs = get_channels(info, names, "evoked")
        if (grade := get_compensation_grade(info, data_chs)) != forward_grade:
            raise ValueError(
                f"forward has compensation grade {forward_grade}, but evoked has "
                f"compensation grade {grade}. Compute the forward from evoked.info."
            )
        positions = _get_sensor_positions(data_chs, is_meg, info)
        is_original = ~is_meg & np.isclose(positions, original_positions).all(axis=1)
        displacements.append(~is_original[:, None] * (positions - forward_positions))
    distances = np.nan_to_num(np.linalg.norm(displacements, axis=2))
    max_distances = {
        # Head movement between conditions is subject to on_mismatch instead.
        "MEG sensors (dev_head_t)": distances[:, is_meg].max(axis=1, initial=0).min(),
        "electrodes": distances[:, ~is_meg].max(initial=0),
    }
    for description, max_distance in max_distances.items():
        if max_distance > MAX_DISPLACEMENT:
            warn(
                f"The {description} of evoked are up to {1e3 * max_distance:.1f} mm "
                "from those of the forward, which may be of another run or subject. "
                "Compute the forward from evoked.info."
            )


def _get_sensor_positions(
    channels: Sequence[Channel], is_meg: Array, info: mne.Info
) -> Array:
    """Return the sensor positions in the head frame, NaN where unknown."""
    positions = np.array([channel["loc"] for channel in channels], dtype=float)[:, :3]
    positions[~positions.any(axis=1)] = np.nan
    if (device_to_head := info.get("dev_head_t")) is None:
        positions[is_meg] = np.nan
    else:
        positions[is_meg] = mne.transforms.apply_trans(
            device_to_head, positions[is_meg]
        )
    return positions
