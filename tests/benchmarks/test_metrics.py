"""The benchmarks' metrics, on cases with a known value."""

import numpy as np
import pytest
from benchmarks import metrics
from numpy.testing import assert_array_equal
from scipy.stats import wasserstein_distance


def make_line(*millimeters):
    return np.outer(millimeters, [1e-3, 0, 0])


@pytest.mark.parametrize("seed", range(3))
def test_emd_on_a_line_equals_the_wasserstein_distance(seed):
    x, amplitudes, y, true_amplitudes = 100 * np.random.default_rng(seed).random((4, 9))
    amplitudes[:3] = 0
    actual = metrics.compute_emd(
        make_line(*x), amplitudes, make_line(*y), true_amplitudes
    )
    assert actual == pytest.approx(
        wasserstein_distance(x, y, amplitudes, true_amplitudes)
    )


def test_emd_of_an_empty_map_is_that_of_a_uniform_map():
    actual = metrics.compute_emd(
        make_line(0, 80), np.zeros(2), make_line(0), np.ones(1)
    )
    assert actual == pytest.approx(40)


def test_match_is_the_nearest_allowed_target_within_30_mm():
    positions, targets = make_line(4, 7, 41), make_line(0, 10)
    assert_array_equal(metrics.match_sources(positions, targets), [0, 1, -1])
    assert_array_equal(metrics.match_sources(positions, targets, [0, 1]), [1, 1, -1])
    assert_array_equal(metrics.match_sources(positions, make_line()), [-1, -1, -1])


@pytest.mark.parametrize(
    ("millimeters", "scales", "expected"),
    [
        ((), (), 1),
        ((-5, 5), (0.5, 0.5), 0),
        ((0,), (-1,), 4),
        ((0, 50), (1, 0.5), 0.25),
    ],
)
def test_moment_error_sums_matches_and_counts_the_rest(millimeters, scales, expected):
    moment = np.arange(12.0).reshape(1, 3, 4)
    estimate = make_line(*millimeters), np.reshape(scales, (-1, 1, 1)) * moment
    assert metrics.compute_moment_error(*estimate, make_line(0), moment) == expected
