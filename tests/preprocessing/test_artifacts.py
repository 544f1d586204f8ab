"""Bad channels, non-brain components and offsets are excluded, and nothing else is."""

import matplotlib.pyplot as plt
import mne
import numpy as np
import pytest
import simulation
from numpy.testing import assert_allclose, assert_array_equal

import mne_smoothsbl as sbl
from mne_smoothsbl._preprocessing.projection import get_proj_vectors
from mne_smoothsbl._preprocessing.sensors import make_sensors
from mne_smoothsbl.viz import plot_fit

AUDITORY_POSITIONS = np.array([[-61, 5, 60], [48, 9, 69]]) / 1e3


def pick_response(sample, ch_type):
    return sample.evoked.copy().pick(ch_type, exclude="bads").decimate(2)


def find_artifacts(evoked, forward, cov):
    evokeds = evoked if isinstance(evoked, list) else [evoked]
    return make_sensors(evokeds, forward, cov, reject_artifacts="auto").artifacts


def compute_magnetic_field(evoked, position, moment):
    """Return the field of a magnetic dipole, by finite differences of its potential."""
    loc = np.array([ch["loc"] for ch in evoked.info["chs"]]).reshape(-1, 4, 3)
    position = mne.transforms.apply_trans(
        mne.transforms.invert_transform(evoked.info["dev_head_t"]), position
    )

    def compute_potential(points):
        return (points - position) @ moment / np.sum((points - position) ** 2, 1) ** 1.5

    def compute_field(points):
        step = 1e-4 * loc[:, 3]
        return compute_potential(points + step) - compute_potential(points - step)

    step = 0.0084 * loc[:, 1]
    gradient = compute_field(loc[:, 0] + step) - compute_field(loc[:, 0] - step)
    is_grad = np.array(evoked.get_channel_types()) == "grad"
    return np.where(is_grad, gradient / 0.0168, compute_field(loc[:, 0]))


def add_artifact(evoked, kind, size=3.0):
    """Return a copy with an artifact of ``size`` times the response's peak."""
    times = evoked.times
    if kind == "far field":
        topography = compute_magnetic_field(evoked, (0, 0.05, -0.3), (1, 0.3, 0.5))
        phase = (times - 0.17) / 0.012
        time_course = (1 - phase**2) * np.exp(-(phase**2) / 2)
    elif kind == "blink":
        if "eeg" in evoked:
            positions = np.array([ch["loc"][:3] for ch in evoked.info["chs"]])
            topography = 1 / np.sum((positions - (0, 0.09, -0.01)) ** 2, axis=1)
            topography -= topography.mean()
        else:
            topography = compute_magnetic_field(evoked, (0, 0.09, -0.01), (1, 0, 0))
        time_course = np.exp(-0.5 * ((times - 0.22) / 0.06) ** 2)
    else:
        frequency = 7 if kind == "other" else int(kind.split()[0])
        topography = np.random.default_rng(frequency).standard_normal(len(evoked.data))
        time_course = np.sin(2 * np.pi * frequency * times)
    topography *= size * np.abs(evoked.data).max() / np.abs(topography).max()
    contaminated = evoked.copy()
    contaminated.data += np.outer(topography, time_course)
    return contaminated


def compute_auditory_peaks(evoked, inverse):
    """Return the peak moment within 30 mm of each auditory source, and elsewhere."""
    moments = sbl.apply(evoked, inverse, pick_ori="vector").crop(0.05, 0.15).data
    distances = np.linalg.norm(inverse.positions - AUDITORY_POSITIONS[:, None], axis=2)
    is_near = distances < 0.03
    peaks = [
        np.linalg.norm(moments[mask].sum(axis=0), axis=0).max() for mask in is_near
    ]
    others = np.linalg.norm(moments[~is_near.any(axis=0)], axis=1)
    return np.array(peaks), others.max(initial=0)


@pytest.mark.parametrize("ch_type", ["mag", "grad", "meg", "eeg"])
def test_real_response_is_clean(sample, ch_type):
    assert not find_artifacts(
        pick_response(sample, ch_type), sample.forward, sample.cov
    )


