"""Files saved by version 0.2.0 open with every field, and give the same estimates."""

from pathlib import Path

import h5io
import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import mne_smoothsbl as sbl

DATA_DIRECTORY = Path(__file__).parent / "data" / "format_2"
CASES = ["evoked", "band_power"]


def read_case(name):
    evoked = mne.read_evokeds(DATA_DIRECTORY / f"{name}-ave.fif.gz", 0)
    return evoked, sbl.read_smooth_sbl_inverse(DATA_DIRECTORY / f"{name}-inv.h5")


@pytest.mark.parametrize("name", CASES)
def test_sources_and_estimates_match_saved_values(name):
    evoked, inverse = read_case(name)
    with np.load(DATA_DIRECTORY / f"{name}.npz") as file:
        expected = dict(file)
    assert_array_equal(np.hstack(inverse.vertices), expected["vertices"])
    assert_array_equal(inverse.positions, expected["positions"])
    for key, smooth in (("estimate", True), ("unsmoothed", False)):
        actual = sbl.apply(evoked, inverse, pick_ori="vector", smooth=smooth).data
        assert_allclose(actual, expected[key], atol=1e-5 * np.abs(expected[key]).max())


@pytest.mark.parametrize("name", CASES)
def test_saving_again_preserves_every_key(name, tmp_path):
    read_case(name)[1].save(tmp_path / "copy-inv.h5")
    actual, expected = (
        h5io.read_hdf5(path, title="mne_smoothsbl")["inverse"]
        for path in (tmp_path / "copy-inv.h5", DATA_DIRECTORY / f"{name}-inv.h5")
    )
    assert len(expected) > 50
    assert_equal({key: actual[key] for key in expected}, expected)


def test_fields_that_format_1_lacks_are_read():
    evoked, inverse = read_case("evoked")
    assert inverse.artifacts.channels == ("MEG 0113",)
    assert inverse.artifacts.has_offsets
    assert inverse.search_whitener is not None
    assert inverse.sensitivity is not None
    assert inverse.eeg_gain_scale == pytest.approx(2, rel=0.15)
    assert inverse.forward_error == 0.05
    assert np.diff(inverse.log_spatial_prior).min() > 0
    assert inverse.record.fixed_indices == (inverse.sources.indices[0],)
    assert "mne-smoothsbl 0.2.0" in sbl.make_methods_text(inverse)
    table = sbl.source_table(evoked, inverse)
    assert_allclose(table.peak_nAm, [200, 200], rtol=0.15)
    assert table.activity_z.min() > 3


def test_band_power_fields_are_read():
    _, inverse = read_case("band_power")
    assert isinstance(inverse, sbl.BandPowerInverse)
    assert (inverse.fmin, inverse.fmax) == (15, 25)
    assert_allclose(inverse.power_change_db, [20 * np.log10(4)], atol=1)
