"""Residuals and dipoles, and what all outputs have in common."""

from dataclasses import replace

import matplotlib.pyplot as plt
import mne
import numpy as np
import pytest
import simulation
from numpy.testing import assert_allclose, assert_array_equal

from mne_smoothsbl import (
    apply,
    compute_residual,
    explained_variance,
    label_time_courses,
    make_dipoles,
    make_smooth_sbl_inverse,
    source_table,
    whiten,
)


def predict_data(toy, inverse):
    """Return the forward's gain times the vector estimate."""
    gain = toy.forward["sol"]["data"].reshape(346, -1, 3)[:, toy.sources]
    moments = apply(toy.evoked, inverse, pick_ori="vector").data
    return np.einsum("csa,sat->ct", gain, moments)


def divide_by_noise_std(toy, data):
    return data / np.sqrt(toy.cov.data.diagonal() / toy.evoked.nave)[:, None]


def test_residual_is_data_minus_prediction(toy, inverse):
    evoked = toy.evoked.copy().set_eeg_reference()
    evoked.reorder_channels(evoked.ch_names[::-1])
    before = evoked.data.copy()
    residual = compute_residual(evoked, inverse)
    expected = mne.EvokedArray(toy.evoked.data - predict_data(toy, inverse), toy.info)
    difference = residual.data[::-1] - expected.set_eeg_reference().data
    assert np.abs(divide_by_noise_std(toy, difference)).max() < 1e-4
    assert residual.ch_names == evoked.ch_names
    assert (residual.nave, residual.tmin) == (evoked.nave, evoked.tmin)
    assert_array_equal(evoked.data, before)


def test_residual_keeps_no_signal_in_another_reference(toy, inverse, simulate_evoked):
    evoked = simulate_evoked(cov=None).set_eeg_reference(["EEG 005"])
    residual = compute_residual(evoked, inverse)
    peaks = [np.abs(e.get_data("eeg")).max() for e in (residual, evoked)]
    assert peaks[0] < 0.05 * peaks[1]


def test_explained_variance_and_gof(toy, inverse):
    residual = mne.EvokedArray(
        toy.evoked.data - predict_data(toy, inverse), toy.info, nave=50
    )
    total, residual = (
        whiten(e, toy.forward, toy.cov).data ** 2 for e in (toy.evoked, residual)
    )
    fraction = explained_variance(toy.evoked, inverse)
    assert fraction == pytest.approx(1 - residual.sum() / total.sum(), abs=1e-5)
    gof = 100 * np.maximum(1 - residual.sum(axis=0) / total.sum(axis=0), 0)
    dipoles = make_dipoles(toy.evoked, inverse)
    assert_allclose(sum(dipole.gof for dipole in dipoles), gof, atol=1e-3)


def test_each_dipole_has_its_own_gof(toy, inverse, simulate_evoked):
    evoked = simulate_evoked(cov=None)
    parts = [
        simulate_evoked(toy.sources[[k]], toy.time_courses[[k]], cov=None)
        for k in (0, 1)
    ]
    whitened = whiten(parts, toy.forward, toy.cov).data
    total = whitened.sum(axis=0)
    expected = 100 * np.sum(whitened * total, axis=1) / np.sum(total**2, axis=0)
    actual = np.array([d.gof for d in make_dipoles(evoked, inverse, smooth=False)])
    assert_allclose(actual[:, 20:45], expected[:, 20:45], atol=1)
    assert actual[0, 26] > 90 > 10 > actual[1, 26]  # the first source's peak


def test_dipoles(toy, inverse):
    dipoles = make_dipoles(toy.evoked, inverse, toy.forward)
    stc = apply(toy.evoked, inverse, pick_ori="max-power")
    assert_array_equal([dipole.amplitude for dipole in dipoles], stc.data)
    for dipole, source, ori in zip(
        dipoles, toy.sources, inverse.orientations, strict=True
    ):
        assert_array_equal(dipole.times, toy.evoked.times)
        assert_array_equal(dipole.pos, [toy.forward["source_rr"][source]] * 60)
        assert_array_equal(dipole.ori, [ori] * 60)


