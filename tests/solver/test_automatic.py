"""The defaults, on simulated problems that are atypical of evoked responses."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import butter, lfilter, sosfiltfilt
from solver.problems import (
    NOISE_STD,
    make_gaussian_pulses,
    make_sinusoids,
    simulate_problem,
)

SECONDS = np.arange(300) / 600


def make_tone(frequency, times=SECONDS):
    return np.sin(2 * np.pi * frequency * times)


def make_burst(frequency, peak, width, times=SECONDS):
    return make_tone(frequency, times) * np.exp(-0.5 * ((times - peak) / width) ** 2)


TIME_COURSES = dict(
    thirteen_times_stronger=make_gaussian_pulses(2, 100) * [[13], [1]],
    thirteen_times_stronger_synchronous=make_gaussian_pulses(1, 100) * [[13], [1]],
    twenty_sources=make_sinusoids(20, 100),
    burst_and_drift=np.array([make_burst(80, 0.25, 0.03), 2 * SECONDS]),
    steady_10_and_40_hz=np.array([make_tone(10), make_tone(40)]),
    burst_of_600_hz_at_5_khz=make_burst(600, 0.02, 0.003, np.arange(250) / 5000)[None],
)


def make_ar_noise(shape, seed, a=0.95):
    """Return stationary autoregressive noise."""
    white = np.random.default_rng(seed).standard_normal((shape[0], shape[1] + 200))
    return NOISE_STD * lfilter([np.sqrt(1 - a**2)], [1, -a], white)[:, 200:]


def make_low_passed_noise(shape, seed):
    """Return a window of a longer recording, filtered at a fifth of Nyquist."""
    noise = make_ar_noise((shape[0], shape[1] + 200), seed, a=0)
    return sosfiltfilt(butter(8, 0.2, output="sos"), noise)[:, 100:-100]


def make_baseline_corrected_noise(shape, seed):
    noise = make_ar_noise(shape, seed)
    return noise - noise[:, : shape[1] // 5].mean(axis=1, keepdims=True)


NOISES = [make_ar_noise, make_low_passed_noise, make_baseline_corrected_noise]


@pytest.mark.parametrize("n_orient", [1, 3])
@pytest.mark.parametrize("name", TIME_COURSES)
@pytest.mark.parametrize("seed", range(4))
def test_strong_sources_are_recovered(name, n_orient, seed):
    problem = simulate_problem(TIME_COURSES[name], 100, 300, n_orient, 0.02, seed)
    problem.assert_recovered(problem.fit(), max_extra_sources=2)


@pytest.mark.parametrize("seed", range(3))
def test_ten_equal_sources_in_forty_rows(seed):
    problem = simulate_problem(make_sinusoids(10, 50, seed), 40, 200, seed=seed)
    problem.assert_recovered(problem.fit(), max_extra_sources=2)


@pytest.mark.parametrize("n_orient", [1, 3])
@pytest.mark.parametrize("make_noise", NOISES)
def test_colored_noise_gives_at_most_one_false_source(make_noise, n_orient):
    problem = simulate_problem(make_gaussian_pulses(0, 120), 40, 200, n_orient)
    fits = (
        replace(problem, noise=make_noise((40, 120), seed)).fit() for seed in range(4)
    )
    assert sum(len(fit.active) for fit in fits) <= 1


def fit_two_sources(make_noise, n_orient, seed):
    time_courses = 2 * make_gaussian_pulses(2, 120)
    problem = simulate_problem(time_courses, 40, 200, n_orient, seed=seed)
    problem = replace(problem, noise=make_noise((40, 120), seed))
    return problem, problem.fit()


@pytest.mark.parametrize("n_orient", [1, 3])
@pytest.mark.parametrize("make_noise", [make_ar_noise, make_low_passed_noise])
@pytest.mark.parametrize("seed", range(6))
def test_sources_are_recovered_in_stationary_colored_noise(make_noise, n_orient, seed):
    problem, fit = fit_two_sources(make_noise, n_orient, seed)
    problem.assert_recovered(fit, rtol=0.22)


@pytest.mark.parametrize("n_orient", [1, 3])
def test_false_sources_are_rare_in_baseline_corrected_noise(n_orient):
    source_counts = []
    for seed in range(20):
        problem, fit = fit_two_sources(make_baseline_corrected_noise, n_orient, seed)
        problem.assert_recovered(fit, rtol=0.22, max_extra_sources=1)
        source_counts.append(len(fit.active))
    assert sum(source_counts) <= 2 * 20 + 1


def test_frequencies_above_band_are_excluded():
    problem = simulate_problem(np.array([make_tone(10), make_tone(200)]))
    fit = problem.fit(band=0.25)
    assert list(fit.active) == [problem.active[0]]
    assert fit.noise_var.shape == (75,)
    assert problem.compute_relative_errors(fit)[0] < 0.1


def test_noise_spectrum_is_learned():
    problem = simulate_problem(2 * make_gaussian_pulses(2, 120), 60)
    fit = replace(problem, noise=make_ar_noise((60, 120), 0, a=0.7)).fit()
    cosine = np.cos(np.pi * np.arange(120) / 120)
    spectrum = NOISE_STD**2 * (1 - 0.7**2) / (1 - 2 * 0.7 * cosine + 0.7**2)
    assert np.median(np.abs(np.log(fit.noise_var / spectrum))) < 0.15


@pytest.mark.parametrize("n_orient", [1, 3])
def test_nearly_equal_neighbors_do_not_cancel(n_orient):
    """The true source is not in the gain, but lies close to a few that are."""
    problem = simulate_problem(5 * make_gaussian_pulses(1), 60, n_orient=n_orient)
    data, blocks = problem.data, problem.gain.reshape(60, -1, n_orient)
    near = (problem.active + np.arange(5)) % 60
    blocks[:, near] = blocks[:, problem.active] + 0.1 * blocks[:, (near + 5) % 60]
    fit = replace(problem, coef=0 * problem.coef, noise=data).fit()
    assert 1 <= len(fit.active) <= 3
    sizes = np.linalg.norm(fit.coef.reshape(60, -1), axis=1)
    assert sizes.sum() == pytest.approx(np.linalg.norm(problem.coef), rel=0.2)