@pytest.mark.parametrize("ch_type", ["mag", "grad", "eeg"])
@pytest.mark.parametrize("noise_scale", [0, 1])
def test_strong_source_with_model_error_is_clean(sample, ch_type, noise_scale):
    evoked, rng = pick_response(sample, ch_type), np.random.default_rng(0)
    rows = [sample.forward.ch_names.index(name) for name in evoked.ch_names]
    gain = sample.forward["sol"]["data"][rows].reshape(len(rows), -1, 3)
    noise = noise_scale * evoked.data
    error = 0.25 if ch_type == "eeg" else 0.05
    for source in rng.choice(gain.shape[1], 6):
        topography = gain[:, source] @ rng.standard_normal(3)
        topography -= topography.mean() * (ch_type == "eeg")
        topography *= 1 + error * rng.standard_normal(len(rows))
        pulse = 2 * simulation.make_gaussian_pulse(0.3, times=evoked.times)
        evoked.data = noise + np.outer(topography, pulse)
        assert not find_artifacts(evoked, sample.forward, sample.cov)


def test_response_outside_a_restricted_forward_is_clean(sample):
    label = mne.grow_labels("sample", 0, 20, 0, sample.subjects_dir)
    forward = mne.forward.restrict_forward_to_label(sample.forward, label)
    for ch_type in ("mag", "grad", "eeg"):
        assert not find_artifacts(pick_response(sample, ch_type), forward, sample.cov)


@pytest.mark.parametrize("factor", [10, 0])
def test_bad_channel_gives_the_fit_with_it_marked_bad(sample, factor):
    evoked = pick_response(sample, "mag")
    evoked.data[evoked.ch_names.index("MEG 1331")] *= factor
    with pytest.warns(RuntimeWarning, match='Excluding "MEG 1331": flat, or incons'):
        actual = sbl.make_smooth_sbl_inverse(evoked, sample.forward, sample.cov)
    assert actual.artifacts.channels == ("MEG 1331",)
    marked = evoked.copy()
    marked.info["bads"] = ["MEG 1331"]
    expected = sbl.make_smooth_sbl_inverse(marked, sample.forward, sample.cov)
    assert not expected.artifacts
    assert_array_equal(actual.positions, expected.positions)
    assert_array_equal(sbl.apply(evoked, actual).data, sbl.apply(marked, expected).data)


@pytest.mark.parametrize("ch_type", ["mag", "grad", "meg", "eeg"])
def test_several_bad_channels_in_one_condition_are_found(sample, ch_type):
    clean = pick_response(sample, ch_type)
    evoked, rows = clean.copy(), [4, 5, 21, 40, 55]
    evoked.data[rows] *= np.array([10, 10, 0, -20, 0])[:, None]
    evoked.data[55] = 10 * np.random.default_rng(0).permutation(clean.data[55])
    with pytest.warns(RuntimeWarning, match="Excluding"):
        artifacts = find_artifacts([clean, evoked], sample.forward, sample.cov)
    assert sorted(artifacts.channels) == sorted(evoked.ch_names[row] for row in rows)
    assert not artifacts.components


@pytest.mark.parametrize("ch_type", ["mag", "grad"])
@pytest.mark.parametrize(("factor", "spike_size"), [(3, 0), (-1, 0), (1, 4)])
def test_wrong_gain_sign_or_spike_at_the_peak_is_found(
    sample, ch_type, factor, spike_size
):
    evoked = pick_response(sample, ch_type)
    peaks = np.abs(evoked.data).max(axis=1)
    spike = spike_size * peaks.max() * np.exp(-(((evoked.times - 0.1) / 0.01) ** 2))
    evoked.data[peaks.argmax()] = factor * evoked.data[peaks.argmax()] + spike
    with pytest.warns(RuntimeWarning, match="Excluding"):
        artifacts = find_artifacts(evoked, sample.forward, sample.cov)
    assert artifacts.channels == (evoked.ch_names[peaks.argmax()],)
    assert not artifacts.components


