"""A small group study, written as a user would."""

import mne
import numpy as np
import pytest
import simulation
from scipy import stats

from mne_smoothsbl import label_time_courses, make_smooth_sbl_inverse

N_SUBJECTS = 12
ALPHA = 0.05
EFFECT = 0.25  # relative to the response
EQUIVALENCE_MARGIN = 2.5e-9  # in A m: 5% of the response's peak
# Magnitudes are compared during each response: in the baseline they measure noise.
WINDOWS = [(0.05, 0.11), (0.10, 0.16)]


@pytest.fixture(scope="module")
def labels(toy):
    seeds = np.hstack([space["vertno"] for space in toy.forward["src"]])[toy.sources]
    return mne.grow_labels("toy", seeds, 25, [0, 1], subjects_dir=toy.subjects_dir)


@pytest.fixture(scope="module", params=range(3))
def simulate_subject(toy, request):
    """Return a function that gives a subject's conditions of 40 and 160 trials."""
    rng = np.random.default_rng(request.param)
    fixed = mne.convert_forward_solution(toy.forward, force_fixed=True)
    # Each subject's two sources have their own offset of a few millimeters.
    positions = fixed["source_rr"][toy.sources] + rng.normal(
        0, 0.002, (N_SUBJECTS, 2, 3)
    )
    axes = fixed["source_nn"][toy.sources]
    points = dict(rr=positions.reshape(-1, 3), nn=np.tile(axes, (N_SUBJECTS, 1)))
    true_forward = simulation.make_forward(
        toy.info, mne.setup_volume_source_space(pos=points)
    )
    amplitudes = rng.uniform(0.6, 1.2, (N_SUBJECTS, 2, 1))

    def simulate_subject(subject, left_effect):
        sources, time_courses = (
            [2 * subject, 2 * subject + 1],
            amplitudes[subject] * toy.time_courses,
        )
        return [
            simulation.make_evoked(
                toy.info,
                true_forward,
                toy.cov,
                sources,
                time_courses * [[left], [1]],
                axes,
                nave=nave,
                seed=1000 * (N_SUBJECTS * request.param + subject) + nave,
            )
            for nave, left in ((40, left_effect), (160, 1))
        ]

    return simulate_subject


def run_study(toy, simulate_subject, labels, left_effect):
    """Return the subjects' differences in magnitude, and in signed moment."""
    magnitudes, moments = [], []
    for subject in range(N_SUBJECTS):
        conditions = simulate_subject(subject, left_effect)
        inverse = make_smooth_sbl_inverse(conditions, toy.forward, toy.cov)
        rare, frequent = label_time_courses(conditions, inverse, labels)
        magnitudes.append(rare - frequent)
        rare, frequent = label_time_courses(conditions, inverse, labels, signed=True)
        moments.append(rare - frequent)
    return np.array(magnitudes), np.array(moments)


def compute_equivalence_bound(differences, tmin=-np.inf, tmax=np.inf):
    """Return the least margin that two one-sided t-tests accept at every time.

    The absence of a significant difference would show nothing, and would fail by
    chance at the rate ALPHA. Here the null hypothesis is a bias beyond the margin
    at some time. Its rejection needs every test, so there is no multiplicity.
    """
    window = (tmin <= simulation.TIMES) & (tmax >= simulation.TIMES)
    interval = stats.ttest_1samp(differences[:, window], 0).confidence_interval
    return np.abs(interval(1 - 2 * ALPHA)).max()


def find_significant_times(differences, tmin=-np.inf, tmax=np.inf):
    """Return the times in significant clusters of (n_subjects, n_times)."""
    window = (tmin <= simulation.TIMES) & (tmax >= simulation.TIMES)
    _, clusters, p_values, _ = mne.stats.permutation_cluster_1samp_test(
        differences[:, window], n_permutations="all", out_type="indices"
    )
    significant_clusters = [
        c for (c,), p in zip(clusters, p_values, strict=True) if p < ALPHA
    ]
    return [
        time
        for cluster in significant_clusters
        for time in simulation.TIMES[window][cluster]
    ]


def assert_equivalent(magnitudes, moments, label):
    bound = compute_equivalence_bound(magnitudes[:, label], *WINDOWS[label])
    assert bound < EQUIVALENCE_MARGIN
    assert compute_equivalence_bound(moments[:, label]) < EQUIVALENCE_MARGIN


def test_simulated_effect_is_significant(toy, simulate_subject, labels):
    magnitudes, moments = run_study(toy, simulate_subject, labels, 1 + EFFECT)
    assert 0.08 in find_significant_times(magnitudes[:, 0], *WINDOWS[0])
    assert 0.08 in find_significant_times(moments[:, 0])
    assert compute_equivalence_bound(moments[:, 0]) > EQUIVALENCE_MARGIN
    assert_equivalent(magnitudes, moments, label=1)


def test_equal_responses_are_equivalent(toy, simulate_subject, labels):
    magnitudes, moments = run_study(toy, simulate_subject, labels, left_effect=1)
    assert magnitudes.shape[:2] == (N_SUBJECTS, 2)
    assert magnitudes.any(axis=2).all()
    for label in (0, 1):
        assert_equivalent(magnitudes, moments, label)
