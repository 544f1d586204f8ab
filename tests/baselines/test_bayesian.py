"""Compare the Bayesian baselines with the paper's equations in Kronecker form."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.linalg import inv, matrix_rank, pinv
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal

from mne_smoothsbl import priors
from mne_smoothsbl.baselines import global_sbl, m_sbl, source_evidence
from mne_smoothsbl.solver import smooth_sbl

M, N, L = 6, 9, 5
PRIOR_FACTOR = np.random.default_rng(0).standard_normal((L, 3))
PRIORS = {
    "smooth": priors.second_difference().matrix(L),
    "singular": PRIOR_FACTOR @ PRIOR_FACTOR.T,
}
parametrize_prior = pytest.mark.parametrize("prior", PRIORS.values(), ids=PRIORS)


def compute_data_cov(gain, prior, gamma, beta):
    return np.eye(M * L) / beta + np.kron(prior, gain * gamma @ gain.T)


def compute_log_evidence(gain, data, prior, gamma, beta):
    cov = compute_data_cov(gain, prior, gamma, beta)
    return multivariate_normal(cov=cov).logpdf(data.ravel("F"))


def compute_em_step(gain, data, prior, gamma, beta, a=1, b=0):
    """Return the mean (11), and the next γ (17) and β (18, corrected)."""
    psi, k, y = (
        np.kron(np.eye(L), gain),
        np.kron(prior, np.diag(gamma)),
        data.ravel("F"),
    )
    weights = k @ psi.T @ inv(compute_data_cov(gain, prior, gamma, beta))
    mean, sigma = weights @ y, k - weights @ psi @ k
    moment = sigma + np.outer(mean, mean)
    gamma = [np.trace(moment[i::N, i::N] @ pinv(prior, 1e-10)) for i in range(N)]
    expected_residual_energy = np.sum((y - psi @ mean) ** 2) + np.trace(
        psi @ sigma @ psi.T
    )
    beta = (M * L / 2 + a - 1) / (expected_residual_energy / 2 + b)
    return mean.reshape(L, N).T, np.array(gamma) / matrix_rank(prior), beta


def run_global_sbl(gain, data, **settings):
    states = []
    coef = global_sbl(gain, data, monitor=lambda *s: states.append(s), **settings)
    return coef, states


@pytest.fixture
def gain_and_data(simulate_arrays):
    return simulate_arrays(3, (M, N), n_times=L, n_rows=2, noise_std=0.3)[:2]


@parametrize_prior
@pytest.mark.parametrize("noise_prior", [None, (3, 0.5)])
def test_global_algorithm_matches_dense_equations(gain_and_data, prior, noise_prior):
    with pytest.warns(RuntimeWarning, match="No convergence in 5"):
        coef, states = run_global_sbl(
            *gain_and_data, prior=prior, noise_prior=noise_prior, max_iter=5
        )
    assert len(states) >= 5
    for state, (gamma, beta) in pairwise(states):
        _, next_gamma, next_beta = compute_em_step(
            *gain_and_data, prior, *state, *noise_prior or ()
        )
        assert_allclose(gamma, next_gamma)
        assert_allclose(beta, next_beta if noise_prior else 1)
    assert_allclose(
        coef, compute_em_step(*gain_and_data, prior, *states[-1])[0], atol=1e-10
    )


@parametrize_prior
def test_em_increases_evidence_to_the_mackay_maximum(gain_and_data, prior):
    settings = {"prior": prior, "noise_prior": (1, 0)}
    _, states = run_global_sbl(*gain_and_data, tol=1e-5, **settings)
    log_evidences = [
        compute_log_evidence(*gain_and_data, prior, *state) for state in states[::20]
    ]
    assert np.diff(log_evidences).min() > 0
    _, states = run_global_sbl(*gain_and_data, update="mackay", **settings)
    assert log_evidences[-1] == pytest.approx(
        compute_log_evidence(*gain_and_data, prior, *states[-1]), abs=0.1
    )


def test_m_sbl_with_em_matches_dense_equations(gain_and_data):
    gain, data = gain_and_data
    gamma = np.full(N, np.sum(data**2) / np.sum(gain**2) / L)
    for _ in range(4):
        mean, gamma, _ = compute_em_step(gain, data, np.eye(L), gamma, 9)
    with pytest.warns(RuntimeWarning, match="No convergence"):
        coef = m_sbl(gain, data, noise_precision=9, update="em", max_iter=4)
    assert_allclose(coef, mean)


def test_m_sbl_with_mackay_maximizes_the_evidence(gain_and_data):
    settings = {"noise_precision": 9, "update": "mackay", "tol": 1e-10}
    coef, states = run_global_sbl(
        *gain_and_data, prior=priors.independent(), **settings
    )
    assert_allclose(m_sbl(*gain_and_data, **settings), coef, atol=1e-8)
    gamma = states[-1][0]
    maximum = compute_log_evidence(*gain_and_data, np.eye(L), gamma, 9)
    for perturbation in np.vstack([np.eye(N), -np.eye(N)]) * 1e-4:
        perturbed_gamma = np.maximum(gamma + perturbation, 0)
        assert (
            compute_log_evidence(*gain_and_data, np.eye(L), perturbed_gamma, 9)
            <= maximum + 1e-7
        )


def test_global_and_greedy_algorithms_agree(simulate_arrays):
    gain, data, _ = simulate_arrays(0, n_times=12, noise_std=0.5)
    settings = {"prior": priors.autoregressive(0.5), "noise_precision": 4}
    greedy = smooth_sbl(gain, data, source_cost=0, **settings).coef
    assert_allclose(
        global_sbl(gain, data, update="mackay", **settings), greedy, atol=2e-3
    )


@parametrize_prior
def test_source_evidence_equals_dense_delta_log_evidence(gain_and_data, prior):
    gamma = np.linspace(0, 1, N)
    evidence = source_evidence(
        *gain_and_data, 4, prior=prior, noise_precision=9, gamma=gamma
    )
    dense = [
        compute_log_evidence(
            *gain_and_data, prior, np.where(np.arange(N) == 4, value, gamma), 9
        )
        for value in (0, 0.01, 3)
    ]
    assert_allclose(evidence([0, 0.01, 3]), np.array(dense) - dense[0])


@parametrize_prior
def test_both_maximizers_match_scalar_optimizer(gain_and_data, prior):
    gain, data = gain_and_data
    source = np.argmax(np.linalg.norm(gain.T @ data, axis=1))
    evidence = source_evidence(gain, data, source, prior=prior, noise_precision=9)
    expected = np.exp(minimize_scalar(lambda log: -evidence(np.exp(log))).x)
    em, fixed_point = evidence.maximize_em(1e-5), evidence.maximize_fixed_point(1e-5)
    assert_allclose([em[-1], fixed_point[-1]], expected, rtol=1e-4)
    assert np.diff(evidence(em)).min() > -1e-9


def test_gamma_of_irrelevant_source_converges_to_zero(gain_and_data):
    evidence = source_evidence(*gain_and_data, 0, prior=np.eye(L), noise_precision=1e-3)
    assert evidence.maximize_fixed_point(1.0)[-1] == 0
    assert evidence.maximize_em(1e3, tol=1e-3)[-1] < 1
