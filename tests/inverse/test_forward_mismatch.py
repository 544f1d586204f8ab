"""Fits with a forward that omits active regions."""

import mne
import numpy as np
import pytest
import simulation
from localization import AUDITORY_POSITIONS, assert_sources_near
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import mne_smoothsbl as sbl
from mne_smoothsbl._forward.outside_sources import is_restricted
from mne_smoothsbl._preprocessing.artifacts import fields


def restrict_forward(forward, centers, radius):
    """Return the forward of the sources within ``radius`` meters of any center."""
    mask = cdist(forward["source_rr"], np.atleast_2d(centers)).min(axis=1) < radius
    masks = np.split(mask, [forward["src"][0]["nuse"]])
    vertices = [s["vertno"][m] for s, m in zip(forward["src"], masks, strict=True)]
    stc = mne.SourceEstimate(np.ones((mask.sum(), 1)), vertices, 0, 1)
    return mne.forward.restrict_forward_to_stc(forward, stc)


def compute_hemisphere_peaks(evoked, inverse):
    """Return the peak norm of the summed moments of each hemisphere."""
    moments = sbl.apply(evoked, inverse, pick_ori="vector").data
    parts = np.split(moments, [len(inverse.vertices[0])])
    return np.array([np.linalg.norm(part.sum(axis=0), axis=0).max() for part in parts])


def test_is_restricted_only_for_part_of_the_cortex(toy, sample):
    assert not is_restricted(toy.forward)
    assert not is_restricted(sample.forward)
    assert is_restricted(restrict_forward(toy.forward, (-0.04, 0, 0.03), 0.03))


def test_sphere_fields_match_mne(toy):
    picks = mne.pick_types(toy.info, meg="mag")
    names = [toy.info.ch_names[pick] for pick in picks]
    geometry = fields.get_sensor_geometry(toy.info, names, np.array(["mag"] * 102))
    actual = fields.compute_sphere_fields(
        geometry, toy.forward["source_rr"], np.zeros(3)
    )
    expected = toy.forward["sol"]["data"][picks]
    actual *= np.sum(actual * expected) / np.sum(actual**2)
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("picks", ["meg", "eeg"])
def test_labels_far_from_the_response_have_no_source(sample, picks):
    evoked = sample.evoked.copy().pick(picks).decimate(2)
    unrestricted = sbl.make_smooth_sbl_inverse(evoked, sample.forward, sample.cov)
    positions = sample.forward["source_rr"]
    distances = cdist(positions, np.r_[unrestricted.positions, AUDITORY_POSITIONS])
    candidates = positions[distances.min(axis=1) > 0.06]
    source_counts = []
    for center in np.random.default_rng(0).choice(candidates, 20):
        forward = restrict_forward(sample.forward, center, 0.015)
        with pytest.warns(RuntimeWarning, match=r"clear response.*explain only \d+%"):
            inverse = sbl.make_smooth_sbl_inverse(evoked, forward, sample.cov)
        source_counts.append(len(sbl.apply(evoked, inverse).data))
    assert np.count_nonzero(source_counts) <= 1


def test_labels_with_the_sources_match_the_unrestricted_fit(sample):
    evoked = sample.evoked.copy().pick("meg").decimate(2)
    actual, expected = (
        sbl.make_smooth_sbl_inverse(evoked, forward, sample.cov)
        for forward in (
            restrict_forward(sample.forward, AUDITORY_POSITIONS, 0.02),
            sample.forward,
        )
    )
    assert_sources_near(actual, AUDITORY_POSITIONS)
    assert_allclose(
        sbl.explained_variance(evoked, actual, tmin=0.07, tmax=0.12),
        sbl.explained_variance(evoked, expected, tmin=0.07, tmax=0.12),
        rtol=0.1,
    )
    assert_allclose(compute_hemisphere_peaks(evoked, actual), 50e-9, rtol=0.2)