def test_flat_channel_is_found_after_a_projector(sample):
    evoked = pick_response(sample, "mag")
    evoked.data[evoked.ch_names.index("MEG 1331")] = 0
    vectors = get_proj_vectors(evoked.info["projs"], evoked.ch_names)
    evoked.data -= vectors @ np.linalg.lstsq(vectors, evoked.data)[0]
    assert evoked.get_data("MEG 1331").any()
    with pytest.warns(RuntimeWarning, match='Excluding "MEG 1331":'):
        find_artifacts(evoked, sample.forward, sample.cov)


def test_reference_electrode_is_not_a_flat_channel(sample):
    evoked = pick_response(sample, "eeg")
    evoked = mne.EvokedArray(
        evoked.data, mne.create_info(evoked.ch_names, 300, "eeg"), -0.2, nave=55
    ).set_eeg_reference(["EEG 030"])
    assert not evoked.get_data("EEG 030").any()
    assert not find_artifacts(evoked, sample.forward, sample.cov)


@pytest.mark.parametrize("kind", ["far field", "blink", "60 Hz line"])
def test_component_does_not_change_the_auditory_sources(sample, kind):
    clean = pick_response(sample, "mag")
    evoked = add_artifact(clean, kind)
    inverse = sbl.make_smooth_sbl_inverse(evoked, sample.forward, sample.cov)
    assert inverse.artifacts.components == (kind,)
    assert not inverse.artifacts.channels
    reference = sbl.make_smooth_sbl_inverse(clean, sample.forward, sample.cov)
    expected, expected_other = compute_auditory_peaks(clean, reference)
    actual, actual_other = compute_auditory_peaks(evoked, inverse)
    assert expected.min() > 20e-9
    assert_allclose(actual, expected, rtol=0.2)
    assert actual_other < max(expected_other, expected.max()) * 1.3

    # The operator also removes the component from new data.
    artifact = clean.copy()
    artifact.data = np.outer(inverse.artifacts.topographies[0], 1e-11 * clean.times)
    assert np.abs(sbl.apply(artifact, inverse).data).max() < 1e-13


@pytest.mark.parametrize(
    ("ch_type", "kinds"),
    [
        ("grad", ["far field"]),
        ("grad", ["blink", "50 Hz line"]),
        ("meg", ["blink"]),
        ("eeg", ["blink"]),
        ("eeg", ["50 Hz line", "100 Hz line"]),
        ("eeg", ["other"]),
    ],
)
def test_components_are_identified(sample, ch_type, kinds):
    clean = pick_response(sample, ch_type)
    evoked = clean.copy()
    for kind in kinds:
        evoked.data += add_artifact(clean, kind).data - clean.data
    artifacts = find_artifacts([evoked, clean], sample.forward, sample.cov)
    assert sorted(artifacts.components) == sorted(kinds)
    assert not artifacts.channels
    residual = np.linalg.lstsq(artifacts.topographies.T, evoked.data - clean.data)[1]
    assert residual.sum() < 0.1 * np.sum((evoked.data - clean.data) ** 2)


def simulate_mne_topography(evoked, add_exg):
    """Return the field of ``mne.simulation.add_eog`` or ``add_ecg``, projected."""
    raw = mne.io.RawArray(np.zeros((len(evoked.data), 6000)), evoked.info)
    add_exg(raw, random_state=0)
    data = raw.get_data()
    topography = data[:, np.abs(data).sum(axis=0).argmax()]
    vectors = get_proj_vectors(evoked.info["projs"], evoked.ch_names)
    return topography - vectors @ np.linalg.lstsq(vectors, topography)[0]


