"""From MNE objects to whitened arrays, and from those to a fitted inverse."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import mne
import numpy as np
from mne.utils import logger, verbose

from mne_smoothsbl._forward.gain import WhitenedGain
from mne_smoothsbl._forward.interpolation import compute_gain_jacobian
from mne_smoothsbl._forward.outside_sources import (
    ExtendedGain,
    is_restricted,
    make_outside_sources,
)
from mne_smoothsbl._forward.sources import Loose, Sources, make_sources
from mne_smoothsbl._inverse import eeg_scale, restricted
from mne_smoothsbl._inverse.goodness_of_fit import describe_unexplained_response
from mne_smoothsbl._inverse.location_prior import compute_log_prior, find_fixed_sources
from mne_smoothsbl._inverse.offsets import cancel_offsets
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._inverse.projected_data import project_onto_time_courses
from mne_smoothsbl._inverse.solver_input import (
    check_symmetric,
    describe_cov_samples,
    make_recording,
    make_source_prior,
)
from mne_smoothsbl._inverse.unexplained_activity import compute_fit_peak_power
from mne_smoothsbl._inverse.whitened import whiten_data
from mne_smoothsbl._io.fit_record import FitRecord, make_fit_record
from mne_smoothsbl._preprocessing.conditions import average_conditions
from mne_smoothsbl._preprocessing.ica import Cleaning
from mne_smoothsbl._preprocessing.sensors import Sensors, make_sensors
from mne_smoothsbl._preprocessing.subspace import Rank, get_passband_fraction
from mne_smoothsbl._utils.logging import warn
from mne_smoothsbl._utils.progress import report_search_progress
from mne_smoothsbl._utils.threading import limit_blas_threads
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import Condition, check_inputs, get_time_slice
from mne_smoothsbl.solver import Fit, Move
from mne_smoothsbl.solver._dictionary import Dictionary
from mne_smoothsbl.solver._fit import RunData, describe_shortfalls, solve_runs
from mne_smoothsbl.solver._objective import SourcePrior
from mne_smoothsbl.solver._settings import Settings, check_settings


@dataclass(frozen=True, eq=False)
class PreparedForward:
    """The state that fits with the same sensors and sources share, at any nave."""

    sensors: Sensors
    sources: Sources
    gain: WhitenedGain
    dictionary: Dictionary
    forward: mne.Forward
    _rescaled: dict[float, PreparedForward] = field(default_factory=dict)

    @cached_property
    def extended_dictionary(self) -> Dictionary:
        """``dictionary``, followed by the sources that a restricted forward omits."""
        return self.make_extended_dictionary()

    def make_extended_dictionary(self, unit_grid: Array | None = None) -> Dictionary:
        """Return ``extended_dictionary``, on the grid of another recording if given."""
        outside = make_outside_sources(
            self.forward["info"], self.sensors, self.sources, self.gain, unit_grid
        )
        return Dictionary(ExtendedGain(self.gain, outside), self.sources.n_orient)

    def scale_eeg_gain(self, scale: float) -> PreparedForward:
        """Return the state with the forward's EEG rows multiplied by ``scale``."""
        if scale == self.sensors.eeg_gain_scale:
            return self
        if scale not in self._rescaled:
            sensors = replace(self.sensors, eeg_gain_scale=scale)
            self._rescaled[scale] = prepare_forward(self.forward, sensors, self.sources)
        return self._rescaled[scale]


def prepare_forward(
    forward: mne.Forward, sensors: Sensors, sources: Sources
) -> PreparedForward:
    """Return the whitened gain of these sensors and sources."""
    gain = WhitenedGain(forward, sensors, sources)
    dictionary = Dictionary(gain, sources.n_orient)
    return PreparedForward(sensors, sources, gain, dictionary, forward)


