"""What the defaults find in real responses, and in real noise."""

import mne
import numpy as np
import pytest
from localization import AUDITORY_POSITIONS, assert_sources_near
from scipy.spatial.distance import cdist

from mne_smoothsbl import make_smooth_sbl_inverse

each_sensor_set = pytest.mark.parametrize(
    "picks", ["grad", "mag", "meg", ["meg", "eeg"]], ids=str
)


@pytest.fixture(scope="module")
def responses(sample, data_dir):
    """Return the averages of 55 auditory, 3 auditory and 6 visual trials."""
    few = mne.read_evokeds(data_dir / "extra/few_trials-ave.fif", baseline=(None, 0))
    few = {evoked.comment: evoked for evoked in few}
    return dict(many=sample.evoked, few=few["Left Auditory"], visual=few["Left visual"])


@each_sensor_set
def test_few_sources_cover_both_auditory_cortices(sample, picks):
    evoked = sample.evoked.copy().pick(picks)
    inverse = make_smooth_sbl_inverse(evoked, sample.forward, sample.cov)
    assert_sources_near(inverse, AUDITORY_POSITIONS)
    assert inverse.n_sources <= 8


@pytest.mark.parametrize("shift", [-0.15, -0.08])
def test_response_before_time_zero_is_found(sample, shift):
    evoked = sample.evoked.copy().pick("grad").shift_time(shift)
    evoked = mne.EvokedArray(evoked.data, evoked.info, evoked.tmin, nave=evoked.nave)
    inverse = make_smooth_sbl_inverse(evoked, sample.forward, sample.cov)
    assert_sources_near(inverse, AUDITORY_POSITIONS, max_distance=0.02)


@pytest.mark.parametrize("moment", [100e-9, 300e-9])
def test_strong_sources_do_not_mask_the_response(sample, moment):
    evoked, forward = sample.evoked.copy().pick("mag"), sample.forward
    frontal = np.array([[-0.039, 0.087, 0.046], [0.032, 0.089, 0.045]])
    sources = cdist(frontal, forward["source_rr"]).argmin(axis=1)
    rows = [forward.ch_names.index(name) for name in evoked.ch_names]
    field = forward["sol"]["data"][rows][:, 3 * sources + 2].sum(axis=1)
    evoked.data += moment * np.outer(
        field, np.exp(-(((evoked.times - 0.25) / 0.085) ** 2))
    )
    inverse = make_smooth_sbl_inverse(
        evoked, forward, sample.cov, reject_artifacts=False
    )
    distances = cdist(np.vstack([frontal, AUDITORY_POSITIONS]), inverse.positions)
    assert distances.min(axis=1).max() < 0.02


def test_three_trials_are_bilateral(sample, responses):
    evoked = responses["few"].copy().pick("meg")
    inverse = make_smooth_sbl_inverse(evoked, sample.forward, sample.cov)
    assert_sources_near(inverse, AUDITORY_POSITIONS, max_distance=0.03)


def test_visual_response_has_an_occipital_source(sample, responses):
    evoked = responses["visual"].copy().pick("meg")
    inverse = make_smooth_sbl_inverse(evoked, sample.forward, sample.cov)
    back = sample.forward["source_rr"][:, 1].min()
    assert np.any(inverse.positions[:, 1] < back + 0.035)


@pytest.mark.parametrize("name", ["many", "few", "visual"])
@pytest.mark.parametrize("picks", ["grad", "mag", "meg", "eeg", "data"])
def test_baselines_contain_no_source(sample, responses, name, picks):
    evoked = responses[name].copy().pick(picks)
    inverse = make_smooth_sbl_inverse(evoked, sample.forward, sample.cov, tmax=0)
    assert inverse.n_sources == 0


@pytest.mark.parametrize("name", ["many", "few", "visual"])
@pytest.mark.parametrize("kind", ["ad hoc", "empty room"])
def test_covariance_without_brain_noise(sample, responses, data_dir, name, kind):
    baseline = responses[name].copy().pick("meg").crop(None, 0)
    cov = mne.make_ad_hoc_cov(baseline.info)
    if kind == "empty room":
        cov = mne.read_cov(data_dir / "extra/empty_room-cov.fif")
    assert make_smooth_sbl_inverse(baseline, sample.forward, cov).n_sources <= 2
