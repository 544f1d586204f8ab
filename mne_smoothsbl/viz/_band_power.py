"""What the plots of the time courses and of the fit draw for a change in band power."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import mne
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mne_smoothsbl._inverse.apply import apply_epochs, apply_raw
from mne_smoothsbl._inverse.operator import BandPowerInverse
from mne_smoothsbl._preprocessing.band_power.bands import Band, make_band_basis
from mne_smoothsbl._preprocessing.band_power.segments import (
    Instance,
    check_instance,
    get_time_range,
)
from mne_smoothsbl._preprocessing.raw_segments import make_bad_sample_mask
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.viz import _style
from mne_smoothsbl.viz._figure import make_axes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_POINTS = 300  # of a line; a longer recording is averaged over adjacent windows


def format_changes(inverse: BandPowerInverse) -> list[str]:
    """Return the caption of each source."""
    return [f"{change:+.1f} dB".replace("-", "−") for change in inverse.power_change_db]


def draw_band_amplitudes(inst: Any, inverse: BandPowerInverse, axes: Any) -> Figure:
    """Draw each source's RMS moment in the band over time, for each of ``inst``."""
    items = inst if isinstance(inst, list | tuple) else [inst]
    curves = [
        compute_band_amplitudes(check_instance(item, "evoked"), inverse)
        for item in items
    ]
    size = 3.4 + 3.6 * len(items), 3.6
    figure, grid = make_axes(axes, (1, len(items)), size, sharey=True)
    for ax, (times, amplitudes) in zip(grid.flat, curves, strict=True):
        for index, caption in enumerate(format_changes(inverse)):
            ax.plot(
                times,
                1e9 * amplitudes[index],
                color=_style.get_color(index),
                ls=_style.get_line_style(index),
                marker=_style.get_point_marker(times),
                label=f"{index}: {caption}",
            )
        if not inverse.n_sources:
            ax.text(0.5, 0.6, _style.NO_SOURCES, ha="center", transform=ax.transAxes)
        ax.set(title=f"{inverse.fmin:g} to {inverse.fmax:g} Hz", xlabel="Time (s)")
        ax.margins(x=0)
        ax.update_datalim([(times[0], 0)])
        ax.autoscale_view()
    grid[0, 0].set_ylabel("RMS moment (nAm)")
    if inverse.n_sources:
        grid[0, -1].legend(
            title="Source", loc="upper left", bbox_to_anchor=(1, 1), frameon=False
        )
    return figure


def compute_band_amplitudes(
    inst: Instance, inverse: BandPowerInverse
) -> tuple[Array, Array]:
    """Return the times of sliding windows, and the RMS moments, (n_sources, n)."""
    band, sfreq = Band(inverse.fmin, inverse.fmax), inst.info["sfreq"]
    first_time, n_times = get_time_range(inst)
    options: dict[str, Any] = dict(pick_ori="max-power", dense=False)
    if isinstance(inst, mne.io.BaseRaw):
        trials = apply_raw(inst, inverse, **options).data[None]
        trials[..., make_bad_sample_mask(inst, range(n_times))] = np.nan
    else:
        trials = np.array([stc.data for stc in apply_epochs(inst, inverse, **options)])
    length = min(round(2 * band.min_duration * sfreq), n_times)
    step, basis = max(length // 4, 1), make_band_basis(band, length, sfreq)
    times = first_time + (np.arange(0, n_times - length + 1, step) + length / 2) / sfreq
    power = np.zeros((inverse.n_sources, len(times)))
    for source in range(inverse.n_sources):
        windows = sliding_window_view(trials[:, source], length, axis=-1)[:, ::step]
        power[source] = band.width * np.mean((windows @ basis) ** 2, axis=(0, 2))
    starts = np.arange(0, len(times), -(-len(times) // MAX_POINTS))
    counts = np.diff(starts, append=len(times))
    power = np.add.reduceat(power, starts, axis=1) / counts
    return np.add.reduceat(times, starts) / counts, np.sqrt(power)


def compute_channel_changes(inverse: BandPowerInverse) -> tuple[Array, Array, Array]:
    """Return the measured and predicted change in channel power, and each source's."""
    unmixing = inverse.filter.unmixing @ inverse.filter.projection
    change = unmixing @ np.subtract(*inverse.band_covariances) @ unmixing.T
    gain, n_orient = inverse.gain_unwhitened, inverse.sources.n_orient
    within_source = np.kron(np.eye(inverse.n_sources), np.ones((n_orient, n_orient)))
    terms = (gain @ (change * within_source) * gain).T
    by_source = terms.reshape(inverse.n_sources, n_orient, len(gain)).sum(axis=1)
    return (
        np.subtract(*inverse.channel_power),
        np.vecdot(gain @ change, gain),
        by_source,
    )


def draw_channel_changes(inverse: BandPowerInverse, axes: Any) -> Figure:
    """Draw each channel's measured and predicted change in power."""
    measured, predicted, _ = compute_channel_changes(inverse)
    types = inverse.sensors.ch_types
    kinds = [kind for kind in _style.CHANNEL_UNITS if kind in types]
    figure, grid = make_axes(axes, (len(kinds), 1), (10, 0.8 + 2 * len(kinds)))
    for ax, kind in zip(grid.flat, kinds, strict=True):
        name, _, field_scale = _style.CHANNEL_UNITS[kind]
        scale, mask = field_scale**2, np.array(types) == kind
        indices = np.arange(mask.sum())
        ax.bar(indices, scale * measured[mask], color="0.7", label="Data")
        color = _style.get_color(0)
        ax.plot(indices, scale * predicted[mask], ".", color=color, label="Prediction")
        ax.set_ylabel(f"{name} ({_style.POWER_UNITS[kind]})")
        ax.margins(x=0.005)
    grid[0, 0].set_title(
        f"Active minus control power, {inverse.fmin:g} to {inverse.fmax:g} Hz"
    )
    grid[0, 0].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    grid[-1, 0].set_xlabel("Channel")
    return figure
