"""One set of sources for several runs of one subject."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import mne
import numpy as np
from mne.utils import logger, verbose

from mne_smoothsbl._forward.anatomy import compute_mri_positions
from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._inverse.location_prior import compute_log_prior, find_fixed_sources
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._multi_fit.jobs import (
    Job,
    check_n_jobs,
)
from mne_smoothsbl._multi_fit.joint import (
    POSITION_TOL,
    fit_jointly,
    make_joint_jobs,
    prepare_joint_fit,
)
from mne_smoothsbl._utils.validation import Condition


@verbose
def fit_runs(
    runs: Iterable[Condition | Sequence[Condition]],
    forwards: mne.Forward | Sequence[mne.Forward],
    noise_covs: mne.Covariance | Sequence[mne.Covariance | None] | None = None,
    *,
    n_jobs: int | None = None,
    verbose: bool | str | int | None = None,
    **params: Any,
) -> list[SmoothSBLInverse]:
    """Find the sources that several runs of one subject share.

    One search maximizes the sum of the runs' log evidences. Each run has its own head
    position, bad channels, projectors and noise. The operators shrink a source equally
    in all runs, so its amplitudes can be compared between them.

    Parameters
    ----------
    runs : list of mne.Evoked | list of mne.Epochs
        The runs, at most 500. An item may itself be a list of conditions.
    forwards : mne.Forward | list of mne.Forward
        The forward solution of each run, all on one source space, or one for all.
    noise_covs : mne.Covariance | list | None
        The noise covariance of single trials, or one for each run. None, also in a
        list, estimates it from that run's trials or baseline.
    n_jobs : int | None
        The number of threads that whiten the runs' gains; -1 is one for each core.
        :class:`joblib.parallel_config` selects another backend, such as Dask. The
        search is sequential.
    %(verbose)s
    **params : dict
        Any options of :func:`make_smooth_sbl_inverse`. ``ica`` may be a list with one
        item for each run. Positions are in the head frame of the first run.

    Returns
    -------
    inverses : list of SmoothSBLInverse
        One for each run, all with the same vertices and orientations.

    See Also
    --------
    fit_many : Independent fits.
    make_smooth_sbl_inverse : Several conditions of one run.

    Examples
    --------
    >>> inverses = fit_runs([pre, post], [forward_pre, forward_post])
    >>> stc_pre, stc_post = map(apply, [pre, post], inverses)
    """
    check_n_jobs(n_jobs)
    logger.info("Making smooth SBL inverses with shared sources")
    arguments = dict(runs=runs, forwards=forwards, noise_covs=noise_covs)
    jobs = make_joint_jobs(arguments, params)
    sources = jobs[0].sources
    for job in jobs[1:]:
        _check_same_sources(job, sources)
    log_prior = compute_log_prior(params.get("spatial_prior"), sources)
    fixed = find_fixed_sources(params.get("fixed_sources"), sources)
    fits = fit_jointly(
        prepare_joint_fit(jobs, log_prior, fixed, n_jobs, has_one_head=True)
    )
    if sources.n_orient == 1:
        return [fit.inverse for fit in fits]
    return [replace(inverse, orientations=common) for inverse, common in fits]


def _check_same_sources(job: Job, expected: Sources) -> None:
    """Raise ValueError unless the job has the sources of the first."""
    actual, name = job.sources, f"forwards[{job.input_index}]"
    counts = [list(map(len, item.all_vertices)) for item in (actual, expected)]
    if (
        counts[0] != counts[1]
        or not all(map(np.array_equal, actual.all_vertices, expected.all_vertices))
        or np.abs(compute_mri_positions(actual) - compute_mri_positions(expected)).max()
        > POSITION_TOL
    ):
        raise ValueError(
            f"{name} has another source space (subject {actual.subject!r}, vertex "
            f"counts {counts[0]}) than forwards[0] (subject {expected.subject!r}, "
            f"vertex counts {counts[1]}). Use the same src, bem and mindist for all."
        )
