"""Trial statistics and noise estimation, against literal formulas."""

import pickle

import mne
import numpy as np
import pytest
import simulation
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from mne_smoothsbl import whiten
from mne_smoothsbl._preprocessing import conditions, trials
from mne_smoothsbl._preprocessing.conditions import average_conditions
from mne_smoothsbl._preprocessing.noise_estimation import count_independent_samples
from mne_smoothsbl._preprocessing.trials import compute_trial_statistics
from mne_smoothsbl._utils import validation


def simulate_epochs(toy, n_trials, seed=0, picks="eeg"):
    return simulation.make_epochs(toy.evoked, toy.cov, n_trials, seed).pick(picks)


def replace_data(epochs, data):
    return mne.EpochsArray(data, epochs.info, tmin=epochs.tmin)


def estimate_cov(toy, *items):
    return average_conditions(items, toy.forward, None).noise_cov


def compute_rank(cov):
    scale = np.sqrt(cov.data.diagonal())
    return np.linalg.matrix_rank(cov.data / scale / scale[:, None], tol=1e-8)


@pytest.fixture(scope="module")
def epochs(toy):
    return simulate_epochs(toy, 30)


@pytest.mark.parametrize("chunk_values", [1, 7 * 40 * 60, 10**7])
def test_statistics_match_literal_formulas(epochs, chunk_values, monkeypatch):
    monkeypatch.setattr(trials, "CHUNK_VALUES", chunk_values)
    data = epochs.get_data() + 1.0  # an offset of 300,000 standard deviations
    actual = compute_trial_statistics(replace_data(epochs, data), 20, 1, "evoked")
    deviations = data - data.mean(axis=0)
    assert_allclose(actual.evoked.data, data.mean(axis=0), rtol=1e-14)
    assert actual.evoked.nave == 30
    expected_cov = np.einsum("nit,njt->ij", deviations, deviations) / (29 * 60)
    assert_allclose(actual.sample_cov, expected_cov, atol=1e-20)
    signs = np.sign(np.random.default_rng(trials.SIGN_SEED).random((30, 20)) - 0.5)
    weights = signs - signs.mean(axis=0)
    weights /= np.sqrt(30) * np.linalg.norm(weights, axis=0)
    assert actual.null_averages.dtype == np.float32
    expected = np.einsum("nk,nit->kit", weights, deviations)
    assert_allclose(actual.null_averages, expected, atol=1e-12)


@pytest.mark.parametrize("n_trials", [2, 3, 30])
def test_each_null_average_has_the_noise_variance_of_the_average(toy, n_trials):
    epochs = simulate_epochs(toy, n_trials, picks="all")
    (null_averages,) = average_conditions([epochs], toy.forward, toy.cov).null_averages
    assert null_averages.shape == (20, *toy.evoked.data.shape)
    power = null_averages.astype(float) ** 2 / toy.cov.data.diagonal()[:, None]
    assert_allclose(n_trials * power.mean(axis=(1, 2)), 1, rtol=0.08)


def test_conditions_without_variability_have_no_null_averages(toy, epochs, monkeypatch):
    monkeypatch.setattr(conditions, "MAX_NULL_VALUES", 5 * 3 * 40 * 60)
    items = [epochs, epochs[0], epochs[[0, 0, 0]], epochs.average()]
    actual = average_conditions(items, toy.forward, None)
    assert [evoked.nave for evoked in actual.evokeds] == [30, 1, 3, 30]
    assert len(actual.null_averages[0]) == 5
    assert actual.null_averages[1:] == [None] * 3


@pytest.mark.parametrize("proj", [True, "delayed"])
def test_unloaded_epochs_are_rejected_and_not_modified(toy, epochs, proj):
    data = np.hstack(epochs.get_data())
    data[3, 5 * 60 + 20] = 1e-3
    raw = mne.io.RawArray(data, epochs.info).set_eeg_reference(projection=True)
    raw.set_annotations(mne.Annotations(3.1, 0.01, "BAD"))
    events = np.c_[10 + 60 * np.arange(30), np.zeros(30, int), np.ones(30, int)]
    unloaded = mne.Epochs(
        raw, events, tmin=-0.05, tmax=0.2, reject=dict(eeg=5e-4), proj=proj
    )
    state = pickle.dumps(vars(unloaded))
    actual = average_conditions([unloaded], toy.forward, None)
    validation.check_evokeds(unloaded)
    assert pickle.dumps(vars(unloaded)) == state
    loaded = unloaded.copy().load_data()
    expected, evoked = average_conditions([loaded], toy.forward, None), loaded.average()
    assert actual.evokeds[0].nave == evoked.nave == 28
    assert actual.evokeds[0].baseline == evoked.baseline
    assert_array_equal(actual.evokeds[0].times, evoked.times)
    assert_allclose(actual.evokeds[0].data, evoked.data, atol=1e-18)
    assert_array_equal(actual.null_averages[0], expected.null_averages[0])
    assert_array_equal(actual.noise_cov.data, expected.noise_cov.data)

    all_rejected = mne.Epochs(raw, events, tmin=-0.05, reject=dict(eeg=1e-9))
    with pytest.raises(ValueError, match="evoked has no trials"):
        whiten(all_rejected, toy.forward)


@pytest.mark.parametrize("is_averaged", [False, True])
def test_estimate_is_invariant_to_channel_order_and_reference(toy, epochs, is_averaged):
    other = epochs.copy().reorder_channels(epochs.ch_names[::-1])
    other.set_eeg_reference(["EEG 007"])
    expected, actual = (
        estimate_cov(toy, item.average() if is_averaged else item)
        for item in (epochs, other)
    )
    assert actual.ch_names == expected.ch_names
    assert_allclose(actual.data, expected.data, atol=1e-6 * expected.data.max())


