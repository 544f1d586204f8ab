"""Shared sources of several runs."""

import mne
import numpy as np
import pytest
import simulation
from mne.transforms import rotation, translation
from numpy.testing import assert_allclose, assert_array_equal

from mne_smoothsbl import (
    apply,
    compute_source_map,
    fit_runs,
    make_smooth_sbl_inverse,
    read_smooth_sbl_inverse,
    source_table,
)


@pytest.fixture(scope="module")
def moved(toy):
    """Return the toy head's info and forward after a movement of 14 mm and 6°."""
    info = toy.info.copy()
    trans = translation(0.008, -0.008, 0.008) @ rotation(z=np.deg2rad(6))
    info["dev_head_t"] = mne.Transform("meg", "head", trans)
    return info, simulation.make_forward(info, toy.forward["src"])


@pytest.fixture(scope="module")
def simulate_runs(toy, moved):
    """Return a function that simulates MEG before and after the movement."""

    def simulate_runs(scales=(1, 1), naves=(50, 50)):
        heads, runs = [(toy.info, toy.forward), moved], []
        sources = simulation.find_nearest_sources(toy.forward, *simulation.TANGENTIAL)
        for seed, (info, forward) in enumerate(heads):
            time_courses = np.reshape(scales[seed], (-1, 1)) * toy.time_courses
            evoked = simulation.make_evoked(
                info, forward, toy.cov, sources, time_courses, None, naves[seed], seed
            )
            runs.append(evoked.pick("meg"))
        return runs, [toy.forward, moved[1]], sources

    return simulate_runs


def test_moved_head_gives_true_sources_and_equal_amplitudes(
    toy, simulate_runs, tmp_path
):
    runs, forwards, sources = simulate_runs((2, 2))
    runs[0].info["bads"] = runs[0].ch_names[10:14]
    noise = mne.EvokedArray(simulation.draw_noise(toy.cov, 60, 5), toy.info).pick("meg")
    runs[1].add_proj(mne.compute_proj_evoked(noise, n_grad=1, n_mag=1)).apply_proj()
    inverses = fit_runs(runs, forwards, toy.cov, n_jobs=2)
    assert inverses[0].rank == inverses[1].rank - 2
    assert_array_equal(inverses[0].orientations, inverses[1].orientations)
    directions = [inverse.filter.directions for inverse in inverses]
    assert_allclose(np.abs(np.vecdot(*directions)), 1, atol=1e-6)
    for run, inverse, forward in zip(runs, inverses, forwards, strict=True):
        assert_array_equal(inverse.sources.indices, sources)
        table = source_table(run, inverse, forward)
        assert_allclose(table["peak_nAm"], [100, -100], rtol=0.1)
        assert compute_source_map(run, inverse, forward).data.any()
    inverses[1].save(tmp_path / "run-inv.h5")
    assert read_smooth_sbl_inverse(tmp_path / "run-inv.h5") == inverses[1]


def test_source_inactive_in_one_run_is_shrunk_equally(toy, simulate_runs):
    runs, forwards, sources = simulate_runs([(1, 1), (1, 0)], naves=(100, 20))
    inverses = fit_runs(runs, forwards, toy.cov)
    assert_array_equal(inverses[0].sources.indices, sources)
    peaks = []
    for run, inverse in zip(runs, inverses, strict=True):
        # The operator's output for a noise-free second source, along its orientation.
        column = inverse.gain_unwhitened[:, 3:] @ inverse.filter.directions[1]
        probe = run.copy()
        probe.data = np.outer(column, toy.time_courses[1])
        peaks.append(inverse.filter.smooth(inverse.kernel @ probe.data)[3:])
    assert_allclose(*np.linalg.norm(peaks, axis=(1, 2)), rtol=0.02)
    assert inverses[0].evidence_added[1] > 10 > 3 > inverses[1].evidence_added[1]


def test_head_frames_of_sessions_may_differ(toy):
    trans = translation(0.003, 0, 0) @ rotation(z=np.deg2rad(20))
    evoked = toy.evoked.copy().pick("meg")
    other = evoked.copy()
    other.info["dev_head_t"] = mne.Transform("meg", "head", trans)
    sphere = mne.make_sphere_model(trans[:3, 3], None)
    src = mne.setup_source_space(
        simulation.SUBJECT, "ico2", subjects_dir=toy.subjects_dir, add_dist="patch"
    )
    forward = mne.make_forward_solution(
        other.info, mne.Transform("mri", "head", trans), src, sphere
    )
    runs = [evoked, other]
    inverses = fit_runs(runs, [toy.forward, forward], toy.cov, n_sources=2, loose=1)
    expected = inverses[0].orientations @ trans[:3, :3].T
    assert_allclose(inverses[1].orientations, expected, atol=1e-6)
    first, second = (
        apply(*pair, pick_ori="max-power").data
        for pair in zip(runs, inverses, strict=True)
    )
    assert_allclose(second, first, atol=1e-3 * np.abs(first).max())
    # An inverse of one session fixes the same vertices in the other.
    fixed = make_smooth_sbl_inverse(
        other, forward, toy.cov, fixed_sources=inverses[0], n_sources=2
    )
    assert_array_equal(fixed.sources.indices, inverses[0].sources.indices)


def test_one_run_equals_a_plain_fit(toy, inverse):
    (actual,) = fit_runs([toy.evoked], toy.forward, toy.cov, n_sources=2)
    assert_allclose(actual.kernel, inverse.kernel)
    assert_allclose(actual.orientations, inverse.orientations)


def test_location_priors_apply_to_every_run(toy, simulate_runs):
    runs, forwards, sources = simulate_runs()
    options = dict(
        fixed_sources=toy.forward["source_rr"][[0]],
        spatial_prior=np.arange(toy.forward["nsource"]),
    )
    inverses = fit_runs(runs, forwards, toy.cov, **options)
    assert len(inverses) == len(runs) > 1
    for inverse in inverses:
        assert_array_equal(inverse.sources.indices, [0, *sources])
        assert np.all(np.diff(inverse.log_spatial_prior) > 0)


def test_invalid_arguments_raise(toy):
    runs = [toy.evoked] * 2
    label = mne.Label(np.arange(700), hemi="lh")
    restricted = mne.forward.restrict_forward_to_label(toy.forward, label)
    fixed = mne.convert_forward_solution(toy.forward, force_fixed=True)
    zeros = mne.EvokedArray(0 * toy.evoked.data, toy.info, toy.evoked.tmin)
    for arguments, message in [
        (([], toy.forward, toy.cov), "runs is empty"),
        ((runs, [toy.forward], toy.cov), "forwards has 1 items, but runs has 2"),
        ((runs, toy.forward, [toy.cov] * 3), "noise_covs has 3 items"),
        ((runs, [toy.forward, restricted], toy.cov), r"forwards\[1\] has another"),
        ((runs, [toy.forward, fixed], toy.cov), "Pass loose=0"),
        (([toy.evoked, zeros], toy.forward, toy.cov), r"runs\[1\].*data are zero"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_runs(*arguments)
    with pytest.raises(TypeError, match="runs must be a list"):
        fit_runs(toy.evoked, toy.forward, toy.cov)


def test_error_that_recurs_in_every_run_adds_no_sources(sample):
    evoked = sample.evoked.copy().pick("eeg").decimate(4)
    single = make_smooth_sbl_inverse(evoked, sample.forward, sample.cov)
    joint = fit_runs([evoked] * 8, sample.forward, sample.cov)
    assert 0 < joint[0].n_sources <= single.n_sources + 1
