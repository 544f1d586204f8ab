"""Dimensions that interpolation, references, projectors and ICA remove."""

from types import SimpleNamespace

import mne
import numpy as np
import pytest
import simulation
from localization import assert_same_estimate, assert_sources_near, fit_and_apply
from scipy.fft import irfft, rfft

from mne_smoothsbl import make_smooth_sbl_inverse, whiten

pytestmark = pytest.mark.filterwarnings("ignore:The data has not been high-pass")

N_EPOCHS = 60
TIMES = np.arange(-40, 100) / simulation.SFREQ
TIME_COURSES = np.array(
    [simulation.make_gaussian_pulse(t, times=TIMES) for t in (0.1, 0.2)]
)


def simulate_recording(info, forward, sources, n_artifacts=4):
    """Return epochs with brain noise, sensor noise and artifacts, and their signal."""
    rng = np.random.default_rng(0)
    signal = simulation.make_evoked(info, forward, None, sources, TIME_COURSES).data
    scale = np.array([simulation.NOISE_STD[kind] for kind in info.get_channel_types()])
    gain, shape = forward["sol"]["data"], (N_EPOCHS, len(TIMES))
    background = gain[:, rng.choice(gain.shape[1], 150, replace=False)]
    noise = 3e-9 * background @ rng.standard_normal((shape[0], 150, shape[1]))
    noise += scale[:, None] * rng.standard_normal(noise.shape) / 2
    # The artifacts overlap the sources' fields, so their removal distorts the signal.
    fields = scale[:, None] * rng.standard_normal((len(scale), n_artifacts))
    fields += signal[:, [60, 80]] / 2 @ rng.standard_normal((2, n_artifacts))
    noise += fields @ rng.laplace(size=(shape[0], n_artifacts, shape[1]))
    return SimpleNamespace(
        epochs=mne.EpochsArray(signal + noise, info, tmin=TIMES[0]),
        signal=mne.EvokedArray(signal, info, TIMES[0]),
        forward=forward,
        sources=sources,
    )


@pytest.fixture(scope="module")
def eeg(toy):
    """Return 60 electrodes, of which the last two are the left and right mastoids."""
    points = np.vstack(
        [simulation.make_sphere_points(90)[:58], [-0.8, 0, -0.6], [0.8, 0, -0.6]]
    )
    names = [*(f"E{index}" for index in range(58)), "M1", "M2"]
    info = mne.create_info(names, simulation.SFREQ, "eeg")
    positions = dict(zip(names, 0.09 * points, strict=True))
    info.set_montage(mne.channels.make_dig_montage(positions, coord_frame="head"))
    forward = simulation.make_forward(info, toy.forward["src"])
    return simulate_recording(info, forward, toy.sources)


@pytest.fixture(scope="module")
def meg(toy):
    info = toy.evoked.copy().pick(range(180)).info
    forward = mne.pick_channels_forward(toy.forward, info.ch_names)
    return simulate_recording(info, forward, toy.sources)


def compute_cov(epochs, kind="shrunk"):
    """Return the covariance of the baseline, with full rank unless it is empirical."""
    if kind == "ad hoc":
        return mne.make_ad_hoc_cov(epochs.info)
    baseline = np.hstack(epochs.get_data(tmax=0))
    data = np.cov(baseline)
    cov = mne.Covariance(data, epochs.ch_names, [], [], baseline.shape[1] - 1)
    return (
        cov
        if kind == "empirical"
        else mne.cov.regularize(cov, epochs.info, rank="full", proj=False)
    )


def average_in_float32(epochs):
    """Return the average with the rounding error of a saved file."""
    evoked = epochs.average()
    evoked.data = evoked.data.astype(np.float32).astype(float)
    return evoked


def fit_ica(epochs, n_components=4, **options):
    ica = mne.preprocessing.ICA(
        n_components, method="infomax", random_state=0, **options
    )
    return ica.fit(epochs, decim=3)


