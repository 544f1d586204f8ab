"""The sensor types of a fit must have consistent units."""

import pytest

from mne_smoothsbl import make_smooth_sbl_inverse


@pytest.mark.parametrize(
    ("ch_type", "factor", "unit"), [("eeg", 1e6, "V"), ("grad", 1e13, "T/m")]
)
def test_one_sensor_type_in_other_units_raises(toy, ch_type, factor, unit):
    evoked = toy.evoked.copy().apply_function(lambda data: factor * data, ch_type)
    with pytest.raises(ValueError, match=f"Convert the {ch_type} channels to {unit}"):
        make_smooth_sbl_inverse(evoked, toy.forward, toy.cov)
