"""The objective that every move of the search increases.

    objective = Σ_runs log evidence − Σ_atoms penalty − Σ_pairs penalty − count penalty

The penalties are negative log priors, with the constants of ``_priors``. A given
``source_cost`` replaces all of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._utils.linalg import normalize_rows
from .._utils.typing import Array
from . import _priors
from ._components import Components, Noise
from ._posterior import Atoms, Posterior
from ._settings import Settings

CONSTRAINT_PENALTY = 1e5  # for each source more or fewer than n_sources


@dataclass(frozen=True, eq=False)
class SourcePrior:
    """What is known about the sources' locations before the data."""

    log_prior: Array | None = None  # (n_sources,): relative to a uniform prior
    fixed: Array = field(default_factory=lambda: np.arange(0))  # always in the model
    positions: Array | None = None  # (n_sources, 3) in meters; x = 0 is the midline
    is_symmetric: bool = False  # only mirrored pairs and midline sources are allowed
    # Each source's position, and the index of its cortical surface or -1.
    surfaces: tuple[Array, Array] | None = None


class Run(NamedTuple):
    """One run's data, noise and posterior. Runs share their atoms' sources."""

    components: Components
    noise: Noise
    posterior: Posterior

    def replace_atoms(self, atoms: Atoms) -> "Run":
        """Return the run with other atoms."""
        return self._replace(posterior=Posterior(self.posterior.whitened, atoms))


def make_run(components: Components, noise: Noise, atoms: Atoms) -> Run:
    """Return a run with the posterior of ``atoms`` under ``noise``."""
    return Run(components, noise, Posterior(components.whiten(noise), atoms))


class Objective:
    """The penalties of one fit."""

    def __init__(
        self, components: Sequence[Components], settings: Settings, prior: SourcePrior
    ) -> None:
        self.prior, self.n_sources = prior, settings.n_sources
        self.n_runs = len(components)
        self.response_energy = float(np.mean([c.response_energy for c in components]))
        self.has_priors = settings.source_cost is None and not settings.is_paper_model
        # Whether single sources are added and removed by their priors alone.
        self.is_count_learned = self.has_priors and not (
            self.n_sources or prior.is_symmetric
        )
        self.atom_cost, self.response_log_odds = settings.source_cost or 0.0, 0.0
        if settings.source_cost is None:
            self.atom_cost = _priors.compute_location_penalty(
                components[0].gain.n_distinct
            )
            self.atom_cost += _priors.RUN_PENALTY * (self.n_runs - 1)
            log_odds = max(item.response_log_odds for item in components)
            if settings.is_paper_model:
                self.atom_cost, log_odds = self.atom_cost + 4, _priors.RESPONSE_LOG_ODDS
            # The fixed sources may be the whole of a detected response.
            self.response_log_odds = min(log_odds, 0) if len(prior.fixed) else log_odds
        # A second direction at a source has no penalty for a new position.
        self.position_cost = _priors.ROTATION_LOG_ODDS * (
            self.has_priors and not self.n_sources
        )
        self.atom_cost -= self.position_cost

    def compute_atom_penalty(self, run_atoms: Sequence[Atoms]) -> Array:
        """Return the penalty of each atom by itself, given the atoms of every run."""
        sources = run_atoms[0].sources
        penalty = np.full(sources.shape, self.atom_cost)
        if self.prior.log_prior is not None:
            penalty = np.maximum(penalty - self.prior.log_prior[sources], 0)
        if not self.has_priors:
            return penalty
        total_norm, energy = np.zeros((2, *sources.shape))
        for atoms in run_atoms:
            axis, gram = atoms.axes[..., 0, :], atoms.columns @ atoms.columns.mT
            norm = np.einsum("...o,...op,...p->...", axis, gram, axis) + 1e-30
            total_norm, energy = total_norm + norm, energy + atoms.gamma * norm
            if axis.shape[-1] > 1:  # each run has its own orientation
                penalty += _priors.compute_orientation_penalty(
                    gram, axis, norm, atoms.gamma
                )
        # The runs are pooled, since a source may be inactive in some of them.
        moment_penalty = _priors.compute_moment_penalty(
            total_norm / self.n_runs, energy / total_norm, self.response_energy
        )
        if self.n_runs > 1:  # model error recurs in each run, and so does its penalty
            moment_penalty += (self.n_runs - 1) * _priors.compute_moment_penalty(
                np.ones(1), energy / self.n_runs, self.response_energy
            )
        if len(self.prior.fixed):
            moment_penalty[np.isin(sources, self.prior.fixed)] = 0
        return penalty + moment_penalty

    def compute_pair_penalty(self, atoms: Atoms, active: Atoms) -> Array:
        """Return one run's share of the penalty of each atom with each active one."""
        if not self.has_priors:
            return np.zeros((*atoms.sources.shape, len(active.sources)))
        first, second = (
            normalize_rows((item.axes @ item.columns)[..., 0, :])
            for item in (atoms, active)
        )
        penalty = -_priors.COHERENCE_EXPONENT * np.log(1.01 - (first @ second.T) ** 2)
        if (positions := self.prior.positions) is not None:
            first, second = (
                positions[atoms.sources][..., None, :],
                positions[active.sources],
            )
            asymmetry = np.sum((first * [-1, 1, 1] - second) ** 2, axis=-1)
            is_lateral = np.abs(first - second)[..., 0] > 2 * _priors.MIRROR_STD
            similarity = np.exp(-asymmetry / (2 * _priors.MIRROR_STD**2))
            similarity *= is_lateral
            # A source has one mirror image, and in a model the choice is mutual.
            is_pair = similarity == similarity.max(axis=-1, keepdims=True, initial=0)
            if atoms is active:
                is_pair = is_pair & is_pair.T
            penalty -= _priors.MIRROR_LOG_ODDS / self.n_runs * similarity * is_pair
        return penalty

    def compute_count_penalty(self, count: Array | int) -> Array:
        """Return the penalty of having ``count`` distinct sources."""
        if self.n_sources:
            return CONSTRAINT_PENALTY * np.abs(np.subtract(count, self.n_sources))
        has_response = np.greater(count, len(self.prior.fixed))
        return self.position_cost * count - self.response_log_odds * has_response


