"""Amplitudes and sources do not depend on the window, the bandwidth or the noise."""

import mne
import numpy as np
import pytest
import simulation
from localization import AUDITORY_POSITIONS, assert_sources_near
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from mne_smoothsbl import apply, make_smooth_sbl_inverse, source_table

SFREQ = 1000.0
TIMES = np.arange(-100, 400) / SFREQ
FWHM_PER_STD = 2.355


@pytest.fixture(scope="module")
def source(toy):
    """Return, as an array of length 1, the index of a source that MEG measures."""
    return simulation.find_nearest_sources(toy.forward, simulation.TANGENTIAL[0])


@pytest.fixture(scope="module")
def simulate_source(toy, source):
    """Return a function that simulates one source at 1,000 Hz."""
    info = toy.evoked.copy().resample(SFREQ).info

    def simulate_source(time_course, cov=toy.cov, lowpass=SFREQ / 2):
        evoked = simulation.make_evoked(
            info, toy.forward, cov, source, time_course[None], nave=200
        )
        with evoked.info._unlock():
            evoked.info["lowpass"] = lowpass
        return evoked.shift_time(TIMES[0], relative=False)

    return simulate_source


def test_cropping_to_20_ms_preserves_the_peak(sample, auditory_inverse):
    expected = apply(sample.evoked, auditory_inverse).data
    assert len(expected) >= 2
    for index, time_course in enumerate(expected):
        peak_time = sample.evoked.times[time_course.argmax()]
        cropped = sample.evoked.copy().crop(peak_time - 0.01, peak_time + 0.01)
        actual = apply(cropped, auditory_inverse).data[index]
        assert_allclose(actual.max(), time_course.max(), rtol=0.1)


@pytest.mark.parametrize("lowpass", [40.0, SFREQ / 2])
@pytest.mark.parametrize(
    ("peak_time", "fwhm"), [(0.1, 0.01), (0.35, 0.01), (0.35, 0.04)]
)
def test_slow_fit_passes_a_sharp_or_late_peak(
    toy, simulate_source, peak_time, fwhm, lowpass
):
    slow = simulate_source(simulation.make_gaussian_pulse(0.12, 0.05, TIMES))
    if lowpass < SFREQ / 2:
        slow.filter(None, lowpass)
    inverse = make_smooth_sbl_inverse(slow, toy.forward, toy.cov, tmax=0.25)
    pulse = simulation.make_gaussian_pulse(peak_time, fwhm / FWHM_PER_STD, TIMES)
    assert_allclose(apply(simulate_source(pulse), inverse).data.max(), 50e-9, rtol=0.1)


@pytest.mark.parametrize("fwhm", [0.003, 0.005])
def test_stale_lowpass_preserves_a_sharp_peak(toy, source, simulate_source, fwhm):
    pulse = simulation.make_gaussian_pulse(0.1, fwhm / FWHM_PER_STD, TIMES)
    evoked = simulate_source(pulse, lowpass=40.0)
    inverse = make_smooth_sbl_inverse(evoked, toy.forward, toy.cov)
    assert_array_equal(inverse.sources.indices, source)
    assert_allclose(apply(evoked, inverse).data.max(), 50e-9, rtol=0.1)


@pytest.mark.parametrize("picks", ["meg", "eeg"])
@pytest.mark.parametrize("is_ad_hoc", [False, True])
@pytest.mark.parametrize("frequency", [None, 10, 40])
def test_noise_free_data_give_the_source(
    toy, source, simulate_source, frequency, is_ad_hoc, picks
):
    time_course = simulation.make_gaussian_pulse(0.1, times=TIMES)
    if frequency:
        time_course = 50e-9 * np.sin(2 * np.pi * frequency * TIMES)
    evoked = simulate_source(time_course, cov=None).pick(picks)
    cov = mne.make_ad_hoc_cov(evoked.info) if is_ad_hoc else toy.cov
    inverse = make_smooth_sbl_inverse(evoked, toy.forward, cov)
    assert_array_equal(inverse.sources.indices, source)
    assert_allclose(apply(evoked, inverse).data.max(), 50e-9, rtol=0.1)


@pytest.fixture(scope="module")
def auditory_epochs(sample):
    raw = mne.io.read_raw_fif(f"{sample.stem}_raw.fif")
    events = mne.read_events(f"{sample.stem}_raw-eve.fif")[:12]
    return mne.Epochs(raw, events, 1, -0.2, 0.5, picks="meg", preload=True)


@pytest.mark.parametrize("start", [0, 6])
@pytest.mark.parametrize("with_visual", [False, True])
def test_six_trials_are_bilateral(
    sample, data_dir, auditory_epochs, start, with_visual
):
    evoked = auditory_epochs[start : start + 6].average()
    if with_visual:
        path = data_dir / "extra/few_trials-ave.fif"
        visual = mne.read_evokeds(path, "Left visual", baseline=(None, 0)).pick("meg")
        conditions = [evoked, visual]
    else:
        conditions = [evoked.crop(0, 0.3)]
    inverse = make_smooth_sbl_inverse(conditions, sample.forward, sample.cov)
    assert_sources_near(inverse, AUDITORY_POSITIONS, max_distance=0.02)


def test_main_sources_of_four_windows_agree_within_their_radii(sample):
    evoked, main_sources, all_sources = sample.evoked.copy().pick("meg"), [], []
    for tmin, tmax in [(None, None), (0, 0.3), (0.05, 0.15), (0.04, 0.25)]:
        inverse = make_smooth_sbl_inverse(
            evoked, sample.forward, sample.cov, tmin=tmin, tmax=tmax
        )
        table = source_table(evoked, inverse, forward=sample.forward)
        radii = np.asarray(table["location_radius_mm"]) / 1000
        peaks, is_right = (
            apply(evoked, inverse).data.max(axis=1),
            inverse.positions[:, 0] > 0,
        )
        indices = [np.argmax(peaks * mask) for mask in (~is_right, is_right)]
        all_sources.append(np.c_[inverse.positions, radii])
        main_sources += list(all_sources[-1][indices])
    main = np.array(main_sources)
    for sources in all_sources:
        distances = cdist(main[:, :3], sources[:, :3])
        assert np.all(np.any(distances <= main[:, 3:] + sources[:, 3], axis=1))


@pytest.mark.parametrize("seed", range(6))
def test_meg_noise_with_an_ad_hoc_covariance_has_no_source(sample, seed):
    evoked = sample.evoked.copy().pick("meg", exclude="bads").decimate(2)
    cov = mne.pick_channels_cov(sample.cov, evoked.ch_names)
    evoked.data = simulation.draw_noise(cov, len(evoked.times), seed) / np.sqrt(
        evoked.nave
    )
    evoked.filter(None, 40).apply_baseline((None, 0))
    ad_hoc_cov = mne.make_ad_hoc_cov(evoked.info)
    assert make_smooth_sbl_inverse(evoked, sample.forward, ad_hoc_cov).n_sources == 0
