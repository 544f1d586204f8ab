"""The area and the patch of extended sources."""

from types import SimpleNamespace

import mne
import numpy as np
import pytest
import simulation
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from mne_smoothsbl import (
    compute_source_map,
    make_smooth_sbl_inverse,
    source_table,
)
from mne_smoothsbl._forward.patches import make_cortex, make_patches
from mne_smoothsbl._uncertainty import patch_likelihood
from mne_smoothsbl._uncertainty.extent import estimate_extents
from mne_smoothsbl._uncertainty.location import make_full_gain

AREA_COLUMNS = ["area_low_cm2", "area_cm2", "area_high_cm2"]


@pytest.fixture(scope="module")
def patch_fits(sample):
    """Return fits of patches with equal net moments, so only their shapes differ."""
    info = sample.evoked.copy().pick("grad", exclude="bads").decimate(3).info
    forward = mne.pick_channels_forward(sample.forward, info.ch_names)
    cov = mne.pick_channels_cov(sample.cov, info.ch_names)
    normals = mne.convert_forward_solution(forward, force_fixed=True)["source_nn"]
    cortex, fits = make_cortex(forward["src"]), []
    centers = simulation.find_nearest_sources(
        forward, (-0.045, 0.0, 0.1), (0.055, 0.01, 0.065)
    )
    for seed, area in enumerate([1, 2, 4, 7, 12, 15]):
        patch = make_patches(cortex, centers[[seed % 2]], np.array([1e-4 * area]))
        weights = patch.data * cortex.areas[patch.indices]
        weights /= np.linalg.norm(weights @ normals[patch.indices])
        time_courses = np.outer(weights, simulation.make_gaussian_pulse(0.1))
        evoked = simulation.make_evoked(
            info, forward, cov, patch.indices, time_courses, nave=3000, seed=seed
        )
        inverse = make_smooth_sbl_inverse(evoked, forward, cov, forward_error=0)
        fits.append(
            SimpleNamespace(
                area=area, indices=patch.indices, args=(evoked, inverse, forward)
            )
        )
    return fits


def test_patch_is_one_source_and_area_follows_the_data(patch_fits):
    tables = [source_table(*fit.args) for fit in patch_fits]
    assert [len(table) for table in tables] == [1] * len(tables)
    low, actual, high = np.vstack([table[AREA_COLUMNS] for table in tables]).T
    expected = np.array([fit.area for fit in patch_fits])
    assert_allclose(np.log2(actual), np.log2(expected), atol=0.7)
    assert np.all((low < expected) & (expected < high) & (high < 4 * low))


def test_map_is_the_patch_and_sums_to_the_moment(patch_fits):
    fit = patch_fits[4]
    moments = compute_source_map(*fit.args, distributed=False, pick_ori="vector").data
    amplitudes = np.linalg.norm(moments[..., 30], axis=1)
    assert amplitudes[fit.indices].sum() > 0.8 * amplitudes.sum()
    assert np.mean(amplitudes[fit.indices] > 0) > 0.8
    assert_allclose(np.linalg.norm(moments[..., 30].sum(axis=0)), 50e-9, rtol=0.25)


def test_midline_patch_is_in_the_source_hemisphere(sample):
    info = sample.evoked.copy().pick("eeg", exclude="bads").decimate(3).info
    forward = mne.pick_channels_forward(sample.forward, info.ch_names)
    cov = mne.pick_channels_cov(sample.cov, info.ch_names)
    n_left = forward["src"][0]["nuse"]
    left, right = simulation.find_nearest_sources(
        forward, (-0.008, 0.0, 0.1), (0.01, 0.0, 0.1)
    )
    assert left < n_left <= right
    for true_index, fitted_index in ((left, right), (right, left)):
        time_courses = simulation.make_gaussian_pulse(0.1)[None]
        evoked = simulation.make_evoked(
            info, forward, cov, [true_index], time_courses, nave=1000
        )
        position = forward["source_rr"][[fitted_index]]
        inverse = make_smooth_sbl_inverse(
            evoked, forward, cov, fixed_sources=position, n_sources=1
        )
        (extent,) = estimate_extents(
            inverse, forward, *make_full_gain(forward, inverse)
        )
        assert set(extent.indices < n_left) == {fitted_index < n_left}


