"""The summary figure, the group figure, and their export."""

from dataclasses import replace
from io import BytesIO

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from scipy import stats

from mne_smoothsbl import apply, explained_variance, posterior_std, source_table
from mne_smoothsbl.viz import plot_group_sources, plot_summary
from mne_smoothsbl.viz._style import get_color


def get_axes(figure, gid):
    return next(ax for ax in figure.axes if ax.get_gid() == gid)


def get_band_width(ax, index=0):
    x, y = ax.collections[index].get_paths()[0].vertices.T
    return np.array([np.ptp(y[x == time]) for time in np.unique(x)]) / 2


def scale_evoked(evoked, factor, comment):
    evoked = evoked.copy()
    evoked.data, evoked.comment = factor * evoked.data, comment
    return evoked


def test_summary_has_the_numbers_of_the_table(toy, inverse, stability):
    figure = plot_summary(toy.evoked, inverse, toy.forward, stability=stability)
    table = source_table(toy.evoked, inverse, toy.forward)
    texts = [text.get_text().replace("−", "-") for text in figure.texts]
    moments = 1e9 * apply(toy.evoked, inverse, pick_ori="max-power").data
    stds = 1e9 * posterior_std(toy.evoked, inverse).data
    for row, fraction in zip(table.itertuples(), ("95%", "40%"), strict=True):
        ax = get_axes(figure, f"source {row.source}")
        (line,), _ = ax.get_legend_handles_labels()
        assert to_hex(line.get_color()) == get_color(row.source).lower()
        assert_allclose(line.get_ydata(), moments[row.source])
        assert_allclose(get_band_width(ax), 1.96 * stds[row.source], rtol=1e-3)
        assert (
            f"{row.peak_nAm:.1f} nAm at {row.peak_latency_ms:.0f} ms, "
            f"{row.area_cm2:.1f} cm², stability {fraction}"
        ) in texts
    box = get_axes(figure, "source 1").lines[-1].get_xydata()
    assert_allclose([box.min(axis=0), box.max(axis=0)], [(120, -60), (140, -20)])
    times, percentages = get_axes(figure, "explained").lines[0].get_data()
    expected = explained_variance(toy.evoked, inverse, tmin=0.08, tmax=0.08)
    assert np.interp(80, times, percentages) == pytest.approx(100 * expected, abs=1e-3)


def test_column_width_figure_is_legible_and_has_vector_text(toy, inverse):
    evoked = scale_evoked(toy.evoked, 1, r"won $5 \or $10, " + "long " * 20)
    figure = plot_summary([evoked, toy.evoked], inverse, toy.forward, width=3.5)
    assert figure.get_figwidth() == 3.5
    pdf, svg = BytesIO(), BytesIO()
    figure.savefig(pdf, format="pdf")
    assert b"/FontFile2" in pdf.getvalue()
    assert b"/Type3" not in pdf.getvalue()
    figure.savefig(svg, format="svg")
    assert rb">won $5 \or $10, long" in svg.getvalue()
    assert b">Explained variance</text>" in svg.getvalue()
    assert plt.rcParams["pdf.fonttype"] == 3
    content = figure.get_tightbbox()
    assert np.all(content.min >= 0) and np.all(content.max <= figure.get_size_inches())
    assert (
        min(text.get_size() for text in figure.findobj(plt.Text) if text.get_text())
        >= 6
    )


def test_summary_of_no_sources_and_of_a_grid(toy, zero_evoked_fit, volume_fit):
    figure = plot_summary(*zero_evoked_fit, toy.forward)
    assert "No sources" in [text.get_text() for text in figure.texts]
    figure = plot_summary(*volume_fit, ci=None)
    assert figure.axes[1].get_xlabel() == "head x (mm)"
    assert not get_axes(figure, "source 1").collections


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (dict(width=183), ValueError, r"width \(in inches\) must"),
        (dict(stability=[1, 1]), TypeError, "stability must be"),
        (dict(condition_count=9), ValueError, "evoked has 9 conditions"),
    ],
)
def test_invalid_summary_arguments_raise(toy, inverse, change, error, message):
    options = dict(change)
    evokeds = [toy.evoked] * options.pop("condition_count", 1)
    with pytest.raises(error, match=message):
        plot_summary(evokeds, inverse, toy.forward, **options)


def test_group_shows_the_mean_and_its_t_interval(toy, inverse):
    factors = np.array([0.5, 1, 1.8])
    subjects = [
        [scale_evoked(toy.evoked, f, "a"), scale_evoked(toy.evoked, -2 * f, "b")]
        for f in factors
    ]
    subjects[1].reverse()
    figure = plot_group_sources(subjects, [inverse] * 3, [toy.forward] * 3)
    moments = 1e9 * apply(toy.evoked, inverse, pick_ori="max-power").data
    ax = get_axes(figure, "source 1")
    lines, labels = ax.get_legend_handles_labels()
    assert labels == ["a", "b"]
    for index, factor in enumerate((1, -2)):
        values = np.outer(factor * factors, moments[1])
        low, high = stats.ttest_1samp(values, 0).confidence_interval()
        assert_allclose(lines[index].get_ydata(), values.mean(axis=0), atol=1e-3)
        assert_allclose(get_band_width(ax, index), (high - low) / 2, atol=1e-3)
    markers = [line for line in figure.axes[1].lines if line.get_gid()]
    actual = [marker.get_xydata()[0] for marker in markers]
    assert_allclose(actual, 1e3 * inverse.positions[:, :2])


def test_group_uses_the_times_of_all_subjects(toy, inverse):
    subjects = [toy.evoked, toy.evoked.copy().crop(0, 0.2)]
    figure = plot_group_sources(subjects, [inverse] * 2, toy.forward)
    assert_allclose(get_axes(figure, "source 0").get_xlim(), (0, 200), atol=1e-3)


def test_invalid_group_arguments_raise(toy, inverse, empty_inverse):
    subjects, forward = [toy.evoked] * 2, toy.forward
    with pytest.raises(ValueError, match="got 1 and 1"):
        plot_group_sources(subjects[:1], [inverse], forward)
    with pytest.raises(ValueError, match=r"inverses\[1\] has other vertices"):
        plot_group_sources(subjects, [inverse, empty_inverse], forward)
    with pytest.raises(ValueError, match=r"subjects\[1\] has 2 condition"):
        plot_group_sources([toy.evoked, subjects], [inverse] * 2, forward)
    sources = replace(inverse.sources, positions=inverse.positions + 0.001)
    with pytest.raises(ValueError, match="mm from the nearest one of forward"):
        plot_group_sources(subjects, [replace(inverse, sources=sources)] * 2, forward)