class FitParams(NamedTuple):
    """The data and settings of one fit."""

    evokeds: list[mne.Evoked]
    window: slice
    settings: dict[str, Any]  # the solver's
    # Per condition, sign-flipped averages with the noise of its average and no
    # response: float32, (n_flips, *evoked.data.shape). None without trials.
    null_averages: list[Array | None]
    symmetric: bool | str
    record: FitRecord  # without the settings, which ``assemble_inverse`` adds
    has_diagonal_cov: bool = False
    is_restricted: bool = False  # whether the forward omits part of the brain
    log_prior: Array | None = None  # (n_sources,), relative to a uniform prior
    fixed: Array = np.arange(0)  # indices of the sources that are always active
    n_cov_samples: float = np.inf  # of a given, full covariance that was estimated
    cov_shrinkage: tuple[float, float] | None = None  # if estimated from these trials


def make_fit_params(
    evoked: Any,
    forward: Any,
    noise_cov: Any,
    ica: Any,
    *,
    tmin: Any,
    tmax: Any,
    n_sources: Any,
    symmetric: Any,
    **settings: Any,
) -> tuple[FitParams, mne.Covariance]:
    """Validate a fit's arguments, and only then average its trials.

    Also returns ``noise_cov``, which is estimated if it is None.
    """
    conditions = check_inputs(evoked, forward, noise_cov, ica)
    window = get_time_slice(conditions[0], tmin, tmax)
    check_symmetric(symmetric)
    # n_sources is validated once the rank is known.
    prior = check_settings(1, window.stop - window.start, **settings).prior or "auto"
    settings |= dict(prior=prior, n_sources=n_sources)
    noise_source = "baseline" if noise_cov is None else "given"
    evokeds, null_averages, noise_cov = average_conditions(
        conditions, forward, noise_cov
    )
    if noise_source != "given" and any(item is not None for item in null_averages):
        noise_source = "trials"
    is_diagonal = int(np.count_nonzero(noise_cov.data)) <= len(noise_cov.data)
    is_empirical = noise_source == "given" and not is_diagonal and noise_cov.nfree > 1
    return FitParams(
        evokeds,
        window,
        settings,
        null_averages,
        symmetric,
        make_fit_record(noise_source, ica, None),
        is_diagonal,
        is_restricted(forward),
        n_cov_samples=noise_cov.nfree if is_empirical else np.inf,
        cov_shrinkage=noise_cov.get("shrinkage"),
    ), noise_cov


def add_location_priors(
    fit_params: FitParams, sources: Sources, spatial_prior: Any, fixed_sources: Any
) -> FitParams:
    """Validate ``spatial_prior`` and ``fixed_sources``, and add them to a fit."""
    return fit_params._replace(
        log_prior=compute_log_prior(spatial_prior, sources),
        fixed=find_fixed_sources(fixed_sources, sources),
    )


