"""The objective against dense formulas, and the search against the objective."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from solver.problems import make_gaussian_pulses, simulate_problem

from mne_smoothsbl.solver import _search
from mne_smoothsbl.solver._candidates import score_candidates
from mne_smoothsbl.solver._posterior import Atoms, Posterior, WhitenedData


def compute_dense_covariances(whitened, atoms):
    """Return the covariance of each column, blocks first."""
    gain = (atoms.axes @ atoms.columns) * np.sqrt(atoms.gamma)[:, None, None]
    gain = gain.reshape(-1, gain.shape[-1])
    return [
        np.diag(variance) + eigenvalue * gain.T @ gain
        for variance, block in zip(whitened.variance, whitened.eigenvalues, strict=True)
        for eigenvalue in block
    ]


def compute_dense_evidence(whitened, atoms):
    columns = np.concatenate(whitened.data)
    pairs = zip(columns, compute_dense_covariances(whitened, atoms), strict=True)
    return sum(multivariate_normal(cov=cov).logpdf(column) for column, cov in pairs)


@pytest.mark.parametrize(("n_blocks", "n_columns"), [(4, 1), (1, 5), (2, 3)])
@pytest.mark.parametrize("block_size", [1, 3])
def test_posterior_equals_dense_formulas(n_blocks, n_columns, block_size):
    rng, n_rows, n_atoms = np.random.default_rng(0), 7, 3
    whitened = WhitenedData(
        rng.standard_normal((n_blocks, n_columns, n_rows)),
        rng.uniform(0.1, 2, (n_blocks, n_columns)),
        rng.uniform(0.5, 3, (n_blocks, n_rows)),
    )
    atoms = Atoms(
        np.arange(n_atoms),
        rng.standard_normal((n_atoms, block_size, 3)),
        rng.standard_normal((n_atoms, 3, n_rows)),
        rng.uniform(0.2, 2, n_atoms),
    )
    posterior = Posterior(whitened, atoms)
    evidence = compute_dense_evidence(whitened, atoms)
    assert posterior.log_evidence == pytest.approx(evidence)
    candidates = rng.standard_normal((n_atoms, 2, 3, n_rows))
    sparsity, quality = posterior.compute_factors(candidates, replace=True)
    assert len(sparsity) == len(quality) == len(candidates) == n_atoms
    for index, columns in enumerate(candidates):
        others = atoms.take(np.arange(n_atoms) != index)
        expected = evidence - compute_dense_evidence(whitened, others)
        assert posterior.evidence_added[index] == pytest.approx(expected)
        precisions = np.linalg.inv(compute_dense_covariances(whitened, others))
        expected = np.einsum("nom,lmr,npr->nopl", columns, precisions, columns)
        assert_allclose(sparsity[index], expected, atol=1e-9)
        data = np.concatenate(whitened.data)
        expected = np.einsum("nom,lmr,lr->nol", columns, precisions, data)
        assert_allclose(quality[index], expected, atol=1e-9)


@pytest.fixture
def accepted_models(monkeypatch):
    """Return a list that receives the model after each move of a search."""
    models, iter_moves = [], _search.Search.iter_moves

    def record_moves(self, *args):
        for model in iter_moves(self, *args):
            models.append(model)
            yield model

    monkeypatch.setattr(_search.Search, "iter_moves", record_moves)
    return models


@pytest.mark.parametrize("n_orient", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_every_move_increases_the_objective(accepted_models, seed, n_orient):
    problem = simulate_problem(make_gaussian_pulses(4), 30, 80, n_orient, seed=seed)
    error = 0.1 * np.random.default_rng(seed).standard_normal((30, 1))
    replace(problem, noise=problem.noise + error * problem.data).fit()
    assert len(accepted_models) > 3
    assert np.diff([model.value for model in accepted_models]).min() > 0


def test_candidate_score_is_a_difference_of_the_objective(accepted_models):
    problem = simulate_problem(make_gaussian_pulses(3), n_orient=3)
    problem.fit()
    model = accepted_models[-1]
    smaller = model.select_atoms(np.arange(3) > 0)
    assert model.value_added[0] == pytest.approx(model.value - smaller.value)
    candidates = score_candidates(smaller, model.sources[None, :1], replace=False)
    atom = candidates.atoms[0].take(np.array([0]), np.array([0]))
    larger = smaller.replace_atoms([smaller.runs[0].posterior.atoms.concatenate(atom)])
    assert candidates.value_added[0, 0] == pytest.approx(larger.value - smaller.value)


def test_source_cost_is_the_only_penalty(accepted_models):
    simulate_problem(make_gaussian_pulses(3), n_orient=3).fit(source_cost=12)
    model = accepted_models[-1]
    assert model.n_atoms == 3
    assert model.value == pytest.approx(model.log_evidence - 3 * 12)
