"""The scale of the EEG gain is learned where MEG determines it, and only there."""

from dataclasses import replace

import mne
import numpy as np
import pytest
import simulation
from localization import AUDITORY_POSITIONS
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import mne_smoothsbl as sbl
from mne_smoothsbl._forward.gain import WhitenedGain
from mne_smoothsbl._forward.sources import make_sources
from mne_smoothsbl._inverse.eeg_scale import estimate_eeg_scale, measure_log_scale
from mne_smoothsbl._preprocessing.sensors import make_sensors


def scale_eeg_data(evoked, factor):
    return evoked.copy().apply_function(lambda data: factor * data, "eeg")


def scale_eeg_gain(forward, factor):
    forward, rows = (
        forward.copy(),
        mne.pick_types(forward["info"], eeg=True, exclude=[]),
    )
    forward["sol"]["data"][rows] *= factor
    return forward


def compute_peaks(evoked, inverse):
    return np.abs(sbl.apply(evoked, inverse, pick_ori="max-power").data).max(axis=1)


@pytest.mark.parametrize("factor", [0.5, 1, 2])
def test_scale_is_learned_and_saved(toy, tmp_path, factor):
    forward = scale_eeg_gain(toy.forward, factor)
    inverse = sbl.make_smooth_sbl_inverse(toy.evoked, forward, toy.cov)
    assert sbl.fit_many([toy.evoked], forward, toy.cov) == [inverse]
    inverse.save(tmp_path / "scaled-inv.h5")
    inverse = sbl.read_smooth_sbl_inverse(tmp_path / "scaled-inv.h5")
    assert_allclose(inverse.eeg_gain_scale * factor, 1, rtol=0.15 * (factor != 1))
    assert_array_equal(inverse.sources.indices, toy.sources)
    assert_allclose(compute_peaks(toy.evoked, inverse), 50e-9, rtol=0.15)
    assert len(sbl.source_table(toy.evoked, inverse, forward)) == 2
    assert ("EEG gain was multiplied" in sbl.make_methods_text(inverse)) == (
        factor != 1
    )


def test_every_output_applies_the_scale_once(toy):
    """A learned scale is equivalent to a forward that already contains it."""
    forward = scale_eeg_gain(toy.forward, 2)
    noise = np.random.default_rng(0).standard_normal((20, *toy.evoked.data.shape))
    noise *= toy.evoked.data[:, :5].std(axis=1, keepdims=True) * np.sqrt(20)
    trials = toy.evoked.data + noise - noise.mean(axis=0)
    epochs = mne.EpochsArray(trials, toy.evoked.info, tmin=toy.evoked.tmin)
    evoked = epochs.average()
    inverse = sbl.make_smooth_sbl_inverse(evoked, forward, toy.cov)
    assert inverse.eeg_gain_scale < 0.6

    def compute_outputs(inverse, forward):
        args = evoked, inverse, forward
        dipoles = sbl.make_dipoles(*args, refine=True)
        stability = sbl.bootstrap_sources(
            epochs, inverse, forward, n_resamples=3, random_state=0
        )
        return [
            sbl.compute_source_map(*args).data,
            sbl.location_probability(*args).data,
            sbl.compute_detection_limit(inverse, forward).data,
            sbl.source_table(*args).area_cm2,
            stability.peak_high_nAm,
            [dipole.pos for dipole in dipoles],
            [dipole.amplitude for dipole in dipoles],
        ]

    unscaled = replace(inverse, sensors=replace(inverse.sensors, eeg_gain_scale=1.0))
    for actual, expected in zip(
        compute_outputs(inverse, forward),
        compute_outputs(unscaled, scale_eeg_gain(forward, inverse.eeg_gain_scale)),
        strict=True,
    ):
        assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())
    data = evoked.get_data("eeg")
    prediction = data - sbl.compute_residual(evoked, inverse).get_data("eeg")
    assert_allclose(np.sum(data * prediction) / np.sum(prediction**2), 1, atol=0.1)


