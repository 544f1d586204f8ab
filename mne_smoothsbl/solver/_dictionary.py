"""The gain, in the coordinates and the memory layout of the search."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from .._utils.typing import Array

N_SAMPLED_COLUMNS = 1200
DISCARDED_ENERGY = 4e-3  # of the gain, along the principal axes that are dropped
N_HEAD_REGIONS = 90  # about how many regions of a head have unlike fields
# In a plain array each column is a distinct candidate, with a choice of about this
# many time courses. The number is empirical: with 1, colored noise gets false sources.
N_TIME_COURSES = 9
MIN_ROWS = 64  # principal axes that are always kept, to estimate the noise from


class LazyGain(Protocol):
    """A whitened gain matrix that need not exist in memory."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""

    @property
    def error_std(self) -> float:
        """The relative error that ``compute_error_factor`` assumes, at its smallest."""

    def get_columns(self, sources: Array) -> Array:
        """Return the columns of these sources, in double precision."""

    def project(self, rows: Array) -> Array:
        """Return ``rows @ gain``, of shape (n_orient, n_rows, n_sources)."""

    def compute_error_factor(self, sources: Array) -> Array:
        """Return F such that FFᵀ is the mean error covariance of these columns."""


@dataclass(frozen=True, eq=False)
class ArrayGain:
    """A gain matrix in memory, with the methods of ``LazyGain``."""

    matrix: Array
    n_orient: int
    error_std: float = 0.03

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def get_columns(self, sources: Array) -> Array:
        indices = sources[:, None] * self.n_orient + np.arange(self.n_orient)
        return self.matrix[:, indices.ravel()].astype(float, copy=False)

    def project(self, rows: Array) -> Array:
        product = rows.astype(self.matrix.dtype) @ self.matrix
        return product.reshape(len(rows), -1, self.n_orient).transpose(2, 0, 1)

    def compute_error_factor(self, sources: Array) -> Array:
        rms = np.sqrt(np.mean(self.get_columns(sources) ** 2))
        return self.error_std * rms * np.eye(len(self.matrix))


@dataclass(frozen=True, eq=False)
class ReducedGain:
    """Every source's columns in one orthonormal basis, at about unit norm."""

    basis: Array  # (n_rows, n_input_rows)
    scale: float  # values * scale is basis @ gain
    values: Array  # (n_orient, n_rows, n_sources)
    # Row y of a field with error has the error variance
    # error_variance * sum(sensor_weights * y**2).
    sensor_weights: Array  # (n_rows,): undoes the whitening
    error_variance: Array  # (n_rows,)
    background_variance: Array  # (n_rows,): of distributed sources; sums to 1
    n_distinct: int  # the number of sources whose columns are unlike
    error_std: float = 1.0  # of error_variance, as a fraction of the field

    @cached_property
    def planes(self) -> Array:
        """``values`` in single precision, contiguous across sources."""
        return np.ascontiguousarray(self.values, np.float32)

    def get_columns(self, sources: Array) -> Array:
        """Return these sources' columns, of shape (..., n_orient, n_rows)."""
        return self.values.transpose(2, 0, 1)[sources].astype(float, order="C")


class Dictionary:
    """A gain, and what the solver derives from it once for any number of fits.

    Parameters
    ----------
    gain : object
        Has the methods of ``LazyGain``.
    n_orient : int
        The number of adjacent columns that make one source.
    """

    def __init__(self, gain: LazyGain, n_orient: int) -> None:
        self.gain, self.n_orient = gain, n_orient
        self.n_rows = gain.shape[0]
        self.n_sources = gain.shape[1] // n_orient
        # A head's gain changes smoothly between sources; a plain array's may not.
        is_smooth = not isinstance(gain, ArrayGain)
        step = max(1, gain.shape[1] // N_SAMPLED_COLUMNS) if is_smooth else 1
        self.n_distinct = min(self.n_sources, N_HEAD_REGIONS)
        if not is_smooth:
            self.n_distinct = gain.shape[1] * N_TIME_COURSES
        self._sampled_sources = np.arange(0, self.n_sources, step)
        # The error is relative to the field, so a part of that sample determines it.
        self._error_sample = np.s_[:: min(step, 4)]

    def _sample_columns(self) -> tuple[Array, Array, float]:
        """Return sampled columns, their sources' norms, and the median norm."""
        columns = self.gain.get_columns(self._sampled_sources)
        power = np.einsum("mi,mi->i", columns, columns).reshape(-1, self.n_orient)
        norms = np.sqrt(power.sum(axis=1))
        if not norms.any():
            raise ValueError("gain is zero: no source reaches the sensors.")
        divisor = np.where(norms > 0, norms, 1).repeat(self.n_orient)
        return columns, divisor, float(np.median(norms[norms > 0]))

    @cached_property
    def full_gain(self) -> ReducedGain:
        """The gain in the given coordinates, without errors."""
        scale, basis = self._sample_columns()[2], np.eye(self.n_rows)
        ones = np.ones(self.n_rows)
        values = self.gain.project(basis / scale)
        return ReducedGain(
            basis, scale, values, ones, 0 * ones, ones / self.n_rows, self.n_distinct
        )

    @cached_property
    def pca_gain(self) -> ReducedGain:
        """The gain in its principal subspace, where its error is diagonal."""
        columns, norms, scale = self._sample_columns()
        normalized = columns / norms
        power, axes = np.linalg.eigh(normalized @ normalized.T)
        n_dropped = np.searchsorted(np.cumsum(power), DISCARDED_ENERGY * power.sum())
        n_dropped = min(n_dropped, max(self.n_rows - MIN_ROWS, 0))
        if np.count_nonzero(columns.any(axis=0)) > 2 * self.n_rows:
            n_dropped = max(n_dropped, np.searchsorted(power, 1e-12 * power[-1]))
        power, axes = power[n_dropped:], axes[:, n_dropped:]

        columns = columns.reshape(self.n_rows, -1, self.n_orient)[:, self._error_sample]
        columns = columns.reshape(self.n_rows, -1)
        factor = axes.T @ self.gain.compute_error_factor(
            self._sampled_sources[self._error_sample]
        )
        variance, rotation = np.linalg.eigh(factor @ factor.T)
        variance = np.maximum(variance, 1e-9 * variance[-1])
        basis, weights = (axes @ rotation).T, variance.mean() / variance
        sensor_power = weights @ np.mean((basis @ columns) ** 2, axis=1)
        # Equal error variances leave the rotation arbitrary, so the background
        # is averaged over rows of similar variance.
        log_ratio = np.log(variance[:, None] / variance)
        kernel = np.exp(-((log_ratio / 0.1) ** 2))
        background = kernel @ (np.abs(power) @ rotation**2) / kernel.sum(axis=1)
        return ReducedGain(
            basis,
            scale,
            self.gain.project(basis / scale),
            weights,
            variance / sensor_power,
            background / background.sum(),
            self.n_distinct,
            self.gain.error_std,
        )
