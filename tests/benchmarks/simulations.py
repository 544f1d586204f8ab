"""Evoked responses and band power changes with known sources, on a real cortex."""

from dataclasses import dataclass

import mne
import numpy as np
from head_errors import SENSORS, SFREQ, Head
from reporting import add_seeds
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import pdist

EVOKED_TIMES = np.arange(-40, 61) / SFREQ
INDUCED_TIMES = np.arange(-120, 120) / SFREQ
WINDOWS = dict(control=(-0.55, -0.05), active=(0.05, 0.55))
BANDS = (8.0, 13.0), (15.0, 25.0)
FOCAL_AREA, MIN_SEPARATION = 0.5e-4, 0.03
N_BACKGROUND_SOURCES, BACKGROUND_POWER_RATIO = 150, 0.25


@dataclass(frozen=True)
class Patch:
    """A geodesic disk with a uniform current density along the normals."""

    indices: np.ndarray  # into the true cortex
    weights: np.ndarray  # the moment of each vertex, for a net moment of 1
    center: np.ndarray
    orientation: np.ndarray
    area: float
    gain: np.ndarray


@dataclass(frozen=True)
class Simulation:
    head: Head
    epochs: mne.EpochsArray
    patches: list[Patch]
    time_courses: np.ndarray  # (n_patches, n_times), or (n_trials, n_patches, n_times)
    band: tuple[float, float] | None = None
    power_changes_db: np.ndarray | None = None

    @property
    def positions(self):
        return np.reshape([patch.center for patch in self.patches], (-1, 3))

    @property
    def moments(self):
        axes = np.reshape([patch.orientation for patch in self.patches], (-1, 3, 1))
        return axes * self.time_courses[:, None]


def add_simulation_arguments(parser, count):
    add_seeds(parser)
    add = parser.add_argument
    add("--head-seed", type=int, default=1, help="of the forward model's errors")
    add("--count", type=int, default=count, help="simulations per seed and table row")
    add("--sensors", nargs="+", choices=SENSORS, default=list(SENSORS))


def iter_generators(args, *row):
    """Yield each simulation's index and generator, independently of other rows."""
    for seed in args.seeds:
        for index in range(args.count):
            yield index, np.random.default_rng([seed, index, *str(row).encode()])


def _draw_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _draw_stationary(rng, compute_power, shape, sfreq):
    """Return Gaussian signals of unit variance with a given power spectrum."""
    n_fft = 2 * shape[-1]  # cropped afterward, so that a trial is not periodic
    power = compute_power(np.fft.rfftfreq(n_fft, 1 / sfreq))
    amplitude = np.sqrt(power / power.mean(axis=-1, keepdims=True))
    spectrum = np.fft.rfft(rng.standard_normal((*shape[:-1], n_fft))) * amplitude
    return np.fft.irfft(spectrum)[..., : shape[-1]]


def draw_noise(rng, cov, n_trials, n_times, sfreq=SFREQ):
    """Return trials with the spatial covariance ``cov``, low-passed at 40 Hz.

    The spectrum changes gradually from 1/f with an alpha peak, for the first principal
    component, to white, for the last.
    """
    std = np.sqrt(cov.diagonal())
    variances, axes = np.linalg.eigh(cov / np.outer(std, std))
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), range(len(axes))])
    weight = np.linspace(0, 1, len(cov))[:, None] ** 2

    def compute_power(freqs):
        alpha_peak = 1 + 3 * weight * np.exp(-0.5 * ((freqs - 10) / 1.5) ** 2)
        return alpha_peak * (1 + freqs) ** -weight / (1 + (freqs / 40) ** 8)

    signals = _draw_stationary(rng, compute_power, (n_trials, len(cov), n_times), sfreq)
    return std[:, None] * axes * np.sqrt(variances.clip(0)) @ signals


def _compute_whitened_power(head, fields):
    """Return the power of each column, with every channel scaled by its noise."""
    if "eeg" in head.info.get_channel_types():
        fields = fields - fields.mean(axis=0)
    return (1 / head.noise_cov.diagonal()) @ fields**2


def _make_patch(head, center, area):
    distances = dijkstra(head.edge_lengths, directed=False, indices=center, limit=0.05)
    order = np.argsort(distances, kind="stable")[: np.isfinite(distances).sum()]
    indices = order[: np.searchsorted(head.areas[order].cumsum(), area) + 1]
    areas = head.areas[indices]
    net_moment = areas @ head.normals[indices]
    weights = areas / np.linalg.norm(net_moment)
    return Patch(
        indices,
        weights,
        np.average(head.positions[indices], axis=0, weights=areas),
        net_moment / np.linalg.norm(net_moment),
        areas.sum(),
        head.gain[:, indices] @ weights,
    )


