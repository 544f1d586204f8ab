"""The stability of an inverse's sources, and their peaks, over resampled trials."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import mne
import numpy as np
from mne.utils import check_random_state, logger, verbose

from mne_smoothsbl._inverse.evoked_solution import (
    apply_to_evokeds,
    check_evoked_inverse,
    check_inverse,
)
from mne_smoothsbl._inverse.make import FitParams, prepare_forward
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._inverse.source_estimate import orient_coef
from mne_smoothsbl._io.fit_record import FitRecord
from mne_smoothsbl._multi_fit.jobs import check_n_jobs
from mne_smoothsbl._multi_fit.recurrence import Reference, refit_resamples
from mne_smoothsbl._multi_fit.resampling import make_resampler
from mne_smoothsbl._postprocessing.peaks import get_measurement_window
from mne_smoothsbl._preprocessing.conditions import compute_condition_statistics
from mne_smoothsbl._preprocessing.noise_estimation import estimate_noise_cov
from mne_smoothsbl._preprocessing.trials import TrialStatistics
from mne_smoothsbl._uncertainty.location import make_full_gain
from mne_smoothsbl._utils.threading import limit_blas_threads
from mne_smoothsbl._utils.validation import check_count, check_inputs

if TYPE_CHECKING:
    import pandas

INTERVAL_QUANTILES = (0.05, 0.95)
MIN_TRIALS = 5  # per condition
MAX_RESAMPLES = 100_000


@limit_blas_threads
@verbose
def bootstrap_sources(
    epochs: mne.BaseEpochs | Sequence[mne.BaseEpochs],
    inverse: SmoothSBLInverse,
    forward: mne.Forward,
    *,
    n_resamples: int = 200,
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: bool | str | int | None = None,
) -> pandas.DataFrame:
    """Measure how often each source recurs in refits to resampled trials.

    Each refit is a new search with the settings, channels and whitener of
    ``inverse``. An error of the forward model recurs in every resample, so a stable
    source can still be displaced or spurious; see :ref:`bootstrap`.

    Parameters
    ----------
    epochs : mne.Epochs | list of mne.Epochs
        The trials of the fit, loaded or not. Each condition of a list is resampled
        separately, and needs at least 5 trials.
    inverse : SmoothSBLInverse
        From :func:`make_smooth_sbl_inverse` or :func:`fit_many`, for these epochs or
        their averages.
    forward : mne.Forward
        The forward of the fit.
    n_resamples : int
        The number of refits, at most 100,000.
    random_state : None | int | numpy.random.RandomState | numpy.random.Generator
        The seed of the resampling. The result does not depend on ``n_jobs``.
    n_jobs : int | None
        The number of processes; -1 is one for each core. None is 1, unless
        :class:`joblib.parallel_config` selects another backend, as for a Dask cluster.
    %(verbose)s

    Returns
    -------
    table : pandas.DataFrame
        The rows of :func:`source_table`, with its ``condition`` and ``source``.
        ``stability`` is the fraction of refits with a source within 20 mm, and is the
        same in all conditions. ``peak_latency_low_ms``, ``peak_latency_high_ms``,
        ``peak_low_nAm`` and ``peak_high_nAm`` are the 90%% intervals of the signed peak
        in the fitted window, over those refits; NaN if there are none.

    See Also
    --------
    source_table : The peaks of the original fit.
    location_probability : The uncertainty of a source's position.

    References
    ----------
    Efron (1979). Bootstrap methods: another look at the jackknife. *Ann. Statist.*
    doi:10.1214/aos/1176344552.

    Examples
    --------
    >>> stability = bootstrap_sources(epochs, inverse, forward, random_state=0)
    >>> source_table(epochs, inverse).merge(stability, on=["condition", "source"])
    """
    import pandas

    record = _check_refittable(inverse)
    conditions = _check_epochs(epochs, forward)
    if check_count(n_resamples, "n_resamples") > MAX_RESAMPLES:
        raise ValueError(
            f"n_resamples must be at most {MAX_RESAMPLES:,}, got {n_resamples:,}."
        )
    check_n_jobs(n_jobs)
    entropy = int.from_bytes(check_random_state(random_state).bytes(16))
    sources = make_full_gain(forward, inverse)[1]
    solutions = apply_to_evokeds(epochs, inverse, on_mismatch="warn")
    evokeds = [solution.evoked for solution in solutions]
    window = _get_fitted_window(evokeds[0], inverse)
    _check_trial_counts([evoked.nave for evoked in evokeds])

    shape = (len(conditions), inverse.n_sources)
    stability, intervals = np.zeros(shape), np.full((2, 2, *shape), np.nan)
    if inverse.n_sources:
        logger.info(f"Refitting {n_resamples} resamples")
        whitener = inverse.search_whitener
        whitener = inverse.sensors.whitener if whitener is None else whitener
        sensors = replace(inverse.sensors, whitener=whitener.astype(float))
        gain = {key: forward[key] for key in ("info", "sol", "surf_ori", "source_nn")}
        is_in_sample = record.noise_source == "trials" and sum(record.naves) == sum(
            evoked.nave for evoked in evokeds
        )
        statistics = compute_condition_statistics(conditions, with_cov=is_in_sample)
        fit_params = _make_refit_params(statistics, inverse, record, window)
        if is_in_sample:
            shrinkage = estimate_noise_cov(statistics, forward).get("shrinkage")
            fit_params = fit_params._replace(cov_shrinkage=shrinkage)
        resampler = make_resampler(
            conditions,
            prepare_forward(gain, sensors, sources),
            fit_params,
        )
        coef = np.array([solution.coef[:, window] for solution in solutions])
        time_courses = orient_coef(
            coef, inverse.sources, inverse.orientations, "max-power"
        )
        is_matched, peaks = refit_resamples(
            resampler,
            Reference(inverse.positions, time_courses, inverse.times),
            np.random.SeedSequence(entropy).spawn(n_resamples),
            n_jobs,
        )
        stability[:] = is_matched.mean(axis=0)
        for source in np.flatnonzero(is_matched.any(axis=0)):
            samples = peaks[is_matched[:, source], ..., source]
            intervals[..., source] = np.quantile(samples, INTERVAL_QUANTILES, axis=0)
    (latency_low, peak_low), (latency_high, peak_high) = intervals
    comments = np.array([evoked.comment for evoked in evokeds], dtype=object)
    columns = {
        "condition": comments.repeat(inverse.n_sources),
        "source": np.indices(shape)[1],
        "stability": stability,
        "peak_latency_low_ms": 1e3 * latency_low,
        "peak_latency_high_ms": 1e3 * latency_high,
        "peak_low_nAm": 1e9 * peak_low,
        "peak_high_nAm": 1e9 * peak_high,
    }
    return pandas.DataFrame({name: values.ravel() for name, values in columns.items()})


def _check_refittable(inverse: Any) -> FitRecord:
    """Return the inverse's record; raise if one recording cannot repeat its fit."""
    check_inverse(inverse)
    check_evoked_inverse(inverse, "bootstrap_sources")
    if inverse.record is None:
        raise ValueError(
            "inverse is from a file that does not record the settings of its fit, as "
            "those of version 0.1.0. Fit it again with make_smooth_sbl_inverse."
        )
    if inverse.record.joint_fit:
        kind, count = inverse.record.joint_fit
        raise ValueError(
            f"inverse is from a joint fit of {count} {kind}, which the epochs of one "
            "cannot repeat. Pass the result of make_smooth_sbl_inverse for these "
            "epochs; fixed_sources=inverse keeps the joint fit's locations."
        )
    return inverse.record


