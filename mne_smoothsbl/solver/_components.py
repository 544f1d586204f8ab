"""The input of the search: a few independent components, their priors and noise."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._utils.typing import Array
from ._dictionary import ReducedGain
from ._posterior import WhitenedData
from ._screen import Screen


class Noise(NamedTuple):
    """The noise parameters that the search learns."""

    levels: Array  # (n_blocks,): the variance of each component
    error_scale: float  # η: the forward model error's variance, over its prior's


@dataclass(frozen=True, eq=False)
class Components:
    """One run's data, as the search sees them."""

    gain: ReducedGain
    data: Array  # (n_blocks, n_columns, n_rows)
    eigenvalues: Array  # (n_blocks, n_columns): λ
    min_noise: Noise
    max_noise: Noise
    row_variance: Array  # (n_rows,): the noise's, with mean 1
    error_variance: Array  # (n_blocks, n_rows): the forward model's, at η = 1
    background_variance: Array  # (n_blocks, n_rows): of distributed sources
    response_energy: float = 0.0
    response_log_odds: float = 0.0  # the prior log odds of having any source
    noise_precision: Array | None = None  # (n_band,): of each DCT component
    # (n_blocks, n_conditions, n_band): maps the DCT to ``data``, if it was extracted.
    temporal_basis: Array | None = None
    screen: Screen = field(default_factory=Screen)

    def whiten(self, noise: Noise) -> WhitenedData:
        """Return the data with the variance V that ``noise`` implies."""
        variance = noise.levels[:, None] * self.row_variance + self.background_variance
        variance += noise.error_scale * self.error_variance
        return WhitenedData(self.data, self.eigenvalues, variance, noise.error_scale)


def make_exact_components(
    gain: ReducedGain, data: Array, eigenvalues: Array
) -> Components:
    """Return the paper's model for (n_columns, n_rows) in white noise of variance 1."""
    noise, zeros = Noise(np.ones(1), 0.0), np.zeros((1, data.shape[1]))
    return Components(
        gain, data[None], eigenvalues[None], noise, noise, zeros[0] + 1, zeros, zeros
    )
