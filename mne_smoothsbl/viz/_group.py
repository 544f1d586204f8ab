"""The sources of a group, and their mean time courses over subjects."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mne
import numpy as np
from scipy.spatial import KDTree
from scipy.special import stdtrit

from mne_smoothsbl._inverse.apply import apply
from mne_smoothsbl._inverse.evoked_solution import check_evoked_inverse, check_inverse
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._postprocessing.table import source_table
from mne_smoothsbl._utils.logging import shorten_comment
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import Condition, check_evokeds, check_forward
from mne_smoothsbl.viz import _page
from mne_smoothsbl.viz._curves import Curves, check_ci
from mne_smoothsbl.viz._figure import show_figure
from mne_smoothsbl.viz._scene import (
    add_sources,
    check_fit_lists,
    format_peak,
    make_anatomy_scene,
)
from mne_smoothsbl.viz._style import NO_SOURCES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

POSITION_TOL = 1e-5  # meters


def plot_group_sources(
    subjects: Sequence[Condition | Sequence[Condition]],
    inverses: Sequence[SmoothSBLInverse],
    forward: mne.Forward | Sequence[mne.Forward],
    *,
    ci: float | bool | None = 0.95,
    atlas: str | Path | None = None,
    subjects_dir: str | Path | None = None,
    width: float = 7.2,
    show: bool = True,
) -> Figure:
    """Plot a group's sources, and each one's mean time course in each condition.

    The layout, numbers and colors are those of :func:`plot_summary`. An arrow is the
    mean of the subjects' orientations, and a caption gives the largest peak of the
    means in the fitted window. Every subject has the same weight.

    Parameters
    ----------
    subjects : list of mne.Evoked | list of mne.Epochs | list of list
        Each subject's response, or up to eight conditions. Conditions are matched by
        comment if all subjects have the same ones, and otherwise by position. The time
        courses are interpolated to the first subject's times that all subjects span.
    inverses : list of SmoothSBLInverse
        From :func:`~mne_smoothsbl.fit_group`, for at least two subjects.
    forward : mne.Forward | list of mne.Forward
        The forwards of the fit. The anatomy is that of the first.
    ci : float | bool | None
        The level of the pointwise confidence interval of the mean over subjects, from
        Student's t. True is 0.95; False or None draws none.
    atlas : str | path-like | None
        As in :func:`~mne_smoothsbl.source_table`.
    subjects_dir : path-like | None
        The FreeSurfer subjects directory, for MNI coordinates and labels. None is
        MNE's ``SUBJECTS_DIR``.
    width : float
        The figure's width in inches, from 3 to 20.
    show : bool
        Show the figure.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure.

    See Also
    --------
    mne_smoothsbl.fit_group
    plot_source_clusters : Independent fits.

    Examples
    --------
    >>> inverses = fit_group(subjects, forward)
    >>> plot_group_sources(subjects, inverses, forward).savefig("group.pdf")
    """
    from matplotlib import rc_context

    evokeds, level = _check_group(subjects, inverses), check_ci(ci)
    width, first = _page.check_page(width, len(evokeds[0]), "subjects[0]"), inverses[0]
    if isinstance(forward, list | tuple) and forward:
        forward = forward[0]
    indices = _find_grid_indices(forward, first)
    conditions = [
        _compute_mean_curves(items, inverses, level)
        for items in zip(*evokeds, strict=True)
    ]
    peaks, captions = _describe_peaks(conditions, first)
    orientations = np.sum([inverse.orientations for inverse in inverses], axis=0)
    orientations /= np.linalg.norm(orientations, axis=1, keepdims=True).clip(1e-12)
    scene = make_anatomy_scene(forward, first.subject)
    scene = add_sources(scene, indices, orientations, peaks, captions)
    locations = _page.describe_locations(
        source_table(
            evokeds[0], first, atlas=atlas, subjects_dir=subjects_dir, smooth=False
        )
    )
    with rc_context(_page.PAGE_PARAMS):
        page = _page.Page(width, len(captions))
        page.add_views(scene)
        for index, header in enumerate(zip(locations, captions, strict=True)):
            page.add_source(index, header, conditions, _page.AxisLabels())
        key = f"line: mean of {len(inverses)} subjects"
        key += f"; band: its {100 * level:g}% confidence interval" if level else ""
        page.keys.append(key if captions else NO_SOURCES)
        page.add_footer([curves.label for curves in conditions] if captions else [])
    return show_figure(page.figure, show)


def _check_group(subjects: Any, inverses: Any) -> list[list[mne.Evoked]]:
    """Return each subject's averages, in the first subject's order of conditions."""
    check_fit_lists(subjects, inverses, "subjects", 2, "fit_group")
    evokeds = [check_evokeds(subject) for subject in subjects]
    names = [str(evoked.comment) for evoked in evokeds[0]]
    for index, (items, inverse) in enumerate(zip(evokeds, inverses, strict=True)):
        check_inverse(inverse)
        check_evoked_inverse(inverse, "plot_group_sources")
        if [v.tolist() for v in inverse.vertices] != [
            v.tolist() for v in inverses[0].vertices
        ]:
            raise ValueError(
                f"inverses[{index}] has other vertices than inverses[0]. Pass the "
                "result of fit_group, or use plot_source_clusters for independent fits."
            )
        if len(items) != len(names):
            raise ValueError(
                f"subjects[{index}] has {len(items)} condition(s), but subjects[0] has "
                f"{len(names)}. Pass the same conditions for each subject."
            )
        by_name = {str(evoked.comment): evoked for evoked in items}
        if sorted(by_name) == sorted(names):
            items[:] = [by_name[name] for name in names]
    return evokeds


def _find_grid_indices(forward: Any, inverse: SmoothSBLInverse) -> Array:
    """Return the sources' indices in ``forward``, of which a group uses a subset."""
    check_forward(forward)
    distances, indices = KDTree(forward["source_rr"]).query(inverse.positions)
    if distances.max(initial=0) > POSITION_TOL:
        raise ValueError(
            f"A source of inverses[0] is {1e3 * distances.max():.2g} mm from the "
            "nearest one of forward. Pass the forwards that fit_group was given."
        )
    return indices


