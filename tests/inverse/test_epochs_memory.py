"""The peak memory of a fit from epochs."""

import tracemalloc

import mne
import numpy as np
import pytest

from mne_smoothsbl import make_smooth_sbl_inverse
from mne_smoothsbl._preprocessing import trials


@pytest.mark.parametrize(
    ("picks", "n_trials", "n_times", "n_conditions"),
    [
        ("eeg", 10, 1500, 1),
        ("meg", 10, 1000, 1),
        ("eeg", 5000, 60, 1),
        ("meg", 10, 60, 12),
    ],
)
def test_memory_of_a_fit_from_epochs(toy, picks, n_trials, n_times, n_conditions):
    evoked, rng = toy.evoked.copy().pick(picks), np.random.default_rng(0)
    std = np.sqrt(mne.pick_channels_cov(toy.cov, evoked.ch_names).data.diagonal())
    data = rng.standard_normal((n_conditions, n_trials, len(std), n_times))
    data *= std[:, None]
    data[..., :60] += evoked.data
    epochs = [mne.EpochsArray(item, evoked.info, tmin=evoked.tmin) for item in data]
    gain_bytes = toy.forward["sol"]["data"][: len(std)].nbytes
    peak_bytes = measure_fit_memory(epochs, toy.forward)
    assert peak_bytes < 1.5 * gain_bytes + 2 * data.nbytes + 30e6


def test_memory_of_unloaded_epochs_is_independent_of_the_trial_count(toy, monkeypatch):
    monkeypatch.setattr(trials, "CHUNK_VALUES", 100_000)
    evoked = toy.evoked.copy().pick("eeg")
    noise = 1e-5 * np.random.default_rng(0).standard_normal((40, 60 * 400))
    raw = mne.io.RawArray(np.tile(evoked.data, 400) + noise, evoked.info)
    events = mne.make_fixed_length_events(raw, start=0.05, duration=0.3)
    small, large = (
        measure_fit_memory(mne.Epochs(raw, subset, None, -0.05, 0.245), toy.forward)
        for subset in (events[:100], events)
    )
    assert large < small + 0.2 * noise.nbytes


def measure_fit_memory(epochs, forward):
    tracemalloc.start()
    try:
        assert make_smooth_sbl_inverse(epochs, forward).n_sources
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
