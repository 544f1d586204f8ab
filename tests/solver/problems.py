"""Seeded problems on arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_array_equal

from mne_smoothsbl import priors
from mne_smoothsbl.solver import smooth_sbl

NOISE_STD = 0.05
EXPLICIT = dict(
    prior=priors.autoregressive(0.9), noise_precision=NOISE_STD**-2, source_cost=15.0
)
MODES = dict(automatic={}, explicit=EXPLICIT)


@dataclass(frozen=True)
class SimulatedProblem:
    gain: np.ndarray
    coef: np.ndarray
    noise: np.ndarray
    active: np.ndarray
    n_orient: int

    @property
    def data(self):
        return self.gain @ self.coef + self.noise

    def fit(self, **settings):
        return smooth_sbl(self.gain, self.data, n_orient=self.n_orient, **settings)

    def compute_relative_errors(self, fit):
        """Return the norm of each true source's error, relative to its own norm."""
        shape = (len(self.coef) // self.n_orient, -1)
        error, true_norm = (
            np.linalg.norm(values.reshape(shape)[self.active], axis=1)
            for values in (fit.coef - self.coef, self.coef)
        )
        return error / true_norm

    def assert_recovered(self, fit, *, rtol=0.2, max_extra_sources=0):
        assert fit.converged
        assert_array_equal(np.intersect1d(fit.active, self.active), self.active)
        assert len(fit.active) <= len(self.active) + max_extra_sources
        assert self.compute_relative_errors(fit).max() < rtol
        assert np.linalg.norm(fit.coef - self.coef) < rtol * np.linalg.norm(self.coef)


def make_gaussian_pulses(count, n_times=48):
    """Return smooth deflections of height 1, one after another."""
    peaks = np.linspace(0.3, 0.75, count)[:, None]
    return np.exp(-0.5 * ((np.arange(n_times) / n_times - peaks) / 0.08) ** 2)


def make_sinusoids(count, n_times, seed=0):
    """Return sinusoids of up to five cycles, at random phases."""
    cycles, phase = np.random.default_rng(seed).uniform(size=(2, count, 1))
    return np.sin(2 * np.pi * ((1 + 4 * cycles) * np.arange(n_times) / n_times + phase))


def simulate_problem(
    time_courses, n_rows=24, n_sources=60, n_orient=1, noise=NOISE_STD, seed=0
):
    """Return dipoles with fixed orientations, and a gain of random unit columns."""
    rng = np.random.default_rng(seed)
    count, n_times = time_courses.shape
    gain = rng.standard_normal((n_rows, n_sources * n_orient))
    gain /= np.linalg.norm(gain, axis=0)
    active = np.sort(rng.choice(n_sources, count, replace=False))
    axes = rng.standard_normal((count, n_orient, 1))
    coef = np.zeros((n_sources, n_orient, n_times))
    coef[active] = (
        axes / np.linalg.norm(axes, axis=1, keepdims=True) * time_courses[:, None]
    )
    noise = noise * rng.standard_normal((n_rows, n_times))
    return SimulatedProblem(gain, coef.reshape(-1, n_times), noise, active, n_orient)
