"""The parameters ``forward_error`` and ``symmetric``."""

import mne
import numpy as np
import pytest
import simulation
from numpy.testing import assert_array_equal

from mne_smoothsbl import location_probability, make_smooth_sbl_inverse, posterior_std


@pytest.mark.parametrize("seed", range(8))
def test_gain_errors_do_not_become_sources(toy, seed):
    evoked = simulation.make_evoked(
        toy.info, toy.forward, toy.cov, toy.sources, toy.time_courses, nave=50_000
    ).pick("eeg")
    evoked.data *= 1 + 0.15 * np.random.default_rng(seed).standard_normal((40, 1))
    inverse = make_smooth_sbl_inverse(evoked, toy.forward, toy.cov)
    assert (inverse.n_sources, inverse.forward_error) == (2, 0.15)
    offsets = inverse.positions - toy.forward["source_rr"][toy.sources]
    assert np.linalg.norm(offsets, axis=1).max() < 0.015


def test_forward_error_widens_the_uncertainty(toy):
    evoked, peaks = toy.evoked.copy().pick("eeg"), []
    for error in (0, 0.2):
        inverse = make_smooth_sbl_inverse(
            evoked, toy.forward, toy.cov, forward_error=error
        )
        probability = location_probability(evoked, inverse, toy.forward).data
        peaks.append((probability.max(), posterior_std(evoked, inverse).data.max()))
    assert peaks[1][0] < 0.7 * peaks[0][0]
    assert peaks[1][1] > max(peaks[0][1], 0.2 * 45e-9)


@pytest.mark.parametrize("symmetric", ["auto", True, False])
def test_mirrored_pair_is_found(toy, symmetric):
    points = (-0.04, 0.035, 0.035), (0.04, 0.035, 0.035)
    sources = simulation.find_nearest_sources(toy.forward, *points)
    evoked = simulation.make_evoked(
        toy.info, toy.forward, toy.cov, sources, toy.time_courses[[0, 0]]
    )
    inverse = make_smooth_sbl_inverse(evoked, toy.forward, toy.cov, symmetric=symmetric)
    distances = inverse.positions[:, None] - toy.forward["source_rr"][sources]
    assert np.linalg.norm(distances, axis=2).min(axis=0).max() < 0.012
    if symmetric is not True:  # the toy's hemispheres are not exact mirror images
        assert_array_equal(inverse.positions, toy.forward["source_rr"][sources])


def test_symmetric_true_gives_every_source_a_mirror_image(toy):
    inverse = make_smooth_sbl_inverse(toy.evoked, toy.forward, toy.cov, symmetric=True)
    distances = inverse.positions[:, None] * [-1, 1, 1] - inverse.positions
    assert inverse.n_sources >= 4
    assert np.linalg.norm(distances, axis=2).min(axis=1).max() < 0.02


def test_symmetric_true_needs_both_hemispheres(toy):
    points = dict(rr=[(0.04, 0, 0.04), (0.03, 0.02, 0.04)], nn=np.eye(3)[:2])
    forward = simulation.make_forward(
        toy.info, mne.setup_volume_source_space(pos=points)
    )
    with pytest.raises(ValueError, match="symmetric is True"):
        make_smooth_sbl_inverse(
            toy.evoked, forward, toy.cov, symmetric=True, n_sources=2
        )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("forward_error", value) for value in (-0.1, 15, "high", None, np.nan)),
        *(("symmetric", value) for value in ("yes", 1, None)),
    ],
)
def test_invalid_value_raises(toy, name, value):
    with pytest.raises((TypeError, ValueError), match=name):
        make_smooth_sbl_inverse(toy.evoked, toy.forward, toy.cov, **{name: value})
