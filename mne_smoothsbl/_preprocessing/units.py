"""Detection of data whose units differ between sensor types, or from the fit's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mne_smoothsbl._utils.typing import Array

# The SI unit of each sensor type, and a bound on the median amplitude of a recording.
SI_LIMITS = {"mag": ("T", 1e-7), "grad": ("T/m", 1e-6), "eeg": ("V", 5e-2)}
SI_DYNAMIC_RANGE = 1e8  # between that bound and the smallest realistic amplitude
MAX_AMPLITUDE_RATIO = 1e4  # unfiltered single trials exceed an average by less
MAX_TYPE_RATIO = 1e5  # between two sensor types' amplitudes, each over its bound
N_SAMPLES = 32  # suffices for the order of magnitude


def compute_channel_amplitudes(data: Array) -> Array:
    """Return the approximate peak-to-peak amplitude of each row of ``data``."""
    if data.shape[1] == 1:
        return np.abs(data[:, 0])
    return np.ptp(data[:, :: max(data.shape[1] // N_SAMPLES, 1)], axis=1)


def check_consistent_units(data: Array, ch_types: Array, arg_name: str) -> None:
    """Raise ValueError if only some of the sensor types of ``data`` are in SI units."""
    amplitudes = compute_channel_amplitudes(data)
    medians = {
        kind: np.median(amplitudes[ch_types == kind]) for kind in sorted(set(ch_types))
    }
    sizes = {kind: value / SI_LIMITS[kind][1] for kind, value in medians.items()}
    small, large = (select(sizes, key=sizes.__getitem__) for select in (min, max))
    if sizes[large] > max(1, MAX_TYPE_RATIO * sizes[small]) and (
        1 / SI_DYNAMIC_RANGE < sizes[small] < 1
    ):
        raise ValueError(
            f"The {large} channels of {arg_name} have a median amplitude of "
            f"{medians[large]:.1e}, and its {small} channels of {medians[small]:.1e}. "
            f"Their units differ. Convert the {large} channels to "
            f"{SI_LIMITS[large][0]}."
        )


def check_units(
    data: Array, fitted_amplitudes: Array, ch_types: Sequence[str], arg_name: str
) -> None:
    """Raise ValueError if the units of ``data`` differ from the fitted data's."""
    amplitudes = compute_channel_amplitudes(data)
    larger = np.maximum(amplitudes, fitted_amplitudes)
    smaller = np.minimum(amplitudes, fitted_amplitudes)
    if not (is_outlier := larger > MAX_AMPLITUDE_RATIO * smaller).any():
        return
    for ch_type, (unit, limit) in SI_LIMITS.items():
        mask = np.array(ch_types) == ch_type
        if not is_outlier[mask].any():
            continue
        actual, fitted = np.median(amplitudes[mask]), np.median(fitted_amplitudes[mask])
        # A large ratio alone is valid: a simulation or a difference can be near 0.
        is_too_large = actual > max(limit, MAX_AMPLITUDE_RATIO * fitted) and fitted > 0
        is_too_small = (
            fitted > max(limit, MAX_AMPLITUDE_RATIO * actual)
            and limit / SI_DYNAMIC_RANGE < actual < limit
        )
        if is_too_large or is_too_small:
            raise ValueError(
                f"{arg_name} is in other units than the fitted data: its {ch_type} "
                f"channels have a median amplitude of {actual:.1e}, versus "
                f"{fitted:.1e}. Convert both to the same units (MNE's is {unit})."
            )