@verbose
def make_smooth_sbl_inverse(
    evoked: Condition | Sequence[Condition],
    forward: mne.Forward,
    noise_cov: mne.Covariance | None = None,
    *,
    loose: Loose = "auto",
    rank: Rank = None,
    ica: Cleaning | None = None,
    tmin: float | None = None,
    tmax: float | None = None,
    prior: Any = "auto",
    noise_precision: float | str = "auto",
    source_cost: float | str = "auto",
    n_sources: int | None = None,
    spatial_prior: Any = None,
    fixed_sources: Any = None,
    forward_error: float | str = "auto",
    symmetric: bool | str = "auto",
    reject_artifacts: bool | str = "auto",
    on_mismatch: str = "raise",
    verbose: bool | str | int | None = None,
) -> SmoothSBLInverse:
    """Find the few sources of an evoked response, and the operator that estimates them.

    The defaults learn the number of sources, their smoothness and the noise level
    from the data. There is no ``depth``: a source's variance absorbs the strength
    of its gain.

    Parameters
    ----------
    evoked : mne.Evoked | mne.Epochs | list
        The response, or several conditions with the same times and projectors. The
        trials of one ``Epochs`` are one condition, pooled as by ``average()``.
        Conditions share their sources and one operator, their bad channels are
        united, and ``nave`` weights each.
    forward : mne.Forward
        The forward solution, on any kind of source space.
    noise_cov : mne.Covariance | None
        The noise covariance of single trials. It is divided by ``nave``. None
        estimates it from the trials or, if there are none, from the baseline.
    loose : float | dict | "auto"
        The variance of the tangential components relative to the normal one: 0 is
        fixed and 1 is free. A mixed source space takes a dict such as
        ``dict(surface=0.2, volume=1)``. "auto" is 0 for a fixed forward, 0.2 for a
        surface and otherwise 1.
    rank : None | dict | "info" | "full"
        None finds the subspace that the data occupy. ``{"meg": 64}`` keeps the 64
        leading directions of the covariance. "info" keeps no more than the
        recorded Maxwell filtering and the projectors leave, and "full" all that
        the covariance covers.
    ica : mne.preprocessing.ICA | mne.preprocessing.EOGRegression | None
        The ICA or regression that cleaned the data. What it removed is projected
        out of the gain as well.
    tmin, tmax : float | None
        The window in which to look for sources, in seconds. None is that end of
        the response.
    prior : "auto" | prior | ndarray, shape (n_times, n_times)
        The temporal covariance P of a source: learned, one of
        :mod:`mne_smoothsbl.priors`, or any positive semi-definite array.
    noise_precision : float | "auto"
        The precision β of the whitened noise, where 1 is what the covariance says.
        "auto" learns the noise level at each frequency.
    source_cost : float | "auto"
        The log evidence that a source must add. 0 is the paper's algorithm.
    n_sources : int | None
        Find this many sources, instead of using ``source_cost``; fewer, with a
        warning, if the data support no more.
    spatial_prior : None | label | list of label | source estimate | ndarray
        Where sources are expected: labels, or a non-negative weight for each source of
        ``forward``; for an estimate, its maximum over time. Activity elsewhere is
        still modeled. See :doc:`/prior_knowledge`.
    fixed_sources : None | ndarray, shape (n, 3) | list of mne.Dipole | SmoothSBLInverse
        Positions, in meters in the head frame, whose nearest vertices are always in
        the model. Their orientations are fitted. The search adds to them, unless
        ``n_sources``, which includes them, is their number.
    forward_error : float | "auto"
        The standard deviation of the forward model's error, as a fraction of the
        field, from 0 to 1. "auto" learns it, up to 0.05 for MEG and 0.15 for EEG, and
        three times that in the search for a :ref:`single event <extent>`.
        0 is an exact model with no distributed background, as in a phantom or a
        simulation. With MEG and EEG together a number is MEG's, and EEG's is three
        times as large. It is ignored if ``prior`` and ``noise_precision`` are both
        given. Otherwise, unless it is 0, the :ref:`scale of the EEG gain <eeg-scale>`
        relative to the MEG gain is learned as well.
    symmetric : "auto" | bool
        "auto" also considers left-right mirrored pairs, and the objective decides.
        True allows only pairs and midline sources, and False proposes no pair.
    reject_artifacts : "auto" | bool
        Exclude unmarked bad channels, baseline offsets, and components that no brain
        source generates; see :ref:`artifacts`. False excludes nothing.
    on_mismatch : "raise" | "warn" | "ignore"
        What to do if the MEG head positions of two conditions differ by over 5 mm.
    %(verbose)s

    Returns
    -------
    inverse : SmoothSBLInverse
        The operator, for :func:`apply`. It may have no source.

    See Also
    --------
    apply : The time courses of the sources.
    compute_source_map : A dense estimate.
    source_table : Positions, peaks and labels.

    References
    ----------
    Luessi, Babacan, Molina and Katsaggelos (2013). Bayesian simultaneous sparse
    approximation with smooth signals. *IEEE Trans. Signal Process.*
    doi:10.1109/TSP.2013.2280441.

    Examples
    --------
    >>> inverse = make_smooth_sbl_inverse(epochs, forward)
    >>> stc = apply(epochs.average(), inverse)
    """
    logger.info("Making a smooth SBL inverse")
    fit_params, noise_cov = make_fit_params(
        evoked,
        forward,
        noise_cov,
        ica,
        tmin=tmin,
        tmax=tmax,
        prior=prior,
        noise_precision=noise_precision,
        source_cost=source_cost,
        n_sources=n_sources,
        forward_error=forward_error,
        symmetric=symmetric,
    )
    sources = make_sources(forward, loose)
    fit_params = add_location_priors(fit_params, sources, spatial_prior, fixed_sources)
    sensors = make_sensors(
        fit_params.evokeds, forward, noise_cov, rank, ica, on_mismatch, reject_artifacts
    )
    return fit_inverse(prepare_forward(forward, sensors, sources), fit_params)