class Model:
    """The active sources of every run, and the value of the objective."""

    def __init__(self, objective: Objective, runs: Sequence[Run]) -> None:
        self.objective, self.runs = objective, tuple(runs)
        self.sources = runs[0].posterior.atoms.sources
        self.n_atoms, self.n_sources = (
            len(self.sources),
            len(set(self.sources.tolist())),
        )
        self.log_evidence = sum(run.posterior.log_evidence for run in runs)
        run_atoms = [run.posterior.atoms for run in runs]
        self._atom_penalty = objective.compute_atom_penalty(run_atoms)
        self._pair_penalty = np.zeros(self.n_atoms)
        for atoms in run_atoms:
            pairs = objective.compute_pair_penalty(atoms, atoms)
            self._pair_penalty += pairs.sum(axis=1) - pairs.diagonal()
        penalty = self._atom_penalty.sum() + self._pair_penalty.sum() / 2
        penalty += objective.compute_count_penalty(self.n_sources)
        self.value = float(self.log_evidence - penalty)

    @cached_property
    def is_sole_atom(self) -> Array:
        """Whether each atom is the only one of its source."""
        return np.sum(self.sources[:, None] == self.sources, axis=1) == 1

    @cached_property
    def value_added(self) -> Array:
        """The decrease of the objective if each atom is removed."""
        evidence = sum(run.posterior.evidence_added for run in self.runs)
        counts = self.objective.compute_count_penalty
        count_penalty = counts(self.n_sources) - counts(
            self.n_sources - self.is_sole_atom
        )
        return evidence - self._atom_penalty - self._pair_penalty - count_penalty

    def replace_atoms(self, atoms: Sequence[Atoms]) -> "Model":
        """Return the model with other atoms in each run."""
        runs = zip(self.runs, atoms, strict=True)
        return Model(self.objective, [run.replace_atoms(item) for run, item in runs])

    def select_atoms(self, mask: Array) -> "Model":
        """Return the model with only the atoms in ``mask``."""
        return self.replace_atoms([run.posterior.atoms.take(mask) for run in self.runs])