@pytest.mark.parametrize(
    ("ch_type", "kind", "width", "rtol"),
    [
        ("grad", "blink", 0.03, 0.4),
        ("mag", "far field", 0.01, 0.25),
        ("grad", "far field", 0.01, 0.25),
    ],
)
def test_simultaneous_artifact_keeps_the_amplitudes(sample, ch_type, kind, width, rtol):
    clean = pick_response(sample, ch_type)
    topography = compute_magnetic_field(clean, (0, 0.09, -0.01), (1, 0, 0))
    if kind == "far field":
        topography = simulate_mne_topography(clean, mne.simulation.add_ecg)
    topography *= 3 * np.abs(clean.data).max() / np.abs(topography).max()
    evoked = clean.copy()
    evoked.data += np.outer(
        topography, np.exp(-0.5 * ((clean.times - 0.09) / width) ** 2)
    )
    # Equal positions isolate the effect of the excluded topography.
    options = dict(fixed_sources=AUDITORY_POSITIONS, n_sources=2, loose=1)
    actual, expected = (
        sbl.make_smooth_sbl_inverse(item, sample.forward, sample.cov, **options)
        for item in (evoked, clean)
    )
    assert set(actual.artifacts.components) == {kind}
    assert_allclose(
        compute_auditory_peaks(evoked, actual)[0],
        compute_auditory_peaks(clean, expected)[0],
        rtol=rtol,
    )


@pytest.mark.parametrize("ch_type", ["mag", "grad", "eeg"])
def test_blink_of_mne_simulation_is_identified(sample, ch_type):
    evoked = pick_response(sample, ch_type)
    topography = simulate_mne_topography(evoked, mne.simulation.add_eog)
    topography *= 3 * np.abs(evoked.data).max() / np.abs(topography).max()
    evoked.data += np.outer(
        topography, np.exp(-0.5 * ((evoked.times - 0.25) / 0.06) ** 2)
    )
    assert find_artifacts(evoked, sample.forward, sample.cov).components == ("blink",)


def test_eeg_heartbeat_is_identified_and_a_slow_gradient_is_not(sample):
    clean = pick_response(sample, "eeg")
    positions = np.array([ch["loc"][:3] for ch in clean.info["chs"]])
    topography = (positions - positions.mean(axis=0)) @ [1, 0.4, 0.3]
    topography *= 3 * np.abs(clean.data).max() / np.abs(topography).max()
    for width, expected in ((0.01, ("far field",)), (0.05, ())):
        evoked, phase = clean.copy(), (clean.times - 0.3) / width
        evoked.data += np.outer(topography, np.exp(-(phase**2) / 2))
        assert find_artifacts(evoked, sample.forward, sample.cov).components == expected


@pytest.mark.parametrize("ch_type", ["mag", "grad", "eeg"])
@pytest.mark.parametrize("width", [0.01, 0.05])
def test_bilateral_frontal_response_is_clean(sample, ch_type, width):
    evoked = pick_response(sample, ch_type)
    rows = [sample.forward.ch_names.index(name) for name in evoked.ch_names]
    gain = sample.forward["sol"]["data"][rows].reshape(len(rows), -1, 3)
    sources = simulation.find_nearest_sources(
        sample.forward, (-0.035, 0.08, 0.05), (0.03, 0.08, 0.05)
    )
    topography = gain[:, sources, 2].sum(axis=1)
    topography -= topography.mean() * (ch_type == "eeg")
    pulse = simulation.make_gaussian_pulse(0.3, width, evoked.times)
    evoked.data += 2 * np.outer(topography, pulse)
    assert not find_artifacts(evoked, sample.forward, sample.cov)


def test_steady_state_response_at_a_line_frequency_is_clean(toy, simulate_evoked):
    time_course = 50e-9 * np.sin(2 * np.pi * 50 * simulation.TIMES)
    evoked = simulate_evoked(toy.sources[:1], time_course[None])
    assert not find_artifacts(evoked, toy.forward, toy.cov)


def test_noise_free_constant_source_is_not_an_offset(toy, simulate_evoked):
    time_courses = np.full((1, len(simulation.TIMES)), 50e-9)
    evoked = simulate_evoked(toy.sources[:1], time_courses, cov=None)
    inverse = sbl.make_smooth_sbl_inverse(evoked, toy.forward, toy.cov)
    assert not inverse.artifacts
    assert_array_equal(inverse.sources.indices, toy.sources[:1])
    assert_allclose(sbl.apply(evoked, inverse).data, time_courses, rtol=0.1)