@limit_blas_threads
def fit_inverse(model: PreparedForward, fit_params: FitParams) -> SmoothSBLInverse:
    """Find the sources of a fit's conditions, and return their inverse."""
    run, settings = make_run_data(model, fit_params)
    (model,), (run,) = calibrate_eeg_gain([model], [run], settings)
    extended_run = extend_run(model, run, settings, fit_params)
    fit = search_single_run(extended_run, settings, model.sources, fit_params)
    report_fits([run], [fit], settings)
    return assemble_inverse(model, fit_params, settings, run.data, fit)


def calibrate_eeg_gain(
    models: Sequence[PreparedForward], runs: Sequence[RunData], settings: Settings
) -> tuple[list[PreparedForward], list[RunData]]:
    """Return the models and runs of one head, with the EEG gain's learned scale."""
    if settings.is_paper_model or settings.forward_error == 0:
        return list(models), list(runs)
    scale = eeg_scale.estimate_eeg_scale(
        [
            eeg_scale.measure_log_scale(
                model.forward, model.sensors, model.sources, run.data
            )
            for model, run in zip(models, runs, strict=True)
        ]
    )
    if scale != 1:
        logger.info(f"    Scaling the EEG gain by {scale:.2f} to match the MEG")
    models = [model.scale_eeg_gain(scale) for model in models]
    return models, [
        run._replace(dictionary=model.dictionary)
        for model, run in zip(models, runs, strict=True)
    ]


def _needs_outside_sources(settings: Settings, fit_params: FitParams) -> bool:
    """Return True for a restricted forward, except in the paper's exact model."""
    return fit_params.is_restricted and not settings.is_paper_model


def extend_run(
    model: PreparedForward,
    run: RunData,
    settings: Settings,
    fit_params: FitParams,
    first_run: RunData | None = None,
) -> RunData:
    """Add the sources outside a restricted forward; those of ``first_run`` if given."""
    if not _needs_outside_sources(settings, fit_params):
        return run
    if first_run and isinstance(first_gain := first_run.dictionary.gain, ExtendedGain):
        dictionary = model.make_extended_dictionary(first_gain.outside.unit_grid)
    else:
        dictionary = model.extended_dictionary
    if (frames := run.frames) is not None:
        count = dictionary.n_sources - len(frames)
        frames = np.vstack([frames, np.tile(np.eye(3, frames.shape[2]), (count, 1, 1))])
    return run._replace(dictionary=dictionary, frames=frames)


def search_single_run(
    run: RunData, settings: Settings, sources: Sources, fit_params: FitParams
) -> Fit:
    """Return ``search_sources`` of one run."""
    return search_sources([run], settings, sources, fit_params)[0]


