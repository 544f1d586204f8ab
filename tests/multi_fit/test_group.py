"""Shared sources of several subjects."""

import itertools

import mne
import numpy as np
import pytest
import simulation
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from mne_smoothsbl import (
    apply,
    compute_source_map,
    explained_variance,
    fit_group,
    fit_runs,
    make_smooth_sbl_inverse,
    read_smooth_sbl_inverse,
    source_table,
)
from mne_smoothsbl._multi_fit import joint


@pytest.fixture(scope="module")
def subjects_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("group")


@pytest.fixture(scope="module")
def morphed_forward(toy, subjects_dir):
    """Return the forward of a smaller cortex, whose vertices are in another order."""
    order = np.random.default_rng(0).permutation(1500)
    for subject in ("toy", "other"):
        (subjects_dir / subject / "surf").mkdir(parents=True)
    for path in (toy.subjects_dir / "toy" / "surf").glob("?h.*"):
        if path.suffix in (".white", ".sphere", ".reg"):
            points, triangles = mne.read_surface(path)
            mne.write_surface(subjects_dir / "toy/surf" / path.name, points, triangles)
            points = points[order] * (0.95 if path.suffix == ".white" else 1)
            triangles = order.argsort()[triangles]
            mne.write_surface(
                subjects_dir / "other/surf" / path.name, points, triangles
            )
    src = mne.setup_source_space(
        "toy", "ico2", subjects_dir=subjects_dir, add_dist=False
    )
    src = mne.morph_source_spaces(src, "other", subjects_dir=subjects_dir)
    return simulation.make_forward(toy.info, src)


@pytest.fixture(scope="module")
def simulate_group(toy, simulate_evoked):
    """Return a function that gives each subject's EEG conditions of one source."""

    def simulate_group(amplitudes, n_subjects=8, seed=0, **options):
        seeds = itertools.count(100 * seed)
        return [
            [
                simulate_evoked(
                    toy.sources[:1],
                    amplitude * toy.time_courses[:1],
                    seed=next(seeds),
                    **options,
                ).pick("eeg")
                for amplitude in amplitudes
            ]
            for _ in range(n_subjects)
        ]

    return simulate_group


def compute_amplitudes(toy, subjects, inverses):
    """Return the first source's amplitude over 50 nAm, (n_subjects, n_conditions)."""
    weights = toy.time_courses[0] / np.sum(toy.time_courses[0] ** 2)
    return np.array(
        [
            [stc.data[0] @ weights for stc in apply(*subject, pick_ori="max-power")]
            for subject in zip(subjects, inverses, strict=True)
        ]
    )


@pytest.mark.parametrize(("amplitude", "loose"), [(0.055, 0.2), (0.03, 0.2), (0.03, 0)])
def test_weak_source_is_found_only_by_the_group(toy, simulate_group, amplitude, loose):
    true_position, single_counts = toy.forward["source_rr"][toy.sources[:1]], []
    for seed in range(5):
        subjects = simulate_group([amplitude], 12, seed)
        single_counts += [
            make_smooth_sbl_inverse(subject, toy.forward, toy.cov).n_sources
            for subject in subjects[:4]
        ]
        inverses = fit_group(subjects, toy.forward, toy.cov, loose=loose)
        assert inverses[0].n_sources == 1, seed
        assert cdist(inverses[0].positions, true_position).item() < 0.02, seed
        assert compute_amplitudes(toy, subjects, inverses).min() > 0, seed
    assert np.mean(np.greater(single_counts, 0)) <= 0.25


def test_weak_source_is_found_beside_a_strong_one(toy, simulate_evoked):
    time_courses = toy.time_courses * [[0.5], [0.035]]
    subjects = [
        simulate_evoked(time_courses=time_courses, seed=seed).pick("eeg")
        for seed in range(12)
    ]
    positions = fit_group(subjects, toy.forward, toy.cov)[0].positions
    assert_allclose(positions, toy.forward["source_rr"][toy.sources], atol=0.015)


