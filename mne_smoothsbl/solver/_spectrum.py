"""Spectra over the components of the orthonormal DCT-II."""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import uniform_filter1d

from .._utils.linalg import iter_blocks
from .._utils.typing import Array
from ._priors import ENVELOPE_WIDTH

MIN_SAMPLES = 16  # below this, a window shows neither leakage nor a baseline
VARIANCE_FLOOR = 1e-10  # of the data's mean power


class Spectrum(NamedTuple):
    """The data over the DCT components of their band."""

    coef: Array  # (n_rows, n_conditions, n_band)
    valid: Array  # (n_band,): False for components that preprocessing has distorted
    n_times: int


def compute_spectrum(data: Array, band: float, *, is_recording: bool) -> Spectrum:
    """Transform (n_conditions, n_rows, n_times), which is overwritten.

    A recording may exceed ``band``.
    """
    data, n_times = data.swapaxes(0, 1), data.shape[-1]
    rows = data.reshape(-1, n_times)
    tapered_power = _compute_tapered_power(rows)
    is_corrected = n_times >= MIN_SAMPLES and _is_baseline_corrected(rows)
    n_band = count_band_components(band, n_times)
    if is_recording:
        n_band = _extend_band(n_band, tapered_power)
    coef = dct(data, norm="ortho", overwrite_x=True)[..., :n_band]
    valid = _find_valid_components(compute_power(coef), tapered_power)
    # After baseline correction, the constant component repeats the slow noise, as if
    # from a response.
    valid[0] = not is_corrected
    return Spectrum(coef, valid | ~valid.any(), n_times)


def compute_power(coef: Array) -> Array:
    """Return the mean square over rows and conditions, at each frequency."""
    return np.einsum("mcl,mcl->l", coef, coef) / max(coef[..., 0].size, 1)


def compute_gram(coef: Array, scale: Array) -> Array:
    """Return the products of the rows of ``coef * scale``, in double precision."""
    gram = np.zeros((len(coef), len(coef)))
    for block in iter_blocks(coef.T):
        rows = (coef[..., block] * scale[block]).reshape(len(coef), -1)
        gram += rows @ rows.T
    return gram