def _compute_mean_curves(
    evokeds: Sequence[mne.Evoked], inverses: Sequence[SmoothSBLInverse], level: float
) -> Curves:
    """Return the mean over subjects of one condition, and its interval."""
    margin = 0.5 / evokeds[0].info["sfreq"]
    start, stop = max(e.times[0] for e in evokeds), min(e.times[-1] for e in evokeds)
    times = evokeds[0].times
    times = times[(times > start - margin) & (times < stop + margin)]
    if not len(times):
        raise ValueError(
            f"subjects have no common time: one starts at {start:g} s, and another "
            f"ends at {stop:g} s. Align them with shift_time."
        )
    values = np.zeros((len(evokeds), inverses[0].n_sources, len(times)))
    for rows, evoked, inverse in zip(values, evokeds, inverses, strict=True):
        stc: Any = apply(evoked, inverse, pick_ori="max-power", dense=False)
        for row, time_course in zip(rows, 1e9 * stc.data, strict=True):
            row[:] = np.interp(times, evoked.times, time_course)
    standard_errors = values.std(axis=0, ddof=1) / np.sqrt(len(values))
    half_widths = stdtrit(len(values) - 1, (1 + level) / 2) * standard_errors
    label = shorten_comment(evokeds[0]) or "Unnamed condition"
    return Curves(label, 1e3 * times, values.mean(0), half_widths if level else None)


def _describe_peaks(
    conditions: Sequence[Curves], inverse: SmoothSBLInverse
) -> tuple[Array, list[str]]:
    """Return the magnitude and caption of each source's largest fitted peak."""
    times = np.hstack([curves.times for curves in conditions])
    values = np.hstack([curves.values for curves in conditions])
    start, stop = 1e3 * (inverse.times[[0, -1]] + np.array([-0.5, 0.5]) / inverse.sfreq)
    is_fitted = (times > start) & (times < stop)
    samples = (np.abs(values) * (is_fitted | ~is_fitted.any())).argmax(axis=1)
    peaks = values[np.arange(len(values)), samples]
    return np.abs(peaks), list(map(format_peak, peaks, times[samples]))