@pytest.mark.parametrize("has_cov", [True, False])
def test_correlated_noise_gives_no_source(toy, simulate_group, has_cov):
    for seed in range(2):
        subjects = simulate_group([0, 0], seed=seed)
        inverses = fit_group(subjects, toy.forward, toy.cov if has_cov else None)
        assert [inverse.n_sources for inverse in inverses] == [0] * 8


def test_pooled_noise_estimate_whitens_correlated_noise(toy, simulate_group):
    subjects = simulate_group([0, 0], 12)
    for index, conditions in enumerate(subjects):
        conditions[0].info["bads"] = [conditions[0].ch_names[index]]
    inverse = fit_group(subjects, toy.forward)[0]
    whitener = inverse.sensors.whitener
    cov = toy.cov.copy().pick_channels(inverse.ch_names, ordered=True).data
    std = np.sqrt(cov.diagonal())
    assert np.linalg.cond(cov / np.outer(std, std)) > 5
    variances = np.linalg.eigvalsh(whitener @ cov @ whitener.T)
    assert variances.max() / variances.min() < 3
    assert variances.mean() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("has_cov", [True, False])
def test_fit_is_invariant_to_the_order_of_conditions(toy, simulate_group, has_cov):
    """A permutation test on the estimates is then exact."""
    subjects, cov = simulate_group([0.02, 0.05]), toy.cov if has_cov else None
    for conditions in subjects:
        conditions[0].nave = 40
    swapped = [item[:: (-1) ** index] for index, item in enumerate(subjects)]
    expected, actual = (
        compute_amplitudes(toy, subjects, fit_group(item, toy.forward, cov))
        for item in (subjects, swapped)
    )
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("loose", [0.2, 0])
def test_displaced_and_reversed_sources(toy, simulate_evoked, loose):
    positions = toy.forward["source_rr"]
    nearby = cdist(positions[toy.sources[:1]], positions)[0].argsort()[:5]
    # The last two subjects have the source on the opposite bank of a sulcus.
    sources, signs = [*nearby[[0, 0, 0]], *nearby[1:]], [1] * 5 + [-1] * 2
    subjects = [
        [
            simulate_evoked(
                [source], sign * size * toy.time_courses[:1], seed=10 * index + size
            ).pick("eeg")
            for size in (1, 2)
        ]
        for index, (source, sign) in enumerate(zip(sources, signs, strict=True))
    ]
    inverses = fit_group(subjects, toy.forward, toy.cov, loose=loose, n_sources=1)
    assert_allclose(compute_amplitudes(toy, subjects, inverses), [[1, 2]] * 7, rtol=0.1)
    for conditions, inverse in zip(subjects, inverses, strict=True):
        assert_array_equal(inverse.sources.indices, inverses[0].sources.indices)
        own = make_smooth_sbl_inverse(conditions, toy.forward, toy.cov, loose=loose)
        actual, expected = (
            explained_variance(conditions[1], i) for i in (inverse, own)
        )
        assert actual == pytest.approx(expected, abs=0.003)


def test_opposite_conditions_have_consistent_signs(toy, simulate_group):
    subjects = simulate_group([1, -1], 6)
    inverses = fit_group(subjects, toy.forward, toy.cov)
    amplitudes = compute_amplitudes(toy, subjects, inverses)
    assert_allclose(amplitudes, [[1, -1]] * 6, atol=0.1)


def test_different_sensors_and_sampling_rates(toy, simulate_evoked):
    subjects = [
        [
            simulate_evoked(
                toy.sources[:1], 0.3 * toy.time_courses[:1], seed=seed
            ).pick(kind)
        ]
        for seed, kind in enumerate(
            ["eeg", "mag", "grad", "eeg", ["mag", "eeg"], "eeg"]
        )
    ]
    subjects[0][0].drop_channels(["EEG 001", "EEG 020"])
    subjects[3][0].resample(250).crop(-0.03, 0.2)
    inverses = fit_group(subjects, toy.forward, toy.cov)
    assert_array_equal(inverses[0].sources.indices, toy.sources[:1])
    peaks = [table["peak_nAm"][0] for table in map(source_table, subjects, inverses)]
    assert_allclose(peaks, 15, rtol=0.3)