def _draw_patches(rng, head, areas):
    """Return separated patches, centered in the more sensitive half of the cortex."""
    sensitivity = _compute_whitened_power(head, head.gain)
    candidates = np.flatnonzero(sensitivity > np.median(sensitivity))
    while True:
        centers = rng.choice(candidates, len(areas))
        if np.all(pdist(head.positions[centers]) > MIN_SEPARATION):
            pairs = zip(centers, areas, strict=True)
            return [_make_patch(head, *pair) for pair in pairs]


def _draw_waveforms(rng, count):
    """Return Gabor functions that start after time 0 and have a peak of 1."""
    latency = rng.uniform(0.07, 0.22, (count, 1))
    width = rng.uniform(0.012, 0.04, (count, 1))
    frequency = rng.uniform(0, 12, (count, 1))
    delay = EVOKED_TIMES - latency
    phase = 2 * np.pi * frequency * delay + rng.uniform(-1, 1, (count, 1))
    onset = np.clip(EVOKED_TIMES / 0.03, 0, 1)
    waveforms = onset * np.exp(-0.5 * (delay / width) ** 2) * np.cos(phase)
    peaks = np.abs(waveforms).max(axis=1, keepdims=True)
    return rng.choice([-1, 1], (count, 1)) * waveforms / peaks


def _stack_gains(head, patches):
    return np.reshape([patch.gain for patch in patches], (-1, len(head.gain))).T


def make_noisy_epochs(rng, head, signal, n_trials, times=EVOKED_TIMES):
    noise = draw_noise(rng, head.noise_cov, n_trials, len(times))
    return mne.EpochsArray(signal + noise, head.info, tmin=times[0])


def simulate_response(rng, head, kind, index):
    """Return a response of ``kind`` "noise", "focal", "background" or "extended".

    ``index`` cycles through the numbers of sources, and makes some synchronous.
    """
    if kind == "extended":
        areas = _draw_log_uniform(rng, 1e-4, 15e-4, 1 + index % 2)
    else:
        areas = np.full(0 if kind == "noise" else 1 + index % 3, FOCAL_AREA)
    patches = _draw_patches(rng, head, areas)
    peaks = _draw_log_uniform(rng, 20e-9, 80e-9, len(patches))
    if kind == "extended":  # a current density of 0.15 to 0.6 nAm/mm²
        densities = _draw_log_uniform(rng, 0.15e-3, 0.6e-3, len(patches))
        peaks = densities * [patch.area / patch.weights.sum() for patch in patches]
    is_synchronous = index % 4 == 1
    waveforms = _draw_waveforms(rng, 1 if is_synchronous else len(patches))
    time_courses = peaks[:, None] * waveforms
    signal = _stack_gains(head, patches) @ time_courses
    if kind == "background":
        gain = rng.choice(head.gain, N_BACKGROUND_SOURCES, axis=1)
        background = gain @ _draw_waveforms(rng, N_BACKGROUND_SOURCES)
        powers = [_compute_whitened_power(head, x).sum() for x in (signal, background)]
        signal += np.sqrt(BACKGROUND_POWER_RATIO * powers[0] / powers[1]) * background
    epochs = make_noisy_epochs(rng, head, signal, rng.integers(40, 121))
    return Simulation(head, epochs.apply_baseline(), patches, time_courses)


def simulate_oscillations(rng, head, kind, index):
    """Return oscillations of ``kind`` "incoherent", "coherent" or "no change"."""
    count = 2 + index % 2 if kind == "coherent" else 1 + index % 3
    patches = _draw_patches(rng, head, np.full(count, 2e-4))
    band, n_trials = BANDS[rng.integers(len(BANDS))], rng.integers(40, 121)

    def compute_power(freqs):
        return 1.0 * ((band[0] <= freqs) & (freqs <= band[1]))

    shape = n_trials, count + 1, len(INDUCED_TIMES)
    signals = _draw_stationary(rng, compute_power, shape, SFREQ)
    common_fraction = 0.9 if kind == "coherent" else 0.0
    signals = (
        np.sqrt(common_fraction) * signals[:, :1]
        + np.sqrt(1 - common_fraction) * signals[:, 1:]
    )
    signs = rng.choice([-1, 1], 1 if kind == "coherent" else count)
    changes_db = signs * rng.uniform(3, 10, count) * (kind != "no change")
    levels_db = changes_db[:, None] * np.clip(0.5 + INDUCED_TIMES / 0.1, 0, 1)
    levels_db -= levels_db.max(axis=1, keepdims=True)
    rms = _draw_log_uniform(rng, 10e-9, 30e-9, (count, 1))
    time_courses = rms * 10 ** (levels_db / 20) * signals
    signal = _stack_gains(head, patches) @ time_courses
    epochs = make_noisy_epochs(rng, head, signal, n_trials, INDUCED_TIMES)
    return Simulation(head, epochs, patches, time_courses, band, changes_db)
