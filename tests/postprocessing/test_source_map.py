"""Dense source maps."""

import mne
import numpy as np
import pytest
import simulation
from numpy.testing import assert_allclose

from mne_smoothsbl import apply, compute_source_map, make_smooth_sbl_inverse, whiten
from mne_smoothsbl._uncertainty.location import make_full_gain


def test_map_has_the_sources_moments(toy, inverse):
    actual = compute_source_map(
        toy.evoked, inverse, toy.forward, distributed=False, pick_ori="vector"
    )
    expected = apply(toy.evoked, inverse, pick_ori="vector", dense=True)
    assert type(actual) is mne.VectorSourceEstimate
    assert_allclose(actual.data, expected.data, atol=8e-9)


@pytest.mark.parametrize("pick_ori", ["normal", "max-power", "vector"])
def test_signed_map_is_linear_in_the_data(toy, inverse, pick_ori):
    other = simulation.make_evoked(
        toy.info, toy.forward, toy.cov, [5], toy.time_courses[:1], seed=1
    )
    combined = mne.combine_evoked([toy.evoked, other], [2, -1])
    first, second, actual = compute_source_map(
        [toy.evoked, other, combined], inverse, toy.forward, pick_ori=pick_ori
    )
    assert_allclose(actual.data, 2 * first.data - second.data, atol=1e-12)


@pytest.mark.parametrize("loose", [0, 0.2])
def test_map_without_sources_is_a_minimum_norm_estimate(toy, loose):
    noise = mne.EvokedArray(simulation.draw_noise(toy.cov, 60), toy.info)
    inverse = make_smooth_sbl_inverse(noise, toy.forward, toy.cov, loose=loose)
    assert inverse.n_sources == 0
    sparse = compute_source_map(toy.evoked, inverse, toy.forward, distributed=False)
    assert sparse.data.shape == (324, 60) and not sparse.data.any()
    whitened = whiten(toy.evoked, toy.forward, toy.cov, loose=loose)
    gain = whitened.gain.astype(float)
    power = np.sum(gain.reshape(len(gain), 324, -1) ** 2, axis=(0, 2))
    variance = (np.maximum(power, power.max() / 100) ** -0.8).repeat(whitened.n_orient)
    cov = (gain * variance) @ gain.T
    factor = make_full_gain(toy.forward, inverse)[0].compute_error_factor(
        np.arange(0, 324, 50)
    )
    error_cov = factor @ factor.T / np.trace(factor @ factor.T)
    cov += np.trace(cov) * (np.eye(len(cov)) / len(cov) / 30**2 + error_cov / 3**2)
    expected = (gain * variance).T @ np.linalg.solve(cov, whitened.data)
    expected = expected.reshape(324, -1, 60)[:, -1]  # the last column is the normal's
    actual = compute_source_map(toy.evoked, inverse, toy.forward, pick_ori="normal")
    assert_allclose(actual.data, expected, atol=1e-3 * np.abs(expected).max())


def test_volume_map_peaks_at_the_source(toy):
    forward = simulation.make_forward(toy.info, simulation.make_grid(), (0, 0, 0.001))
    (source,) = simulation.find_nearest_sources(forward, (0.04, 0, 0.04))
    evoked = simulation.make_evoked(
        toy.info, forward, toy.cov, [source], toy.time_courses[:1], np.eye(3)[[1]]
    )
    inverse = make_smooth_sbl_inverse(evoked, forward, toy.cov)
    stc = compute_source_map(evoked, inverse, forward)
    assert type(stc) is mne.VolSourceEstimate
    assert stc.data.max(axis=1).argmax() == source
    assert stc.data.max() == pytest.approx(50e-9, rel=0.15)
