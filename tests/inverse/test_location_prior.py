"""The parameters spatial_prior and fixed_sources."""

import mne
import numpy as np
import pytest
import simulation
from numpy.testing import assert_allclose, assert_array_equal

from mne_smoothsbl import (
    apply,
    compute_source_map,
    fit_many,
    location_probability,
    make_dipoles,
    make_smooth_sbl_inverse,
    priors,
    read_smooth_sbl_inverse,
    source_table,
)
from mne_smoothsbl._forward.sources import make_sources
from mne_smoothsbl._inverse.location_prior import compute_log_prior, find_fixed_sources

OCCIPITAL = (-0.035, -0.035, 0.04)


@pytest.fixture(scope="module")
def sources(toy):
    return make_sources(toy.forward, "auto")


@pytest.fixture(scope="module")
def fit(toy):
    def fit(evoked=toy.evoked, **params):
        return make_smooth_sbl_inverse(evoked, toy.forward, toy.cov, **params)

    return fit


def test_labels_estimates_and_arrays_give_the_same_mixture(sources):
    left, right = sources.all_vertices
    labels = [mne.Label(left[:5], hemi="lh"), mne.Label(right[:3], hemi="rh")]
    mask = np.r_[np.arange(len(left)) < 5, np.arange(len(right)) < 3]
    stc = mne.SourceEstimate(np.outer(mask, [0, 1e-9]), [left, right], 0, 1, "toy")
    values = np.r_[
        np.isin(np.arange(1500), left[:5]), np.isin(np.arange(1500), right[:3])
    ]
    full_surface = mne.SourceEstimate(1.0 * values, [np.arange(1500)] * 2, 0, 1, "toy")
    expected = np.log(0.999 * mask * len(mask) / 8 + 0.001)
    for value in (
        labels,
        labels[0] + labels[1],
        mask,
        list(1e300 * mask),
        stc,
        full_surface,
    ):
        assert_allclose(compute_log_prior(value, sources), expected, rtol=1e-6)


def test_invalid_spatial_prior_raises(sources):
    ones, (left, right) = np.ones(len(sources.indices)), sources.all_vertices
    for value, message in [
        (-ones, "negative"),
        (np.nan * ones, "NaN"),
        (0 * ones, "zero at every source"),
        (ones[1:], "323 weights"),
        ([], "non-empty"),
        (
            mne.Label(np.setdiff1d(np.arange(9), left), hemi="lh"),
            "zero at every source",
        ),
        (mne.Label(left, hemi="lh", subject="other"), 'subject "other"'),
        (mne.SourceEstimate(-ones, [left, right], 0, 1), "negative"),
        (mne.SourceEstimate(ones[1:], [left[1:], right], 0, 1), "another source space"),
        (mne.SourceEstimate(ones, [left, right], 0, 1, "x"), "another source space"),
        (mne.VolSourceEstimate(ones, [sources.indices], 0, 1), "another source space"),
    ]:
        with pytest.raises(ValueError, match=f"spatial_prior .*{message}"):
            compute_log_prior(value, sources)
    with pytest.raises(TypeError, match=r"spatial_prior .*mne\.read_label"):
        compute_log_prior("Aud-lh.label", sources)


def test_prior_on_inactive_region_adds_no_source(toy, fit, simulate_evoked, tmp_path):
    weights = np.linalg.norm(toy.forward["source_rr"] - OCCIPITAL, axis=1) < 0.015
    for seed in range(1, 8):
        assert fit(simulate_evoked(seed=seed), spatial_prior=weights).n_sources == 2
    inverse = fit(spatial_prior=weights)
    assert_array_equal(inverse.sources.indices, toy.sources)
    inverse.save(tmp_path / "prior-inv.h5")
    assert read_smooth_sbl_inverse(tmp_path / "prior-inv.h5") == inverse
    assert fit_many([toy.evoked], toy.forward, toy.cov, spatial_prior=weights) == [
        inverse
    ]


def test_prior_resolves_ambiguous_location(toy, fit, simulate_evoked):
    evoked = simulate_evoked(toy.sources[:1], 0.2 * toy.time_courses[:1]).pick("eeg")
    plain = fit(evoked, n_sources=1)
    plain_probability = location_probability(evoked, plain, toy.forward).data[:, 0]
    # The prior is on every second vertex, and excludes the fitted one.
    mask = (np.arange(toy.forward["nsource"]) - plain.sources.indices[0]) % 2 == 1
    inverse = fit(evoked, n_sources=1, spatial_prior=mask)
    assert mask[inverse.sources.indices[0]]
    probability = location_probability(evoked, inverse, toy.forward).data[:, 0]
    assert_allclose(probability.sum(), 1)
    expected = plain_probability * (1.998 * mask + 0.001)
    assert plain_probability[mask].sum() < 0.7
    assert_allclose(
        probability[mask].sum(), expected[mask].sum() / expected.sum(), 0.05
    )
    stc = compute_source_map(evoked, inverse, toy.forward, distributed=False)
    assert stc.data[mask].sum() > 0.9 * stc.data.sum()


