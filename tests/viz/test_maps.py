"""The sensor topographies, and the plot of the source map."""

import mne
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mne_smoothsbl import compute_residual, compute_source_map, source_table
from mne_smoothsbl.viz import plot_source_map, plot_source_topomaps
from mne_smoothsbl.viz._sensor_layout import make_sensor_layout
from mne_smoothsbl.viz._stability import check_stability
from mne_smoothsbl.viz._topomaps import compute_topographies


def test_topographies_are_the_simulated_fields(toy, inverse):
    by_type, titles = compute_topographies([toy.evoked], inverse)
    latencies = source_table(toy.evoked, inverse).peak_latency_ms
    assert titles[:2] == [f"{latency:.0f} ms" for latency in latencies]
    fixed = mne.convert_forward_solution(toy.forward, force_fixed=True, use_cps=True)
    peaks = toy.time_courses[[0, 1], np.abs(toy.time_courses).argmax(axis=1)]
    picks = mne.pick_types(toy.info, meg="mag")
    weights = make_sensor_layout(toy.info, np.array(toy.info.ch_names)[picks], "mag")[1]
    expected = 1e15 * (fixed["sol"]["data"][picks][:, toy.sources] * peaks).T @ weights
    actual = by_type["mag"].values
    assert_allclose(actual[:2], expected, atol=0.15 * np.abs(expected).max())
    time = float(titles[2].replace("−", "-").split()[0]) / 1e3
    residual = compute_residual(toy.evoked, inverse).crop(time, time)
    assert_allclose(actual[2], 1e15 * residual.data[picks, 0] @ weights, atol=1e-2)
    pairs = residual.get_data("grad", units="fT/cm").reshape(-1, 2)
    expected = np.sort(np.sqrt(np.mean(pairs**2, axis=1)))
    assert_allclose(np.sort(by_type["grad"].values[2]), expected, atol=1e-2)


def test_topomaps_share_a_scale_within_each_channel_type(toy, inverse, stability):
    figure = plot_source_topomaps(toy.evoked, inverse, stability=stability)
    grid = np.reshape([ax for ax in figure.axes if ax.images], (3, 3)).T
    names = [ax.get_ylabel() for ax in grid[:, 0]]
    assert names == ["Gradiometers", "Magnetometers", "EEG"]
    assert [ax.texts[0].get_text() for ax in grid[0]] == ["0", "1", "Residual"]
    assert grid[0, 1].get_title().endswith("stability 40%")
    assert [len({ax.images[0].get_clim() for ax in row}) for row in grid] == [1, 1, 1]
    # Source 0 is left and anterior, and source 1 right and posterior.
    for ax, expected in zip(grid[0], ([-1, 1], [1, -1]), strict=False):
        image = ax.images[0].get_array()
        row, column = np.unravel_index(np.nanargmax(image), image.shape)
        assert_array_equal(np.sign(np.array([column, row]) - len(image) / 2), expected)


def test_electrode_layout_needs_only_names_or_positions_in_any_unit():
    names = ["Fpz", "T7", "T8", "Oz", "Cz", "C3"]
    info = mne.create_info(names, 100, "eeg")
    positions, weights = make_sensor_layout(info, names, "eeg")
    (_, front), (left, _), (right, _), (_, back), *_ = weights @ positions
    assert max(left, back) < -0.07 < 0.07 < min(right, front)
    assert make_sensor_layout(info, names[:3], "eeg") is None
    layouts = []
    for scale in (1, 1e3):
        info.set_montage("biosemi64")
        for channel in info["chs"]:
            channel["loc"][:3] *= scale
        positions, weights = make_sensor_layout(info, names, "eeg")
        layouts.append(weights @ positions)
    assert_allclose(*layouts, atol=2e-3)


def test_stability_is_matched_by_source_and_condition(toy, inverse, stability):
    table = pd.concat(
        [
            stability.assign(condition="a"),
            stability.assign(condition="b", peak_low_nAm=7),
        ]
    )
    evoked = toy.evoked.copy()
    evoked.comment = "b"
    actual = check_stability(table.sort_values("stability"), [evoked], inverse)
    assert_array_equal(actual.fractions, [0.95, 0.4])
    assert_array_equal(actual.intervals, [[[70, 90, 7, 50], [120, 140, 7, -20]]])
    evoked.comment = "c"
    assert np.isnan(check_stability(table, [evoked], inverse).intervals).all()
    with pytest.raises(ValueError, match="3 rows, which do not match the 2 sources"):
        check_stability(table[:3], [evoked], inverse)


def test_source_map_peaks_at_the_source_of_its_window(toy, inverse):
    figure = plot_source_map(
        toy.evoked, inverse, toy.forward, tmin=0.125, views="dorsal"
    )
    ax, colorbar = figure.axes
    stc = compute_source_map(toy.evoked, inverse, toy.forward).crop(0.125)
    assert colorbar.get_xlim()[1] == pytest.approx(1e9 * stc.data.max(), rel=1e-5)
    assert colorbar.get_xlabel().endswith("125 to 245 ms (nAm)")
    image = ax.images[-1]
    darkness = (1 - image.get_array()[..., :3].mean(axis=2)) * image.get_array()[..., 3]
    rows, columns = np.nonzero(darkness > 0.9 * darkness.max())
    actual = np.array([columns.mean(), rows.mean()]) + image.get_extent()[::2]
    assert_allclose(actual, 1e3 * inverse.positions[1, :2], atol=4)
