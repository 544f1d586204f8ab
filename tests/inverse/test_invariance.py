"""Invariance of the estimate to seeded changes of the input's representation."""

import copy
import pickle

import mne
import numpy as np
import pytest
import simulation
from localization import assert_same_estimate, fit_and_apply

from mne_smoothsbl import apply, make_smooth_sbl_inverse


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def evoked(toy, rng):
    """Return the response of two random sources."""
    sources = rng.choice(np.flatnonzero(toy.forward["source_rr"][:, 2] > 0.03), 2)
    return simulation.make_evoked(
        toy.info, toy.forward, toy.cov, sources, toy.time_courses, seed=rng.integers(99)
    )


def shuffle_names(names, rng):
    return rng.permutation(names).tolist()


def test_channel_order_and_extra_channels(toy, evoked, rng):
    ch_names = shuffle_names(toy.info.ch_names, rng)[:300]
    evoked.pick([name for name in toy.info.ch_names if name in ch_names])
    expected = fit_and_apply(evoked, toy.forward, toy.cov)
    forward = toy.forward.copy().pick_channels(
        shuffle_names(ch_names, rng), ordered=True
    )
    cov = toy.cov.copy().pick_channels(
        shuffle_names(toy.cov.ch_names, rng), ordered=True
    )
    assert_same_estimate(
        fit_and_apply(evoked.copy().reorder_channels(ch_names), forward, cov), expected
    )
    inverse = make_smooth_sbl_inverse(evoked, forward, cov)
    actual = apply(evoked.reorder_channels(ch_names), inverse, pick_ori="vector")
    assert_same_estimate(actual, expected)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units(toy, evoked, unit):
    expected = fit_and_apply(evoked, toy.forward, toy.cov)
    cov, forward = toy.cov.copy(), toy.forward.copy()
    evoked.data *= unit
    cov["data"] *= unit**2
    assert_same_estimate(fit_and_apply(evoked, forward, cov), expected, scale=unit)
    forward["sol"]["data"] /= unit
    assert_same_estimate(fit_and_apply(evoked, forward, cov), expected, scale=unit**2)


def test_eeg_reference(toy, evoked, rng):
    evoked.pick("eeg")
    projected = evoked.copy().set_eeg_reference(projection=True)
    inverse = make_smooth_sbl_inverse(projected, toy.forward, toy.cov)
    expected = apply(projected, inverse, pick_ori="vector")
    one, other = shuffle_names(evoked.ch_names, rng)[:2]
    cov = toy.cov.copy().pick_channels(evoked.ch_names)
    for version in (evoked, projected.copy().apply_proj()):
        assert_same_estimate(fit_and_apply(version, toy.forward, cov), expected)
    for reference in ("average", [one], [one, other]):
        version = evoked.copy().set_eeg_reference(reference)
        assert_same_estimate(apply(version, inverse, pick_ori="vector"), expected)
        assert_same_estimate(fit_and_apply(version, toy.forward, cov), expected)
        # The covariance that the re-referenced recording would have given.
        change = mne.EvokedArray(np.eye(40), evoked.info).set_eeg_reference(reference)
        empirical = cov.copy()
        empirical["data"] = change.data @ cov.data @ change.data.T
        assert_same_estimate(fit_and_apply(version, toy.forward, empirical), expected)


@pytest.mark.parametrize("value", [np.nan, 1e30])
@pytest.mark.parametrize("marked_in", ["evoked", "cov"])
def test_bad_channel_equals_dropped_channel(toy, evoked, rng, marked_in, value):
    rows = [*rng.choice(306, 3, replace=False), rng.integers(306, 346)]
    bads = [evoked.ch_names[row] for row in rows]
    evoked.set_eeg_reference(projection=True)
    expected = fit_and_apply(evoked.copy().drop_channels(bads), toy.forward, toy.cov)
    cov, forward = toy.cov.copy(), toy.forward.copy()
    (cov if marked_in == "cov" else evoked.info)["bads"] = bads
    evoked.data[rows] = cov["data"][rows] = cov["data"][:, rows] = value
    forward["sol"]["data"][rows] = value
    assert_same_estimate(fit_and_apply(evoked, forward, cov), expected)


@pytest.mark.parametrize("loose", [0, 0.3, 1])
def test_forward_representation(toy, evoked, loose):
    expected = fit_and_apply(evoked, toy.forward, toy.cov, loose=loose)
    forms = [mne.convert_forward_solution(toy.forward, surf_ori=True)]
    if loose == 0:
        forms.append(mne.convert_forward_solution(toy.forward, force_fixed=True))
    for dtype, order in ((">f4", "F"), ("f4", "C")):
        forms.append(toy.forward.copy())
        forms[-1]["sol"]["data"] = toy.forward["sol"]["data"].astype(dtype, order=order)
    for forward in forms:
        assert_same_estimate(
            fit_and_apply(evoked, forward, toy.cov, loose=loose), expected
        )


def test_arguments_are_not_modified(toy, evoked):
    evoked.set_eeg_reference(projection=True)
    arguments = copy.deepcopy((evoked, toy.forward, toy.cov))
    before = pickle.dumps(arguments)
    fit_and_apply(*arguments, rank=dict(meg=200))
    assert pickle.dumps(arguments) == before
