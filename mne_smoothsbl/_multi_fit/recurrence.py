"""Which sources of a fit recur in its refits, and with which peaks."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import mne
import numpy as np
from mne.utils import logger
from scipy.spatial.distance import cdist

from mne_smoothsbl._multi_fit.parallel import run_batches
from mne_smoothsbl._multi_fit.resampling import Refit, Resampler
from mne_smoothsbl._utils.linalg import normalize_rows
from mne_smoothsbl._utils.threading import limit_blas_threads
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver._warm_start import WarmStart

MATCH_DISTANCE = 0.02  # meters between a source and its recurrence in a refit
# A source of stability 0.9 recurs in this many refits with a probability under 5%.
N_PILOT_REFITS = 29


class Reference(NamedTuple):
    """The sources of the original fit, with which each refit is compared."""

    positions: Array
    time_courses: Array  # (n_conditions, n_sources, n_times), signed
    times: Array

    def find_matches(self, refit: Refit) -> Array:
        """Mark each pair of a source and one of ``refit`` within MATCH_DISTANCE."""
        return cdist(self.positions, refit.positions) <= MATCH_DISTANCE

    def is_reproduced(self, refit: Refit) -> bool:
        """Return True if every source recurs in ``refit``."""
        return bool(self.find_matches(refit).any(axis=1).all())

    def measure_peaks(self, refit: Refit) -> tuple[Array, Array]:
        """Return which sources recur, and (2, n_conditions, n_sources): their peaks.

        The first row has the latencies, and the second the signed moments.
        """
        is_match = self.find_matches(refit)
        peaks = np.full((2, *self.time_courses.shape[:2]), np.nan)
        distances = cdist(self.positions, refit.positions)
        for source in np.flatnonzero(is_match.any(axis=1)):
            # Fragments of one source are summed, but not a neighboring source's.
            is_own = is_match[source] & (distances.argmin(axis=0) == source)
            is_own[distances[source].argmin()] |= not is_own.any()
            moment = refit.moments[:, is_own].sum(axis=1)
            # The orientation and sign that agree best with the original time course.
            axis = np.einsum("cat,ct->a", moment, self.time_courses[:, source])
            values = normalize_rows(axis / (np.abs(axis).max() or 1)) @ moment
            indices = np.abs(values).argmax(axis=1)
            peaks[0, :, source] = self.times[indices]
            peaks[1, :, source] = values[np.arange(len(values)), indices]
        return np.asarray(is_match.any(axis=1)), peaks


def refit_resamples(
    resampler: Resampler,
    reference: Reference,
    seeds: Sequence[np.random.SeedSequence],
    n_jobs: int | None,
) -> tuple[Array, Array]:
    """Return the results of ``Reference.measure_peaks``, stacked over ``seeds``.

    A warm start stays in the original fit's local optimum, which would overstate the
    stability. So it is used only if every source recurs in the pilot's full searches.
    """
    log_level = max(logger.getEffectiveLevel(), logging.WARNING)
    refit_batch = partial(_refit_batch, resampler, reference, log_level)
    results = run_batches(partial(refit_batch, None), seeds[:N_PILOT_REFITS], n_jobs)
    if remaining_seeds := seeds[N_PILOT_REFITS:]:
        warm_start = None
        if resampler.supports_warm_start and all(item[0].all() for item in results):
            warm_start = resampler.refit(resampler.run).warm_start
        results += run_batches(
            partial(refit_batch, warm_start), remaining_seeds, n_jobs
        )
    is_matched, peaks = map(np.array, zip(*results, strict=True))
    return is_matched, peaks


@limit_blas_threads
def _refit_batch(
    resampler: Resampler,
    reference: Reference,
    log_level: int,
    warm_start: WarmStart | None,
    seeds: Sequence[np.random.SeedSequence],
) -> list[tuple[Array, Array]]:
    results = []
    with mne.use_log_level(log_level):
        for seed in seeds:
            run = resampler.draw_run(seed)
            refit = resampler.refit(run, warm_start)
            if warm_start is not None and not reference.is_reproduced(refit):
                refit = resampler.refit(run)
            results.append(reference.measure_peaks(refit))
    return results
