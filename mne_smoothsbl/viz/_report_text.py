"""The findings of a fit and the reasons for caution, as sentences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mne_smoothsbl._inverse.operator import BandPowerInverse, SmoothSBLInverse
from mne_smoothsbl._utils.logging import shorten_comment
from mne_smoothsbl.viz._explained import ExplainedVariance
from mne_smoothsbl.viz._page import describe_locations
from mne_smoothsbl.viz._stability import MIN_STABILITY
from mne_smoothsbl.viz._style import format_moment, format_number

if TYPE_CHECKING:
    import pandas

MIN_EXPLAINED_FRACTION = 0.5  # at the peak of a condition
MAX_LOCATION_RADIUS_MM = 20.0
MIN_ACTIVITY_Z = 1.96
MAX_LISTED_CONDITIONS = 8

Explained = Sequence[tuple[str, ExplainedVariance]]  # by the name of the condition


def name_conditions(evokeds: Sequence[Any]) -> list[str]:
    """Return the conditions' quoted comments, or their numbers."""
    comments = [shorten_comment(evoked) for evoked in evokeds]
    return [
        f"“{comment}”" if comment else f"condition {number}"
        for number, comment in enumerate(comments, 1)
    ]


def describe_fit(inverse: SmoothSBLInverse, explained: Explained) -> str:
    """Return how many sources were found, and how much they explain."""
    count = inverse.n_sources
    subject = {0: "No source was", 1: "One source was"}.get(
        count, f"{count} sources were"
    )
    if isinstance(inverse, BandPowerInverse):
        band = f"{inverse.fmin:g} to {inverse.fmax:g} Hz"
        return f"{subject} found for the change in power from {band}."
    start, stop = map(format_number, 1e3 * inverse.times[[0, -1]])
    text = f"{subject} found in the response from {start} to {stop} ms."
    if not count:
        return text
    verb = "It explains" if count == 1 else "They explain"
    return f"{text} {verb} {_format_explained(explained)}."


def _format_explained(explained: Explained) -> str:
    if len(explained) > MAX_LISTED_CONDITIONS:
        fractions = [result.peak_fraction for _, result in explained]
        return (
            f"{min(fractions):.0%} to {max(fractions):.0%} of the signal at the peaks "
            f"of {len(explained)} conditions"
        )
    return _join_items(
        [
            f"{result.peak_fraction:.0%}{'' if index else ' of the signal'} at the "
            f"peak of {name} ({format_number(result.peak_latency_ms)} ms)"
            for index, (name, result) in enumerate(explained)
        ]
    )


def describe_findings(table: pandas.DataFrame, names: Sequence[str]) -> list[str]:
    """Return each source's location and its largest peak or its change in power."""
    sentences, locations = [], describe_locations(table)
    for source, rows in table.groupby("source"):
        if "power_change_db" in rows:
            row = rows.iloc[0]
            verb = "increases" if row.power_change_db > 0 else "decreases"
            text = f"Its power {verb} by {abs(row.power_change_db):.1f} dB."
        else:
            row = rows.iloc[condition := rows.peak_nAm.abs().to_numpy().argmax()]
            text = (
                f"It peaks at {format_number(row.peak_latency_ms)} ms with "
                f"{format_moment(row.peak_nAm)} nAm"
                + (f", in {names[condition]}." if len(names) > 1 else ".")
            )
            text = text if row.peak_nAm else "It is not active in these data."
        if np.isfinite(row.stability):
            text += (
                f" It recurs in {row.stability:.0%} of the fits to resampled trials."
            )
        radius = f"within {row.location_radius_mm:.0f} mm with 90% probability"
        sentences.append(f"{locations[source]}, {radius}. {text}")
    return sentences


def iter_cautions(
    inverse: SmoothSBLInverse, table: pandas.DataFrame, explained: Explained
) -> Iterator[tuple[str, str]]:
    """Yield the heading and the text of each diagnostic that is outside its limit."""
    if not inverse.n_sources:
        yield (
            "No source",
            "This does not show that there is no activity. It may be too weak or too "
            "widespread for a few sources: see the source map and the fit.",
        )
    low = [item for item in explained if item[1].peak_fraction < MIN_EXPLAINED_FRACTION]
    if low and inverse.n_sources:
        yield (
            "Low explained variance",
            f"The fit explains only {_format_explained(low)}. The rest is noise, an "
            "artifact, or activity that the model lacks: see the residual.",
        )
    if inverse.artifacts:
        yield (
            "Excluded artifacts",
            f"The fit excluded {inverse.artifacts}. Check that they are not brain "
            "activity; reject_artifacts=False keeps them.",
        )
    if not inverse.converged:
        yield (
            "No convergence",
            "The search stopped at a limit, so sources may be missing.",
        )
    by_source = table.groupby("source")
    if names := _name_sources(by_source.stability.first() < MIN_STABILITY):
        yield (
            "Unstable sources",
            f"{names} recurred in fewer than {MIN_STABILITY:.0%} of the fits to "
            "resampled trials, and may not replicate.",
        )
    radii = by_source.location_radius_mm.first()
    if names := _name_sources(radii > MAX_LOCATION_RADIUS_MM):
        yield (
            "Uncertain locations",
            f"{names} may be more than {MAX_LOCATION_RADIUS_MM:g} mm from the listed "
            "position. Interpret the credible set, not the point or its region's name.",
        )
    if "activity_z" in table and (
        names := _name_sources(
            table.activity_z.abs().groupby(table.source).max() < MIN_ACTIVITY_Z
        )
    ):
        yield (
            "Uncertain amplitudes",
            f"For s{names[1:]}, noise and leakage from the other sources could produce "
            "the peak. Interpret neighboring sources together.",
        )


def _name_sources(mask: pandas.Series) -> str:
    """Return "Source 1" or "Sources 1 and 2" for the true items; empty for none."""
    numbers = [str(source) for source in mask.index[mask]]
    return f"Source{'s' * (len(numbers) > 1)} {_join_items(numbers)}" if numbers else ""


def _join_items(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
