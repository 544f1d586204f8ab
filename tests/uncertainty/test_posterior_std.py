"""posterior_std against the dense posterior, and against the truth."""

import mne
import numpy as np
import pytest
import simulation
from numpy.testing import assert_allclose
from scipy.stats import norm

from mne_smoothsbl import (
    apply,
    make_smooth_sbl_inverse,
    posterior_std,
    priors,
    source_table,
    whiten,
)
from mne_smoothsbl._uncertainty.posterior_std import widen_for_bias

N_TIMES = 12
LAGS = np.abs(np.arange(N_TIMES) - np.arange(N_TIMES)[:, None])
PRIORS = dict(
    autoregressive=(priors.autoregressive(0.8), 0.8**LAGS),
    independent=(priors.independent(), np.eye(N_TIMES)),
    array=(np.exp(-(LAGS**2) / 8.0) + 0.01 * np.eye(N_TIMES),) * 2,
)


@pytest.mark.parametrize("loose", [0, 0.2, 1])
@pytest.mark.parametrize("name", PRIORS)
def test_given_prior_and_noise_give_the_dense_posterior(toy, name, loose):
    prior, matrix = PRIORS[name]
    evoked = toy.evoked.copy().crop(0.08, 0.08 + (N_TIMES - 1) / simulation.SFREQ)
    problem = (evoked, toy.forward, toy.cov)
    inverse = make_smooth_sbl_inverse(
        *problem, loose=loose, prior=prior, noise_precision=0.7, n_sources=2
    )
    whitened = whiten(*problem, loose=loose)
    n_orient = whitened.n_orient
    gain = whitened.gain.reshape(inverse.rank, -1, n_orient)[:, inverse.sources.indices]
    gain = gain.reshape(inverse.rank, -1).astype(float)
    prior_cov = np.kron(np.diag(np.repeat(inverse.gamma, n_orient)), matrix)
    precision = 0.7 * np.kron(gain.T @ gain, np.eye(N_TIMES)) + np.linalg.inv(prior_cov)
    dense = np.linalg.inv(precision).reshape(2, n_orient, N_TIMES, 2, n_orient, N_TIMES)
    frames = inverse.sources.frames
    blocks = np.einsum("kao,kotkpt,kbp->kabt", frames, dense, frames)

    moments = apply(evoked, inverse, pick_ori="vector").data
    axes = {
        "max-power": inverse.orientations[..., None],
        "normal": inverse.sources.normals[..., None],
        None: moments / np.linalg.norm(moments, axis=1, keepdims=True),
    }
    for pick_ori, axis in axes.items():
        expected = np.sqrt(np.einsum("kat,kabt,kbt->kt", axis, blocks, axis))
        actual = posterior_std(evoked, inverse, pick_ori=pick_ori).data
        assert_allclose(actual, expected, rtol=1e-5)
    actual = posterior_std(evoked, inverse, pick_ori="vector").data
    assert_allclose(actual, np.sqrt(np.einsum("kaat->kat", blocks)), rtol=1e-5)


@pytest.mark.parametrize("nave", [50, 5, 500])
def test_bands_cover_data_drawn_from_the_model(toy, nave):
    """The inverse is fitted at nave=50 and applied to data with another nave."""
    settings = dict(prior=priors.autoregressive(0.9), noise_precision=1.0, n_sources=2)
    inverse = make_smooth_sbl_inverse(
        toy.evoked, toy.forward, toy.cov, loose=0, **settings
    )
    rng, lags = np.random.default_rng(0), np.arange(4000)
    white = rng.standard_normal((2, len(lags)))
    time_courses = np.sqrt(inverse.gamma)[:, None] * white
    for lag in lags[1:]:
        time_courses[:, lag] = (
            0.9 * time_courses[:, lag - 1] + np.sqrt(0.19) * time_courses[:, lag]
        )
    evoked = simulation.make_evoked(
        toy.info, toy.forward, toy.cov, inverse.sources.indices, time_courses, nave=nave
    )
    errors = np.abs(apply(evoked, inverse).data - time_courses)
    assert 0.93 < np.mean(errors < 1.96 * posterior_std(evoked, inverse).data) < 0.97


