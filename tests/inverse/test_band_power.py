"""make_band_power_inverse on simulated and real data, and the outputs of its result."""

import pickle
import tracemalloc
from types import SimpleNamespace

import matplotlib.pyplot as plt
import mne
import numpy as np
import pytest
import simulation
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import mne_smoothsbl as sbl

SFREQ, N_TIMES = simulation.SFREQ, 200
BAND = dict(fmin=15, fmax=25)
CONTRAST = dict(**BAND, active=(0, None), control=(None, 0))


def make_oscillations(shape, seed=0, band=(17, 23)):
    """Return noise in ``band`` with an RMS of 1."""
    freqs = np.fft.rfftfreq(shape[-1], 1 / SFREQ)
    spectrum = np.fft.rfft(np.random.default_rng(seed).standard_normal(shape))
    values = np.fft.irfft(spectrum * (freqs >= band[0]) * (freqs <= band[1]), shape[-1])
    return values / values.std()


@pytest.fixture(autouse=True)
def use_agg_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def head(toy):
    """Return the toy head's electrodes, and functions that simulate recordings."""
    info = mne.pick_info(toy.info, mne.pick_types(toy.info, eeg=True))
    forward = mne.pick_channels_forward(toy.forward, info.ch_names)
    fixed = mne.convert_forward_solution(forward, force_fixed=True)
    gain, cov = fixed["sol"]["data"][:, toy.sources], simulation.make_cov(info)

    def simulate_raw(moments, seed=0):
        noise = simulation.draw_noise(cov, moments.shape[-1], seed)
        return mne.io.RawArray(gain @ moments + noise, info)

    def simulate_epochs(moments, seed=0):
        data = simulate_raw(np.hstack(list(moments)), seed).get_data()
        data = data.reshape(len(data), len(moments), -1).swapaxes(0, 1)
        return mne.EpochsArray(data, info, tmin=-0.5)

    return SimpleNamespace(
        info=info,
        forward=forward,
        fixed=fixed,
        cov=cov,
        simulate_raw=simulate_raw,
        simulate_epochs=simulate_epochs,
    )