def compute_model_error(recording, process_epochs, cov="shrunk", **options):
    """Return the relative model error after ``process`` and whitening, and the rank."""
    epochs = process_epochs(recording.epochs.copy())
    evoked = average_in_float32(epochs)
    cov = compute_cov(epochs, cov) if isinstance(cov, str) else cov
    # The difference between this condition and the first is the processed signal.
    noise = recording.epochs.copy().apply_function(
        lambda data: data - recording.signal.data, channel_wise=False
    )
    conditions = [evoked, average_in_float32(process_epochs(noise))]
    whitened = whiten(conditions, recording.forward, cov, loose=0, **options)
    actual = whitened.data[0] - whitened.data[1]
    expected = whitened.gain[:, recording.sources] @ TIME_COURSES
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected), len(actual)


def interpolate(inst, bads, **options):
    inst.info["bads"] = list(bads)
    return inst.interpolate_bads(**options)


def choose_channels(recording, count):
    names = recording.epochs.ch_names
    return np.random.default_rng(count).choice(names, count, replace=False).tolist()


@pytest.mark.parametrize("kind", ["shrunk", "ad hoc"])
@pytest.mark.parametrize(
    ("n_bads", "origin", "tmax"),
    [(1, "auto", None), (3, (0, 0, 0.04), 0.12), (12, "auto", 0.22)],
)
def test_interpolated_electrodes_are_treated_as_bad(eeg, n_bads, origin, tmax, kind):
    bads = choose_channels(eeg, n_bads)
    epochs = interpolate(eeg.epochs.copy(), bads, origin=origin)
    evoked = average_in_float32(epochs).crop(tmax and 0.05, tmax)
    cov = compute_cov(epochs, kind)
    actual = whiten(evoked, eeg.forward, cov, loose=0)
    evoked.info["bads"] = bads
    expected = whiten(evoked, eeg.forward, cov, loose=0)
    assert len(actual.data) == 59 - n_bads
    rhs = expected.gain.T @ expected.data
    np.testing.assert_allclose(actual.gain.T @ actual.data, rhs, atol=1e-4 * rhs.max())


def test_sources_after_interpolation_and_average_reference(eeg):
    epochs = interpolate(
        eeg.epochs.copy(), choose_channels(eeg, 12)
    ).set_eeg_reference()
    inverse = make_smooth_sbl_inverse(
        average_in_float32(epochs), eeg.forward, compute_cov(epochs)
    )
    assert inverse.rank == 47
    assert_sources_near(inverse, eeg.forward["source_rr"][eeg.sources], 0.01)


def test_interpolation_by_another_method_is_found_in_the_covariance(eeg):
    def average_neighbors(data):
        data[:, [5, 30]] = (
            data[:, [10, 17]] + data[:, [13, 43]] + data[:, [0, 22]]
        ) / 3
        return data

    epochs = eeg.epochs.copy().apply_function(average_neighbors, channel_wise=False)
    evoked = average_in_float32(epochs).crop(0.05, 0.15)  # fewer samples than channels
    cov = compute_cov(epochs)
    actual = fit_and_apply(evoked, eeg.forward, cov)
    evoked.info["bads"] = ["E5", "E30"]
    assert_same_estimate(actual, fit_and_apply(evoked, eeg.forward, cov))


def test_conditions_with_different_interpolated_electrodes(eeg):
    conditions = [
        interpolate(eeg.epochs[index::2].average(), bads)
        for index, bads in enumerate((["E3", "E20"], ["E41"]))
    ]
    inverse = make_smooth_sbl_inverse(conditions, eeg.forward, compute_cov(eeg.epochs))
    weights = np.linalg.norm(inverse.sensors.whitener, axis=0)
    assert np.flatnonzero(weights < 1e-6 * weights.max()).tolist() == [3, 20, 41]


def test_one_component_removed_without_ica_argument_warns(eeg):
    epochs = fit_ica(eeg.epochs).apply(eeg.epochs.copy(), exclude=[0])
    with pytest.warns(RuntimeWarning, match=r"EEG data lack 1 dimension.*ica="):
        whiten(average_in_float32(epochs), eeg.forward, compute_cov(epochs))


