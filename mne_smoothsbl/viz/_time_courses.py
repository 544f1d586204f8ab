"""The plot of the source time courses."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from mne_smoothsbl._inverse.operator import BandPowerInverse, SmoothSBLInverse
from mne_smoothsbl._utils.validation import Condition
from mne_smoothsbl.viz import _style
from mne_smoothsbl.viz._band_power import draw_band_amplitudes
from mne_smoothsbl.viz._curves import check_ci, compute_curves, draw_curve
from mne_smoothsbl.viz._figure import make_axes, show_figure
from mne_smoothsbl.viz._scene import check_plot_data
from mne_smoothsbl.viz._stability import check_stability, format_stability

if TYPE_CHECKING:
    import matplotlib.figure
    import pandas

MAX_COLUMNS = 4


def plot_time_courses(
    evoked: Condition | Sequence[Condition],
    inverse: SmoothSBLInverse,
    *,
    ci: float | bool | None = 0.95,
    stability: pandas.DataFrame | None = None,
    axes: Any = None,
    show: bool = True,
) -> matplotlib.figure.Figure:
    """Plot each source's moment along its orientation, in nAm against ms.

    Numbers and colors are those of :func:`plot_sources`. For a band power inverse, it
    is the RMS moment in the band, of Epochs or Raw, with no error band.

    Parameters
    ----------
    evoked : mne.Evoked | mne.Epochs | list
        The response. Conditions are drawn side by side, on one scale.
    inverse : SmoothSBLInverse
        The fitted inverse.
    ci : float | bool | None
        The pointwise coverage probability of the error bands, from
        :func:`~mne_smoothsbl.posterior_std`. True is 0.95; False or None draws none.
    stability : pandas.DataFrame | None
        From :func:`~mne_smoothsbl.bootstrap_sources`. The legend gives each stability,
        and a box spans the 90% intervals of each peak's latency and moment.
    axes : matplotlib.axes.Axes | array-like of matplotlib.axes.Axes | None
        One for each condition. None makes a new figure.
    show : bool
        Show the figure.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure.

    See Also
    --------
    plot_sources
    mne_smoothsbl.posterior_std
    """
    if isinstance(inverse, BandPowerInverse):
        return show_figure(draw_band_amplitudes(evoked, inverse, axes), show)
    evokeds, level = check_plot_data(evoked, inverse), check_ci(ci)
    fractions, intervals = check_stability(stability, evokeds, inverse)
    conditions = compute_curves(evokeds, inverse, level, intervals)
    condition_count = len(evokeds)
    rows = -(-condition_count // MAX_COLUMNS) if axes is None else 1
    columns = -(-condition_count // rows)
    legend_columns = -(-inverse.n_sources // 10)
    legend_width = (0.85 if stability is None else 1.9) * legend_columns
    size = 3.4 + 3.2 * columns + legend_width, 0.6 + 3 * rows
    figure, grid = make_axes(axes, (rows, columns), size, sharey=True)
    for ax in grid.flat[condition_count:]:
        ax.remove()
    for ax, curves in zip(grid.flat, conditions, strict=False):
        ax.axhline(0, color="0.7", lw=0.8)
        for index, fraction in enumerate(fractions):
            draw_curve(
                ax,
                curves,
                index,
                color=_style.get_color(index),
                ls=_style.get_line_style(index),
                label=f"{index}{format_stability(fraction)}",
            )
        if not inverse.n_sources:
            ax.text(0.5, 0.6, _style.NO_SOURCES, ha="center", transform=ax.transAxes)
        ax.set_title(fill(curves.label, 40), parse_math=False)
        ax.set_xlabel("Time (ms)")
        ax.margins(x=0)
    for ax in grid[:, 0]:
        ax.set_ylabel("Moment (nAm)")
    if inverse.n_sources:
        title = f"Source,\n{100 * level:g}% band" if level else "Source"
        title += ",\n90% box of the peak" if np.isfinite(intervals).any() else ""
        grid[0, -1].legend(
            title=title,
            alignment="left",
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=legend_columns,
            frameon=False,
        )
    return show_figure(figure, show)