@pytest.fixture(scope="module")
def induced(head):
    """Return trials in which one source gains 12 dB and one loses 12 dB at time 0."""
    envelopes = np.repeat([[15e-9, 60e-9], [60e-9, 15e-9]], N_TIMES // 2, axis=1)
    moments = envelopes * make_oscillations((60, 2, N_TIMES))
    epochs = head.simulate_epochs(moments)
    inverse = sbl.make_band_power_inverse(epochs, head.forward, **CONTRAST)
    return SimpleNamespace(moments=moments, epochs=epochs, inverse=inverse)


def test_finds_increase_and_decrease(induced, toy):
    inverse = induced.inverse
    assert isinstance(inverse, sbl.SmoothSBLInverse)
    assert_array_equal(inverse.sources.indices, toy.sources)
    assert_allclose(inverse.power_change_db, [12, -12], atol=1.5)
    assert_allclose(np.sqrt(inverse.source_power.max(axis=0)), 60e-9, rtol=0.15)


def test_time_courses_are_broadband_and_have_unit_gain(induced, head):
    moments = 1e-6 * make_oscillations((4, 2, N_TIMES), band=(1, 90))
    for smooth in (False, True):
        stcs = sbl.apply_epochs(
            head.simulate_epochs(moments),
            induced.inverse,
            pick_ori="normal",
            smooth=smooth,
        )
        actual = np.array([stc.data for stc in stcs])
        assert np.linalg.norm(actual - moments) < 0.15 * np.linalg.norm(moments)


@pytest.mark.parametrize("amplitude", [30e-9, 3000e-9])
def test_source_between_vertices_is_not_split_or_canceled(head, amplitude):
    envelope = np.repeat([0.5, 1], N_TIMES // 2) * [[amplitude], [0]]
    moments = envelope * make_oscillations((80, 2, N_TIMES))
    epochs = head.simulate_epochs(moments)
    grid = simulation.make_grid(12.0)
    forward = simulation.make_forward(head.info, grid, origin=(0.0, 1e-6, 0.0))
    inverse = sbl.make_band_power_inverse(epochs, forward, **CONTRAST)
    assert_allclose(inverse.power_change_db, [6], atol=1)
    assert_allclose(np.sqrt(inverse.source_power[0]), [amplitude], rtol=0.3)


def test_separates_coherent_sources(head, toy):
    envelope = np.repeat([15e-9, 60e-9], N_TIMES // 2)
    moments = (envelope * make_oscillations((60, 1, N_TIMES))).repeat(2, axis=1)
    epochs = head.simulate_epochs(moments)
    inverse = sbl.make_band_power_inverse(epochs, head.forward, **CONTRAST)
    assert_array_equal(inverse.sources.indices, toy.sources)
    assert_allclose(np.sqrt(inverse.source_power[0]), 60e-9, rtol=0.2)


def test_separates_strong_coherent_meg_sources(sample):
    info = sample.evoked.copy().pick("grad", exclude="bads").resample(SFREQ).info
    forward = mne.pick_channels_forward(sample.forward, info.ch_names)
    fixed = mne.convert_forward_solution(forward, force_fixed=True)
    # Nearly radial sources have no field, so take the strongest near each point.
    distances = cdist([(-0.05, 0, 0.07), (0.05, 0, 0.07)], fixed["source_rr"])
    norms = np.linalg.norm(fixed["sol"]["data"], axis=0)
    sources = np.argmax(norms * (distances < 0.01), axis=1)
    moments = np.repeat([20e-9, 60e-9], 100) * make_oscillations((40, 1, N_TIMES))
    noise = simulation.draw_noise(sample.cov.copy().pick_channels(info.ch_names), 8000)
    data = fixed["sol"]["data"][:, sources].sum(axis=1, keepdims=True) * moments
    data += noise.reshape(-1, 40, N_TIMES).swapaxes(0, 1)
    epochs = mne.EpochsArray(data, info, tmin=-0.5)
    inverse = sbl.make_band_power_inverse(epochs, forward, **CONTRAST)
    assert_allclose(inverse.positions, fixed["source_rr"][sources], atol=0.006)
    assert_allclose(inverse.power_change_db, 9.5, atol=1.5)


def test_change_outside_the_band_rarely_gives_a_source(head):
    envelope = np.repeat([30e-9, 120e-9], N_TIMES // 2)
    options, counts = CONTRAST | dict(fmin=25, fmax=40), []
    for seed in range(10):
        moments = envelope * make_oscillations((60, 2, N_TIMES), 100 + seed, (8, 12))
        epochs = head.simulate_epochs(moments, seed)
        inverse = sbl.make_band_power_inverse(epochs, head.forward, **options)
        counts.append(inverse.n_sources)
    assert np.count_nonzero(counts) <= 1


def test_offsets_and_drifts_have_no_effect(induced, head):
    epochs, rng = induced.epochs.copy(), np.random.default_rng(0)
    offsets, slopes = 1e-3 * rng.standard_normal((2, 60, 40, 1))
    epochs.get_data(copy=False)[:] += offsets + slopes * epochs.times
    inverse = sbl.make_band_power_inverse(epochs, head.forward, **CONTRAST)
    assert_allclose(inverse.power_change_db, induced.inverse.power_change_db, atol=1e-3)


@pytest.mark.parametrize("durations", [(200, 25), (25, 200)])
def test_unequal_durations_do_not_bias_the_change(head, durations):
    # A sinusoid has the same power in every segment, so the expected value is sharp.
    active, control = (
        head.simulate_raw(
            np.outer([amplitude, 0], np.sin(0.6 * np.arange(duration * SFREQ))), seed
        )
        for seed, amplitude, duration in zip(
            (0, 1), (2e-7, 1e-7), durations, strict=True
        )
    )
    inverse = sbl.make_band_power_inverse(active, head.forward, **BAND, control=control)
    assert_allclose(inverse.power_change_db, [6.02], atol=0.3)


def test_unequal_trial_counts_and_windows_give_no_source(head):
    false_positive_count = 0
    for seed in range(30, 60):
        moments = 60e-9 * make_oscillations((132, 2, N_TIMES), seed)
        epochs = head.simulate_epochs(moments, 1000 + seed)
        inverse = sbl.make_band_power_inverse(
            epochs[:12], head.forward, **BAND, active=(0, 0.3), control=epochs[12:]
        )
        false_positive_count += inverse.n_sources > 0
    assert false_positive_count <= 1  # the nominal rate is 2%


@pytest.mark.parametrize("factor", [0, 2])
def test_unequal_trial_counts_find_a_change(head, toy, factor):
    moments = 60e-9 * make_oscillations((132, 2, N_TIMES))
    moments[:12, 0] *= factor
    epochs = head.simulate_epochs(moments)
    inverse = sbl.make_band_power_inverse(
        epochs[:12], head.forward, **BAND, control=epochs[12:]
    )
    assert_array_equal(inverse.sources.indices, toy.sources[:1])


@pytest.mark.parametrize("peak", [0, 40e-9])
def test_no_control_finds_a_peak_above_a_power_law(head, toy, peak):
    n_times = int(120 * SFREQ)
    moments = np.array([[peak], [0]]) * make_oscillations((2, n_times))
    freqs = np.fft.rfftfreq(n_times, 1 / SFREQ).clip(1)
    spectrum = np.fft.rfft(head.simulate_raw(moments).get_data()) * 20 / freqs
    raw = mne.io.RawArray(np.fft.irfft(spectrum), head.info)
    inverse = sbl.make_band_power_inverse(raw, head.forward, **BAND)
    assert_array_equal(inverse.sources.indices, toy.sources[: int(peak > 0)])
    assert np.all(inverse.power_change_db > 6)


def test_raw_is_read_in_chunks_and_skips_bad_annotations(head, toy, tmp_path):
    n_times = int(600 * SFREQ)
    envelope = np.repeat([20e-9, 40e-9], n_times // 2) * [[1], [0]]
    data = head.simulate_raw(envelope * make_oscillations((2, n_times))).get_data()
    data[:, 20_000:22_000], data[:, 80_000:82_000] = np.nan, 1e3 * data[:, :2000]
    raw = mne.io.RawArray(data, head.info, first_samp=5000)
    raw.set_annotations(mne.Annotations([100, 400], 10, ["BAD_nan", "bad_motion"]))
    raw.save(tmp_path / "long_raw.fif")
    raw = mne.io.read_raw_fif(tmp_path / "long_raw.fif")
    tracemalloc.start()
    inverse = sbl.make_band_power_inverse(
        raw, head.forward, **BAND, active=(300, 600), control=(0, 300)
    )
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not raw.preload
    assert peak_bytes < data.nbytes / 2
    assert_array_equal(inverse.sources.indices, toy.sources[:1])
    assert_allclose(inverse.power_change_db, [6], atol=0.6)
    assert len(sbl.source_table(raw, inverse, head.forward)) == 1


def test_unloaded_epochs_equal_loaded_ones_and_are_not_modified(induced, head):
    raw = mne.io.RawArray(np.hstack(list(induced.epochs.get_data())), head.info)
    raw.set_annotations(mne.Annotations(3.2, 0.1, "BAD"))
    events = np.column_stack([np.arange(60) * N_TIMES + 100, np.zeros(60), np.ones(60)])
    unloaded, loaded = (
        mne.Epochs(raw, events.astype(int), None, -0.5, 0.495, None, preload=preload)
        for preload in (False, True)
    )
    actual, expected = (
        sbl.make_band_power_inverse(epochs, head.forward, **CONTRAST)
        for epochs in (unloaded, loaded)
    )
    assert actual == expected
    assert (len(unloaded.events), len(loaded.events)) == (60, 59)


def test_noise_cov_fixed_forward_and_n_sources(induced, head, toy):
    inverse = sbl.make_band_power_inverse(
        induced.epochs, head.fixed, head.cov, **CONTRAST, n_sources=1
    )
    assert inverse.n_sources == 1
    assert inverse.sources.indices[0] in toy.sources


# At the higher SNR the covariance is numerically singular, and the assumed forward
# model error no longer distinguishes adjacent vertices.
@pytest.mark.parametrize(("amplitude", "max_error"), [(20e-9, 0), (2000e-9, 0.012)])
def test_meg_and_eeg_with_an_unmarked_flat_channel(toy, amplitude, max_error):
    sources = simulation.find_nearest_sources(toy.forward, *simulation.TANGENTIAL)
    fixed = mne.convert_forward_solution(toy.forward, force_fixed=True)
    envelope = amplitude * np.repeat([[0.25, 1], [1, 0.25]], 50, axis=1)
    moments = envelope * make_oscillations((40, 2, 100))
    noise = simulation.draw_noise(toy.cov, 4000).reshape(-1, 40, 100).swapaxes(0, 1)
    data = fixed["sol"]["data"][:, sources] @ moments + noise
    data[:, 5] = 0
    epochs = mne.EpochsArray(data, toy.info, tmin=-0.25)
    with pytest.warns(RuntimeWarning, match=toy.info.ch_names[5]):
        inverse = sbl.make_band_power_inverse(epochs, toy.forward, **CONTRAST)
    assert_allclose(inverse.positions, fixed["source_rr"][sources], 1e-6, max_error)
    assert_allclose(inverse.power_change_db, [12, -12], atol=1.5)


def test_strong_source_does_not_leak_into_weak_one(head):
    envelope = np.repeat([[150e-9, 600e-9], [60e-9, 15e-9]], N_TIMES // 2, axis=1)
    epochs = head.simulate_epochs(envelope * make_oscillations((60, 2, N_TIMES)))
    calibration = 1 + 0.05 * np.random.default_rng(0).standard_normal((40, 1))
    epochs.get_data(copy=False)[:] *= calibration
    inverse = sbl.make_band_power_inverse(epochs, head.forward, **CONTRAST)
    assert_allclose(inverse.power_change_db, [12, -12], atol=1.5)


def test_channel_power_equals_the_integral_of_the_spectrum(head):
    raw = head.simulate_raw(np.zeros((2, 8000)))
    inverse = sbl.make_band_power_inverse(raw, head.forward, **BAND)
    psd = raw.set_eeg_reference().compute_psd("welch", **BAND, n_fft=2000).get_data()
    assert_allclose(inverse.channel_power[0], 10 * psd.mean(axis=1), rtol=0.12)


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        (dict(fmax=101), ValueError, r"fmax \(101 Hz\) is above the Nyquist.* 100 Hz"),
        (dict(fmin=30), ValueError, r"fmax \(25 Hz\) must be above fmin"),
        (dict(fmin=0), ValueError, "fmin must be above 0"),
        (dict(fmin=1), ValueError, "active is too short .* needs 1 s"),
        (dict(control=(-0.05, 0)), ValueError, "control is too short .* needs 0.1 s"),
        (dict(active=(0, 500)), ValueError, "within the data, -0.5 to 0.495 s"),
        (dict(active=None), ValueError, "overlap, as None is all of inst"),
        (dict(active=0.1), TypeError, r"active must be a \(tmin, tmax\) window"),
        (dict(n_sources=0), ValueError, "n_sources must be at least 1"),
    ],
)
def test_invalid_arguments_raise(induced, head, options, error, match):
    with pytest.raises(error, match=match):
        sbl.make_band_power_inverse(induced.epochs, head.forward, **CONTRAST | options)


def test_invalid_data_raise(induced, head):
    epochs = induced.epochs
    filtered = epochs[:10].filter(15, 25, method="iir")
    invalid = epochs.copy()
    invalid.get_data(copy=False)[7, 3, 150] = np.nan
    for inst, options, error, match in [
        (filtered, dict(fmax=30), ValueError, "above the low-pass filter .* 25 Hz"),
        (filtered, dict(fmin=10), ValueError, "below the high-pass filter .* 15 Hz"),
        (filtered, dict(control=None), ValueError, "none below fmin"),
        (epochs[:1], {}, ValueError, r"has 5 segment\(s\) .* needs 8"),
        (epochs, dict(control=epochs.copy().resample(100)), ValueError, "at 100 Hz"),
        (epochs.average(), {}, TypeError, "inst must be an instance of Epochs or Raw"),
        (invalid, {}, ValueError, 'NaN or infinity in "EEG 003"'),
    ]:
        with pytest.raises(error, match=match):
            sbl.make_band_power_inverse(inst, head.forward, **CONTRAST | options)


def test_table_map_and_credible_sets(induced, head, toy):
    args = induced.epochs, induced.inverse, head.forward
    expected = induced.inverse.power_change_db
    table = sbl.source_table(*args)
    assert_array_equal(table["power_change_db"], expected)
    assert_allclose(
        20 * np.log10(table.active_rms_nAm / table.control_rms_nAm), expected
    )
    assert table.filter(regex="peak|onset|mean").empty
    for distributed in (False, True):
        (values,) = sbl.compute_source_map(*args, distributed=distributed).data.T
        assert_array_equal([values.argmax(), values.argmin()], toy.sources)
        assert_allclose(values[toy.sources], expected)
        assert values.all() == distributed
        assert np.median(np.abs(values)) < 0.5
    for source, column in zip(
        toy.sources, sbl.location_probability(*args).data.T, strict=True
    ):
        assert source in sbl.credible_set(column)
        assert len(sbl.credible_set(column)) < 30
    with pytest.raises(TypeError, match="posterior_std describes a phase-locked"):
        sbl.posterior_std(*args[:2])
    with pytest.raises(ValueError, match=r"tmin \(0\) and tmax \(None\) must be None"):
        sbl.source_table(*args, tmin=0)


def test_plots_show_the_change(induced, head):
    epochs, inverse = induced.epochs, induced.inverse
    figure = sbl.viz.plot_time_courses(epochs, inverse, show=False)
    increase, decrease = (line.get_ydata() for line in figure.axes[0].lines)
    assert_allclose([increase[0], increase[-1]], [15, 60], rtol=0.25)
    assert_allclose([decrease[0], decrease[-1]], [60, 15], rtol=0.25)
    (ax,) = sbl.viz.plot_fit(epochs, inverse, show=False).axes
    measured = np.array([bar.get_height() for bar in ax.patches])
    assert_allclose(ax.lines[0].get_ydata(), measured, atol=0.2 * measured.max())
    report = mne.Report()
    sbl.viz.add_to_report(report, epochs, inverse, head.forward)
    html = "".join(report.html)
    assert f"increases by {inverse.power_change_db[0]:.1f} dB" in html
    assert "Power change (dB)" in html


def test_outputs_of_no_source(head, tmp_path):
    raw = head.simulate_raw(np.zeros((2, 8000)))
    inverse = sbl.make_band_power_inverse(raw, head.forward, **BAND)
    assert inverse.power_change_db.shape == (0,)
    assert sbl.source_table(raw, inverse, head.forward).empty
    assert np.abs(sbl.compute_source_map(raw, inverse, head.forward).data).max() < 1
    assert sbl.apply_raw(raw, inverse).data.shape == (0, 8000)
    sbl.viz.add_to_report(mne.Report(), raw, inverse, head.forward)
    inverse.save(tmp_path / "empty-inv.h5")
    assert sbl.read_smooth_sbl_inverse(tmp_path / "empty-inv.h5") == inverse


def test_round_trips_through_file_and_pickle(induced, tmp_path):
    induced.inverse.save(tmp_path / "band-inv.h5")
    actual = sbl.read_smooth_sbl_inverse(tmp_path / "band-inv.h5")
    assert type(actual) is sbl.BandPowerInverse
    assert actual == induced.inverse == pickle.loads(pickle.dumps(actual))
    assert "BandPowerInverse" in repr(actual)
    assert "15 to 25 Hz" in actual._repr_html_()


def test_resting_alpha_is_posterior(data_dir, template):
    closed, opened = (
        mne.io.read_raw_fif(data_dir / "extra" / f"eyes_{name}_raw.fif")
        for name in ("closed", "open")
    )
    forward = template.make_forward(closed.info)
    segments = mne.make_fixed_length_epochs(closed, 2.0, preload=True)
    increase, decrease, peak, null = (
        sbl.make_band_power_inverse(inst, forward, fmin=8, fmax=13, control=control)
        for inst, control in [
            (closed, opened),
            (opened, closed),
            (closed, None),
            (segments[::2], segments[1::2]),
        ]
    )
    for inverse in (increase, peak):
        strongest = inverse.power_change_db.argmax()
        assert inverse.power_change_db[strongest] > 8
        assert inverse.positions[strongest, 1] < -0.03
    assert_allclose(decrease.power_change_db, -increase.power_change_db, atol=1e-3)
    assert null.n_sources == 0
