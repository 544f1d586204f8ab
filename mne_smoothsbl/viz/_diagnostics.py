"""Diagnostic plots of the residual and of the search."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import mne
import numpy as np

from mne_smoothsbl._inverse.evoked_solution import (
    check_fitted_data,
    check_inverse,
    unwrap_if_single,
)
from mne_smoothsbl._inverse.operator import BandPowerInverse, SmoothSBLInverse
from mne_smoothsbl._postprocessing.residual import compute_residual, explained_variance
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import Condition, check_evokeds
from mne_smoothsbl.viz import _artifacts, _style
from mne_smoothsbl.viz._band_power import draw_channel_changes
from mne_smoothsbl.viz._explained import remove_offsets
from mne_smoothsbl.viz._figure import make_axes, show_figure
from mne_smoothsbl.viz._style import CHANNEL_UNITS

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

PARTS = ("Data", "Prediction", "Residual")


def plot_fit(
    evoked: Condition | Sequence[Condition],
    inverse: SmoothSBLInverse,
    *,
    axes: Any = None,
    show: bool = True,
) -> matplotlib.figure.Figure | list[matplotlib.figure.Figure]:
    """Plot the data, the model's prediction and the residual, on the same scales.

    The last row is the whitened field power, in which the noise of the covariance
    is 1. A residual that rises well above its own baseline contains activity that the
    sources do not explain. The data are shown with their projectors applied, and
    EEG against the average reference. If the fit excluded :ref:`artifacts <artifacts>`,
    a fourth column shows them on their own scales; with ``axes`` they are only listed.

    For a band power inverse, it is each channel's measured and predicted change in
    power, with one axes for each channel type.

    Parameters
    ----------
    evoked : mne.Evoked | mne.Epochs | list
        The response.
    inverse : SmoothSBLInverse
        The fitted inverse.
    axes : array-like of matplotlib.axes.Axes, shape (n_channel_types + 1, 3) | None
        Where to draw a single response. None makes a new figure.
    show : bool
        Show the figure.

    Returns
    -------
    figure : matplotlib.figure.Figure | list of matplotlib.figure.Figure
        A list gives a figure for each condition.

    See Also
    --------
    mne_smoothsbl.compute_residual
    mne_smoothsbl.explained_variance
    """
    if isinstance(inverse, BandPowerInverse):
        check_fitted_data(evoked, inverse)
        return show_figure(draw_channel_changes(inverse, axes), show)
    evokeds = check_evokeds(evoked)
    if axes is not None and len(evokeds) > 1:
        raise ValueError(
            f"axes requires one condition, but evoked has {len(evokeds)}. "
            "Call plot_fit for each."
        )
    figures = [show_figure(_draw_fit(item, inverse, axes), show) for item in evokeds]
    return unwrap_if_single(figures, evoked)


def _draw_fit(
    evoked: mne.Evoked, inverse: SmoothSBLInverse, axes: Any
) -> matplotlib.figure.Figure:
    check_inverse(inverse)
    sensors = inverse.sensors
    (evoked,) = remove_offsets([evoked], inverse)
    residual_evoked = compute_residual(evoked, inverse)
    data, residual = (
        sensors.apply_projection(sensors.get_data(item))
        for item in (evoked, residual_evoked)
    )
    kinds = [kind for kind in CHANNEL_UNITS if kind in sensors.ch_types]
    rows = len(kinds) + 1
    n_columns = 3 + bool(axes is None and sensors.artifacts)
    figure, grid = make_axes(
        axes, (rows, n_columns), (1 + 3 * n_columns, 0.8 + 1.9 * rows), sharex=True
    )
    if sensors.artifacts:
        _artifacts.draw_excluded_summary(grid[-1, -1], sensors)
    if n_columns > 3:
        for ax, kind in zip(grid[:, 3], kinds, strict=False):
            _artifacts.draw_excluded_traces(
                ax, evoked, sensors, kind, CHANNEL_UNITS[kind][2]
            )
        grid[0, 3].set_title("Excluded")
        grid[-2, 3].tick_params(labelbottom=True)
        grid[-1, 3].set_axis_off()
        grid = grid[:, :3]
    if axes is None:
        for first, *others in grid:
            for ax in others:
                ax.sharey(first)
                ax.tick_params(labelleft=False)
    times = 1e3 * evoked.times
    marker = _style.get_point_marker(times)
    parts = data, data - residual, residual
    for column, name, part in zip(grid.T, PARTS, parts, strict=True):
        for ax, kind in zip(column, kinds, strict=False):
            traces = CHANNEL_UNITS[kind][2] * part[np.array(sensors.ch_types) == kind]
            ax.plot(times, traces.T, color="0.15", lw=0.4, alpha=0.6, marker=marker)
            ax.margins(x=0)
        power = evoked.nave * np.mean((sensors.whitener @ part) ** 2, axis=0)
        column[-1].plot(times, power, color=_style.get_color(0), marker=marker)
        column[-1].axhline(1, color=_style.get_color(1), ls="--", label="Noise")
        column[-1].margins(x=0)
        column[-1].set_xlabel("Time (ms)")
        column[0].set_title(name)
    peak = max(ax.dataLim.ymax for ax in grid[-1])
    for ax in grid[-1]:
        _set_power_scale(ax, peak)
    for ax, kind in zip(grid[:, 0], kinds, strict=False):
        ax.set_ylabel("{} ({})".format(*CHANNEL_UNITS[kind]))
    grid[-1, 0].set_ylabel("Whitened power")
    grid[-1, -1].legend(loc="best", frameon=False)
    if axes is None:
        explained = f"{explained_variance(evoked, inverse):.0%} of the whitened data"
        figure.suptitle(
            f"{_style.format_condition(evoked)}: {explained} explained",
            parse_math=False,
        )
        figure.align_ylabels()
    return figure


def _set_power_scale(ax: Axes, peak: float) -> None:
    """Set a symlog scale, which includes zero and resolves the noise level."""
    ax.set_yscale("symlog", linthresh=1, linscale=0.5, subs=range(2, 10))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set_ylim(0, max(10, 2 * peak))


def plot_convergence(
    inverse: SmoothSBLInverse, *, axes: Any = None, show: bool = True
) -> matplotlib.figure.Figure:
    """Plot the evidence after each move of the search, and what the search learned.

    The spectra are those of the temporal prior, which all sources share, and of the
    whitened noise, where 1 is white noise at the level of the covariance. The
    envelope shows when the sources were active; it is flat unless it was learned.
    A band power inverse has only the evidence, on one axes.

    Parameters
    ----------
    inverse : SmoothSBLInverse
        The fitted inverse.
    axes : array-like of matplotlib.axes.Axes, shape (3,) | None
        For the evidence, the spectra and the envelope. None makes a new figure.
    show : bool
        Show the figure.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure.

    See Also
    --------
    plot_fit
    """
    check_inverse(inverse)
    if isinstance(inverse, BandPowerInverse):
        figure, grid = make_axes(axes, (1, 1), (5, 3.4))
        _draw_moves(grid[0, 0], inverse)
        return show_figure(figure, show)
    figure, grid = make_axes(axes, (1, 3), (11, 3.4))
    moves, spectra, envelope = grid.flat
    _draw_moves(moves, inverse)

    frequencies, *powers = inverse.filter.compute_spectra()
    frequencies_hz = frequencies * inverse.sfreq / 2
    for index, (name, power) in enumerate(
        zip(("Sources", "Noise"), powers, strict=True)
    ):
        spectra.plot(
            frequencies_hz,
            _mask_low_power(power),
            _style.DASHES[index],
            color=_style.get_color(index),
            marker=_style.get_point_marker(frequencies_hz),
            label=name,
        )
    spectra.set(
        title="Spectra", xlabel="Frequency (Hz)", ylabel="Relative power", yscale="log"
    )
    spectra.legend(frameon=False)

    marker = _style.get_point_marker(inverse.times)
    envelope.plot(
        1e3 * inverse.times, inverse.envelope, color=_style.get_color(0), marker=marker
    )
    envelope.set(title="Envelope", xlabel="Time (ms)", ylabel="Relative variance")
    envelope.set_ylim(0, 1.1 * inverse.envelope.max())
    return show_figure(figure, show)


def _draw_moves(ax: Axes, inverse: SmoothSBLInverse) -> None:
    kinds = np.array([move.kind for move in inverse.history])
    evidence = np.array([move.log_evidence for move in inverse.history])
    gained = evidence - evidence[:1]
    ax.plot(gained, color="0.7", zorder=1)
    for index, (kind, marker) in enumerate(zip(dict.fromkeys(kinds), cycle("so^vDP"))):
        steps = np.flatnonzero(kinds == kind)
        ax.scatter(
            steps, gained[steps], 22, _style.get_color(index), marker=marker, label=kind
        )
    title = "Evidence" if inverse.converged else "Evidence (not converged)"
    ax.set(title=title, xlabel="Move", ylabel="Log evidence gained")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    if len(kinds):
        ax.legend(frameon=False)


def _mask_low_power(power: Array) -> Array:
    """Replace power below 1e-6 of the peak with NaN, to limit the log axis."""
    return np.where(power > 1e-6 * power.max(), power, np.nan)
