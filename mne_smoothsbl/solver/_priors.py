"""The priors of the default model. Log probabilities are in nats."""

import numpy as np

from .._utils.linalg import compute_trace
from .._utils.typing import Array

# The largest standard deviation of the forward model's error, relative to the field.
FORWARD_ERROR_STD = {"mag": 0.05, "grad": 0.05, "eeg": 0.15}
# η, the error's variance over that largest one, is uniform on this interval.
ERROR_SCALE_BOUNDS = (0.01, 1.0)
# One trial's noise departs from the covariance on single channels, which a short window
# cannot distinguish from forward model error: a factor on that error's variance, and
# the bounds of η.
EVENT_ERROR_INFLATION, EVENT_ERROR_SCALE_BOUNDS = 9.0, (0.5, 1.0)
# The noise's largest spectral density, over that of white noise with the baseline's
# power. This is for EEG: a more accurate model separates slow waves from drift.
MAX_NOISE_COLOR = 3.0
# A component with more of its power in the baseline than this is not a response.
MAX_BASELINE_SHARE = 0.6
# Energy of distributed activity: as a fraction of each component's own, at η = 1,
# for positions between vertices; and at most as a fraction of the first component's.
OFF_GRID_ENERGY, MAX_BACKGROUND_ENERGY = 0.025, 0.015
CORNER_HZ = 25.0  # where the prior mean of a response's spectrum begins to fall
ENVELOPE_WIDTH = 0.04  # standard deviation of the envelope's blur, in windows

# Log odds of having any source, before and after the detection of a response.
RESPONSE_LOG_ODDS, DETECTED_LOG_ODDS = -10.0, 30.0
SOURCE_LOG_ODDS = -1.6  # of one more source, wherever it is
MIRROR_LOG_ODDS, MIRROR_STD = 6.0, 0.02  # of a mirrored pair; its asymmetry in meters
RUN_PENALTY = 2.5  # per further run: the Occam factor of a source's own γ in it
MOMENT_EXPONENT = 1.0  # the density of a log moment falls as this power of the moment
# Below this fraction of the response's energy, a source's prior falls as a power of it.
MIN_ENERGY_FRACTION, ENERGY_EXPONENT = 0.1, 2.0
# The prior of two sources has this power of 1 − cos² of their whitened fields.
COHERENCE_EXPONENT = 5.0
MAX_ORIENTATION_SNR = 100.0  # more energy does not narrow the orientation further
ORIENTATION_RIDGE = (
    6e-3  # of a source's gain, at η = 1: no weaker direction is resolved
)
ROTATION_LOG_ODDS = 3.0  # of a second direction at a source, over a new source


def make_initial_spectrum(n_band: int, corner: float) -> Array:
    """Return the prior mean of a spectrum: 1, falling past component ``corner``."""
    return (1 + (np.arange(n_band) / corner) ** 2) ** -2


def compute_background_energy(signal: Array, shape: Array, error_std: float) -> Array:
    """Return the factor of ``shape`` for the distributed sources in each component.

    A few sources fill only a few components, so the later ones show the background.
    It is raised above them, since its strongest patches resemble dipoles.
    """
    tail, n_rows = np.sort(signal)[::-1][3:7].sum() / 4, len(shape)
    # A more accurate forward model resolves more of the background as dipoles.
    accuracy = np.sqrt(FORWARD_ERROR_STD["eeg"] / error_std)
    # The background of a response near the noise level is not measurable.
    excess = max(signal.max(initial=0) - n_rows, 0)
    energy = min(10 * tail, MAX_BACKGROUND_ENERGY * accuracy * excess)
    # Far above a component's own energy, a strong source would mask all the others.
    limit = np.maximum(signal, 10 * n_rows) * 3 / accuracy**2
    return np.minimum(energy, limit / (shape.sum() + 1e-300))


def compute_max_noise_color(error_std: float) -> float:
    """Return ``MAX_NOISE_COLOR`` for a forward model with this error."""
    return MAX_NOISE_COLOR * (FORWARD_ERROR_STD["eeg"] / error_std) ** 2


def compute_location_penalty(n_distinct: int) -> float:
    """Return minus the log prior of a source at one of ``n_distinct`` positions."""
    return float(np.log(n_distinct)) - SOURCE_LOG_ODDS


def compute_heterogeneity_penalty(heterogeneity: float, is_diagonal: bool) -> float:
    """Return the log evidence that a dipole could take from unwhitened noise."""
    if is_diagonal:
        return 3000 * max(heterogeneity - 1.05, 0)
    return float(np.clip(100 * (heterogeneity - 1.4), 0, 40))


def compute_sampling_penalty(n_trials: float, rank: int) -> float:
    """Return the log evidence that dipoles could take from a covariance's error.

    Slow noise has about one independent sample per trial, so few trials leave it
    correlated after whitening.
    """
    return min(rank / 100, 1) * 100 / max(n_trials / 10, 1) ** 2


def compute_moment_penalty(norm: Array, gamma: Array, response_energy: float) -> Array:
    """Return minus the log prior of a source whose field has squared ``norm``."""
    # To explain the same data, a weaker field needs a larger moment.
    penalty = -MOMENT_EXPONENT / 2 * np.log(norm)
    deficit = MIN_ENERGY_FRACTION * response_energy / (gamma * norm + 1e-30)
    return penalty + ENERGY_EXPONENT * np.log1p(deficit)


def compute_orientation_penalty(
    gram: Array, axis: Array, norm: Array, gamma: Array
) -> Array:
    """Return the Occam factor of a direction with a uniform prior."""
    n_orient = axis.shape[-1]
    along = gram @ axis[..., None] / norm[..., None, None]
    across = gram / norm[..., None, None] - along * along.mT
    snr = np.minimum(gamma * norm, MAX_ORIENTATION_SNR)[..., None, None]
    return 0.5 * np.linalg.slogdet(np.eye(n_orient) + snr / n_orient * across)[1]


def add_orientation_prior(precision: Array, error_scale: float) -> Array:
    """Return the precision of a direction, given that from the data."""
    n_orient = precision.shape[-1]
    ridge = n_orient * (1 + ORIENTATION_RIDGE * error_scale * compute_trace(precision))
    return precision + ridge * np.eye(n_orient)
