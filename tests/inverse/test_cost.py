"""The memory and the size of the search for long responses and many conditions."""

import tracemalloc

import mne
import numpy as np
import pytest
import simulation
from numpy.testing import assert_array_equal

from mne_smoothsbl import make_smooth_sbl_inverse
from mne_smoothsbl.solver import _fit


@pytest.mark.parametrize(
    "modality, n_times, extra_bytes", [("meg", 60_000, 0), ("eeg", 200_000, 30e6)]
)
def test_long_response_needs_under_three_times_its_memory(
    toy, simulate_evoked, modality, n_times, extra_bytes
):
    sources = simulation.find_nearest_sources(toy.forward, *simulation.TANGENTIAL)
    evoked = simulate_evoked(sources, cov=None).pick(modality)
    cov = mne.make_ad_hoc_cov(evoked.info)
    data = np.random.default_rng(0).standard_normal((len(evoked.data), n_times))
    data *= np.sqrt(cov.data[:, None] / evoked.nave)
    data[:, : len(evoked.times)] += evoked.data
    evoked = mne.EvokedArray(data, evoked.info, evoked.tmin, nave=evoked.nave)
    tracemalloc.start()
    try:
        inverse = make_smooth_sbl_inverse(evoked, toy.forward, cov)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_array_equal(inverse.sources.indices, sources)
    assert peak_bytes < 3 * data.nbytes + extra_bytes


def test_search_size_is_bounded_for_conditions_that_share_trials(
    toy, simulate_evoked, monkeypatch
):
    trials = simulation.make_epochs(simulate_evoked(cov=None), toy.cov, 80).get_data()
    rng = np.random.default_rng(0)
    conditions = [
        mne.EvokedArray(
            rng.permutation(trials)[:70].mean(axis=0),
            toy.info,
            toy.evoked.tmin,
            nave=70,
        )
        for _ in range(70)
    ]
    component_counts, extract_components = [], _fit.extract_components

    def record_component_count(*args):
        result = extract_components(*args)
        component_counts.append(len(result[0].data))
        return result

    monkeypatch.setattr(_fit, "extract_components", record_component_count)
    inverse = make_smooth_sbl_inverse(conditions, toy.forward, toy.cov)
    assert_array_equal(inverse.sources.indices, toy.sources)
    # The search sees only these components, whatever the number of conditions.
    assert len(component_counts) == 1
    assert component_counts[0] <= 32
