"""One set of sources for several subjects."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import mne
import numpy as np
from mne.utils import logger, verbose

from mne_smoothsbl._inverse.location_prior import compute_log_prior, find_fixed_sources
from mne_smoothsbl._inverse.make import assemble_inverse, report_fits, search_sources
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._multi_fit.correspondence import restrict_to_shared_sources
from mne_smoothsbl._multi_fit.group_model.background import whiten_background
from mne_smoothsbl._multi_fit.group_model.search import (
    SubjectFit,
    solve_group,
    transform_columns,
)
from mne_smoothsbl._multi_fit.group_model.subjects import get_common_times
from mne_smoothsbl._multi_fit.jobs import Job, check_n_jobs
from mne_smoothsbl._multi_fit.joint import (
    JointInput,
    fit_jointly,
    make_joint_jobs,
    prepare_joint_fit,
)
from mne_smoothsbl._utils.linalg import normalize_rows
from mne_smoothsbl._utils.threading import limit_blas_threads
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import Condition

MIN_OVERLAP = 0.5  # of the subjects' windows, as a fraction of the shortest


@verbose
def fit_group(
    subjects: Iterable[Condition | Sequence[Condition]],
    forwards: mne.Forward | Sequence[mne.Forward],
    noise_covs: mne.Covariance | Sequence[mne.Covariance | None] | None = None,
    *,
    n_jobs: int | None = None,
    verbose: bool | str | int | None = None,
    **params: Any,
) -> list[SmoothSBLInverse]:
    """Find the sources that several subjects share.

    Each subject has its own head model, channels and noise, and inside its operator its
    own orientation and displacement of each source. A test of a difference between
    conditions then needs only a few time courses; see :ref:`group-fit`.

    Parameters
    ----------
    subjects : list of mne.Evoked | list of mne.Epochs | list of list
        Each subject's response, or its list of conditions. At most 500 subjects.
    forwards : mne.Forward | list of mne.Forward
        One forward for all, or one for each subject, on one template's source space or
        on :func:`mne.morph_source_spaces` of it.
    noise_covs : mne.Covariance | list | None
        The noise covariance of single trials, or one for each subject. None, also in a
        list, estimates it from that subject's trials or baseline.
    n_jobs : int | None
        The number of threads that whiten the subjects' gains; -1 is one for each core.
        :class:`joblib.parallel_config` selects another backend, such as Dask. The
        search is sequential.
    %(verbose)s
    **params : dict
        Any options of :func:`make_smooth_sbl_inverse`. ``ica`` may be a list with one
        item for each subject. Labels, weights and positions refer to the first forward.

    Returns
    -------
    inverses : list of SmoothSBLInverse
        One for each subject, all with the same vertices, and with consistent signs for
        ``pick_ori="max-power"``. The signs are fitted to the mean of the conditions,
        so a test of that mean against zero is circular.

    See Also
    --------
    fit_runs : Several runs of one subject.
    fit_many : Independent fits.

    Examples
    --------
    >>> inverses = fit_group([[a_1, b_1], [a_2, b_2]], forward)
    >>> stc_a, stc_b = apply([a_1, b_1], inverses[0], pick_ori="max-power")
    """
    check_n_jobs(n_jobs)
    logger.info("Making smooth SBL inverses for a group")
    arguments = dict(subjects=subjects, forwards=forwards, noise_covs=noise_covs)
    jobs = make_joint_jobs(arguments, params)
    _check_times(jobs)
    log_prior = compute_log_prior(params.get("spatial_prior"), jobs[0].sources)
    is_renumbered = [False] * len(jobs)
    if not isinstance(forwards, mne.Forward):
        restricted, shared = restrict_to_shared_sources(jobs, forwards)
        is_renumbered = [
            new is not old and old.sources.subject != jobs[0].sources.subject
            for new, old in zip(restricted, jobs, strict=True)
        ]
        jobs, log_prior = restricted, None if log_prior is None else log_prior[shared]
    fixed = find_fixed_sources(params.get("fixed_sources"), jobs[0].sources)
    jobs = whiten_background(jobs)
    joint_input = prepare_joint_fit(jobs, log_prior, fixed, n_jobs, has_one_head=False)
    if len(jobs) == 1 or joint_input.settings.is_paper_model:
        inverses = [_orient_like(*fit) for fit in fit_jointly(joint_input)]
    else:
        inverses = _fit_subjects(joint_input)
    first = inverses[0].sources
    # The vertex numbers are the first subject's, so its anatomy applies.
    for index in np.flatnonzero(is_renumbered):
        sources = replace(
            inverses[index].sources,
            subject=first.subject,
            positions=first.positions,
            mri_head_t=first.mri_head_t,
        )
        inverses[index] = replace(inverses[index], sources=sources)
    return inverses


def _check_times(jobs: list[Job]) -> None:
    """Raise ValueError unless the subjects' windows mostly overlap."""
    times = [job.fit_params.evokeds[0].times[job.fit_params.window] for job in jobs]
    first = min(range(len(jobs)), key=lambda index: times[index][-1])
    last = max(range(len(jobs)), key=lambda index: times[index][0])
    overlap = times[first][-1] - times[last][0]
    if overlap < MIN_OVERLAP * min(map(np.ptp, times)) or not len(
        get_common_times(times)
    ):
        raise ValueError(
            f"The window of {jobs[first].name} ends at {times[first][-1]:.4g} s, and "
            f"that of {jobs[last].name} starts at {times[last][0]:.4g} s. Time 0 must "
            "be the same event in all subjects: use Evoked.shift_time."
        )


