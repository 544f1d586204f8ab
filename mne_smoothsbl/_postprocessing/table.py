"""The sources as a table."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mne
import numpy as np
from mne.utils import verbose

from mne_smoothsbl._forward import anatomy
from mne_smoothsbl._forward.atlas import get_region_names
from mne_smoothsbl._inverse.evoked_solution import apply_to_evokeds, check_fitted_data
from mne_smoothsbl._inverse.operator import BandPowerInverse, SmoothSBLInverse
from mne_smoothsbl._postprocessing.peaks import measure_peaks
from mne_smoothsbl._uncertainty.extent import estimate_extents
from mne_smoothsbl._uncertainty.location import (
    check_fitted_forward,
    compute_location_radii,
    location_probability,
    make_full_gain,
)
from mne_smoothsbl._uncertainty.posterior_std import compute_amplitude_stds
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import Condition

if TYPE_CHECKING:
    import pandas


@verbose
def source_table(
    evoked: Condition | Sequence[Condition],
    inverse: SmoothSBLInverse,
    forward: mne.Forward | None = None,
    *,
    tmin: float | None = None,
    tmax: float | None = None,
    atlas: str | Path | None = None,
    subjects_dir: str | Path | None = None,
    smooth: bool = True,
    verbose: bool | str | int | None = None,
) -> pandas.DataFrame:
    """Tabulate the sources, with a row for each source and condition.

    Parameters
    ----------
    evoked : mne.Evoked | mne.Epochs | list
        Data with the fitted channels and projectors. Epochs are averaged.
    inverse : SmoothSBLInverse
        From :func:`make_smooth_sbl_inverse`.
    forward : mne.Forward | None
        The forward of the fit, for the location radius, the label's probability and
        the :ref:`area <extent>`.
    tmin, tmax : float | None
        The window in which the time courses are measured, in seconds. None is that
        end of the fitted window, or of ``evoked`` if that would leave no sample.
    atlas : str | path-like | None
        The name of an annotation of the subject, such as "aparc.a2009s", or the path
        of an MGH or NIfTI volume. None is FreeSurfer's default parcellation.
    subjects_dir : path-like | None
        The FreeSurfer directory, for MNI positions and anatomical labels. None uses
        MNE's ``SUBJECTS_DIR``, if that is set.
    smooth : bool
        As in :func:`apply`.
    %(verbose)s

    Returns
    -------
    table : pandas.DataFrame
        Each source's position, anatomical label, orientation, peak, mean, onset, area
        and uncertainty. :ref:`The manual <source-table>` defines the columns. What
        cannot be computed from the arguments is a missing value. A
        :class:`BandPowerInverse` has :ref:`the change in power <band-power>` in place
        of peak, mean, onset and area.

    See Also
    --------
    label_time_courses
    location_probability
    make_dipoles

    Examples
    --------
    >>> table = source_table(evoked, inverse, forward, atlas="aparc.a2009s", tmax=0.15)
    >>> table[["label", "label_probability", "peak_latency_ms", "peak_nAm"]]
    """
    import pandas

    if isinstance(inverse, BandPowerInverse):
        check_fitted_data(evoked, inverse)
        solutions, fitted = [], evoked
    else:
        solutions = apply_to_evokeds(evoked, inverse, smooth)
        fitted = solutions[0].evoked
    check_fitted_forward(forward, inverse)
    sources, source_indices = inverse.sources, np.arange(inverse.n_sources)
    subject_directory = anatomy.find_subject_directory(inverse.subject, subjects_dir)
    mni = anatomy.compute_mni_positions(sources, subject_directory)
    # Off the cortex, only the MNI frame defines the midline.
    sides = np.full(len(mni), None)
    sides[mni[:, 0] < 0], sides[mni[:, 0] > 0] = anatomy.HEMISPHERES
    hemispheres = anatomy.get_surface_hemispheres(sources)
    labels, label_probability = _compute_label_columns(
        fitted, inverse, forward, subject_directory, atlas
    )
    location_columns = {
        "source": source_indices,
        "hemisphere": np.where(hemispheres.astype(bool), hemispheres, sides),
        "vertex": np.hstack(sources.vertices),
        **_make_coordinate_columns("head_{}_mm", 1e3 * sources.positions),
        **_make_coordinate_columns("mni_{}_mm", mni),
        "label": labels,
    }
    radii = np.nan if forward is None else compute_location_radii(inverse, forward, 0.9)
    if isinstance(inverse, BandPowerInverse):
        columns = {
            **location_columns,
            **_make_band_power_columns(inverse, tmin, tmax),
            "evidence_added_nats": inverse.evidence_added,
            "location_radius_mm": 1e3 * radii,
            "label_probability": label_probability,
            **_make_coordinate_columns("ori_{}", inverse.orientations),
        }
        return pandas.DataFrame(columns)
    stds = compute_amplitude_stds(solutions, inverse) if smooth else []
    tables, area_columns = [], _compute_area_columns(inverse, forward)
    for index, solution in enumerate(solutions):
        peaks = measure_peaks(solution, inverse, tmin, tmax)
        std = np.full((2, inverse.n_sources), np.nan)
        if smooth:
            std = stds[index][:, source_indices, peaks.indices]
        peak_z, activity_z = peaks.amplitudes / np.where(std > 0, std, np.nan)
        comment = solution.evoked.comment
        columns = {
            "condition": np.full(inverse.n_sources, comment, dtype=object),
            **location_columns,
            "peak_latency_ms": 1e3 * peaks.latencies,
            "peak_nAm": 1e9 * peaks.amplitudes,
            "evidence_added_nats": inverse.evidence_added,
            "location_radius_mm": 1e3 * radii,
            "label_probability": label_probability,
            "peak_z": peak_z,
            "activity_z": activity_z,
            "mean_nAm": 1e9 * peaks.means,
            "onset_ms": 1e3 * peaks.onsets,
            **_make_coordinate_columns("ori_{}", inverse.orientations),
            **area_columns,
        }
        tables.append(pandas.DataFrame(columns))
    return pandas.concat(tables, ignore_index=True)


def _make_band_power_columns(
    inverse: BandPowerInverse, tmin: float | None, tmax: float | None
) -> dict[str, Array]:
    if tmin is not None or tmax is not None:
        raise ValueError(
            f"tmin ({tmin}) and tmax ({tmax}) must be None for a BandPowerInverse. Its "
            "windows are active and control of make_band_power_inverse."
        )
    active, control = 1e9 * np.sqrt(inverse.source_power)
    return {
        "power_change_db": inverse.power_change_db,
        "active_rms_nAm": active,
        "control_rms_nAm": control,
    }


def _compute_area_columns(
    inverse: SmoothSBLInverse, forward: mne.Forward | None
) -> dict[str, Array]:
    areas = np.full((3, inverse.n_sources), np.nan)
    if forward is not None:
        extents = estimate_extents(inverse, forward, *make_full_gain(forward, inverse))
        for source, extent in enumerate(extents):
            if extent is not None:
                areas[:, source] = extent.area, extent.area_low, extent.area_high
    names = "area_cm2", "area_low_cm2", "area_high_cm2"
    return dict(zip(names, 1e4 * areas, strict=True))


def _compute_label_columns(
    evoked: Any,
    inverse: SmoothSBLInverse,
    forward: mne.Forward | None,
    subject_directory: Path | None,
    atlas: str | Path | None,
) -> tuple[Array, Array]:
    """Return each source's label, and the posterior probability that it is inside."""
    probability = np.full(inverse.n_sources, np.nan)
    if forward is None:
        return get_region_names(inverse.sources, subject_directory, atlas), probability
    all_sources = make_full_gain(forward, inverse)[1]
    all_labels = get_region_names(all_sources, subject_directory, atlas)
    labels = all_labels[inverse.sources.indices]
    if (has_label := labels.astype(bool)).any():
        posterior = location_probability(evoked, inverse, forward).data
        totals = (posterior * (all_labels[:, None] == labels)).sum(axis=0)
        probability[has_label] = totals[has_label].clip(max=1)
    return labels, probability


def _make_coordinate_columns(template: str, points: Array) -> dict[str, Array]:
    return {template.format(axis): points[:, i] for i, axis in enumerate("xyz")}
