"""Location probabilities, their radius and refined dipoles, against the truth."""

import mne
import numpy as np
import pytest
import simulation
from numpy.testing import assert_allclose, assert_array_equal

from mne_smoothsbl import (
    credible_set,
    location_probability,
    make_dipoles,
    make_smooth_sbl_inverse,
    source_table,
)
from mne_smoothsbl._forward.interpolation import interpolate_gain
from mne_smoothsbl._uncertainty.location import (
    compute_linearized_posterior,
    make_full_gain,
)
from mne_smoothsbl._uncertainty.location_likelihood import GainColumnLikelihood


def fit_simulation(off_grid_simulation, run, forward_error=0, **options):
    """Return an evoked, its inverse, and the true index of each fitted source."""
    evoked = off_grid_simulation.simulate_evoked(run, **options)
    inverse = make_smooth_sbl_inverse(
        evoked,
        off_grid_simulation.forward,
        off_grid_simulation.cov,
        n_sources=2,
        forward_error=forward_error,
    )
    return evoked, inverse, (inverse.positions[:, 0] > 0).astype(int)


@pytest.mark.parametrize(("nave", "gain_error"), [(10, 0), (1000, 0.1)])
def test_credible_sets_cover_nearest_vertex(off_grid_simulation, nave, gain_error):
    is_covered, sizes = [], []
    for run in range(30):
        evoked, inverse, true_indices = fit_simulation(
            off_grid_simulation, run, nave=nave, gain_error=gain_error
        )
        probability = location_probability(
            evoked, inverse, off_grid_simulation.forward
        ).data
        vertices = simulation.find_nearest_sources(
            off_grid_simulation.forward, *off_grid_simulation.points[run, true_indices]
        )
        for column, vertex in zip(probability.T, vertices, strict=True):
            rows = credible_set(column)
            is_covered.append(vertex in rows)
            sizes.append(len(rows))
    assert np.mean(is_covered) > 0.8
    assert np.median(sizes) < 15


def test_calibration_std_is_estimated(off_grid_simulation):
    for size in (0.03, 0.1):
        fits = [
            fit_simulation(off_grid_simulation, run, nave=5000, gain_error=size)[1]
            for run in range(5)
        ]
        actual = [compute_linearized_posterior(inv).calibration_std for inv in fits]
        assert 0.8 < np.mean(actual) / size < 1.5


def test_refined_dipoles_are_closer_and_fit_better(off_grid_simulation):
    distances, errors, gofs = np.zeros((3, 2))
    for run in range(10):
        evoked, inverse, true_indices = fit_simulation(
            off_grid_simulation, run, "auto", nave=2000
        )
        for refine in (0, 1):
            dipoles = make_dipoles(
                evoked, inverse, off_grid_simulation.forward, refine=bool(refine)
            )
            for dipole, source in zip(dipoles, true_indices, strict=True):
                distances[refine] += np.linalg.norm(
                    dipole.pos[0] - off_grid_simulation.points[run, source]
                )
                moment = dipole.ori.T * dipole.amplitude
                errors[refine] += np.linalg.norm(
                    moment - off_grid_simulation.moments[run, source]
                )
            gofs[refine] += sum(dipole.gof for dipole in dipoles).max()
    assert distances[1] < 0.3 * distances[0]
    assert errors[1] < 0.6 * errors[0]
    assert gofs[1] > gofs[0]


def test_interpolated_gain_approximates_exact_gain(off_grid_simulation):
    inverse = fit_simulation(off_grid_simulation, 0)[1]
    gain, sources = make_full_gain(off_grid_simulation.forward, inverse)
    neighbors, expansion = interpolate_gain(
        gain, sources, off_grid_simulation.exact["source_rr"]
    )
    exact = off_grid_simulation.exact["sol"]["data"].T.reshape(expansion[:, 0].shape)
    on_grid = off_grid_simulation.forward["sol"]["data"].T.reshape(
        -1, *exact.shape[1:]
    )[neighbors[:, 0]]
    assert np.linalg.norm(expansion[:, 0] - exact) < 0.15 * np.linalg.norm(
        on_grid - exact
    )


