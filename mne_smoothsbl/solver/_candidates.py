"""Single sources as candidates for the search's moves, and their scores."""

from typing import NamedTuple

import numpy as np

from .._utils.linalg import compute_trace, normalize_rows
from .._utils.typing import Array
from ._evidence import compute_delta_log_evidence, maximize_gamma, update_gamma
from ._objective import Model
from ._posterior import Atoms, Posterior
from ._priors import add_orientation_prior
from ._screen import compute_relevance

MAX_TABLE_SIZE = 2**20  # entries of the largest array while candidates are scored


class Candidates(NamedTuple):
    """Scored candidates, of shape (n_variants, n_candidates)."""

    atoms: list[Atoms]  # for each run
    value_added: Array  # to the objective of the variant


def find_candidates(model: Model, count: int, *, replace: bool) -> Array:
    """Return the ``count`` inactive sources that the screen ranks highest."""
    scores = sum(
        components.screen.score(components.gain.planes, posterior, replace=replace)
        for components, _, posterior in model.runs
    )
    assert isinstance(scores, np.ndarray)
    if (log_prior := model.objective.prior.log_prior) is not None:
        scores = scores + log_prior
    scores[:, model.sources] = -np.inf
    n_sources = scores.shape[1]
    start = max(n_sources - count, model.n_sources)
    return np.argpartition(scores, min(start, n_sources - 1), axis=1)[:, start:]


def score_candidates(model: Model, sources: Array, *, replace: bool) -> Candidates:
    """Score ``sources`` as additions or, with ``replace``, row j in place of atom j."""
    objective, is_other = model.objective, np.ones((1, 1, model.n_atoms), bool)
    count = np.full((1, 1), model.n_sources)
    if replace:
        is_other = ~np.eye(model.n_atoms, dtype=bool)[:, None]
        count = count - model.is_sole_atom[:, None]
    is_new = ~np.any((sources[..., None] == model.sources) & is_other, axis=-1)
    value = objective.compute_count_penalty(count).astype(float)
    value = value - objective.compute_count_penalty(count + is_new)
    all_atoms, evidence = [], np.zeros(sources.shape)
    for components, _, posterior in model.runs:
        n_blocks, n_columns, n_rows = components.data.shape
        size = max(n_blocks * max(n_columns, posterior.left.shape[2]), n_rows)
        size *= sources.size * len(components.gain.values) ** 2
        parts = []
        for part in np.array_split(
            sources, min(size // MAX_TABLE_SIZE + 1, sources.shape[1]), axis=1
        ):
            columns = components.gain.get_columns(part)
            factors = posterior.compute_factors(columns, replace=replace)
            if n_columns == 1 and posterior.block_size == 1:
                axes, gamma, added = _score_dipoles(posterior, *factors, replace)
            else:
                axes, gamma, added = _score_blocks(posterior.eigenvalues, *factors)
            parts.append((part, axes, columns, gamma, added))
        *fields, added = (
            np.concatenate(item, axis=1) for item in zip(*parts, strict=True)
        )
        all_atoms.append(atoms := Atoms(*fields))
        evidence += added
        value -= np.vecdot(
            objective.compute_pair_penalty(atoms, posterior.atoms), is_other
        )
    value -= objective.compute_atom_penalty(all_atoms)
    return Candidates(all_atoms, np.where(evidence > 0, value + evidence, -np.inf))


def _score_blocks(
    eigenvalues: Array, sparsity: Array, quality: Array
) -> tuple[Array, Array, Array]:
    """Return axes, γ and equation 33 of sources whose columns share one γ."""
    *shape, n_orient, _ = quality.shape
    if n_orient > 1:
        sparsity, vectors = np.linalg.eigh(np.moveaxis(sparsity, -1, -3))
        quality = np.einsum("...lop,...ol->...lp", vectors, quality)
    eigenvalues = eigenvalues.repeat(n_orient)
    gamma, evidence = maximize_gamma(
        eigenvalues * np.abs(sparsity.reshape(*shape, -1)),
        eigenvalues * quality.reshape(*shape, -1) ** 2,
    )
    return (
        np.broadcast_to(np.eye(n_orient), (*shape, n_orient, n_orient)),
        gamma,
        evidence,
    )


def _score_dipoles(
    posterior: Posterior, sparsity: Array, quality: Array, replace: bool
) -> tuple[Array, Array, Array]:
    """Return axes, γ and equation 33 of dipoles, alternating time course and axis."""
    eigenvalues, n_orient = posterior.eigenvalues, quality.shape[-2]
    variance, weights = compute_relevance(posterior)
    if replace:
        weights = posterior.determined_fraction.T[:, None] + 1e-9
    axis = np.ones((*quality.shape[:-2], 1))
    if n_orient > 1:
        axis = _find_initial_axis(sparsity, quality, weights * variance)
    if replace:  # the first candidate is the atom itself
        axis[:, 0] = posterior.atoms.axes[:, 0]

    def project(axis: Array) -> tuple[Array, Array]:
        along = np.abs(np.einsum("...o,...opl,...p->...l", axis, sparsity, axis))
        return along + 1e-30, (axis[..., None, :] @ quality)[..., 0, :]

    def refine(gamma: Array, along: Array, projection: Array) -> Array:
        for _ in range(2):
            gamma = update_gamma(
                gamma, eigenvalues * along, eigenvalues * projection**2
            )
        return gamma

    along, projection = project(axis)
    excess = np.maximum(np.vecdot(weights, projection**2 / along - 1), 0.1)
    gamma = refine(excess / np.vecdot(weights * eigenvalues, along), along, projection)
    if n_orient > 1:
        variance = gamma[..., None] * eigenvalues
        variance /= 1 + variance * along
        time_course = variance * projection
        precision = np.vecdot(sparsity, (time_course**2 + variance)[..., None, None, :])
        rhs = quality @ time_course[..., None]
        axis = normalize_rows(
            np.linalg.solve(
                add_orientation_prior(precision, posterior.whitened.error_scale), rhs
            )[..., 0]
        )
        along, projection = project(axis)
        gamma = refine(gamma, along, projection)
    evidence = compute_delta_log_evidence(
        gamma, eigenvalues * along, eigenvalues * projection**2
    )
    return axis[..., None, :], gamma, evidence


def _find_initial_axis(sparsity: Array, quality: Array, weights: Array) -> Array:
    """Return nearly the direction that explains most of the weighted residual."""
    precision = np.vecdot(sparsity, weights[..., None, None, :])
    precision += (1e-2 * np.abs(compute_trace(precision)) + 1e-30) * np.eye(
        quality.shape[-2]
    )
    power = np.linalg.solve(precision, (quality * weights[..., None, :]) @ quality.mT)
    power = np.linalg.matrix_power(power / (compute_trace(power) + 1e-300), 4)
    best = np.einsum("...oo->...o", power).argmax(-1)[..., None, None]
    return normalize_rows(np.take_along_axis(power, best, -1)[..., 0])
