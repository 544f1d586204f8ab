"""The grand average of subjects with different sensors, as one recording.

The subjects' whitened data and gains are stacked, and projected on the leading
directions of the stacked gain. A response that the subjects share grows as the square
root of their number. Their differences, with random signs, are the null averages.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.fft import dct
from scipy.linalg import orth

from mne_smoothsbl._multi_fit.group_model.subjects import Group, Subject, convert_frames
from mne_smoothsbl._preprocessing.noise_estimation import shrink_covariance
from mne_smoothsbl._utils.linalg import (
    compute_inverse_cholesky,
    compute_principal_components,
)
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver._detection import Recording
from mne_smoothsbl.solver._dictionary import Dictionary
from mne_smoothsbl.solver._fit import RunData
from mne_smoothsbl.solver._priors import CORNER_HZ, make_initial_spectrum

N_SAMPLED_COLUMNS = 600
MIN_RESIDUAL_FRACTION = 1e-6  # of the subjects' energy
N_NULL_AVERAGES, N_FLIPS = 20, 500


@dataclass(frozen=True, eq=False)
class StackedGain:
    """The projected stack of the subjects' gains, with the methods of ``LazyGain``."""

    values: Array  # (n_orient, n_rows, n_sources)
    error_factor: Array
    error_std: float

    @property
    def shape(self) -> tuple[int, int]:
        n_orient, n_rows, n_sources = self.values.shape
        return n_rows, n_orient * n_sources

    def get_columns(self, sources: Array) -> Array:
        columns = self.values[..., sources].transpose(1, 2, 0)
        return columns.reshape(len(columns), -1).astype(float)

    def project(self, rows: Array) -> Array:
        return rows.astype(np.float32) @ self.values

    def compute_error_factor(self, sources: Array) -> Array:
        return self.error_factor


def make_grand_average(
    group: Group,
    runs: Sequence[RunData],
    removed_columns: Sequence[Array],
    removed_time_courses: Array,
) -> tuple[RunData, float]:
    """Return the recording, and the p-value of a sign-flip test for a response in it.

    Its coefficients are in the first subject's frames.
    Each subject's ``removed_columns`` (n, n_rows), and the ``removed_time_courses``
    (n, n_times), are projected out: forward model error has its source's time course.
    """
    subjects, reference = group.subjects, group.subjects[0].frames
    n_sources, _, n_orient = reference.shape
    sampled = np.arange(0, n_sources, max(n_sources * n_orient // N_SAMPLED_COLUMNS, 1))
    stack = []
    for subject, gain_columns in zip(subjects, removed_columns, strict=True):
        columns = _convert_gain(subject, reference, sampled).swapaxes(0, 1)
        columns, basis = columns.reshape(len(columns), -1), orth(gain_columns.T)
        stack.append(columns - basis @ (basis.T @ columns))
    norms = np.sqrt(sum(np.sum(item**2, axis=0) for item in stack))
    stacked = np.vstack(stack) / (norms + 0.1 * np.median(norms))
    # A direction with no gain would have arbitrary rows, in which data are not removed.
    components = compute_principal_components(stacked, max(map(len, stack)))
    rows = orth(stacked @ components.T, 1e-5).T
    blocks = np.split(rows, np.cumsum([len(item) for item in stack])[:-1], axis=1)

    values = np.zeros((n_orient, len(rows), n_sources), np.float32)
    error_cov, temporal_basis = np.zeros((len(rows),) * 2), orth(removed_time_courses.T)
    shares = []
    for subject, run, block in zip(subjects, runs, blocks, strict=True):
        values += block.astype(np.float32) @ _convert_gain(subject, reference, np.s_[:])
        factor = subject.gain.basis @ run.dictionary.gain.compute_error_factor(sampled)
        factor = block @ factor * subject.gain_scale / subject.gain.scale
        # The errors of a template or of a conductivity do not average out.
        error_cov += len(subjects) * factor @ factor.T
        share = block @ subject.mean
        shares.append(share - share @ temporal_basis @ temporal_basis.T)
    sfreq = min(run.recording.sfreq for run in runs if run.recording)
    corner = 2 * CORNER_HZ * len(group.times) / sfreq
    weights = make_initial_spectrum(len(group.valid), corner)
    coef = dct(np.array(shares), norm="ortho")[..., : len(weights)][..., group.valid]
    coef *= np.sqrt(weights[group.valid] / (np.mean(coef**2, axis=(0, 1)) + 1e-300))
    # These second moments do not depend on the subjects' signs, so the test is exact.
    cov = np.tensordot(coef, coef, ((0, 2), (0, 2)))
    n_independent = len(subjects) * weights.sum() ** 2 / (weights @ weights)
    cov = shrink_covariance(cov / np.mean(cov.diagonal()), n_independent)
    whitener = compute_inverse_cholesky(cov + 1e-6 * np.eye(len(cov)))

    data = np.sum(shares, axis=0)
    deviations = np.array(shares) - np.array([b @ b.T for b in blocks]) @ data
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (N_FLIPS, len(subjects)))
    energy = sum(np.sum(subject.mean**2) for subject in subjects)
    # The test ignores scale, so in noise-free data it would detect rounding error.
    is_negligible = np.sum(data**2) < MIN_RESIDUAL_FRACTION * energy
    p_value = 1.0 if is_negligible else _compute_p_value(whitener @ coef, signs)
    signs = signs[np.ptp(signs, axis=1) > 0][:N_NULL_AVERAGES]
    # The deviations sum to zero, so each pattern of signs has its own variance.
    nulls = np.tensordot(signs / signs.std(axis=1, keepdims=True), deviations, 1)
    nulls, data = (whitener @ nulls[:, None]).astype(np.float32), whitener @ data[None]
    variance, vectors = np.linalg.eigh(error_cov)
    gain = StackedGain(
        whitener.astype(np.float32) @ values,
        whitener @ vectors * np.sqrt(variance.clip(0)),
        min(subject.gain.error_std for subject in subjects),
    )
    recording = Recording(sfreq, data[..., :0], 0, False, nulls)
    return RunData(Dictionary(gain, n_orient), data, group.band, recording), p_value


def _compute_p_value(coef: Array, signs: Array) -> float:
    """Test the largest singular value of the sum of ``coef`` over its first axis."""
    statistics = []
    for pattern in (np.ones(len(coef)), *signs):
        total = np.tensordot(pattern, coef, 1)
        gram = total @ total.T if len(total) < total.shape[1] else total.T @ total
        statistics.append(np.linalg.eigvalsh(gram)[-1])
    return float(np.mean(np.greater(statistics, (1 - 1e-9) * statistics[0])))


def _convert_gain(subject: Subject, reference: Array, sources: Array | slice) -> Array:
    """Return the gain in the ``reference`` frames, (n_orient, n_rows, n_sources)."""
    transforms = convert_frames(subject.frames[sources], reference[sources])
    transforms = (subject.gain_scale * transforms).transpose(1, 2, 0)
    return np.einsum(
        "opi,omi->pmi",
        np.ascontiguousarray(transforms, np.float32),
        subject.gain.planes[..., sources],
    )
