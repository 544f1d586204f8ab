"""Single spikes and seizures."""

from functools import partial

import electrodes
import mne
import numpy as np
import pytest
import simulation

from mne_smoothsbl import fit_many, make_smooth_sbl_inverse, source_table


@pytest.fixture(scope="module")
def make_forward(data_dir):
    """Return a function for the forward of electrodes that are on the template."""
    subjects_dir = data_dir / "MNE-sample-data/subjects"
    options = dict(subject="fsaverage5", subjects_dir=subjects_dir)
    src = mne.setup_source_space(spacing="ico4", add_dist="patch", **options)
    bem = mne.make_bem_solution(mne.make_bem_model(ico=3, **options))
    return partial(
        mne.make_forward_solution, trans="fsaverage", src=src, bem=bem, mindist=3
    )


def get_strongest_positions(epochs, inverses):
    return np.array(
        [
            inverse.positions[source_table(evoked, inverse).peak_nAm.abs().argmax()]
            for evoked, inverse in zip(epochs.iter_evoked(), inverses, strict=True)
            if inverse.n_sources
        ]
    )


def test_rising_phase_of_real_spikes_is_near_the_focus(data_dir, make_forward):
    epochs = mne.read_epochs(data_dir / "extra/spike-epo.fif")
    cov = mne.read_cov(data_dir / "extra/spike-cov.fif")
    forward = make_forward(epochs.info)
    inverses = fit_many(epochs.iter_evoked(), forward, cov, tmin=-0.03, tmax=0)
    offsets = get_strongest_positions(epochs, inverses) - (-0.039, 0.027, 0.011)
    assert np.sum(np.linalg.norm(offsets, axis=1) < 0.04) >= 3


def test_real_seizures_are_near_the_resection(data_dir, make_forward):
    epochs = mne.read_epochs(data_dir / "extra/seizure-epo.fif")
    forward = make_forward(epochs.info)
    label = mne.read_label(data_dir / "extra/seizure_resection-rh.label")
    inverses = fit_many(epochs.iter_evoked(), forward, mne.make_ad_hoc_cov(epochs.info))
    offsets = (
        get_strongest_positions(epochs, inverses)[:, None]
        - forward["src"][1]["rr"][label.vertices]
    )
    assert len(offsets) == 3
    assert np.linalg.norm(offsets, axis=2).min(axis=1).max() < 0.015


@pytest.mark.parametrize("has_baseline", [True, False])
def test_single_trial_of_noise_has_no_source(toy, has_baseline):
    window = dict(tmin=-0.03, tmax=0) if has_baseline else {}
    for seed in range(10):
        noise = simulation.draw_noise(toy.cov, 100, seed)
        evoked = mne.EvokedArray(noise, toy.info, -0.4 * has_baseline, nave=1)
        inverse = make_smooth_sbl_inverse(evoked, toy.forward, toy.cov, **window)
        assert inverse.n_sources == 0


def test_windows_of_resting_eeg_rarely_have_a_source(data_dir, template):
    raw = mne.io.read_raw(data_dir / "extra/eyes_closed_raw.fif", preload=True)
    mne.datasets.eegbci.standardize(raw)
    raw.set_montage(electrodes.COLIN27).filter(1, 40)
    raw.set_eeg_reference(projection=True)
    events = mne.make_fixed_length_events(raw, start=1, duration=1.4)[:40]
    epochs = mne.Epochs(raw, events, preload=True)
    cov = mne.compute_covariance(epochs, tmax=0, verbose="error")
    forward = template.make_forward(raw.info)
    inverses = fit_many(epochs.iter_evoked(), forward, cov, tmin=0.17, tmax=0.2)
    assert len(inverses) == 40
    assert sum(inverse.n_sources > 0 for inverse in inverses) <= 4