def estimate_noise_spectrum(coef: Array, valid: Array) -> tuple[Array, Array]:
    """Return the noise's variance over frequency, and the signal's topographies."""
    n_rows, n_conditions, _ = coef.shape
    n_columns, power = valid.sum() * n_conditions, compute_power(coef)
    floor = VARIANCE_FLOOR * power.mean() + 1e-300
    variance = smooth_variance(power, valid, floor)
    edge = 1.3 * (np.sqrt(n_rows) + np.sqrt(n_columns)) ** 2  # of Marchenko and Pastur
    for iteration in range(2):
        values, vectors = np.linalg.eigh(compute_gram(coef, valid / np.sqrt(variance)))
        level = 1 if iteration else values[:-1].sum() / max(n_rows - 1, 1) / n_columns
        max_rank = max(min(n_rows, n_columns) // 4, 1)
        rank = int(np.clip(np.sum(values > edge * level), 1, max_rank))
        topographies = vectors[:, -rank:].T
        residual = n_rows * power - rank * compute_power(
            np.tensordot(topographies, coef, 1)
        )
        dof = max(n_rows - rank, 1) * max(n_columns - rank, 1) / n_columns
        variance = smooth_variance(residual / dof, valid, floor)
    return variance, topographies


def compute_envelope(time_courses: Array, n_times: int) -> Array:
    """Return the smoothed power, of mean 1, of DCT coefficients (..., n_band)."""
    power = idct(time_courses, n=n_times, norm="ortho").reshape(-1, n_times) ** 2
    # A Gaussian blur of width σ multiplies DCT component k by exp(-(πσk)²/2).
    blur = np.exp(-0.5 * (np.pi * ENVELOPE_WIDTH * np.arange(n_times)) ** 2)
    envelope = np.abs(idct(dct(power.sum(axis=0)) * blur)) + 1e-300
    return envelope / envelope.mean()


class Smoother:
    """Averages onto knots, and interpolates between them.

    The knots are ``min_step`` components apart at first, and then a fraction
    ``growth`` of the frequency, up to 12, so that a long window keeps narrow peaks.
    """

    def __init__(self, size: int, min_step: float = 2.6, growth: float = 0.35) -> None:
        steps = 1 / np.clip(growth * np.arange(size), min_step, 12)
        position = np.cumsum(steps) - steps[0]
        self.knot = position.astype(int)
        self.fraction = position - self.knot
        self.count = self._accumulate(np.ones(size)) + 1e-300

    def _accumulate(self, values: Array) -> Array:
        n_knots = self.knot[-1] + 2
        lower = np.bincount(self.knot, values * (1 - self.fraction), n_knots)
        return lower + np.bincount(self.knot + 1, values * self.fraction, n_knots)

    def __call__(self, values: Array) -> Array:
        """Return the smoothed values."""
        means = self._accumulate(values) / self.count
        lower, upper = means[self.knot], means[self.knot + 1]
        return lower * (1 - self.fraction) + upper * self.fraction


def smooth_variance(power: Array, valid: Array, floor: float) -> Array:
    """Return a smooth spectrum through the ``valid`` components of ``power``."""
    indices = np.arange(len(power))
    log_power = np.log(np.maximum(power[valid], floor))
    return np.exp(Smoother(len(power))(np.interp(indices, indices[valid], log_power)))


def count_band_components(band: float, n_times: int) -> int:
    """Return the number of DCT components in this fraction of the spectrum."""
    return int(np.clip(np.ceil(band * n_times - 1e-9), 1, n_times))


def _compute_tapered_power(rows: Array) -> Array:
    """Return the mean spectrum of time courses, free of leakage from the ends."""
    taper = np.hanning(rows.shape[1] + 2)[1:-1]
    power = np.zeros(len(taper))
    for block in iter_blocks(rows):
        power += np.sum(dct(rows[block] * taper, norm="ortho") ** 2, axis=0)
    return uniform_filter1d(power, 5) / len(rows) / np.mean(taper**2)


def _extend_band(n_band: int, tapered_power: Array) -> int:
    """Return ``n_band``, increased if the data are not low-passed as declared."""
    level = np.median(tapered_power[n_band // 2 : n_band])
    edge = np.flatnonzero(tapered_power > 0.2 * level).max(initial=0)
    if edge > 1.5 * n_band:  # past any transition band, so the declared cutoff is stale
        edge = np.flatnonzero(tapered_power > 1e-3 * level).max()
    return max(n_band, edge)


def _find_valid_components(power: Array, tapered_power: Array) -> Array:
    """Mark the components outside a filter's stop band.

    There the DCT contains only the discontinuities at the window's ends, as if from a
    broadband source.
    """
    if len(tapered_power) < MIN_SAMPLES:
        return np.ones(len(power), bool)
    power = uniform_filter1d(power, 5)
    return (tapered_power[: len(power)] >= 0.2 * power) | (power >= 0.05 * power.max())


def _is_baseline_corrected(rows: Array) -> bool:
    """Return True if every row sums to nearly zero over one interval."""
    starts = np.arange(0, rows.shape[1], rows.shape[1] // 256 + 1)
    sums = np.pad(
        np.add.reduceat(rows, starts, axis=1).cumsum(axis=1), ((0, 0), (1, 0))
    )
    gram = sums.T @ sums
    distance = np.diag(gram) + np.diag(gram)[:, None] - 2 * gram
    start, stop = np.ogrid[: len(gram), : len(gram)]
    is_zero = (
        distance < 0.03 * distance[start, (start + stop) // 2] - 1e-12 * gram.max()
    )
    return bool(np.triu(is_zero, len(gram) // 16 + 2).any())
