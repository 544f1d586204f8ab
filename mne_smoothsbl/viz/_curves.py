"""Source time courses with their intervals, independent of the layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from mne_smoothsbl._inverse.apply import apply
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._uncertainty.posterior_std import posterior_std
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import check_number
from mne_smoothsbl.viz import _style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Curves(NamedTuple):
    """The time courses of one condition, in the plotted units."""

    label: str
    times: Array
    values: Array  # (n_sources, n_times)
    half_widths: Array | None = None  # of the error bands, shaped as ``values``
    peak_intervals: Array | None = None  # (n_sources, 4): of latency, then of moment


def check_ci(ci: Any) -> float:
    """Return the coverage probability of the error bands; 0 is no band."""
    return 0.95 if ci is True else check_number(ci or 0, "ci", high=0.9999)


def compute_curves(
    evokeds: Sequence[Any], inverse: SmoothSBLInverse, level: float, intervals: Array
) -> list[Curves]:
    """Return each condition's signed moments in nAm against ms."""
    options: Any = dict(pick_ori="max-power", dense=False)
    stcs: Any = apply(evokeds, inverse, **options)
    stds: Any = level and posterior_std(evokeds, inverse, **options)
    return [
        Curves(
            _style.format_condition(evoked),
            1e3 * evoked.times,
            1e9 * stcs[index].data,
            1e9 * ndtri((1 + level) / 2) * stds[index].data if level else None,
            intervals[index],
        )
        for index, evoked in enumerate(evokeds)
    ]


def draw_curve(
    ax: Axes, curves: Curves, index: int, band_alpha: float = 0.18, **style: Any
) -> None:
    """Draw one source's line, its band, and a box for its peak's intervals."""
    times, values, color = curves.times, curves.values[index], style["color"]
    ax.plot(times, values, marker=_style.get_point_marker(times), **style)
    if curves.half_widths is not None:
        low, high = values + np.outer((-1, 1), curves.half_widths[index])
        ax.fill_between(times, low, high, color=color, alpha=band_alpha, lw=0)
    intervals = curves.peak_intervals
    if intervals is not None and np.isfinite(intervals[index]).all():
        latencies, moments = intervals[index].reshape(2, 2)
        x, y = latencies[[0, 1, 1, 0, 0]], moments[[0, 0, 1, 1, 0]]
        ax.plot(x, y, color=color, lw=0.7, gid=f"peak interval {index}")