def search_sources(
    runs: Sequence[RunData],
    settings: Settings,
    sources: Sources,
    fit_params: FitParams,
    solver: Callable[..., list[Fit]] = solve_runs,
) -> list[Fit]:
    """Fit the forward's sources, with the location priors of ``fit_params``."""
    _check_fixed_count(len(fit_params.fixed), runs, settings)
    gain, n_inside = runs[0].dictionary.gain, len(sources.indices)
    if isinstance(gain, ExtendedGain):
        sources = restricted.append_positions(sources, gain.outside.positions)
    source_prior = replace(
        make_source_prior(sources, fit_params.symmetric),
        log_prior=fit_params.log_prior,
        fixed=fit_params.fixed,
    )

    def solve(settings: Settings, source_prior: SourcePrior) -> list[Fit]:
        with report_search_progress() as progress:
            return solver(runs, settings, source_prior, progress)

    if not isinstance(gain, ExtendedGain):
        return solve(settings, source_prior)
    fits = restricted.solve_with_outside_sources(
        solve, settings, source_prior, n_inside, len(sources.indices)
    )
    return [restricted.marginalize_outside_sources(fit, n_inside) for fit in fits]


def report_fits(
    runs: Sequence[RunData], fits: Sequence[Fit], settings: Settings
) -> None:
    """Log the number of sources, and warn about each shortfall of the fits."""
    messages = describe_shortfalls(fits[0], settings)
    for run, fit in zip(runs, fits, strict=True):
        messages += describe_unexplained_response(run, fit.operator)
    for message in messages:
        warn(message)
    if len(fits[0].active) or messages:
        logger.info(f"    Found {len(fits[0].active)} source(s)")
    else:
        logger.info("    Found no sources: the data are consistent with noise")


def _check_fixed_count(count: int, runs: Sequence[RunData], settings: Settings) -> None:
    """Raise ValueError unless the data and settings admit ``count`` fixed sources."""
    if count > (settings.n_sources or count):
        raise ValueError(
            f"n_sources ({settings.n_sources}) includes the {count} fixed_sources. "
            f"Pass at least {count}."
        )
    if count > (rank := min(run.dictionary.n_rows for run in runs)):
        raise ValueError(
            f"fixed_sources has {count} positions, but the data have rank {rank}. "
            "Pass fewer, or use spatial_prior."
        )
    if count and not all(run.data.any() for run in runs):
        raise ValueError("The data are zero, so fixed_sources cannot be fitted.")


def make_run_data(
    model: PreparedForward, fit_params: FitParams
) -> tuple[RunData, Settings]:
    """Return the solver's input and settings for a fit."""
    evokeds, window = fit_params.evokeds, fit_params.window
    data = whiten_data(model.sensors, evokeds, window)
    _warn_if_dependent(data)
    settings = check_settings(*data.shape[1:], **fit_params.settings)
    band = max(get_passband_fraction(evoked.info) for evoked in evokeds)
    recording = make_recording(
        model.sensors,
        evokeds,
        window,
        fit_params.null_averages,
        fit_params.has_diagonal_cov,
        describe_cov_samples(
            model.sensors,
            evokeds,
            window,
            fit_params.cov_shrinkage,
            fit_params.n_cov_samples,
            [averages is not None for averages in fit_params.null_averages],
        ),
    )
    return RunData(model.dictionary, data, band, recording), settings


