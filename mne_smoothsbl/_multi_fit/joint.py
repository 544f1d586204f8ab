"""One search for the sources of several recordings."""

from __future__ import annotations

from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._inverse.make import (
    FitParams,
    PreparedForward,
    assemble_inverse,
    calibrate_eeg_gain,
    compute_principal_orientations,
    extend_run,
    make_run_data,
    prepare_forward,
    report_fits,
    search_sources,
)
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._multi_fit.jobs import Job, emit_warnings, iter_jobs, label_errors
from mne_smoothsbl._multi_fit.parallel import run_batches
from mne_smoothsbl._utils.threading import limit_blas_threads
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver._dictionary import Dictionary, ReducedGain
from mne_smoothsbl.solver._fit import RunData
from mne_smoothsbl.solver._settings import Settings

MAX_RECORDINGS = 500  # subjects or runs; the search keeps all their gains in memory
POSITION_TOL = 1e-4  # meters between two forwards' positions of a vertex, in the MRI


class JointFit(NamedTuple):
    """One recording's result."""

    inverse: SmoothSBLInverse
    common_orientations: Array  # of all recordings, in this one's head frame


class JointInput(NamedTuple):
    """The input of a joint search, with one item per recording in each list."""

    models: list[PreparedForward]
    params: list[FitParams]
    runs: list[RunData]
    settings: Settings
    rotations: list[Array]  # from the recording's head frame to that of the first


def make_joint_jobs(arguments: dict[str, Any], params: dict[str, Any]) -> list[Job]:
    """Return the jobs of ``iter_jobs``, without location priors; raise if none."""
    params = params | dict(spatial_prior=None, fixed_sources=None)
    name, recordings = next(iter(arguments.items()))
    if isinstance(recordings, list | tuple):
        _check_count(len(recordings), name)
    jobs = list(islice(iter_jobs(arguments, params), MAX_RECORDINGS + 1))
    _check_count(len(jobs), name)
    for job in jobs[1:]:
        if job.sources.n_orient != jobs[0].sources.n_orient:
            raise ValueError(
                f"Only one of forwards[{job.input_index}] and forwards[0] has fixed "
                "orientations. Pass loose=0, or convert all forwards identically."
            )
    if len(jobs) > 1:
        joint_fit = (name, len(jobs))
        for index, job in enumerate(jobs):
            record = job.fit_params.record._replace(joint_fit=joint_fit)
            jobs[index] = job._replace(
                fit_params=job.fit_params._replace(record=record)
            )
    return jobs


def _check_count(count: int, name: str) -> None:
    if not count:
        raise ValueError(f"{name} is empty. Pass at least one Evoked or Epochs.")
    if count > MAX_RECORDINGS:
        raise ValueError(
            f"{name} has more than {MAX_RECORDINGS} items, the limit of a joint fit. "
            "Fit a subset, and pass one of its inverses to fit_many as fixed_sources."
        )


@limit_blas_threads
def prepare_joint_fit(
    jobs: list[Job],
    log_prior: Array | None,
    fixed: Array,
    n_jobs: int | None,
    *,
    has_one_head: bool,
) -> JointInput:
    """Whiten the data and the gains of jobs whose sources correspond."""
    is_restricted = any(job.fit_params.is_restricted for job in jobs)
    params = [
        job.fit_params._replace(
            log_prior=log_prior, fixed=fixed, is_restricted=is_restricted
        )
        for job in jobs
    ]
    models = [prepare_forward(job.gain, job.sensors, job.sources) for job in jobs]
    rotations = [_compute_head_rotation(job.sources, jobs[0].sources) for job in jobs]
    runs = []
    for index, job in enumerate(jobs):
        with label_errors(job.name) as messages:
            run, settings = make_run_data(models[index], params[index])
            if not run.data.any():
                raise ValueError("The data are zero in the fitted window. Omit them.")
        emit_warnings(messages, job.name)
        frames = rotations[index].astype(np.float32) @ job.sources.frames
        runs.append(run._replace(frames=frames))
    # The runs of one subject have one head, and so one scale of the EEG gain.
    step = len(runs) if has_one_head else 1
    for start in range(0, len(runs), step):
        head = slice(start, start + step)
        models[head], runs[head] = calibrate_eeg_gain(
            models[head], runs[head], settings
        )
    for index, model in enumerate(models):
        runs[index] = extend_run(model, runs[index], settings, params[index], runs[0])
    name = "full_gain" if settings.is_paper_model else "pca_gain"
    dictionaries = [run.dictionary for run in runs]
    gains = run_batches(partial(_reduce_gains, name), dictionaries, n_jobs, "threads")
    for dictionary, gain in zip(dictionaries, gains, strict=True):
        setattr(dictionary, name, gain)  # a worker process fills only its own cache
    return JointInput(models, params, runs, settings, rotations)


def _reduce_gains(name: str, dictionaries: list[Dictionary]) -> list[ReducedGain]:
    return [getattr(dictionary, name) for dictionary in dictionaries]


@limit_blas_threads
def fit_jointly(joint_input: JointInput) -> list[JointFit]:
    """Fit recordings that share their sources' vertices and orientations."""
    models, params, runs, settings, rotations = joint_input
    fits = search_sources(runs, settings, models[0].sources, params[0])
    report_fits(runs, fits, settings)

    inverses, moments = [], []
    for index, (run, fit) in enumerate(zip(runs, fits, strict=True)):
        inverse = assemble_inverse(
            models[index], params[index], settings, run.data, fit
        )
        coef = fit.operator.smooth(fit.operator.projection @ run.data)
        moments += list(rotations[index] @ inverse.sources.compute_moments(coef))
        inverses.append(inverse)
    orientations = compute_principal_orientations(
        np.concatenate(moments, axis=-1), inverses[0].sources.normals
    )
    return [
        JointFit(inverse, orientations @ rotation)
        for inverse, rotation in zip(inverses, rotations, strict=True)
    ]


def _compute_head_rotation(sources: Sources, reference: Sources) -> Array:
    """Return the rotation between the head frames of two sessions with one MRI."""
    if sources.subject != reference.subject or np.array_equal(
        sources.mri_head_t, reference.mri_head_t
    ):
        return np.eye(3)
    return reference.mri_head_t[:3, :3] @ sources.mri_head_t[:3, :3].T
