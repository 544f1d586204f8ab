"""Stability and peak intervals over resampled trials."""

import pickle
from dataclasses import replace
from functools import partial

import joblib
import mne
import numpy as np
import pytest
import simulation
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import mne_smoothsbl as sbl
from mne_smoothsbl import bootstrap_sources, make_smooth_sbl_inverse, source_table
from mne_smoothsbl._multi_fit import recurrence
from mne_smoothsbl._multi_fit.resampling import Resampler


@pytest.fixture(scope="module")
def signal(toy, simulate_evoked):
    sources = simulation.find_nearest_sources(toy.forward, *simulation.TANGENTIAL)
    return simulate_evoked(sources, cov=None)


@pytest.fixture(scope="module")
def epochs(toy, signal):
    return simulation.make_epochs(signal, toy.cov, 30).pick("grad")


@pytest.fixture(scope="module")
def fitted(toy, epochs):
    return make_smooth_sbl_inverse(epochs, toy.forward)


@pytest.fixture
def refit_log(monkeypatch):
    """Record each refit's resampler, warm start and result, with a short pilot."""
    log, refit = [], Resampler.refit

    def record_refit(self, run, warm_start=None):
        log.append((self, warm_start, refit(self, run, warm_start)))
        return log[-1][2]

    monkeypatch.setattr(Resampler, "refit", record_refit)
    monkeypatch.setattr(recurrence, "N_PILOT_REFITS", 3)
    return log


def test_conditions_have_the_rows_of_source_table(toy, signal, epochs, refit_log):
    data = epochs.get_data()[12:] - 3 * signal.get_data("grad")
    other = mne.EpochsArray(data, epochs.info, None, epochs.tmin, dict(other=1))
    conditions = [epochs[:12], other]
    inverse = make_smooth_sbl_inverse(conditions, toy.forward)
    state = pickle.dumps(conditions)
    actual = bootstrap_sources(
        conditions, inverse, toy.forward, n_resamples=30, random_state=0
    )
    assert pickle.dumps(conditions) == state
    expected = source_table(conditions, inverse)
    assert_frame_equal(actual[["condition", "source"]], expected.iloc[:, :2])
    assert_array_equal(actual.stability, 1)
    assert expected.peak_nAm.between(actual.peak_low_nAm, actual.peak_high_nAm).all()
    assert_allclose(actual.peak_low_nAm, [50, -50, -100, 100], rtol=0.3)
    assert (actual.peak_latency_low_ms <= [80.1, 130.1] * 2).all()
    assert (actual.peak_latency_high_ms >= [79.9, 129.9] * 2).all()
    assert sum(start is not None for _, start, _ in refit_log) == 27


@pytest.mark.parametrize(
    "params",
    [
        dict(tmin=0.02, tmax=0.2, loose=0, n_sources=3, forward_error=0),
        dict(prior=sbl.priors.autoregressive(0.8), noise_precision=1, source_cost=30),
        dict(fixed_sources=[[0.03, 0.03, 0.04]], symmetric=False, loose=1),
        dict(spatial_prior=lambda forward: forward["source_rr"][:, 1] > 0),
    ],
)
def test_refit_of_a_resample_equals_a_plain_fit(toy, epochs, tmp_path, params):
    """The fit is of an average with offsets, and is read from a file."""
    params = {k: v(toy.forward) if callable(v) else v for k, v in params.items()}
    offsets = 2e-11 * np.random.default_rng(0).standard_normal((204, 1))
    epochs = epochs.copy().apply_function(lambda x: x + offsets, channel_wise=False)
    fit = partial(make_smooth_sbl_inverse, forward=toy.forward, noise_cov=toy.cov)
    evoked = epochs.average()
    fit(evoked, **params).save(tmp_path / "toy-inv.h5")
    inverse = sbl.read_smooth_sbl_inverse(tmp_path / "toy-inv.h5")
    assert inverse.artifacts.has_offsets
    actual = bootstrap_sources(
        epochs, inverse, toy.forward, n_resamples=1, random_state=0
    )
    entropy = int.from_bytes(mne.utils.check_random_state(0).bytes(16))
    rng = np.random.default_rng(np.random.SeedSequence(entropy).spawn(1)[0])
    change = epochs[rng.integers(30, size=30)].average().data - evoked.data
    evoked.data += np.sqrt(30 / 29) * change
    refit = fit(evoked, **params)
    expected = source_table(evoked.apply_baseline(), refit)
    distances = np.linalg.norm(inverse.positions[:, None] - refit.positions, axis=2)
    assert_array_equal(actual.stability, distances.min(axis=1) <= 0.02)
    is_strong = source_table(epochs, inverse).peak_nAm.abs() > 30
    assert is_strong.sum() == 2
    peaks = expected.peak_nAm.abs().to_numpy()[distances.argmin(axis=1)]
    assert_allclose(actual.peak_low_nAm.abs()[is_strong], peaks[is_strong], rtol=0.03)