@pytest.mark.parametrize(("n_trials", "tolerance"), [(3, 0.35), (60, 0.15)])
def test_estimate_whitens_new_noise(toy, n_trials, tolerance):
    epochs = simulate_epochs(toy, n_trials, picks="all")
    noise = mne.EvokedArray(
        simulation.draw_noise(toy.cov, 60, seed=9), toy.info, toy.evoked.tmin
    )
    whitened = whiten([epochs, noise], toy.forward).data[1]
    assert len(whitened) == len(toy.info["chs"]) - 1
    assert np.mean(whitened**2) == pytest.approx(1, abs=tolerance)


def test_difference_between_conditions_is_not_noise(toy, epochs):
    shifted = replace_data(epochs, epochs.get_data() + 100 * epochs.average().data)
    expected = estimate_cov(toy, epochs[:10], epochs[10:]).data
    actual = estimate_cov(toy, epochs[:10], shifted[10:]).data
    assert_allclose(actual, expected, atol=1e-6 * expected.max())


def test_shrinkage_preserves_a_subspace_of_both_sensor_types(toy):
    epochs = simulate_epochs(toy, 10, picks="meg")
    scale = np.sqrt(toy.cov.data.diagonal()[:306, None])
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((306, 70)))[0]
    data = scale * (basis @ (basis.T @ (epochs.get_data() / scale)))
    assert compute_rank(estimate_cov(toy, replace_data(epochs, data))) == 70


@pytest.mark.parametrize("coefficient", [0.0, 0.6, 0.9])
def test_independent_sample_count_of_autoregressive_noise(coefficient):
    white = np.random.default_rng(0).standard_normal((400, 500))
    noise = lfilter([1], [1, -coefficient], white)[:, 200:]
    expected = 300 * (1 - coefficient**2) / (1 + coefficient**2)
    assert count_independent_samples(noise) == pytest.approx(expected, rel=0.07)


@pytest.mark.parametrize(
    ("tmin", "baseline"), [(-0.05, None), (-0.05, (None, None)), (1.0, (1.0, 1.045))]
)
def test_baseline_gives_the_variance_of_single_trials(toy, tmin, baseline):
    evoked = mne.EvokedArray(toy.evoked.data.copy(), toy.info, tmin, nave=50)
    cov = estimate_cov(toy, evoked.apply_baseline(baseline).pick("meg"))
    expected = mne.pick_channels_cov(toy.cov, cov.ch_names, ordered=True)
    ratio = cov.data / expected.data.diagonal()
    assert ratio.mean() == pytest.approx(1, abs=0.15)
    assert ratio.std() < 0.25  # the sample variance of 10 samples has 0.47


def test_invalid_input_raises(toy, epochs, monkeypatch):
    zeros = mne.EvokedArray(0 * toy.evoked.data, toy.info, toy.evoked.tmin)
    for item in (epochs[0].crop(0), toy.evoked.copy().crop(-0.01), zeros):
        with pytest.raises(ValueError, match=r"noise_cov is None.*Pass the Epochs"):
            whiten(item, toy.forward)
    data = epochs.get_data()
    data[4, 2, 7] = np.inf
    nonfinite = replace_data(epochs, data)
    with pytest.raises(ValueError, match='NaN or infinity in "EEG 002"'):
        whiten(nonfinite, toy.forward)
    nonfinite.info["bads"] = ["EEG 002"]
    assert whiten(nonfinite, toy.forward).data.shape == (38, 60)
    with pytest.raises(ValueError, match="complex"):
        whiten(epochs.copy().apply_hilbert(), toy.forward)
    with pytest.raises(ValueError, match="evoked and forward have no good channel"):
        whiten(epochs.copy().rename_channels(str.lower), toy.forward)
    with pytest.raises(ValueError, match="1,001 conditions, and the limit is 1,000"):
        whiten([epochs] * 1001, toy.forward)
    monkeypatch.setattr(validation, "MAX_TRIALS", 29)
    with pytest.raises(ValueError, match="30 trials, but needs 1 to 29"):
        whiten(epochs, toy.forward)


def test_covariance_of_many_trials_uses_every_other_sample(toy, monkeypatch):
    data = simulation.draw_noise(toy.cov, 20 * 200)[-40:].reshape(40, 20, 200)
    epochs = mne.EpochsArray(data.swapaxes(0, 1), toy.evoked.copy().pick("eeg").info)
    monkeypatch.setattr(trials, "MIN_SCATTER_SAMPLES", 2000)
    first, second = conditions.compute_condition_statistics(
        [epochs[:5], epochs[5:]], with_cov=True
    )
    parts = np.split(data[..., ::2], [5], axis=1)
    deviations = np.hstack([x - x.mean(axis=1, keepdims=True) for x in parts])
    expected = np.einsum("int,jnt->ij", deviations, deviations) / (18 * 100)
    assert first.sample_cov is second.sample_cov
    assert_allclose(first.sample_cov, expected, atol=1e-9 * expected.max())


def test_other_channel_types_do_not_affect_the_fit(toy, epochs):
    info = mne.create_info(2, epochs.info["sfreq"], ["stim", "misc"])
    values = np.full((30, 2, 60), np.nan)
    values[:, 0] = np.arange(30)[:, None]
    extended = epochs.copy().add_channels(
        [mne.EpochsArray(values, info, tmin=epochs.tmin)], force_update_info=True
    )
    actual, expected = (whiten(item, toy.forward).data for item in (extended, epochs))
    assert_allclose(actual, expected, atol=1e-5)