def test_real_amplitudes_do_not_depend_on_the_scale(sample):
    evoked, peaks = sample.evoked.copy().decimate(2), []
    for factor in (1, 0.5, 0.25):
        forward = scale_eeg_gain(sample.forward, factor)
        inverse = sbl.make_smooth_sbl_inverse(evoked, forward, sample.cov)
        moments = sbl.apply(evoked, inverse, pick_ori="vector").data
        is_near = cdist(AUDITORY_POSITIONS, inverse.positions) < 0.03
        sums = np.tensordot(is_near, moments, 1)
        peaks.append(np.linalg.norm(sums, axis=1).max(axis=1))
    assert peaks[0].min() > 30e-9
    assert_allclose(peaks[1:], [peaks[0]] * 2, rtol=0.15)


@pytest.mark.parametrize("tilt", [0, 0.05, 0.15])
def test_nearly_radial_source_keeps_the_scale(toy, simulate_evoked, tilt):
    rng = np.random.default_rng(0)
    for source in rng.choice(toy.forward["nsource"], 3):
        position = toy.forward["source_rr"][source]
        axis = position / np.linalg.norm(position) + tilt * rng.standard_normal(3)
        evoked = simulate_evoked(
            [source], toy.time_courses[:1], axes=[axis / np.linalg.norm(axis)]
        )
        inverse = sbl.make_smooth_sbl_inverse(evoked, toy.forward, toy.cov, loose=1)
        assert inverse.eeg_gain_scale == 1


@pytest.mark.parametrize("loose", [0, 0.2])
@pytest.mark.parametrize("name", ["toy", "sample"])
def test_exact_gain_keeps_the_scale(request, name, loose):
    """Single sources along their normals, random axes and nearly radial axes."""
    head, rng = request.getfixturevalue(name), np.random.default_rng(0)
    forward, sources = head.forward, make_sources(head.forward, loose)
    sensors = make_sensors([head.evoked], forward, head.cov, None, None, "raise", False)
    gain = WhitenedGain(forward, sensors, make_sources(forward, 1))
    frames, pulse = make_sources(forward, 1).frames, simulation.make_gaussian_pulse(0.1)
    center = (0, 0.01, 0.04) if name == "sample" else 0
    for source in rng.choice(forward["nsource"], 8):
        radial = sources.positions[source] - center
        radial = radial / np.linalg.norm(radial) + 0.1 * rng.standard_normal(3)
        for axis in (sources.normals[source], rng.standard_normal(3), radial):
            coef = axis / np.linalg.norm(axis) @ frames[source]
            data = np.outer(gain.get_columns([source]) @ coef, 10 * pulse)
            data += rng.standard_normal(data.shape)
            likelihood = measure_log_scale(forward, sensors, sources, data[None])
            assert estimate_eeg_scale([likelihood]) == 1


def test_fixed_forward_keeps_the_scale(toy):
    forward = mne.convert_forward_solution(toy.forward, force_fixed=True)
    evoked = scale_eeg_data(toy.evoked, 2)
    assert sbl.make_smooth_sbl_inverse(evoked, forward, toy.cov).eeg_gain_scale == 1


def test_scale_is_bounded_and_needs_eeg_that_matches(toy, simulate_evoked):
    def fit_scale(evoked, **options):
        return sbl.make_smooth_sbl_inverse(
            evoked, toy.forward, toy.cov, verbose="error", **options
        ).eeg_gain_scale

    assert fit_scale(scale_eeg_data(toy.evoked, 4)) == 2.5
    assert fit_scale(scale_eeg_data(toy.evoked, 20)) == 1
    assert fit_scale(scale_eeg_data(toy.evoked, -1)) == 1
    assert fit_scale(scale_eeg_data(toy.evoked, 2), forward_error=0) == 1
    assert fit_scale(simulate_evoked(time_courses=0 * toy.time_courses)) == 1


def test_runs_share_a_scale_and_subjects_do_not(toy):
    evokeds = [scale_eeg_data(toy.evoked, factor) for factor in (2, 1.4)]
    first, second = sbl.fit_runs(evokeds, toy.forward, toy.cov)
    assert 1.4 <= first.eeg_gain_scale == second.eeg_gain_scale <= 2
    inverses = sbl.fit_group(evokeds, toy.forward, toy.cov)
    assert_allclose([item.eeg_gain_scale for item in inverses], [2, 1.4], rtol=0.15)