def test_mne_plots_and_saves_dipoles(sample, auditory_inverse, tmp_path):
    dipoles = make_dipoles(sample.evoked, auditory_inverse)
    trans = sample.forward["mri_head_t"]
    figures = [
        mne.viz.plot_dipole_amplitudes(dipoles, show=False),
        dipoles[0].plot_locations(trans, "sample", sample.subjects_dir, show=False),
    ]
    for figure in figures:
        plt.close(figure)
    dipoles[0].save(tmp_path / "first.dip")
    dipoles[0].save(tmp_path / "first.bdip")
    saved = mne.read_dipole(tmp_path / "first.bdip")
    for key in ("vol", "depth", "long", "trans", "qlong", "qtrans"):
        assert_allclose(saved.conf[key], dipoles[0].conf[key], rtol=1e-5)
    moments = [d.amplitude[:, None] * d.ori for d in (saved, dipoles[0])]
    assert_allclose(*moments, rtol=1e-5)


def test_grid_with_no_subject(toy, tmp_path):
    forward = simulation.make_forward(toy.info, simulation.make_grid(), (0, 0, 0.001))
    inverse = make_smooth_sbl_inverse(toy.evoked, forward, toy.cov, n_sources=2)
    table = source_table(toy.evoked, inverse, forward, subjects_dir=tmp_path)
    assert set(table.filter(regex="mni_|label|hemi").isna().values.flat) == {True}
    assert (table.peak_nAm > 0).all()
    for function in (source_table, make_dipoles):
        with pytest.raises(ValueError, match="forward has other sources"):
            function(toy.evoked, inverse, toy.forward)


def test_lists_give_lists(toy, inverse):
    label, evokeds = mne.Label(inverse.vertices[0], hemi="lh"), [toy.evoked]
    assert explained_variance(evokeds, inverse) == [
        explained_variance(*evokeds, inverse)
    ]
    assert [r.data.shape for r in compute_residual(evokeds, inverse)] == [(346, 60)]
    assert [len(dipoles) for dipoles in make_dipoles(evokeds, inverse)] == [2]
    assert [c.shape for c in label_time_courses(evokeds, inverse, [label])] == [(1, 60)]


def test_no_sources(toy, inverse, empty_inverse):
    assert explained_variance(toy.evoked, empty_inverse) == 0
    assert_array_equal(
        compute_residual(toy.evoked, empty_inverse).data, toy.evoked.data
    )
    assert make_dipoles(toy.evoked, empty_inverse, toy.forward) == []
    time_courses = label_time_courses(
        toy.evoked, empty_inverse, [mne.Label([1], hemi="lh")]
    )
    assert_array_equal(time_courses, np.zeros((1, 60)))
    table = source_table(toy.evoked, empty_inverse, subjects_dir=toy.subjects_dir)
    assert table.empty
    assert list(table) == list(source_table(toy.evoked, inverse))


def test_no_data(toy, inverse):
    zeros = mne.EvokedArray(0 * toy.evoked.data, toy.info)
    assert explained_variance(zeros, inverse) == 0
    assert not make_dipoles(zeros, inverse)[0].gof.any()
    assert source_table(zeros, inverse).peak_latency_ms.isna().all()


def test_html_repr_escapes_text(inverse, empty_inverse):
    renamed = replace(inverse, sources=replace(inverse.sources, subject="<b>&"))
    html = renamed._repr_html_()
    assert "<td>&lt;b&gt;&amp;</td>" in html
    assert "<td>2 of 324</td>" in html
    assert "<td>0 of 324</td>" in empty_inverse._repr_html_()


def test_forward_missing_channels_or_orientations_raises(toy, inverse):
    forwards = dict(
        channels=mne.pick_types_forward(toy.forward, meg=True),
        orientations=mne.convert_forward_solution(toy.forward, force_fixed=True),
    )
    for missing, forward in forwards.items():
        with pytest.raises(ValueError, match=f"lacks {missing}.*Pass the forward"):
            source_table(toy.evoked, inverse, forward)
