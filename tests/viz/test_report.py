"""The section of an MNE report."""

import re
from base64 import b64decode
from dataclasses import replace
from html import unescape
from io import BytesIO

import matplotlib.pyplot as plt
import mne
import numpy as np
import pandas as pd
import pytest

from mne_smoothsbl import Artifacts, make_methods_text, source_table
from mne_smoothsbl.viz import _report, add_to_report
from mne_smoothsbl.viz._explained import ExplainedVariance
from mne_smoothsbl.viz._report_text import iter_cautions


def render_report(report, directory):
    report.save(directory / "report.html", open_browser=False, overwrite=True)
    return (directory / "report.html").read_text("utf-8")


def get_titles(html):
    return re.findall(r'class="text-decoration-none">([^<]+)</a>', html)


def get_rows(html):
    """Return the text of each cell of the tables' bodies."""
    rows = re.findall("<tr>(<td><span class=.smoothsbl.*?)</tr>", html)
    rows = [re.findall("<td.*?>(.*?)</td>", row) for row in rows]
    return [[re.sub("<.*?>", "", cell) for cell in row] for row in rows]


@pytest.fixture(scope="module")
def html(toy, inverse, stability, tmp_path_factory):
    """Return the report of epochs, under settings that once sheared its images."""
    epochs = mne.EpochsArray(
        [toy.evoked.data] * 50, toy.info, tmin=toy.evoked.tmin, event_id={"<i>a": 1}
    )
    report = mne.Report(image_format="png")
    with plt.rc_context({"figure.dpi": 96, "savefig.bbox": "tight", "backend": "agg"}):
        add_to_report(report, epochs, inverse, toy.forward, stability=stability)
    assert not plt.get_fignums()
    return render_report(report, tmp_path_factory.mktemp("report"))


@pytest.fixture
def use_blank_figures(monkeypatch):
    """Replace the plots, for the tests of the report's structure."""
    for name in [name for name in vars(_report) if name.startswith("plot_")]:
        monkeypatch.setattr(_report, name, lambda *_, **__: plt.figure(figsize=(1, 1)))


def test_report_opens_with_findings_and_ends_with_methods(html, inverse):
    assert get_titles(html) == [
        "Smooth SBL",
        "Findings",
        "Cautions",
        "Summary",
        "Table",
        "Sources",
        "Source map",
        "Time courses",
        "Fit",
        "Convergence",
        "Methods",
    ]
    assert "2 sources were found in the response from −50 to 245 ms" in html
    assert "Source 1 recurred in fewer than 80%" in html
    assert "3 nats is a factor of 20" in html
    assert make_methods_text(inverse) in unescape(html)
    assert "&lt;i&gt;a" in html
    assert "<i>a" not in html


def test_tables_have_the_values_of_source_table(html, toy, inverse):
    expected = source_table(toy.evoked, inverse, toy.forward).iloc[0]
    location, _, activity, _ = get_rows(html)
    assert location[:3] == ["0", "lh", ""]  # there is no atlas
    assert location[5] == f"{expected.location_radius_mm:.0f}"
    assert location[-1] == "0.95"
    assert activity[3:5] == [f"{expected.peak_nAm:.1f}", "30.0 to 50.0"]
    assert activity[6:8] == [f"{expected.peak_latency_ms:.0f}", "70 to 90"]
    assert f"peaks at {activity[6]} ms with {activity[3]} nAm" in html


def test_images_are_not_sheared(html):
    """A sheared image has content in its margins."""
    images = re.findall(r'figure-img[^>]*src="data:image/png;base64,([^"]+)"', html)
    assert len(images) == 6
    for image in images:
        pixels = plt.imread(BytesIO(b64decode(image)))[..., :3]
        assert pixels.min() < 0.5
        assert pixels[:, [0, -1]].min() == 1


@pytest.mark.usefixtures("use_blank_figures")
def test_replace_removes_only_that_section(toy, inverse, zero_evoked_fit, tmp_path):
    report = mne.Report()
    add_to_report(report, [toy.evoked] * 2, inverse, toy.forward, title="first")
    add_to_report(report, toy.evoked, inverse, toy.forward, title="second")
    before = get_titles(render_report(report, tmp_path))
    assert "Fit of condition 2" in before
    for _ in range(2):
        add_to_report(
            report, *zero_evoked_fit, toy.forward, title="first", replace=True
        )
    html = render_report(report, tmp_path)
    assert get_titles(html) == [
        *before[before.index("second") :],
        *("first", "Findings", "Cautions", "Summary", "Source map", "Fit"),
        *("Convergence", "Methods"),
    ]
    assert "No source was found" in html
    assert "does not show that there is no activity" in html


@pytest.mark.parametrize(
    ("heading", "columns", "changes", "fraction"),
    [
        (None, {}, {}, 0.51),
        ("Low explained variance", {}, {}, 0.49),
        ("Excluded artifacts", {}, dict(artifacts=Artifacts(("EEG 001",))), 0.9),
        ("No convergence", {}, dict(converged=False), 0.9),
        ("Unstable sources", dict(stability=[1, 0.79]), {}, 0.9),
        ("Uncertain locations", dict(location_radius_mm=[5, 21]), {}, 0.9),
        ("Uncertain amplitudes", dict(activity_z=[-5, 1.9]), {}, 0.9),
    ],
)
def test_each_caution_appears_beyond_its_limit(
    inverse, heading, columns, changes, fraction
):
    defaults = dict(
        source=[0, 1], stability=np.nan, location_radius_mm=20, activity_z=-2
    )
    if "artifacts" in changes:
        changes = dict(sensors=replace(inverse.sensors, **changes))
    explained = [("a", ExplainedVariance(None, fraction, 100))]
    cautions = dict(
        iter_cautions(
            replace(inverse, **changes), pd.DataFrame(defaults | columns), explained
        )
    )
    assert list(cautions) == ([heading] if heading else [])
    assert not columns or "ource 1" in cautions[heading]


def test_swapped_arguments(toy, inverse):
    with pytest.raises(TypeError, match="report must be"):
        add_to_report(toy.evoked, mne.Report(), inverse, toy.forward)
