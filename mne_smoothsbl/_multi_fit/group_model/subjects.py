"""Several subjects' data on one time axis, as the mean and contrasts of conditions.

Only the means are pooled linearly. The contrasts enter every estimate through their
second moments, so no estimate changes if a subject's conditions are permuted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.fft import idct
from scipy.interpolate import make_interp_spline
from scipy.linalg import null_space

from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver._dictionary import ReducedGain
from mne_smoothsbl.solver._fit import RunSearch
from mne_smoothsbl.solver._spectrum import (
    MIN_SAMPLES,
    VARIANCE_FLOOR,
    compute_power,
    compute_spectrum,
)

SPECTRUM_PRIOR_DOF = 20  # the weight of the group's noise spectrum in a subject's


class Subject(NamedTuple):
    """One subject's data, in the rows of its reduced gain, over its noise level."""

    gain: ReducedGain
    frames: Array  # (n_sources, 3, n_orient): from coefficients to common axes
    gain_scale: float  # mean is gain_scale * gain.values @ coefficients, plus noise
    mean: Array  # (n_rows, n_times): of the conditions, weighted by their nave
    row_scale: Array  # (n_rows,): attenuates the rows with large forward model error
    # (n_rows, n_conditions, n_valid): row_scale times the DCT of the mean and of its
    # orthonormal contrasts, whitened over frequency.
    coef: Array
    precision: Array  # (n_valid,): of the noise in ``coef``; about 1

    def compute_gain_columns(self, vertices: Array, axes: Array) -> Array:
        """Return dipoles' gain columns, in the rows and units of ``mean``."""
        columns = self.gain.get_columns(vertices)
        return self.gain_scale * np.vecdot(columns.mT, axes[..., None, :])


class Group(NamedTuple):
    """The subjects, and the time axis and noise spectrum that they share."""

    subjects: list[Subject]
    times: Array
    band: float
    noise_std: Array  # (n_band,): of each DCT component
    valid: Array  # (n_band,): the components in ``Subject.coef``

    def synthesize(self, coef: Array) -> Array:
        """Convert rows of whitened DCT coefficients to time courses."""
        full = np.zeros((len(coef), len(self.valid)))
        full[:, self.valid] = coef
        return idct(full * self.noise_std, n=len(self.times), norm="ortho")


def invert_frames(frames: Array) -> Array:
    """Return the pseudo-inverses of frames, whose columns are orthogonal or zero."""
    return frames.mT / (np.sum(frames**2, axis=-2)[..., None] + 1e-12)


def convert_frames(frames: Array, reference: Array) -> Array:
    """Return the matrices from coefficients in ``reference`` to those in ``frames``."""
    return invert_frames(frames) @ reference


def get_common_times(times: Sequence[Array]) -> Array:
    """Return the fewest of any subject's times within the interval that all cover."""
    start, stop = max(item[0] for item in times), min(item[-1] for item in times)
    return min((t[(t > start - 1e-6) & (t < stop + 1e-6)] for t in times), key=len)


def make_group(
    search: RunSearch, times: Sequence[Array], naves: Sequence[Array]
) -> Group:
    """Return the group, given each run's sample times and its conditions' nave.

    If no single subject shows a source, the times exclude a corrected baseline.
    """
    common_times, band = get_common_times(times), max(r.band for r in search.runs)
    recording = search.runs[0].recording
    if recording and not search.model.n_atoms and not search.spectra[0].valid[0]:
        # With a corrected baseline in the window, the constant DCT component is
        # invalid, and it contains much of a weak, sustained response.
        is_response = common_times > times[0][max(recording.n_shared - 1, 0)]
        if is_response.sum() >= MIN_SAMPLES:
            common_times = common_times[is_response]
    subjects, variances, masks = [], [], []
    for item, run, own_times, nave in zip(
        search.runs, search.model.runs, times, naves, strict=True
    ):
        gain, whitened = run.components.gain, run.posterior.whitened
        weights = np.sqrt(nave / nave.sum())[None]
        rotation = np.vstack([weights, null_space(weights).T])
        data = gain.basis @ np.tensordot(rotation, item.data, 1)
        if not np.array_equal(own_times, common_times):
            spline = make_interp_spline(own_times, data, k=1, axis=-1)
            data = spline(common_times)
        row_variance = whitened.eigenvalues[:, 0] @ whitened.variance
        row_scale = (row_variance * np.mean(1 / row_variance)) ** -0.5
        coef, valid, _ = compute_spectrum(
            data * row_scale[:, None], band, is_recording=True
        )
        # A smooth spectrum would miss the step that detrending leaves. A response adds
        # only 1 / n_rows of its energy.
        power = compute_power(coef)
        variances.append(power + VARIANCE_FLOOR * power.mean() + 1e-300)
        masks.append(valid)
        assert item.frames is not None
        scale = gain.scale * np.sqrt(nave.sum())
        subjects.append(
            Subject(
                gain, item.frames, scale, data[0], row_scale, coef, 1 / variances[-1]
            )
        )
    n_band = min(map(len, masks))
    valid = np.mean([mask[:n_band] for mask in masks], axis=0) >= 0.5
    valid |= ~valid.any()
    log_std = np.log([variance[:n_band] for variance in variances]) / 2
    levels = np.exp(log_std[:, valid].mean(axis=1))
    noise_std = np.exp(log_std.mean(axis=0) - np.log(levels).mean())
    for index, (subject, level) in enumerate(zip(subjects, levels, strict=True)):
        ratio = (variances[index][:n_band] / (level * noise_std) ** 2)[valid]
        dof = subject.coef[..., 0].size
        subjects[index] = subject._replace(
            precision=(dof + SPECTRUM_PRIOR_DOF) / (dof * ratio + SPECTRUM_PRIOR_DOF),
            gain_scale=subject.gain_scale / level,
            mean=subject.mean / level,
            coef=(subject.coef[..., :n_band] / (level * noise_std))[..., valid],
        )
    return Group(subjects, common_times, band, noise_std, valid)
