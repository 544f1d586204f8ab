"""The solver's public interface, on plain arrays."""

import warnings
from collections.abc import Callable
from dataclasses import replace

from .._utils.typing import Array
from .._utils.validation import check_array, check_count, check_number
from ..priors import Prior
from ._dictionary import ArrayGain, Dictionary
from ._fit import RunData, describe_shortfalls, solve_runs
from ._result import Fit, Move
from ._settings import check_settings


def smooth_sbl(
    gain: Array,
    data: Array,
    *,
    n_orient: int = 1,
    prior: Prior | Array | str = "auto",
    noise_precision: float | str = "auto",
    source_cost: float | str = "auto",
    n_sources: int | None = None,
    band: float = 1.0,
    progress: Callable[[Move], None] | None = None,
) -> Fit:
    """Find a few smooth rows W such that ``data`` is ``gain @ W`` plus noise.

    With ``prior``, ``noise_precision`` and ``source_cost`` all given, this is the
    model of Luessi et al. (2013). Each can be left to the data on its own.

    Parameters
    ----------
    gain : array, shape (n_rows, n_columns)
        Φ, with the columns of a source adjacent.
    data : array, shape ([n_conditions,] n_rows, n_times)
        Y. Conditions share the sources, their variances, the prior and the noise.
    n_orient : int
        The number of columns of each source.
    prior : "auto" | Prior | array, shape (n_times, n_times)
        P, the covariance of a time course: one of :mod:`mne_smoothsbl.priors` or
        any positive semi-definite array. "auto" learns it, and with it the
        direction of each source.
    noise_precision : "auto" | float
        β, the inverse variance of white noise. "auto" learns the noise level at
        each frequency.
    source_cost : "auto" | float
        The log evidence that a source must add. 0 is the paper's algorithm.
    n_sources : int | None
        This many sources, instead of ``source_cost``.
    band : float
        The fraction of the spectrum that a low-pass filter has left. The rest is
        dropped if the noise is learned.
    progress : callable | None
        Called with each move.

    Returns
    -------
    fit : Fit
        The sources, their posterior and the evidence.

    See Also
    --------
    mne_smoothsbl.make_smooth_sbl_inverse

    References
    ----------
    Luessi, Babacan, Molina and Katsaggelos (2013). Bayesian simultaneous sparse
    approximation with smooth signals. IEEE Transactions on Signal Processing.

    Examples
    --------
    >>> fit = smooth_sbl(gain, data)  # doctest: +SKIP
    >>> fit.active, fit.coef[fit.active]  # doctest: +SKIP
    """
    matrix, n_orient = (
        check_array(gain, "gain", (2,)),
        check_count(n_orient, "n_orient"),
    )
    if matrix.shape[1] % n_orient:
        raise ValueError(
            f"n_orient ({n_orient}) must divide the number of columns of gain "
            f"({matrix.shape[1]})."
        )
    data = check_array(data, "data", (2, 3)).astype(float, copy=False)
    if data.shape[-2] != len(matrix):
        raise ValueError(
            f"data has {data.shape[-2]} rows but gain has {len(matrix)}. Both need "
            "one row for each sensor."
        )
    band = check_number(band, "band", high=1, above=True)
    settings = check_settings(
        *data.shape[-2:],
        prior=prior,
        noise_precision=noise_precision,
        source_cost=source_cost,
        n_sources=n_sources,
    )
    run = RunData(Dictionary(ArrayGain(matrix, n_orient), n_orient), data, band)
    (fit,) = solve_runs([run], settings, progress=progress)
    for message in describe_shortfalls(fit, settings):
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return replace(fit, _warm_start=None)  # which refers to a copy of the gain