def assemble_inverse(
    model: PreparedForward,
    fit_params: FitParams,
    settings: Settings,
    data: Array,
    fit: Fit,
    columns: Array | None = None,
) -> SmoothSBLInverse:
    """Return the inverse of the solver's ``fit`` to the whitened ``data``.

    ``columns`` is the unwhitened gain of the fit, if not that of its vertices.
    """
    if columns is None:
        columns = model.gain.get_unwhitened_columns(fit.active)
    evokeds, window = fit_params.evokeds, fit_params.window
    sensors, first = model.sensors, evokeds[0]
    active, operator = model.sources.pick(fit.active), fit.operator
    coef = operator.smooth(operator.projection @ data)
    moments = active.compute_moments(coef)
    axes = compute_principal_orientations(
        np.concatenate(moments, axis=-1), active.normals
    )
    nave = float(np.mean([evoked.nave for evoked in evokeds]))
    forward_error = settings.forward_error
    if forward_error is None:
        forward_error = model.gain.error_std
    inverse = SmoothSBLInverse(
        # Single precision halves the file; estimates go through the exact kernel.
        sensors=replace(
            sensors.record_fitted_data(evokeds),
            whitener=sensors.whitener.astype(np.float32),
        ),
        sources=active,
        filter=operator,
        kernel=operator.projection @ sensors.whitener,
        gain_unwhitened=sensors.apply_projection(columns),
        orientations=active.normals if active.n_orient == 1 else axes,
        gamma=fit.gamma / nave,
        nave=nave,
        sfreq=float(first.info["sfreq"]),
        times=first.times[window],
        envelope=fit.envelope,
        evidence_added=fit.evidence_added,
        log_evidence=float(fit.log_evidence),
        converged=bool(fit.converged),
        history=_align_history(fit.history),
        peak_powers=compute_fit_peak_power(sensors, operator, evokeds),
        has_learned_hyperparameters=not settings.is_paper_model,
        forward_error=0.0 if settings.is_paper_model else forward_error,
        sensitivity=fit._sensitivity,
        record=_complete_record(fit_params, settings),
        search_whitener=None,
        log_spatial_prior=fit_params.log_prior,
        projected_data=project_onto_time_courses(fit, data, coef),
        gain_jacobian=compute_gain_jacobian(
            model.gain, model.sources, fit.active, operator.directions
        ),
    )
    if sensors.artifacts.has_offsets:
        return cancel_offsets(inverse, sensors.whitener, evokeds)
    return inverse


def _complete_record(fit_params: FitParams, settings: Settings) -> FitRecord:
    """Return the fit's record, with its validated settings."""
    symmetric = fit_params.symmetric
    return fit_params.record._replace(
        n_sources=settings.n_sources,
        has_outside_sources=_needs_outside_sources(settings, fit_params),
        has_diagonal_cov=fit_params.has_diagonal_cov,
        naves=tuple(float(evoked.nave) for evoked in fit_params.evokeds),
        has_trials=all(item is not None for item in fit_params.null_averages),
        has_given_prior=settings.prior is not None,
        noise_precision=settings.noise_precision,
        source_cost=settings.source_cost,
        forward_error=settings.forward_error,
        symmetric=symmetric if isinstance(symmetric, str) else bool(symmetric),
        fixed_indices=tuple(fit_params.fixed.tolist()),
    )


def _align_history(history: tuple[Move, ...]) -> tuple[Move, ...]:
    """Offset the search's log evidence, of a few components, to end at the fit's."""
    *moves, last = history
    offset = last.log_evidence - moves[-1].log_evidence
    return (*(m._replace(log_evidence=m.log_evidence + offset) for m in moves), last)


def _warn_if_dependent(data: Array) -> None:
    """Warn if a condition is a combination of the others, as A - B is of A and B."""
    if len(data) < 3:
        return
    flat = data.reshape(len(data), -1)
    flat = flat[flat.any(axis=1)]
    gram = flat @ flat.T
    norms = np.sqrt(gram.diagonal())
    power = np.linalg.eigvalsh(gram / norms / norms[:, None])
    if 3 <= len(flat) <= flat.shape[1] and power[0] < 1e-9:
        warn(
            "One condition in evoked is a linear combination of the others, such as "
            "a difference wave, so its noise counts twice. Fit the original "
            "conditions, and apply the inverse to their difference."
        )


def compute_principal_orientations(moments: Array, normals: Array) -> Array:
    """Return the unit directions of greatest power of (n, 3, n_times).

    Each is on the side of its normal or, where that is zero, of its largest peak.
    """
    axes = np.linalg.eigh(moments @ moments.transpose(0, 2, 1))[1][:, :, -1]
    time_courses = np.einsum("sa,sat->st", axes, moments)
    peak = time_courses.max(axis=1) + time_courses.min(axis=1)
    outward = np.einsum("sa,sa->s", axes, normals)
    return axes * np.copysign(1, np.where(outward != 0, outward, peak))[:, None]