def test_n_sources_and_fixed_sources(toy, simulate_group):
    subjects = simulate_group([0.03], 8)
    position = toy.forward["source_rr"][toy.sources[1:]]
    inverse = fit_group(
        subjects, toy.forward, toy.cov, n_sources=2, fixed_sources=position
    )[0]
    assert_array_equal(inverse.positions[1:], position)
    assert (
        cdist(inverse.positions[:1], toy.forward["source_rr"][toy.sources[:1]]) < 0.02
    )


@pytest.mark.parametrize("case", ["one sample", "noise-free", "volume", "prior"])
def test_special_cases_find_the_source(toy, simulate_group, case):
    options = dict(cov=None) if case == "noise-free" else {}
    subjects, forward = simulate_group([1], 6, **options), toy.forward
    if case == "volume":
        info = subjects[0][0].info
        forward = simulation.make_forward(
            info, simulation.make_grid(12.0), (0, 0, 1e-4)
        )
    params = {
        "one sample": dict(tmin=0.08, tmax=0.08),
        "prior": dict(prior=np.eye(60), spatial_prior=np.arange(324) + 100.0),
    }.get(case, {})
    inverses = fit_group(subjects, forward, toy.cov, **params)
    expected = toy.forward["source_rr"][toy.sources[:1]]
    assert_allclose(inverses[0].positions, expected, atol=0.012)
    assert_allclose(compute_amplitudes(toy, subjects, inverses), 1, rtol=0.2)


def test_windows_that_do_not_overlap_raise(toy):
    shifted = toy.evoked.copy().shift_time(0.25)
    with pytest.raises(ValueError, match=r"subjects\[0\].*ends at 0.245.*shift_time"):
        fit_group([toy.evoked, shifted], toy.forward, toy.cov)


@pytest.mark.parametrize("fit_jointly", [fit_runs, fit_group])
def test_too_many_recordings_raise(toy, fit_jointly, monkeypatch):
    # The items are invalid, so the limit must be checked before any of them is read.
    with pytest.raises(ValueError, match=r"more than 500 items.*fit_many"):
        fit_jointly([None] * 501, toy.forward, toy.cov)
    monkeypatch.setattr(joint, "MAX_RECORDINGS", 2)
    with pytest.raises(ValueError, match="more than 2 items"):
        fit_jointly(itertools.repeat(toy.evoked), toy.forward, toy.cov)


def test_own_orientations_have_consistent_signs(toy, simulate_evoked):
    # Near the tangent plane, the outward sign of each subject's own fit would differ.
    normal = mne.convert_forward_solution(toy.forward, force_fixed=True)["source_nn"]
    normal = normal[toy.sources[0]]
    tangent = np.cross(normal, [0, 0, 1]) / np.linalg.norm(np.cross(normal, [0, 0, 1]))
    angles = np.deg2rad([60, 75, 110])[:, None]
    axes = np.cos(angles) * normal + np.sin(angles) * tangent
    subjects = [
        simulate_evoked(
            toy.sources[:1], toy.time_courses[:1], axes=axis[None], seed=seed
        )
        for seed, axis in enumerate(axes)
    ]
    subjects.append(simulate_evoked(time_courses=0 * toy.time_courses, seed=3))
    inverses = fit_group(subjects, toy.forward, toy.cov, loose=1)
    assert_array_equal(inverses[0].sources.indices, toy.sources[:1])
    orientations = np.vstack([inverse.orientations for inverse in inverses[:3]])
    assert np.all(np.vecdot(orientations, axes) > np.cos(np.deg2rad(8)))
    assert inverses[3].orientations[0] @ axes.mean(axis=0) > 0.8
    peaks = [table["peak_nAm"][0] for table in map(source_table, subjects, inverses)]
    assert_allclose(peaks, [50, 50, 50, 0], atol=5)
    assert compute_source_map(subjects[3], inverses[3], toy.forward).data.any()


