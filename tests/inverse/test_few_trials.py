"""Fits whose covariance is estimated from the same few trials."""

import mne
import pytest
import simulation
from scipy.signal import lfilter

from mne_smoothsbl import make_smooth_sbl_inverse


def simulate_epochs(toy, n_trials, seed, amplitude=0):
    """Return magnetometer trials of autocorrelated noise and the toy response."""
    response = simulation.make_evoked(
        toy.info, toy.forward, None, toy.sources, toy.time_courses
    ).data
    noise = simulation.draw_noise(toy.cov, n_trials * 80, seed)
    noise = lfilter([0.8], [1, -0.6], noise).reshape(len(noise), n_trials, 80)
    noise[..., -len(toy.evoked.times) :] += amplitude * response[:, None]
    tmin = toy.evoked.times[-1] - 79 / simulation.SFREQ
    epochs = mne.EpochsArray(noise.swapaxes(0, 1), toy.info, tmin=tmin)
    return epochs.pick("mag").apply_baseline()


def fit_epochs(epochs, forward, is_average):
    if not is_average:
        return make_smooth_sbl_inverse(epochs, forward)
    cov = mne.compute_covariance(epochs, tmax=0, verbose="error")
    return make_smooth_sbl_inverse(epochs.average(), forward, cov)


@pytest.mark.parametrize("is_average", [True, False])
def test_noise_has_no_source(toy, is_average):
    source_counts = [
        fit_epochs(simulate_epochs(toy, 10, seed), toy.forward, is_average).n_sources
        for seed in range(10)
    ]
    assert source_counts == [0] * 10


@pytest.mark.parametrize("n_trials", [2, 3, 5])
def test_noise_has_no_source_with_few_distinct_sign_flips(toy, n_trials):
    source_counts = [
        make_smooth_sbl_inverse(
            simulate_epochs(toy, n_trials, seed), toy.forward, toy.cov
        ).n_sources
        for seed in range(10)
    ]
    assert source_counts == [0] * 10


@pytest.mark.parametrize("is_average", [True, False])
def test_response_is_found(toy, is_average):
    # An amplitude of 1 is missed with toy.cov too.
    epochs = simulate_epochs(toy, 10, seed=0, amplitude=2)
    inverse = fit_epochs(epochs, toy.forward, is_average)
    assert inverse.n_sources == 2
    assert inverse.sources.indices[0] == toy.sources[0]
