"""The error variance of the filter's output at each sample."""

from collections.abc import Iterator

import numpy as np
from scipy.fft import fft, idct

from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver._filter import SourceFilter


def compute_filter_covariance(
    source_filter: SourceFilter, n_times: int, noise_ratio: float
) -> Array:
    """Return each source's error covariance, (n_sources, n_orient, n_orient, n_times).

    ``noise_ratio`` is the noise variance of the data divided by that of the fit. At 1,
    the result is the diagonal blocks of the posterior covariance Σ.
    """
    basis = source_filter.get_basis(n_times)
    snr = np.outer(source_filter.singular**2, basis.eigenvalues)
    variance = basis.eigenvalues * (1 + noise_ratio * snr) / (1 + snr) ** 2
    if basis.rotation is not None:
        basis_vectors = idct(
            basis.synthesize(np.eye(len(basis.std))), n=n_times, norm="ortho"
        )
        variance = variance @ basis_vectors**2
    else:  # a squared cosine is a constant plus a cosine of twice the frequency
        variance = variance * basis.std**2
        cosine_terms = fft(variance, 2 * n_times).real[:, 1::2]
        variance = (cosine_terms + variance[:, 1:].sum(axis=1, keepdims=True)) / n_times
    mixing = source_filter.mixing.reshape(
        *source_filter.directions.shape, len(variance)
    )
    return (mixing[:, :, None] * mixing[:, None]) @ variance


def iter_leakage(
    source_filter: SourceFilter,
    gain_errors: Array,
    time_courses: Array,
    exclude_own: bool = False,
) -> Iterator[Array]:
    """Yield the filter's output, (n_columns, n_times), for each gain error.

    ``gain_errors``, (n, n_sources, n_reduced), multiply the ``time_courses``. With
    ``exclude_own``, a source's output omits the error of its own gain column.
    """
    filtered = np.repeat(time_courses[:, None], gain_errors.shape[2], axis=1)
    source_filter.denoise(filtered)
    mixing = source_filter.mixing.reshape(*source_filter.directions.shape, -1)
    for gain_error in gain_errors:
        leakage = mixing @ np.einsum("kr,krt->rt", gain_error, filtered)
        if exclude_own:
            leakage -= (mixing * gain_error[:, None]) @ filtered
        yield np.concatenate(leakage)