def _orient_like(inverse: SmoothSBLInverse, reference: Array) -> SmoothSBLInverse:
    """Return the inverse with its free orientations on the side of ``reference``."""
    if inverse.sources.n_orient == 1:
        return inverse
    signs = np.copysign(1, np.vecdot(inverse.orientations, reference))
    return replace(inverse, orientations=inverse.orientations * signs[:, None])


@limit_blas_threads
def _fit_subjects(joint_input: JointInput) -> list[SmoothSBLInverse]:
    """Return inverses with each subject's own vertices and orientations inside."""
    models, params, runs, settings, _ = joint_input
    times = [item.evokeds[0].times[item.window] for item in params]
    naves = [np.array([e.nave for e in item.evokeds], float) for item in params]
    solver = partial(
        solve_group, times=times, naves=naves, n_inside=len(models[0].sources.indices)
    )
    fits = search_sources(runs, settings, models[0].sources, params[0], solver)
    report_fits(runs, fits, settings)

    inverses, orientations = [], []
    for model, item, run, fit in zip(models, params, runs, fits, strict=True):
        assert isinstance(fit, SubjectFit)
        # The sources outside a restricted forward are last, and not in ``active``.
        vertices, transforms, axes = (
            values[: len(fit.active)]
            for values in (fit.vertices, fit.transforms, fit.axes)
        )
        columns = transform_columns(
            model.gain.get_unwhitened_columns(vertices), transforms
        )
        inverse = assemble_inverse(model, item, settings, run.data, fit, columns)
        inverses.append(inverse)
        moments = np.vecdot(inverse.sources.frames, axes[:, None])
        orientations.append(normalize_rows(moments))
    # On a surface, the subjects' mean orientation is outward.
    outward = np.vecdot(orientations, [item.sources.normals for item in inverses])
    outward *= np.maximum([item.evidence_added for item in inverses], 1)
    signs = np.where(outward.sum(axis=0) < 0, -1, 1)[:, None]
    if models[0].sources.n_orient == 1:
        return inverses
    return [
        replace(inverse, orientations=signs * item)
        for inverse, item in zip(inverses, orientations, strict=True)
    ]