def test_interpolated_meg_channels(meg):
    bads = choose_channels(meg, 3)
    options = dict(mode="fast", origin=(0, 0, 0))
    error, rank = compute_model_error(meg, lambda x: interpolate(x, bads, **options))
    assert (error < 1e-4, rank) == (True, 177)


@pytest.mark.parametrize("kind", ["shrunk", "ad hoc"])
@pytest.mark.parametrize(
    "form",
    [
        "short",
        "low-passed",
        "upsampled",
        "band-limited",
        "padded",
        "repeated",
        "noise-free",
        "sinusoids",
    ],
)
def test_low_rank_in_time_removes_no_dimension(eeg, form, kind):
    evoked = eeg.epochs.average()
    if form == "short":
        evoked.crop(0.05, 0.25)
    elif form == "low-passed":
        evoked.filter(None, 10, method="iir")
    elif form == "upsampled":
        evoked.decimate(3, verbose="error").resample(400, npad=0)
    elif form == "band-limited":
        evoked.data = irfft(rfft(evoked.data)[:, :20], len(TIMES))
    elif form == "padded":
        evoked.data[:, 45:] = 0
    elif form == "repeated":
        evoked = [evoked.crop(0, 0.2)] * 2
    elif form == "noise-free":
        evoked = eeg.signal
    else:
        evoked.data = eeg.signal.data[:, [60, 80]] @ np.sin(np.outer([60, 95], TIMES))
    whitened = whiten(evoked, eeg.forward, compute_cov(eeg.epochs, kind), loose=0)
    assert len(whitened.gain) == 59


@pytest.mark.parametrize("kind", ["empirical", "shrunk", "ad hoc"])
@pytest.mark.parametrize("mastoids", ["referenced", "unreferenced", "dropped"])
@pytest.mark.parametrize("midline_width", [0, 0.008])
def test_contralateral_mastoid_reference(eeg, midline_width, mastoids, kind):
    references = {
        ch["ch_name"]: ["M1", "M2"]
        if abs(ch["loc"][0]) < midline_width
        else "M2"
        if ch["loc"][0] < 0
        else "M1"
        for ch in eeg.epochs.info["chs"][: 60 if mastoids == "referenced" else 58]
    }

    def process_epochs(epochs):
        epochs.set_eeg_reference(references)
        return epochs.drop_channels(["M1", "M2"]) if mastoids == "dropped" else epochs

    assert compute_model_error(eeg, process_epochs, kind)[0] < 1e-4


@pytest.mark.parametrize("reference", ["average", ["M1", "M2"], ["E0"]])
def test_common_reference_removes_one_dimension(eeg, reference):
    error, rank = compute_model_error(eeg, lambda x: x.set_eeg_reference(reference))
    assert (error < 1e-4, rank) == (True, 59)


@pytest.mark.parametrize("modality", ["eeg", "meg"])
@pytest.mark.parametrize("tmax", [None, 0.0])
def test_reconstruct_proj_raises(request, modality, tmax):
    recording = request.getfixturevalue(modality)
    projs = mne.compute_proj_epochs(recording.epochs, n_grad=2, n_mag=0, n_eeg=2)
    evoked = recording.epochs.average().crop(None, tmax).add_proj(projs).apply_proj()
    cov = compute_cov(recording.epochs)
    n_dimensions = len(whiten(evoked, recording.forward, cov, loose=0).data)
    # A simulation with a recording's info has active projectors that are not applied.
    unprojected = evoked.copy()
    unprojected.data = recording.epochs.average().crop(None, tmax).data
    assert (
        len(whiten(unprojected, recording.forward, cov, loose=0).data) == n_dimensions
    )
    if not hasattr(evoked, "reconstruct_proj"):
        pytest.skip("This version of MNE has no public reconstruct_proj")
    evoked.reconstruct_proj(mode="fast", origin=(0, 0, 0))
    with pytest.raises(ValueError, match=f"{projs[0]['desc']}.*reconstruct_proj"):
        whiten(evoked, recording.forward, cov)


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize("method", ["spline", "MNE"])
def test_ica_without_bad_channels_that_are_then_interpolated(eeg, method, is_recorded):
    training, bads = eeg.epochs.copy(), choose_channels(eeg, 4)
    training.info["bads"] = bads
    ica = fit_ica(training)
    ica.exclude = [0, 2] if is_recorded else []

    def process_epochs(epochs):
        epochs.info["bads"] = bads
        ica.apply(epochs, exclude=[0, 2])
        return epochs.interpolate_bads(
            method=dict(eeg=method), mode="fast"
        ).set_eeg_reference()

    error, rank = compute_model_error(eeg, process_epochs, ica=ica)
    assert (error < 1e-4, rank) == (True, 59 - 4 - 2)