def test_positions_dipoles_and_inverse_fix_the_same_sources(toy, sources, inverse):
    positions = inverse.positions + 0.0005
    moving = mne.Dipole([0, 1], positions, [1, 1], np.eye(3)[:2], [10, 90])
    for value in (
        positions,
        positions.tolist(),
        inverse,
        make_dipoles(toy.evoked, inverse),
    ):
        assert_array_equal(find_fixed_sources(value, sources), toy.sources)
    for value in ([moving], moving[1], positions[1]):
        assert_array_equal(find_fixed_sources(value, sources), toy.sources[1:])
    assert not len(find_fixed_sources([], sources))
    for value, message in [
        (1e3 * positions, r"\[\d\] at .* limit is 15 mm"),
        (positions[[0, 0]], " have the same nearest source"),
        (positions[:, :2], r" must have shape \(n, 3\)"),
        (np.nan * positions, " contains NaN"),
        (moving, " is one Dipole with 2 positions"),
    ]:
        with pytest.raises(ValueError, match=f"fixed_sources{message}"):
            find_fixed_sources(value, sources)


def test_search_adds_to_a_fixed_source(toy, fit, simulate_evoked):
    indices = np.r_[
        simulation.find_nearest_sources(toy.forward, OCCIPITAL), toy.sources
    ]
    time_courses = np.vstack([simulation.make_gaussian_pulse(0.18), toy.time_courses])
    evoked = simulate_evoked(indices, time_courses)
    positions = toy.forward["source_rr"][indices]
    inverse = fit(evoked, fixed_sources=positions[:1])
    assert_array_equal(inverse.sources.indices, np.sort(indices))
    inverse = fit(evoked, fixed_sources=positions[:1], n_sources=1)
    assert_array_equal(inverse.sources.indices, indices[:1])
    with pytest.raises(ValueError, match=r"n_sources \(2\) includes the 3 fixed"):
        fit(evoked, fixed_sources=positions, n_sources=2)


@pytest.mark.parametrize(
    "params",
    [
        dict(),
        dict(symmetric=True),
        dict(prior=priors.autoregressive(0.9), noise_precision=1.0, loose=0),
    ],
)
def test_inactive_fixed_source_is_kept_and_not_shrunk(
    toy, fit, simulate_evoked, params
):
    noise = simulate_evoked(time_courses=0 * toy.time_courses)
    inverse = fit(noise, fixed_sources=toy.forward["source_rr"][toy.sources], **params)
    assert_array_equal(inverse.sources.indices, toy.sources)
    table = source_table(noise, inverse, toy.forward)
    assert np.all(table["activity_z"].abs() < 4)
    assert np.isfinite(compute_source_map(noise, inverse, toy.forward).data).all()
    # The operator passes activity of another recording along the fitted directions.
    shape = len(inverse.ch_names), 2, -1
    columns = np.vecdot(
        inverse.gain_unwhitened.reshape(shape), inverse.filter.directions
    )
    coef = inverse.filter.smooth(inverse.kernel @ columns @ toy.time_courses)
    assert_allclose(np.linalg.norm(coef), np.linalg.norm(toy.time_courses), rtol=0.2)


def test_meg_sources_explain_real_eeg(sample):
    meg, eeg = (sample.evoked.copy().pick(kind) for kind in ("meg", "eeg"))
    localizer = make_smooth_sbl_inverse(meg, sample.forward, sample.cov, n_sources=2)
    inverse = make_smooth_sbl_inverse(
        eeg, sample.forward, sample.cov, fixed_sources=localizer, n_sources=2
    )
    assert_array_equal(inverse.sources.indices, localizer.sources.indices)
    assert list(map(len, inverse.vertices)) == [1, 1]
    stc = apply(eeg, inverse)
    assert_allclose(stc.times[stc.data.argmax(axis=1)], 0.1, atol=0.02)


def test_activity_z_is_specific_to_the_condition(toy, fit, simulate_evoked):
    evokeds = [
        simulate_evoked(toy.sources[[index]], 2 * toy.time_courses[[index]], seed=index)
        for index in range(2)
    ]
    evokeds = [evoked.pick("eeg") for evoked in evokeds]
    z_scores = source_table(evokeds, fit(evokeds))["activity_z"].abs().to_numpy()
    assert np.all(z_scores[[0, 3]] > 5) and np.all(z_scores[[1, 2]] < 3.5)
