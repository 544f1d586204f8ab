"""The whitened gain of equation 49, computed on demand."""

from __future__ import annotations

import mne
import numpy as np
from numpy.typing import DTypeLike

from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._preprocessing.channels import find_channel_indices
from mne_smoothsbl._preprocessing.sensors import Sensors
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import check_values
from mne_smoothsbl.solver._priors import FORWARD_ERROR_STD

BLOCK_SIZE = 2**18  # gain entries per block; small enough for the CPU cache


class WhitenedGain:
    """The gain for single trials, (rank, n_sources * n_orient), evaluated lazily.

    It refers to the forward's matrix and does not copy it. For a fitted inverse it
    is ``WhitenedGain(forward, inverse.sensors, make_sources(forward, loose))``.
    """

    def __init__(self, forward: mne.Forward, sensors: Sensors, sources: Sources):
        self._names = sensors.ch_names
        self._rows = find_channel_indices(
            forward["sol"]["row_names"], self._names, "forward"
        )
        self._is_eeg = np.array(sensors.ch_types) == "eeg"
        self._sensors, self._whitener = sensors, sensors.whitener
        self._row_scale = np.where(self._is_eeg, sensors.eeg_gain_scale, 1.0)
        self.error_std = min(FORWARD_ERROR_STD[kind] for kind in sensors.ch_types)
        n_sources, self.n_orient = len(sources.indices), sources.n_orient
        self.shape = (len(self._whitener), n_sources * self.n_orient)
        self._matrix = forward["sol"]["data"]
        self._n_stored = self._matrix.shape[1] // n_sources

        # (n_sources, n_orient, n_stored): maps the stored columns to the oriented ones.
        self._rotation: Array | None = sources.frames.transpose(0, 2, 1)
        if self._n_stored == 1 or (not forward["surf_ori"] and min(sources.loose) == 1):
            self._rotation = None
        elif forward["surf_ori"]:
            axes = forward["source_nn"].reshape(-1, 3, 3).astype(np.float32)
            self._rotation = (axes @ sources.frames).transpose(0, 2, 1)

    def get_unwhitened_columns(self, sources: Array) -> Array:
        """Return the sources' unwhitened columns, (n_channels, n * n_orient)."""
        sources = np.asarray(sources, dtype=int)
        stored = sources[:, None] * self._n_stored + np.arange(self._n_stored)
        columns = self._matrix.T[stored]
        if self._rotation is not None:
            with np.errstate(invalid="ignore"):
                columns = self._rotation[sources] @ columns
        columns = columns.reshape(-1, len(self._matrix)).take(self._rows, axis=1).T
        self._replace_undefined_eeg(columns)
        return columns * self._row_scale[:, None]

    def get_columns(self, sources: Array) -> Array:
        """Return the sources' whitened columns, (rank, n * n_orient), in float64."""
        return self._whitener @ self.get_unwhitened_columns(sources)

    def compute_error_factor(self, sources: Array) -> Array:
        """Return F such that FFᵀ is the mean covariance of these columns' errors."""
        columns = self.get_unwhitened_columns(sources)
        return self._whitener * self.compute_error_std(columns)

    def compute_error_std(self, columns: Array) -> Array:
        """Return each channel's standard deviation of unwhitened ``columns``' errors.

        The errors are independent between channels, and equal within a channel type.
        """
        columns = self._sensors.apply_projection(columns)
        power, types = np.mean(columns**2, axis=1), np.array(self._sensors.ch_types)
        std = np.zeros(len(types))
        for kind in set(types):
            std[types == kind] = FORWARD_ERROR_STD[kind] * np.sqrt(
                power[types == kind].mean()
            )
        return std

    def project(self, rows: Array, dtype: DTypeLike = np.float32) -> Array:
        """Return ``rows @ gain``, (n_orient, n_rows, n_sources), in C order."""
        weights = (rows @ self._whitener * self._row_scale).astype(dtype)
        # Scattering the weights to the forward's row order avoids a copy of its matrix.
        first, last = self._rows.min(), self._rows.max() + 1
        scattered = np.zeros((len(rows), last - first), dtype)
        scattered[:, self._rows - first] = weights
        result = np.empty(
            (self.n_orient, len(rows), self.shape[1] // self.n_orient), dtype
        )
        # The block size limits temporary memory to a fraction of the matrix's.
        block_size = np.clip(self._matrix.size // 32, BLOCK_SIZE // 16, BLOCK_SIZE)
        step = max(block_size // (self._n_stored * (last - first)), 1)
        for start in range(0, result.shape[2], step):
            out = result[..., start : start + step]
            with np.errstate(invalid="ignore", over="ignore"):
                columns = self._get_oriented_block(
                    start, start + step, slice(first, last), dtype
                )
                np.matmul(scattered, self._split_orientations(columns), out=out)
            if not np.isfinite(out[:, 0]).all():  # NaN, perhaps only in an unused row
                columns = columns[self._rows - first]
                self._replace_undefined_eeg(columns)
                np.matmul(weights, self._split_orientations(columns), out=out)
        return result

    def _split_orientations(self, columns: Array) -> Array:
        """Return columns as (n_orient, n_channels, n_sources), strided for BLAS."""
        if self.n_orient == 1:
            return columns[None]
        planes = np.ascontiguousarray(columns.T).reshape(
            -1, self.n_orient, len(columns)
        )
        return planes.transpose(1, 2, 0)

    def _replace_undefined_eeg(self, columns: Array) -> None:
        """Zero, in place, the one source whose EEG gain is 0/0; raise on other NaN."""
        if np.isfinite(columns).all():
            return
        # MNE's formula for the potential is undefined at the center of a sphere.
        center = np.isnan(columns[self._is_eeg]).all(axis=0)
        if center.sum() <= 3:
            columns[np.ix_(self._is_eeg, center)] = 0
        check_values(columns, self._names, "forward")

    def _get_oriented_block(
        self, start: int, stop: int, rows: slice, dtype: DTypeLike
    ) -> Array:
        """Return ``rows`` of the oriented gain of sources ``start`` to ``stop``."""
        block = self._matrix[rows, start * self._n_stored : stop * self._n_stored].T
        if self._rotation is None:
            return block.astype(dtype, copy=False).T
        # Each source's rows should be contiguous, as they are in a file.
        order = "K" if self._matrix.flags.f_contiguous else "C"
        block = block.astype(dtype, order=order, copy=False)
        rotation = np.ascontiguousarray(self._rotation[start:stop], dtype)
        block = block.reshape(len(rotation), 3, -1)
        if self.n_orient == 1:  # faster than one matrix product for each source
            return np.einsum("ia,iam->im", rotation[:, 0], block).T
        return (rotation @ block).reshape(-1, block.shape[2]).T
