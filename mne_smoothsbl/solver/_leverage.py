"""Leave-one-out correction of noise from which the covariance was estimated.

A whitener attenuates the samples of its own covariance more than new noise, so they
understate the noise of a response. If the whitened covariance includes the term
L = w X Xᵀ, whose eigenvalues are the leverages of X, then without that term X would be
whitened to (I − L)^-½ X. Its coordinates in a subspace of the gain grow by a further
(I − L)^-½ for the part of L outside that subspace, which the whitener regresses out.
"""

from typing import NamedTuple

import numpy as np

from .._utils.typing import Array

MAX_LEVERAGE = 0.8  # above it, the regularization of the covariance limits overfitting
MAX_IN_SAMPLE_VARIANCE = 1.25  # after whitening; the expected value is at most 1


class CovarianceSamples(NamedTuple):
    """The samples from which the whitener's covariance was estimated."""

    n_trials: float  # the number of segments as long as a trial's part in it
    step: int  # of a decimation that loses no independent sample
    # The rows of MEG and of EEG, which are whitened separately, each with the weight
    # of one sample in its covariance, before decimation.
    modalities: list[tuple[slice, float]]
    # True for the deviations of the fitted trials from their mean. False for a given
    # covariance, which may include the baseline.
    is_from_trials: bool

    def project_left_out(self, noise: Array, basis: Array) -> Array:
        """Return ``basis @ noise``, as if the covariance did not include ``noise``.

        ``noise`` is whitened, (n_rows, n_times), at the level of a single trial.
        """
        basis = basis.astype(noise.dtype, copy=False)
        projected = basis @ noise
        for rows, weight in self.modalities:
            block, columns = noise[rows], basis[:, rows]
            samples = block[:, :: self.step]
            if not samples.size or np.mean(samples**2) > MAX_IN_SAMPLE_VARIANCE:
                continue
            samples = samples * (weight * block.shape[1] / samples.shape[1]) ** 0.5
            leverages, axes = _compute_leverages(samples)
            outside_fraction = 1 - np.sum(columns**2) / len(block)
            factors = ((1 - leverages) * (1 - outside_fraction * leverages)) ** -0.5
            projected += columns @ axes * (factors - 1) @ (axes.T @ block)
        return projected


def _compute_leverages(samples: Array) -> tuple[Array, Array]:
    """Return the clipped eigenvalues and the eigenvectors of samples @ samples.T."""
    if samples.shape[1] > len(samples):
        leverages, axes = np.linalg.eigh(samples @ samples.T)
    else:
        leverages, axes = np.linalg.eigh(samples.T @ samples)
        axes = samples @ axes / np.sqrt(np.maximum(leverages, 1e-6))
    return leverages.clip(0, MAX_LEVERAGE), axes