def test_source_of_noise_is_unstable_and_never_warm_started(toy, epochs, refit_log):
    zeros = mne.EvokedArray(0 * toy.evoked.data, toy.info, toy.evoked.tmin)
    noise = simulation.make_epochs(zeros, toy.cov, 30).pick("grad")
    inverse = make_smooth_sbl_inverse(noise, toy.forward, n_sources=1)
    table = bootstrap_sources(
        noise, inverse, toy.forward, n_resamples=20, random_state=0
    )
    assert table.stability[0] < 0.5
    assert [start for _, start, _ in refit_log] == [None] * 20


def test_resamples_have_the_variance_of_new_noise(toy, epochs, refit_log):
    inverse = make_smooth_sbl_inverse(epochs[:8], toy.forward)
    bootstrap_sources(epochs[:8], inverse, toy.forward, n_resamples=1)
    resampler = refit_log[0][0]
    changes = [
        resampler.basis @ (resampler.draw_run(seed).data - resampler.run.data)
        for seed in np.random.SeedSequence(0).spawn(30)
    ]
    new_trials = inverse.sensors.whitener @ epochs[8:].get_data(inverse.ch_names)
    expected = (resampler.basis @ new_trials).var(axis=0, ddof=1).mean()
    fitted_trials = inverse.sensors.whitener @ epochs[:8].get_data(inverse.ch_names)
    uncorrected = (resampler.basis @ fitted_trials).var(axis=0, ddof=1).mean()
    assert uncorrected < 0.7 * expected
    # The leverage is approximate, and with strong shrinkage it errs toward more noise.
    assert 0.9 < np.mean(np.square(changes)) / expected < 1.25


def test_result_is_independent_of_the_backend(toy, epochs, fitted, monkeypatch):
    monkeypatch.setattr(recurrence, "N_PILOT_REFITS", 3)
    bootstrap = partial(bootstrap_sources, epochs, fitted, toy.forward, n_resamples=8)
    expected = bootstrap(random_state=1)
    assert not bootstrap(random_state=np.random.default_rng(1)).equals(expected)
    with (
        Client(processes=False, threads_per_worker=2, dashboard_address=None),
        joblib.parallel_config("dask"),
    ):
        assert_frame_equal(
            bootstrap(random_state=1, n_jobs=2), expected, check_exact=True
        )


def test_unloaded_epochs_equal_loaded_ones(toy, epochs):
    data = np.hstack(epochs.get_data())
    data[3, 5 * 60 + 20] = 1e-8
    raw = mne.io.RawArray(data, epochs.info)
    events = mne.make_fixed_length_events(raw, start=0.05, duration=0.3)
    unloaded = mne.Epochs(raw, events, None, -0.05, 0.245, reject=dict(grad=5e-9))
    inverse = make_smooth_sbl_inverse(unloaded, toy.forward)
    assert inverse.nave == len(events) - 1
    actual, expected = (
        bootstrap_sources(item, inverse, toy.forward, n_resamples=2, random_state=0)
        for item in (unloaded, unloaded.copy().load_data())
    )
    assert_frame_equal(actual, expected)


def test_inverse_without_sources_gives_no_rows(toy, empty_inverse):
    table = bootstrap_sources(
        simulation.make_epochs(toy.evoked, toy.cov, 5),
        replace(
            empty_inverse, sensors=replace(empty_inverse.sensors, data_amplitudes=None)
        ),
        toy.forward,
    )
    assert table.shape == (0, 7)


def test_invalid_input_raises(toy, epochs, fitted):
    joint = replace(fitted, record=fitted.record._replace(joint_fit=("runs", 2)))
    for error, match, arguments in [
        (TypeError, "epochs must be .* got EvokedArray", dict(epochs=epochs.average())),
        (ValueError, r"epochs\[1\] has 4 accepted", dict(epochs=[epochs, epochs[:4]])),
        (ValueError, "fitted from -0.05", dict(epochs=epochs.copy().crop(0))),
        (ValueError, "joint fit of 2 runs", dict(inverse=joint)),
        (ValueError, "does not record", dict(inverse=replace(fitted, record=None))),
        (ValueError, "at least 1", dict(n_resamples=0)),
        (ValueError, "at most 100,000", dict(n_resamples=100_001)),
        (ValueError, "n_jobs", dict(n_jobs=0)),
    ]:
        defaults = dict(epochs=epochs, inverse=fitted, forward=toy.forward)
        with pytest.raises(error, match=match):
            bootstrap_sources(**defaults | arguments)