def test_uncorrected_average_gives_the_sources_of_the_corrected(sample, data_dir):
    evoked = mne.read_evokeds(data_dir / "extra/few_trials-ave.fif", 0).pick("meg")
    corrected = evoked.copy().apply_baseline((None, 0))
    actual, expected = (
        sbl.make_smooth_sbl_inverse(item, sample.forward, sample.cov)
        for item in (evoked, corrected)
    )
    assert actual.artifacts.has_offsets
    assert not expected.artifacts
    assert expected.n_sources
    assert_array_equal(actual.positions, expected.positions)
    expected_data = sbl.apply(corrected, expected, pick_ori="vector").data
    actual_data = sbl.apply(evoked, actual, pick_ori="vector").data
    assert np.linalg.norm(actual_data - expected_data) < 0.2 * np.linalg.norm(
        expected_data
    )


def test_offsets_of_several_conditions_are_canceled_at_any_cropping(
    toy, simulate_evoked
):
    corrected = [simulate_evoked(seed=seed).apply_baseline() for seed in (1, 2)]
    evokeds = [evoked.copy() for evoked in corrected]
    for evoked, offsets in zip(
        evokeds, simulation.draw_noise(toy.cov, 2, seed=3).T, strict=True
    ):
        evoked.data += 100 * offsets[:, None]
    (inverse,) = sbl.fit_many([evokeds], toy.forward, toy.cov, n_sources=2)
    assert_array_equal(inverse.sources.indices, toy.sources)
    for pair in zip(evokeds, corrected, strict=True):
        actual, expected = (
            sbl.apply(item.crop(0.06, 0.15), inverse, pick_ori="vector").data
            for item in pair
        )
        assert_allclose(actual, expected, atol=1e-12)
        assert_allclose(np.linalg.norm(actual, axis=1).max(axis=1), 50e-9, rtol=0.15)


@pytest.fixture(scope="module")
def contaminated_fit(toy):
    evoked = toy.evoked.copy().pick("grad")
    evoked = add_artifact(evoked, "50 Hz line")
    evoked.data[7] = 0
    with pytest.warns(RuntimeWarning, match=evoked.ch_names[7]):
        return evoked, sbl.make_smooth_sbl_inverse(evoked, toy.forward, toy.cov)


def test_saved_file_keeps_the_report(contaminated_fit, tmp_path):
    evoked, inverse = contaminated_fit
    inverse.save(tmp_path / "toy-inv.h5")
    artifacts = sbl.read_smooth_sbl_inverse(tmp_path / "toy-inv.h5").artifacts
    assert artifacts == inverse.artifacts
    assert str(artifacts) == f'channels "{evoked.ch_names[7]}"; components "50 Hz line"'


def test_plot_fit_shows_the_exclusions(contaminated_fit):
    evoked, inverse = contaminated_fit
    figure = plot_fit(evoked, inverse, show=False)
    (ax,) = (ax for ax in figure.axes if ax.get_title() == "Excluded")
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == [evoked.ch_names[7], "50 Hz line"]
    assert not ax.lines[0].get_ydata().any()
    peak = 1e13 * np.abs(evoked.data).max()
    assert_allclose(np.abs(ax.lines[1].get_ydata()).max(), peak, rtol=0.3)
    plt.close(figure)


def test_reject_artifacts_false_excludes_nothing(toy, contaminated_fit):
    evoked = contaminated_fit[0]
    inverse = sbl.make_smooth_sbl_inverse(
        evoked, toy.forward, toy.cov, reject_artifacts=False, n_sources=1
    )
    assert not inverse.artifacts
    assert inverse.ch_names == evoked.ch_names


@pytest.mark.parametrize(("value", "error"), [("no", ValueError), (None, TypeError)])
def test_invalid_reject_artifacts_raises(toy, value, error):
    with pytest.raises(error, match='reject_artifacts must be "auto", True or False'):
        sbl.make_smooth_sbl_inverse(
            toy.evoked, toy.forward, toy.cov, reject_artifacts=value
        )
