"""Validation of the result of ``bootstrap_sources``, for the plots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._utils.typing import Array

MIN_STABILITY = 0.8  # a source below it is marked as unstable
INTERVAL_COLUMNS = [
    "peak_latency_low_ms",
    "peak_latency_high_ms",
    "peak_low_nAm",
    "peak_high_nAm",
]


class Stability(NamedTuple):
    """The bootstrap results of the plotted conditions; NaN where there are none."""

    fractions: Array  # (n_sources,)
    intervals: Array  # (n_conditions, n_sources, 4), as INTERVAL_COLUMNS


def check_stability(
    table: Any, evokeds: Sequence[Any], inverse: SmoothSBLInverse
) -> Stability:
    """Align a table with the sources, and with the conditions by name or position."""
    import pandas

    count = inverse.n_sources
    intervals = np.full((len(evokeds), count, 4), np.nan)
    if table is None:
        return Stability(np.full(count, np.nan), intervals)
    if not isinstance(table, pandas.DataFrame) or "stability" not in table:
        raise TypeError(
            'stability must be None or a DataFrame with a "stability" column, got '
            f"{type(table).__name__}. Pass the result of bootstrap_sources."
        )
    sources = np.asarray(table.get("source", np.arange(len(table)) % max(count, 1)))
    repeats = max(len(table) // max(count, 1), 1)
    if not np.array_equal(np.sort(sources), np.arange(count).repeat(repeats)):
        raise ValueError(
            f"stability has {len(table)} rows, which do not match the {count} sources "
            "of inverse. Pass the whole result of bootstrap_sources for this inverse."
        )
    # Both have the shape (n_sources, repeats), once reshaped.
    table = table.iloc[np.argsort(sources, kind="stable")]
    names = np.asarray(table.get("condition", [None] * len(table)), object)
    values = table.reindex(columns=INTERVAL_COLUMNS).to_numpy(float)
    for index, evoked in enumerate(evokeds):
        is_named = names == getattr(evoked, "comment", "")
        if is_named.sum() == count:
            intervals[index] = values[is_named]
        elif repeats == len(evokeds):
            intervals[index] = values[index::repeats]
    return Stability(table["stability"].to_numpy(float)[::repeats], intervals)


def format_stability(fraction: float) -> str:
    """Return the suffix of a source's caption, which is empty for NaN."""
    return "" if np.isnan(fraction) else f", stability {fraction:.0%}"
