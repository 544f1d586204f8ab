"""Distribution of independent fits over the workers of any joblib backend."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def run_batches(
    function: Callable[[Any], list[T]],
    items: Sequence[Any],
    n_jobs: int | None,
    prefer: str | None = None,
) -> list[T]:
    """Call ``function`` on one slice of ``items`` per worker, and join the results."""
    import joblib

    n_batches = min(joblib.effective_n_jobs(n_jobs), len(items))
    bounds = np.linspace(0, len(items), n_batches + 1).astype(int)
    # The inputs are bound to the task, because joblib would scatter its arguments,
    # and Dask cannot rerun a task whose scattered data were on a worker that died.
    tasks = [partial(function, items[start:stop]) for start, stop in pairwise(bounds)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph", UserWarning)
        batches = joblib.Parallel(
            n_jobs, batch_size=1, pre_dispatch="all", prefer=prefer
        )(joblib.delayed(task)() for task in tasks)
    return [result for batch in batches for result in batch]