@pytest.mark.parametrize("kind", ["empirical", "ad hoc", "uncleaned"])
def test_unrecorded_ica_components_after_pick(meg, kind):
    ica = fit_ica(meg.epochs, 10)
    cov = compute_cov(meg.epochs) if kind == "uncleaned" else kind

    def process_epochs(epochs):
        return ica.apply(epochs, exclude=[0, 2]).pick("mag")

    assert compute_model_error(meg, process_epochs, cov)[0] > 0.01
    error, rank = compute_model_error(meg, process_epochs, cov, ica=ica)
    assert (error < 1e-4, rank) == (True, 58)


@pytest.fixture(scope="module")
def large_ica(eeg):
    return fit_ica(eeg.epochs, 20, max_iter=30)


@pytest.mark.parametrize(
    ("options", "n_removed"),
    [
        (dict(exclude=list(range(14))), 14),
        (dict(include=[1, 5, 7], n_pca_components=20), 57),
        (dict(exclude=[0], n_pca_components=25), 36),
    ],
)
def test_unrecorded_arguments_of_ica_apply(eeg, large_ica, options, n_removed):
    def process_epochs(epochs):
        return large_ica.apply(epochs, **options)

    error, rank = compute_model_error(eeg, process_epochs, ica=large_ica)
    assert (error < 1e-3, rank) == (True, 59 - n_removed)
    with pytest.warns(RuntimeWarning, match="EEG data lack .* after ICA.* ica="):
        assert compute_model_error(eeg, process_epochs)[1] == 60 - n_removed


def test_n_pca_components_below_n_components_keeps_all_components(eeg, large_ica):
    ica = large_ica.copy()
    ica.n_pca_components = 10
    error, rank = compute_model_error(eeg, ica.apply, ica=ica)
    assert (error < 1e-4, rank) == (True, 19)


@pytest.mark.parametrize("is_cov_cleaned", [True, False])
def test_xdawn_warns(eeg, is_cov_cleaned):
    xdawn = mne.preprocessing.Xdawn(n_components=4).fit(eeg.epochs)
    epochs = xdawn.apply(eeg.epochs)["1"]
    cov = compute_cov(epochs if is_cov_cleaned else eeg.epochs)
    with pytest.warns(RuntimeWarning, match="lack 55 dimension.*xDAWN"):
        assert len(whiten(epochs.average(), eeg.forward, cov).data) == 4


def test_eog_regression(eeg):
    regression = mne.preprocessing.EOGRegression(proj=False)

    def convert_to_eog(epochs):
        return epochs.set_eeg_reference(["M2"]).set_channel_types(dict(E57="eog"))

    def process_epochs(epochs):
        return regression.apply(convert_to_eog(epochs)).pick("eeg")

    with pytest.raises(ValueError, match="ica is not fitted"):
        whiten(eeg.signal, eeg.forward, compute_cov(eeg.epochs), ica=regression)
    regression.fit(convert_to_eog(eeg.epochs.copy()))
    assert compute_model_error(eeg, process_epochs)[0] > 0.01
    error, rank = compute_model_error(eeg, process_epochs, ica=regression)
    assert (error < 1e-4, rank) == (True, 57)