@pytest.mark.parametrize("loose", [0, 0.2, 1])
def test_source_outside_the_label_does_not_leak_into_it(toy, tmp_path, loose):
    position = toy.forward["source_rr"][toy.sources[0]]
    forward = restrict_forward(toy.forward, position, 0.025)
    inverse = sbl.make_smooth_sbl_inverse(toy.evoked, forward, toy.cov, loose=loose)
    assert_array_equal(inverse.positions, [position])
    assert sbl.fit_many([toy.evoked], forward, toy.cov, loose=loose) == [inverse]
    inverse.save(tmp_path / "label-inv.h5")
    inverse = sbl.read_smooth_sbl_inverse(tmp_path / "label-inv.h5")
    (actual,) = sbl.apply(toy.evoked, inverse).data
    assert_allclose(actual, toy.time_courses[0], rtol=0, atol=5e-9)
    # The functions that describe a fit accept an operator with nuisance rows.
    assert len(sbl.source_table(toy.evoked, inverse, forward=forward)) == 1
    assert np.isfinite(sbl.posterior_std(toy.evoked, inverse).data).all()
    assert len(sbl.make_dipoles(toy.evoked, inverse, forward=forward, refine=True)) == 1
    assert sbl.compute_source_map(toy.evoked, inverse, forward).data.max() > 0
    assert sbl.compute_detection_limit(inverse, forward).data.min() > 0


def test_warning_reports_the_explained_variance(toy):
    with pytest.warns(RuntimeWarning, match="clear response.*explain only 0%"):
        sbl.make_smooth_sbl_inverse(toy.evoked, toy.forward, toy.cov, source_cost=1e9)


@pytest.mark.parametrize(("loose", "n_sources"), [(0, 1), (0.2, 1), (0.2, 2)])
def test_n_sources_counts_only_the_sources_in_the_label(toy, loose, n_sources):
    position = toy.forward["source_rr"][toy.sources[0]]
    forward = restrict_forward(toy.forward, position, 0.025)
    inverse = sbl.make_smooth_sbl_inverse(
        toy.evoked, forward, toy.cov, loose=loose, n_sources=n_sources
    )
    assert inverse.n_sources == n_sources
    is_true = np.all(inverse.positions == position, axis=1)
    expected = np.outer(is_true, toy.time_courses[0])
    assert is_true.any()
    assert_allclose(sbl.apply(toy.evoked, inverse).data, expected, rtol=0, atol=7e-9)


@pytest.mark.parametrize("fit_jointly", [sbl.fit_runs, sbl.fit_group])
def test_joint_fit_models_activity_outside_the_label(toy, simulate_evoked, fit_jointly):
    position = toy.forward["source_rr"][toy.sources[0]]
    forward = restrict_forward(toy.forward, position, 0.025)
    evokeds = [toy.evoked, simulate_evoked(seed=1).pick(["grad", "eeg"])]
    inverses = fit_jointly(evokeds, forward, toy.cov)
    for evoked, inverse in zip(evokeds, inverses, strict=True):
        assert_array_equal(inverse.positions, [position])
        (actual,) = sbl.apply(evoked, inverse).data
        assert_allclose(actual, toy.time_courses[0], rtol=0, atol=7e-9)


@pytest.mark.parametrize("has_source", [True, False])
def test_band_power_outside_the_label_gives_no_source_in_it(toy, tmp_path, has_source):
    rng = np.random.default_rng(0)
    time_courses = 30e-9 * rng.standard_normal((2, 12_000))
    time_courses[0] *= has_source
    active, control = (
        mne.io.RawArray(
            simulation.make_evoked(
                toy.info, toy.forward, toy.cov, toy.sources, item, nave=1, seed=seed
            ).data,
            toy.info,
        ).pick("grad")
        for seed, item in enumerate([time_courses, 0 * time_courses])
    )
    position = toy.forward["source_rr"][toy.sources[0]]
    forward = restrict_forward(toy.forward, position, 0.025)
    sbl.make_band_power_inverse(
        active, forward, toy.cov, fmin=10, fmax=30, control=control
    ).save(tmp_path / "band-inv.h5")
    inverse = sbl.read_smooth_sbl_inverse(tmp_path / "band-inv.h5")
    assert_array_equal(inverse.positions, np.tile(position, (int(has_source), 1)))
    assert len(sbl.apply_raw(active, inverse, stop=100).data) == has_source
    assert len(sbl.source_table(active, inverse, forward)) == has_source
    assert (
        sbl.compute_source_map(active, inverse, forward).data.shape[0]
        == forward["nsource"]
    )