def test_bands_cover_sources_off_the_grid(off_grid_simulation):
    covered = []
    for run in range(20):
        evoked = off_grid_simulation.simulate_evoked(run, nave=500, gain_error=0.02)
        inverse = make_smooth_sbl_inverse(
            evoked, off_grid_simulation.forward, off_grid_simulation.cov, n_sources=2
        )
        truth = off_grid_simulation.moments[run][
            (inverse.positions[:, 0] > 0).astype(int)
        ]
        moments = apply(evoked, inverse, pick_ori="vector").data
        error = moments - truth
        std = posterior_std(evoked, inverse, pick_ori="vector").data
        active = np.linalg.norm(truth, axis=1) > 10e-9
        covered.append((np.abs(error) < 1.96 * std).swapaxes(1, 2)[active].mean())
        scale_std = 2 * inverse.forward_error * moments
        assert np.max(std**2 - scale_std**2) < 12e-9**2
    assert np.mean(covered) > 0.85


def test_each_condition_uses_its_own_nave(toy):
    low_nave_evoked = toy.evoked.copy()
    low_nave_evoked.nave = 2
    inverse = make_smooth_sbl_inverse(toy.evoked, toy.forward, toy.cov)
    fitted_std, low_nave_std = posterior_std([toy.evoked, low_nave_evoked], inverse)
    assert_allclose(fitted_std.data, posterior_std(toy.evoked, inverse).data)
    assert np.min(low_nave_std.data - fitted_std.data) > 0
    dense = posterior_std(toy.evoked, inverse, dense=True)
    assert isinstance(dense, mne.SourceEstimate)
    assert_allclose(dense.data[inverse.sources.indices], fitted_std.data)
    with pytest.raises(ValueError, match="pick_ori must be"):
        posterior_std(toy.evoked, inverse, pick_ori="up")


def test_biased_band_has_95_percent_probability():
    bias = np.array([0, 0.1, -0.7, 3, -40])
    limit = 1.96 * widen_for_bias(np.full(5, 2.0), bias)
    probability = norm.cdf(limit, bias, 2) - norm.cdf(-limit, bias, 2)
    assert_allclose(probability, 0.95, atol=1e-3)


def test_activity_z_uses_the_std_of_the_inactive_source(toy, simulate_evoked):
    inverse = make_smooth_sbl_inverse(toy.evoked, toy.forward, toy.cov)
    for source in range(2):
        # The time courses are equal, so that the other source leaks at the peak.
        time_courses = np.tile(toy.time_courses[0], (2, 1))
        table = source_table(
            simulate_evoked(time_courses=time_courses, cov=None), inverse
        )
        time_courses[source] = 0
        null = simulate_evoked(time_courses=time_courses, cov=None)
        (index,) = null.time_as_index(table.peak_latency_ms[source] / 1e3, True)
        expected = 1e9 * posterior_std(null, inverse).data[source, index]
        assert_allclose(
            (table.peak_nAm / table.activity_z)[source], expected, rtol=0.05
        )


def test_bands_cover_a_conductivity_error(toy):
    evoked = toy.evoked.copy().pick("eeg")
    evoked.data *= 1.6
    inverse = make_smooth_sbl_inverse(evoked, toy.forward, toy.cov)
    error = apply(evoked, inverse, pick_ori="max-power").data - toy.time_courses
    is_covered = np.abs(error) < 1.96 * posterior_std(evoked, inverse).data
    assert is_covered[np.abs(toy.time_courses) > 10e-9].mean() > 0.95


def test_real_auditory_bands_exclude_zero(sample):
    evoked = sample.evoked.copy().pick("meg")
    inverse = make_smooth_sbl_inverse(evoked, sample.forward, sample.cov)
    values = np.abs(apply(evoked, inverse, pick_ori="max-power", dense=False).data)
    std = posterior_std(evoked, inverse, dense=False).data
    table = source_table(evoked, inverse)
    for source in table.peak_nAm.abs().groupby(table.hemisphere).idxmax():
        index = values[source].argmax()
        assert values[source, index] > 1.96 * std[source, index]
        assert abs(table.activity_z[source]) > 3
