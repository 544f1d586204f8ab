"""The methods paragraph states what each kind of fit did, and nothing else."""

from dataclasses import replace
from pathlib import Path

import mne
import numpy as np
import pytest
import simulation

import mne_smoothsbl as sbl
from mne_smoothsbl import make_methods_text, make_smooth_sbl_inverse, priors


@pytest.fixture(scope="module")
def eeg(toy):
    return toy.evoked.copy().pick("eeg")


@pytest.fixture(scope="module")
def epochs(toy, simulate_evoked):
    return simulation.make_epochs(simulate_evoked(cov=None), toy.cov, 30).pick("eeg")


def assert_phrases(inverse, present, absent=()):
    text = make_methods_text(inverse)
    assert [phrase for phrase in present if phrase not in text] == [], text
    assert [phrase for phrase in absent if phrase in text] == [], text


def test_average(inverse, toy):
    present = [
        "40 EEG electrodes, 204 gradiometers and 102 magnetometers",
        "The average of 50 trials was fitted",
        f"rank {inverse.rank}, using a separately specified noise covariance",
        f"{toy.forward['nsource']} candidate locations, with a loose orientation",
        "5% of the field for MEG and 15% for EEG",
        "The requested number of sources was 2. The final model had 2 sources.",
        f"mne-smoothsbl {sbl.__version__}, MNE-Python {mne.__version__}",
        "doi:10.1109/TSP.2013.2280441",
    ]
    assert_phrases(inverse, present, ["Chen", "Van Veen", "flipped", "ICA", "\n"])


def test_empty_fit(empty_inverse):
    assert_phrases(empty_inverse, ["penalized log evidence", "had no sources."])


def test_conditions_of_epochs(toy, epochs):
    inverse = make_smooth_sbl_inverse(
        [epochs[:10], epochs[10:]], toy.forward, tmin=0.0, tmax=0.15
    )
    present = [
        "2 conditions (trials per condition: 10 and 20)",
        "from 0 to 150 ms",
        "estimated from the trials",
        "Sign-flipped",
        "Chen, Y.",
    ]
    assert_phrases(inverse, present, ["separately specified", "MEG and 15%"])


@pytest.mark.parametrize(
    ("params", "present", "absent"),
    [
        (dict(noise_cov=None), ["from the baseline"], ["Chen"]),
        (dict(forward_error=0, loose=0), ["as exact", "fixed orient"], ["loose"]),
        (dict(forward_error=0.1, loose=1), ["set to 10% of", "free orient"], []),
        (dict(symmetric=np.True_), ["only left-right"], ["also considered"]),
        (dict(symmetric=False, prior=priors.independent()), ["identity"], ["mirror"]),
        (
            dict(prior=priors.autoregressive(0.6), noise_precision=2, source_cost=30),
            ["coefficient of 0.6", "set to 2.", "cost of 30 nats", "as exact"],
            ["learned"],
        ),
    ],
)
def test_settings_survive_saving(toy, eeg, tmp_path, params, present, absent):
    inverse = make_smooth_sbl_inverse(
        eeg, toy.forward, **dict(noise_cov=toy.cov) | params
    )
    inverse.save(tmp_path / "toy-inv.h5")
    assert_phrases(
        sbl.read_smooth_sbl_inverse(tmp_path / "toy-inv.h5"), present, absent
    )


def test_location_priors(toy, eeg, inverse):
    weights = 1.0 * (toy.forward["source_rr"][:, 0] < 0)
    fitted = make_smooth_sbl_inverse(
        eeg, toy.forward, toy.cov, spatial_prior=weights, fixed_sources=inverse
    )
    phrases = ["spatial prior", "included 2 predefined locations"]
    assert_phrases(fitted, phrases)
    assert_phrases(inverse, [], phrases)


def test_excluded_artifacts(toy, eeg):
    evoked = eeg.copy()
    evoked.data += 1e-5 * np.random.default_rng(0).standard_normal((40, 1))
    evoked.data[3] += 1e-4 * np.random.default_rng(1).standard_normal(len(eeg.times))
    with pytest.warns(RuntimeWarning, match="Excluding"):
        inverse = make_smooth_sbl_inverse(evoked, toy.forward, toy.cov)
    assert_phrases(inverse, ["1 bad channel (EEG 003)", "39 EEG", "was subtracted"])


@pytest.mark.parametrize(
    ("fit", "phrase"),
    [
        (sbl.fit_runs, "2 runs, which shared the source locations and orientations"),
        (sbl.fit_group, "common to 2 subjects. They were found in the subjects"),
    ],
)
def test_joint_fits(toy, epochs, fit, phrase):
    inverses = fit([epochs[:10], epochs[10:]], toy.forward)
    assert_phrases(inverses[1], [phrase, "average of 20 trials"])


@pytest.mark.parametrize("kind", ["window", "recording", "spectrum"])
def test_band_power(toy, eeg, kind):
    data = 1e-6 * np.random.default_rng(0).standard_normal((20, 40, 401))
    epochs = mne.EpochsArray(data, eeg.info, tmin=-200 / eeg.info["sfreq"])
    control, phrase = dict(
        window=((-0.4, 0), "from 0 to 400 ms was compared with that from -400 to 0 ms"),
        recording=(epochs[::2], "separate control data"),
        spectrum=(None, "neighboring bands"),
    )[kind]
    inverse = sbl.make_band_power_inverse(
        epochs, toy.forward, fmin=20, fmax=35, active=(0, 0.4), control=control
    )
    present = [phrase, "20 to 35 Hz", "Van Veen, B. D.", "in and around the band"]
    assert_phrases(inverse, present, ["evoked", "mirrored", "temporal", "average"])


def test_learned_eeg_scale(inverse):
    scaled = replace(inverse, sensors=replace(inverse.sensors, eeg_gain_scale=2.0))
    assert_phrases(scaled, ["EEG gain was scaled by 2.00"])
    assert_phrases(inverse, [], ["scaled by"])


def test_group_noise_correlations(toy, epochs):
    subjects = [[epochs[i::4].average(), epochs[i + 2 :: 4].average()] for i in (0, 1)]
    phrases = ["Spatial correlations of the noise"]
    assert_phrases(sbl.fit_group(subjects, toy.forward)[0], phrases)
    assert_phrases(sbl.fit_group(subjects, toy.forward, toy.cov)[0], [], phrases)


def test_versions_are_those_of_the_fit(inverse, tmp_path):
    versions = (("mne-smoothsbl", "9.8"), ("MNE-Python", "7.6"))
    older = replace(inverse, record=inverse.record._replace(versions=versions))
    older.save(tmp_path / "toy-inv.h5")
    actual = sbl.read_smooth_sbl_inverse(tmp_path / "toy-inv.h5")
    assert_phrases(actual, ["mne-smoothsbl 9.8 and MNE-Python 7.6"], [mne.__version__])


@pytest.mark.parametrize("name", ["surface", "volume", "explicit"])
def test_format_1_claims_no_unrecorded_setting(name):
    path = Path(__file__).parents[1] / "io" / "data" / "format_1" / f"{name}-inv.h5"
    present = ["were not recorded", *["precision was set to"] * (name == "explicit")]
    absent = [mne.__version__, "mirrored", "forward model", "selected by"]
    assert_phrases(sbl.read_smooth_sbl_inverse(path), present, absent)


def test_other_type_raises(toy):
    with pytest.raises(TypeError, match="inverse must be an instance of SmoothSBL"):
        make_methods_text(toy.evoked)