def test_morphed_source_space_has_the_first_vertices(toy, morphed_forward, tmp_path):
    points = 0.95 * toy.forward["source_rr"][toy.sources]
    sources = simulation.find_nearest_sources(morphed_forward, *points)
    other = simulation.make_evoked(
        toy.info, morphed_forward, toy.cov, sources, toy.time_courses, seed=1
    )
    # As with mindist, one forward lacks a few vertices.
    left, right = (space["vertno"] for space in morphed_forward["src"])
    labels = [
        mne.Label(np.setdiff1d(left, left[sources[0] - 3 : sources[0]]), hemi="lh"),
        mne.Label(right, hemi="rh"),
    ]
    forward = mne.forward.restrict_forward_to_label(morphed_forward, labels)
    weights = np.arange(toy.forward["nsource"]) + 100.0
    first, second = fit_group(
        [toy.evoked, other], [toy.forward, forward], toy.cov, spatial_prior=weights
    )
    assert len(second.log_spatial_prior) == forward["nsource"] < toy.forward["nsource"]
    assert_array_equal(second.positions, toy.forward["source_rr"][toy.sources])
    stcs = (
        apply(toy.evoked, first, pick_ori="max-power"),
        apply(other, second, pick_ori="max-power"),
    )
    assert stcs[1].subject == "toy"
    assert_array_equal(*(np.hstack(stc.vertices) for stc in stcs))
    for stc in stcs:
        assert_allclose(stc.data, toy.time_courses, atol=5e-9)
    second.save(tmp_path / "other-inv.h5")
    assert read_smooth_sbl_inverse(tmp_path / "other-inv.h5") == second


def test_morphed_source_maps_in_a_cluster_test(toy, morphed_forward, subjects_dir):
    info, src, differences = toy.evoked.copy().pick("eeg").info, toy.forward["src"], []
    for index in range(8):
        forward, scale = [(toy.forward, 1), (morphed_forward, 0.95)][index % 2]
        points = scale * toy.forward["source_rr"][toy.sources]
        points += np.random.default_rng(index).normal(0, 0.003, points.shape)
        conditions = [
            simulation.make_evoked(
                toy.info,
                forward,
                toy.cov,
                simulation.find_nearest_sources(forward, *points),
                toy.time_courses * [[left], [1]],
                seed=10 * index + left,
            ).pick(info.ch_names)
            for left in (1, 2)
        ]
        inverse = make_smooth_sbl_inverse(conditions, forward, toy.cov)
        first, second = compute_source_map(conditions, inverse, forward)
        morph = mne.compute_source_morph(
            first, subject_to="toy", src_to=src, smooth=5, subjects_dir=subjects_dir
        )
        differences.append(morph.apply(second - first).crop(0.05, 0.16).data.T)
    t_values, clusters, p_values, _ = mne.stats.spatio_temporal_cluster_1samp_test(
        np.array(differences),
        adjacency=mne.spatial_src_adjacency(src),
        n_permutations=128,
    )
    times, vertices = clusters[p_values.argmin()]
    assert p_values.min() < 0.05
    assert np.all(t_values[times, vertices] > 0)
    assert toy.sources[0] in vertices[times == 6]  # at 80 ms
    assert toy.sources[1] not in vertices[times == 16]  # at 130 ms


def test_source_spaces_that_do_not_correspond_raise(toy):
    info = toy.evoked.copy().pick("mag").info
    grids = [
        simulation.make_forward(info, simulation.make_grid(d)) for d in (20.0, 21.0)
    ]
    for forwards in ([toy.forward, grids[0]], grids):
        with pytest.raises(ValueError, match=r"forwards\[1\].*mne.morph_source_spaces"):
            fit_group([toy.evoked.copy().pick("mag")] * 2, forwards, toy.cov)