def test_points_have_no_area(toy, inverse):
    assert (
        source_table(toy.evoked, inverse, toy.forward)[AREA_COLUMNS]
        .notna()
        .all(axis=None)
    )
    assert source_table(toy.evoked, inverse)[AREA_COLUMNS].isna().all(axis=None)
    evoked = toy.evoked.copy().pick("mag")
    volume = simulation.make_forward(evoked.info, simulation.make_grid())
    paper = dict(prior=np.eye(len(evoked.times)), noise_precision=1.0)
    for forward, params in ((volume, {}), (toy.forward, paper)):
        points = make_smooth_sbl_inverse(
            evoked, forward, toy.cov, n_sources=2, **params
        )
        table = source_table(evoked, points, forward)
        assert len(table) == 2
        assert table[AREA_COLUMNS].isna().all(axis=None)


def test_area_fits_in_a_restricted_source_space(toy):
    space = toy.forward["src"][0]
    distances = np.linalg.norm(
        space["rr"] - toy.forward["source_rr"][toy.sources[0]], axis=1
    )
    label = mne.Label(np.flatnonzero(distances < 0.012), hemi="lh", subject="toy")
    forward = mne.forward.restrict_forward_to_label(toy.forward, label)
    inverse = make_smooth_sbl_inverse(toy.evoked, forward, toy.cov, n_sources=1)
    area = source_table(toy.evoked, inverse, forward).area_cm2[0]
    assert 0 < area < 1e4 * make_cortex(forward["src"]).areas.sum()


def test_likelihood_matches_a_dense_integral(monkeypatch):
    monkeypatch.setattr(patch_likelihood, "LIKELIHOOD_EXPONENT", 1.0)
    rng = np.random.default_rng(0)
    factor, local, fields = (rng.standard_normal((n, 5)) for n in (9, 6, 3))
    precision, error_std = factor.T @ factor, rng.uniform(0.1, 0.5, 5)
    observed = 4 * fields[0] + rng.standard_normal(5)
    likelihood = patch_likelihood.PatchLikelihood(
        precision, precision @ observed, observed, error_std, local, fields
    )
    actual = likelihood.score_fields(fields @ likelihood.whitener).log_likelihood
    cov = np.linalg.inv(precision) + np.diag(error_std**2)
    shape_cov = local.T @ local
    shape_cov *= (
        observed
        @ np.linalg.solve(cov, observed)
        / np.trace(np.linalg.solve(cov, shape_cov))
    )
    amplitudes = np.linspace(-20, 20, 2001)[:, None, None]
    expected = np.log(
        [
            multivariate_normal(observed, cov + error**2 * shape_cov)
            .pdf(amplitudes * fields)
            .sum(axis=0)
            for error in patch_likelihood.SHAPE_ERRORS
        ]
    ).T
    assert_allclose(actual - actual[0, 0], expected - expected[0, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("latency", "params", "expected"),
    [(0.08, {}, 1), (0.15, {}, 2), (0.08, dict(n_sources=2), 2)],
)
def test_neighbors_are_one_source_only_if_synchronous(
    toy, simulate_evoked, latency, params, expected
):
    sources = simulation.find_nearest_sources(
        toy.forward, (-0.045, 0.012, 0.05), (-0.045, -0.014, 0.05)
    )
    pulses = np.array([simulation.make_gaussian_pulse(t) for t in (0.08, latency)])
    evoked = simulate_evoked(sources, pulses * [[1], [-1]], nave=500)
    inverse = make_smooth_sbl_inverse(evoked, toy.forward, toy.cov, **params)
    assert inverse.n_sources == expected
