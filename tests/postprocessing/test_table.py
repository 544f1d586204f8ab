"""The source table."""

import re
import shutil

import mne
import nibabel
import numpy as np
import pandas as pd
import pytest
import simulation
from numpy.testing import assert_allclose

from mne_smoothsbl import (
    apply,
    location_probability,
    make_smooth_sbl_inverse,
    posterior_std,
    source_table,
)


def test_table_without_anatomy(toy, inverse, simulate_evoked):
    evokeds = [
        simulate_evoked(comment="a"),
        simulate_evoked(time_courses=-toy.time_courses, comment="b"),
    ]
    table = source_table(evokeds, inverse, toy.forward, subjects_dir=toy.subjects_dir)
    assert list(table.condition) == ["a", "a", "b", "b"]
    assert list(table.hemisphere) == ["lh", "rh"] * 2
    assert list(table.vertex) == list(np.hstack(inverse.vertices * 2))
    assert_allclose(table.filter(like="head_")[2:], 1e3 * inverse.positions)
    assert_allclose(table.peak_latency_ms, [80, 130] * 2, atol=5.1)
    assert_allclose(table.peak_nAm, [50, -50, -50, 50], rtol=0.15)
    assert set(table.filter(regex="mni_|label").isna().values.flat) == {True}


def test_table_names_the_parcel(toy, inverse, tmp_path):
    shutil.copytree(toy.subjects_dir / "toy", tmp_path / "toy")
    (tmp_path / "toy/label").mkdir()
    ids = np.full(1500, -1)
    ids[inverse.vertices[0]] = 1
    colors = np.array([(1, 2, 3, 0), (4, 5, 6, 0)])
    for hemi in ("lh", "rh"):
        path = tmp_path / f"toy/label/{hemi}.aparc.annot"
        nibabel.freesurfer.write_annot(path, ids, colors, ["first", "second"])
    labels = source_table(toy.evoked, inverse, subjects_dir=tmp_path).label
    assert labels[0] == "second-lh"
    assert pd.isna(labels[1])


def test_real_mni_positions(sample, auditory_inverse):
    table = source_table(
        sample.evoked, auditory_inverse, subjects_dir=sample.subjects_dir
    )
    hemis = list((table.hemisphere == "rh").astype(int))
    expected = mne.vertex_to_mni(
        list(table.vertex), hemis, "sample", sample.subjects_dir
    )
    assert_allclose(table.filter(like="mni_"), expected, atol=0.01)


def test_atlas_name_and_label_probability(toy, simulate_evoked, tmp_path):
    evoked = simulate_evoked(nave=3).pick("eeg")
    inverse = make_smooth_sbl_inverse(evoked, toy.forward, toy.cov, n_sources=1)
    (tmp_path / "toy/label").mkdir(parents=True)
    colors = np.array([(1, 2, 3, 0), (4, 5, 6, 0)])
    for hemi in ("lh", "rh"):
        path = tmp_path / f"toy/label/{hemi}.parity.annot"
        nibabel.freesurfer.write_annot(
            path, np.arange(1500) % 2, colors, ["even", "odd"]
        )
    options = dict(atlas="parity", subjects_dir=tmp_path)
    row = source_table(evoked, inverse, toy.forward, **options).iloc[0]
    assert row.label == f"{('even', 'odd')[row.vertex % 2]}-{row.hemisphere}"
    posterior = location_probability(evoked, inverse, toy.forward)
    vertices = getattr(posterior, f"{row.hemisphere}_vertno")
    values = getattr(posterior, f"{row.hemisphere}_data")
    expected = values[vertices % 2 == row.vertex % 2].sum()
    assert 0 < expected < 0.99
    assert row.label_probability == pytest.approx(expected)
    assert source_table(evoked, inverse, **options).label_probability.isna().all()
    with pytest.raises(ValueError, match=r'atlas="parity" requires.*subjects_dir'):
        source_table(evoked, inverse, atlas="parity")


def test_subjects_dir_without_the_subject(toy, inverse, tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=re.escape(str(tmp_path))):
        source_table(toy.evoked, inverse, subjects_dir=tmp_path)
    monkeypatch.setenv("SUBJECTS_DIR", str(tmp_path))
    assert source_table(toy.evoked, inverse).label.isna().all()


def test_default_window_is_the_fitted_one(toy, simulate_evoked):
    early, late = map(simulation.make_gaussian_pulse, (0.05, 0.18))
    evoked = simulate_evoked(toy.sources[:1], [early - 2 * late])
    inverse = make_smooth_sbl_inverse(
        evoked, toy.forward, toy.cov, tmax=0.1, n_sources=1
    )
    late_only = evoked.copy().crop(0.13)
    for data, window, expected in [
        (evoked, {}, (50, 50)),
        (evoked, dict(tmax=0.24), (180, -100)),
        (evoked, dict(tmin=0.13), (180, -100)),
        (late_only, {}, (180, -100)),
    ]:
        row = source_table(data, inverse, smooth=False, **window).iloc[0]
        assert row.peak_latency_ms == pytest.approx(expected[0], abs=10.1)
        assert row.peak_nAm == pytest.approx(expected[1], rel=0.15)
    with pytest.raises(ValueError, match="tmin"):
        source_table(evoked, inverse, tmin=80, tmax=120)


def test_mean_onset_orientation_and_z(toy, inverse, simulate_evoked):
    evokeds = [simulate_evoked(cov=None), simulate_evoked(cov=None, nave=2)]
    table = source_table(evokeds, inverse, tmin=0, tmax=0.2)
    stc = apply(evokeds[0], inverse, pick_ori="max-power")
    assert_allclose(table.mean_nAm[:2], 1e9 * stc.copy().crop(0, 0.2).data.mean(axis=1))
    # A Gaussian with a standard deviation of 20 ms is at 20% 35.9 ms before its peak.
    assert_allclose(table.onset_ms[:2], [80 - 35.9, 130 - 35.9], atol=3)
    assert_allclose(table.filter(like="ori_")[:2], inverse.orientations)
    peaks = (0, 1), np.abs(stc.data).argmax(axis=1)
    expected = [
        stc.data[peaks] / std.data[peaks] for std in posterior_std(evokeds, inverse)
    ]
    assert_allclose(table.peak_z, np.hstack(expected))
    assert np.all(table.activity_z / table.peak_z > 1)
    assert abs(table.peak_z[2]) < abs(table.peak_z[0])
    assert source_table(evokeds[0], inverse, tmin=0.07).onset_ms.isna().tolist() == [
        True,
        False,
    ]