def test_gain_column_likelihood_matches_dense_covariance(off_grid_simulation):
    posterior = compute_linearized_posterior(
        fit_simulation(off_grid_simulation, 0, gain_error=0.05)[1]
    )
    values, vectors = np.linalg.eigh(posterior.noise_cov_inv)
    whitener = (vectors * np.sqrt(values.clip(0)))[:, 1:].T  # without the reference
    scale = posterior.scale.copy()
    scale[:6] = [*posterior.cell_fraction[0], 0]
    perturbations = zip(
        scale, posterior.time_courses, posterior.gain_columns, strict=True
    )
    columns = [
        size * np.kron(time_course, whitener @ column)
        for size, time_course, column in perturbations
    ]
    channels = zip(posterior.signal, whitener.T, strict=True)
    columns += [
        posterior.calibration_std * np.kron(signal, column)
        for signal, column in channels
    ]
    covariance = np.eye(len(columns[0])) + np.transpose(columns) @ columns
    design = np.kron(posterior.principal_time_courses[0][:, None], whitener)
    data = (posterior.residual @ np.linalg.pinv(whitener)).ravel()
    data += design @ posterior.principal_columns[0]
    weighted = np.linalg.solve(covariance, design).T

    likelihood = GainColumnLikelihood(posterior, 0)
    for actual, expected in (
        (likelihood.precision, weighted @ design),
        (likelihood.rhs, weighted @ data),
    ):
        assert_allclose(actual, expected, atol=1e-7 * np.abs(expected).max())


def test_radius_is_90th_percentile_of_distance(off_grid_simulation):
    evoked, inverse, _ = fit_simulation(off_grid_simulation, 1, nave=5)
    probability = location_probability(
        evoked, inverse, off_grid_simulation.forward
    ).data.T
    radii = source_table(evoked, inverse, off_grid_simulation.forward)[
        "location_radius_mm"
    ]
    assert inverse.n_sources > 0
    for column, point, radius in zip(
        probability, inverse.positions, radii, strict=True
    ):
        distance = 1e3 * np.linalg.norm(
            off_grid_simulation.forward["source_rr"] - point, axis=1
        )
        assert column[distance < radius - 1e-9].sum() < 0.9
        assert column[distance < radius + 1e-9].sum() >= 0.9
    assert source_table(evoked, inverse)["location_radius_mm"].isna().all()


def test_widen_along_limits_chi_square_and_preserves_mode(off_grid_simulation):
    posterior = compute_linearized_posterior(
        fit_simulation(off_grid_simulation, 0, nave=1000)[1]
    )
    likelihood, difference = (
        GainColumnLikelihood(posterior, 0),
        5 * posterior.gain_columns[0],
    )
    mode = np.linalg.pinv(likelihood.precision, rtol=1e-10) @ likelihood.rhs
    assert difference @ likelihood.precision @ difference > 30
    likelihood.widen_along(difference)
    assert difference @ likelihood.precision @ difference == pytest.approx(3)
    atol = 1e-6 * np.abs(likelihood.rhs).max()
    assert_allclose(likelihood.precision @ mode, likelihood.rhs, atol=atol)


def test_credible_set():
    probability = [0.125, 0, 0.5, 0.375]
    assert_array_equal(credible_set(probability, 0.5), [2])
    assert_array_equal(credible_set(probability, 0.6), [2, 3])
    assert_array_equal(credible_set(probability, 1), [2, 3, 0])
    with pytest.raises(ValueError, match="level"):
        credible_set(probability, 90)
    with pytest.raises(ValueError, match="one source's column"):
        credible_set(np.eye(2))


def test_invalid_forward_raises(off_grid_simulation):
    evoked, inverse, _ = fit_simulation(off_grid_simulation, 0)
    with pytest.raises(ValueError, match="refine=True needs the forward"):
        make_dipoles(evoked, inverse, refine=True)
    with pytest.raises(TypeError, match="forward"):
        location_probability(evoked, inverse, None)
    with pytest.raises(ValueError, match="other sources"):
        location_probability(evoked, inverse, off_grid_simulation.exact)


@pytest.mark.parametrize("change", ["head position", "conductivity"])
def test_forward_of_another_run_raises(toy, inverse, change):
    if change == "head position":
        info = toy.info.copy()
        info["dev_head_t"]["trans"][2, 3] += 0.003
        forward = simulation.make_forward(info, toy.forward["src"])
    else:
        forward = toy.forward.copy()
        forward["sol"]["data"][306:] *= 0.5
    for function, options in (
        (location_probability, {}),
        (source_table, {}),
        (make_dipoles, dict(refine=True)),
    ):
        with pytest.raises(ValueError, match=r"^forward has a gain that differs by \d"):
            function(toy.evoked, inverse, forward, **options)


def test_saved_and_rotated_forward_is_accepted(toy, inverse, tmp_path):
    toy.forward.save(tmp_path / "toy-fwd.fif")
    forward = mne.read_forward_solution(tmp_path / "toy-fwd.fif")
    forward = mne.convert_forward_solution(forward, surf_ori=True)
    actual, expected = (
        location_probability(toy.evoked, inverse, f) for f in (forward, toy.forward)
    )
    assert_allclose(actual.data, expected.data, atol=1e-3)
