"""Many independent fits, on any of joblib's backends."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import mne
from mne.utils import logger, verbose

from mne_smoothsbl._inverse.make import (
    fit_inverse,
    prepare_forward,
)
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._multi_fit.jobs import (
    Job,
    check_n_jobs,
    emit_warnings,
    iter_jobs,
    label_errors,
)
from mne_smoothsbl._multi_fit.parallel import run_batches
from mne_smoothsbl._utils.validation import Condition


@verbose
def fit_many(
    evokeds: Iterable[Condition | Sequence[Condition]],
    forward: mne.Forward | Sequence[mne.Forward],
    noise_cov: mne.Covariance | Sequence[mne.Covariance | None] | None = None,
    *,
    n_jobs: int | None = None,
    verbose: bool | str | int | None = None,
    **params: Any,
) -> list[SmoothSBLInverse]:
    """Fit an independent inverse to each of many responses.

    The results are those of separate calls to :func:`make_smooth_sbl_inverse`, but
    responses with the same forward object and whitener share the work on the gain.
    All the data are checked before any fit, and an error or a warning names its
    response.

    Parameters
    ----------
    evokeds : iterable of mne.Evoked | iterable of mne.Epochs
        The responses. An item may itself be a list of conditions to fit together.
    forward : mne.Forward | list of mne.Forward
        The forward solution, or one for each response.
    noise_cov : mne.Covariance | list | None
        The noise covariance of single trials, or one for each response. None, also
        in a list, estimates it from that response's trials or baseline.
    n_jobs : int | None
        The number of processes; -1 is one for each core. None is 1, unless
        :class:`joblib.parallel_config` selects another backend, as for a Dask cluster.
    %(verbose)s
    **params : dict
        Any options of :func:`make_smooth_sbl_inverse`. ``ica`` may be a list with one
        item for each response.

    Returns
    -------
    inverses : list of SmoothSBLInverse
        In the order of ``evokeds``.

    See Also
    --------
    make_smooth_sbl_inverse

    Examples
    --------
    >>> inverses = fit_many(epochs.iter_evoked(), forward, noise_cov, n_jobs=4)
    >>> inverses = fit_many([epochs_1, epochs_2], [forward_1, forward_2])
    """
    check_n_jobs(n_jobs)
    names: list[str] = []
    groups: dict[tuple[int, bytes], list[Job]] = {}
    arguments = dict(evokeds=evokeds, forward=forward, noise_cov=noise_cov)
    for job in iter_jobs(arguments, params):
        names.append(job.name)
        group = groups.setdefault((id(job.sources), pickle.dumps(job.sensors)), [])
        # One copy of the sensors for each group.
        group.append(job._replace(sensors=group[0].sensors) if group else job)

    jobs = [job for group in groups.values() for job in group]
    log_level = max(logger.getEffectiveLevel(), logging.WARNING)
    batches = run_batches(partial(_fit_batch, log_level=log_level), jobs, n_jobs)
    results = {input_index: result for input_index, *result in batches}
    inverses = []
    for input_index, name in enumerate(names):
        inverse, messages = results[input_index]
        logger.info(f"    Found {inverse.n_sources} source(s) in {name}")
        emit_warnings(messages, name)
        inverses.append(inverse)
    return inverses


def _fit_batch(jobs: list[Job], log_level: int) -> list[tuple[Any, ...]]:
    """Return each job's input index, inverse and warnings."""
    results = []
    # By identity: groups with different forwards can have equal sensors.
    for _, grouped in groupby(jobs, lambda job: id(job.sensors)):
        group = list(grouped)
        first = group[0]
        prepared_forward = prepare_forward(first.gain, first.sensors, first.sources)
        for job in group:
            with label_errors(job.name) as messages, mne.use_log_level(log_level):
                inverse = fit_inverse(prepared_forward, job.fit_params)
            results.append((job.input_index, inverse, messages))
    return results