def _check_epochs(epochs: Any, forward: Any) -> list[mne.BaseEpochs]:
    """Return one Epochs or several as a checked list."""
    conditions = list(epochs) if isinstance(epochs, list | tuple) else [epochs]
    types = {type(x).__name__ for x in conditions if not isinstance(x, mne.BaseEpochs)}
    if types or not conditions:
        raise TypeError(
            "epochs must be an instance of Epochs or a list of them, got "
            f"{', '.join(sorted(types)) or 'an empty list'}. Pass the single trials."
        )
    _check_trial_counts([len(item.events) for item in conditions])
    check_inputs(epochs, forward, None)
    return conditions


def _check_trial_counts(counts: list[int]) -> None:
    if min(counts) < MIN_TRIALS:
        name = f"epochs[{np.argmin(counts)}]" if len(counts) > 1 else "epochs"
        raise ValueError(
            f"{name} has {min(counts)} accepted trial(s), but resampling needs at "
            f"least {MIN_TRIALS}. Use posterior_std and location_probability instead."
        )


def _get_fitted_window(evoked: mne.Evoked, inverse: SmoothSBLInverse) -> slice:
    """Return the fitted samples of ``evoked``; raise if it lacks any."""
    window = get_measurement_window(evoked, inverse, None, None)
    actual, expected = evoked.times[window], inverse.times
    if (
        len(actual) != len(expected)
        or abs(actual[0] - expected[0]) > 0.5 / inverse.sfreq
    ):
        raise ValueError(
            f"epochs has times from {evoked.times[0]:.4g} to {evoked.times[-1]:.4g} s, "
            f"but inverse was fitted from {expected[0]:.4g} to {expected[-1]:.4g} s. "
            "Pass the epochs of the fit."
        )
    return window


def _make_refit_params(
    statistics: list[TrialStatistics],
    inverse: SmoothSBLInverse,
    record: FitRecord,
    window: slice,
) -> FitParams:
    """Return the averages of ``statistics``, with the settings of ``inverse``."""
    settings: dict[str, Any] = dict(n_sources=record.n_sources)
    for name in ("noise_precision", "source_cost", "forward_error"):
        if (value := getattr(record, name)) is not None:
            settings[name] = value
    if record.has_given_prior:
        settings["prior"] = inverse.filter.prior
    return FitParams(
        [item.evoked for item in statistics],
        window,
        settings,
        [item.null_averages if record.has_trials else None for item in statistics],
        record.symmetric,
        record,
        record.has_diagonal_cov,
        record.has_outside_sources,
        inverse.log_spatial_prior,
        np.array(record.fixed_indices, int),
    )
