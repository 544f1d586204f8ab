"""The greedy search. Each move that it yields increases the objective.

Equation numbers are those of Luessi et al. (2013).
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from .._utils.typing import Array
from ._candidates import find_candidates, score_candidates
from ._components import Noise
from ._hyperparameters import update_hyperparameters
from ._objective import Model, make_run
from ._pairs import MirrorScanner
from ._priors import MIRROR_STD
from ._settings import MAX_ACTIVE_SOURCES, Settings

N_ADDITIONS, N_REPLACEMENTS = 32, 12  # candidates that are scored in full
MAX_ROUNDS = 2000  # of relocation
MAX_DEFICIT = 4.0  # nats by which a sequence of additions may fall below the best model
COARSE_TOL, FINE_TOL, EXACT_TOL = 5.0, 0.3, 1e-7  # nats


class Search:
    """Maximizes the objective over the sources and the hyperparameters."""

    def __init__(self, empty: Model, settings: Settings) -> None:
        self.model, self.prior = empty, empty.objective.prior
        self.is_paper_model = settings.is_paper_model
        # The paper's algorithm stops only if no source at all exceeds its cost.
        self.is_exhaustive = self.is_paper_model and settings.source_cost is not None
        self.max_atoms = MAX_ACTIVE_SOURCES
        if settings.noise_precision is None and not settings.n_sources:
            # The other dimensions are needed to learn the noise.
            n_rows = min(run.components.data.shape[2] for run in empty.runs)
            self.max_atoms = min(self.max_atoms, n_rows // 2 + len(self.prior.fixed))
        self.tol, self.learns_error, self.converged = COARSE_TOL, False, True

    def iter_moves(self, white_levels: list[Array] | None = None) -> Iterator[Model]:
        """Build the model, and yield it after each move."""
        # 1. Start with the fixed sources, and learn the noise.
        for source in self.prior.fixed:
            self.model = self._add_sources(self.model, np.array([source]))
        self.model = self._update(self.model)
        yield self.model
        # 2. Add sources (equation 33), with the forward model's error at its largest.
        yield from self._add_while_improving()
        # 3. Many equal sources resemble colored noise until most are in the model.
        if white_levels is not None:
            yield from self._accept(self._fit_in_white_noise(white_levels))
        # 4. A source on the midline, or none, may approximate a mirrored pair.
        if self.prior.positions is not None and not self.prior.is_symmetric:
            yield from self._accept(self._split_midline_source())
        # 5. Learn the forward model's error, and add what it had masked.
        self.learns_error = True
        if self.model.n_atoms and not self.is_paper_model:
            yield from self._accept(self._update(self.model))
            yield from self._add_while_improving()

    def iter_local_moves(self) -> Iterator[Model]:
        """Refine the model, and yield it after each move."""
        # 6. Relocate and remove sources until no move increases the objective.
        self.learns_error = True
        self.tol = EXACT_TOL if self.is_paper_model else FINE_TOL
        while True:
            yield from self._accept(self._relocate(self.model))
            yield from self._remove_while_improving()
            previous = self.model
            if self.is_exhaustive and self.converged:
                yield from self._add_while_improving(exhaustive=True)
            if self.model is previous:
                break
        self.converged &= not 0 < self.max_atoms <= self.model.n_atoms

    def _accept(self, proposal: Model) -> Iterator[Model]:
        """Make ``proposal`` the model if it increases the objective."""
        if proposal.value > self.model.value + _get_resolution(self.model):
            self.model = proposal
            yield proposal

    def _update(self, model: Model) -> Model:
        return update_hyperparameters(model, self.tol, learn_error=self.learns_error)

    def _add_while_improving(self, *, exhaustive: bool = False) -> Iterator[Model]:
        """Add sources; several that improve the model only together are one move."""
        trial, supports = self.model, set()
        deficit = MAX_DEFICIT * (not self.is_exhaustive)
        floor = trial.value
        # The odds against a response are offset only by all sources together.
        if trial.n_sources == len(self.prior.fixed):
            floor += min(trial.objective.response_log_odds, 0) - deficit
        while trial.n_atoms < self.max_atoms:
            larger = self._add_best(trial, exhaustive)
            # Relocation and the updates increase the objective by a limited amount.
            if larger is trial or larger.value < floor - deficit:
                return
            trial = self._relocate(larger)
            yield from self._accept(trial)
            support = tuple(sorted(trial.sources))
            if trial.value < floor or support in supports:
                return
            supports.add(support)
            # Two weak sources may improve the model where either alone does not.
            floor = max(floor, trial.value - deficit * (trial.n_atoms < 2))

    def _add_best(self, model: Model, exhaustive: bool) -> Model:
        """Return the model with its best addition, or itself if there is none."""
        if self.prior.is_symmetric:
            return self._add_best_pair(model)
        gain = model.runs[0].components.gain
        count = (
            gain.values.shape[2]
            if exhaustive
            else N_ADDITIONS * (1 + 5 * self.is_paper_model)
        )
        sources = find_candidates(model, count, replace=False)[0]
        if model.runs[0].posterior.block_size < len(gain.values):  # a source may rotate
            sources = np.concatenate([sources, np.unique(model.sources)])
        return self._add_sources(model, sources, force=False) if len(sources) else model

    def _add_sources(
        self, model: Model, sources: Array, *, force: bool = True
    ) -> Model:
        """Add the best of ``sources``, if it has evidence or ``force`` is set."""
        candidates = score_candidates(model, sources[None], replace=False)
        best = candidates.value_added[0].argmax(keepdims=True)
        if not (force or np.isfinite(candidates.value_added[0, best])):
            return model
        pairs = zip(model.runs, candidates.atoms, strict=True)
        return model.replace_atoms(
            [
                run.posterior.atoms.concatenate(atoms.take(0 * best, best))
                for run, atoms in pairs
            ]
        )

    @cached_property
    def _mirror_scanner(self) -> MirrorScanner:
        return MirrorScanner(self.model)

    def _add_best_pair(self, model: Model) -> Model:
        proposals = []
        for pair in self._mirror_scanner.find_best_pairs(
            model, 1 + 5 * self.prior.is_symmetric
        ):
            proposal = model
            for source in np.unique(pair):
                proposal = self._add_sources(proposal, source[None])
            proposals.append(self._update(proposal))
        return max(proposals, key=lambda proposal: proposal.value, default=model)

    def _split_midline_source(self) -> Model:
        model = self.model
        assert self.prior.positions is not None
        is_central = np.abs(self.prior.positions[model.sources, 0]) < 2 * MIRROR_STD
        is_central &= ~np.isin(model.sources, self.prior.fixed)
        if (
            model.n_atoms and not is_central.any()
        ) or model.n_atoms + 2 > self.max_atoms:
            return model
        if model.n_atoms:
            strongest = np.where(is_central, model.value_added, -np.inf).argmax()
            model = model.select_atoms(model.sources != model.sources[strongest])
        return self._relocate(self._add_best_pair(model))

    def _fit_in_white_noise(self, white_levels: list[Array]) -> Model:
        """Return the sources that white noise implies, pruned under the objective."""
        original, runs = self.model, []
        for run, levels in zip(original.runs, white_levels, strict=True):
            noise = Noise(np.minimum(levels, run.noise.levels), run.noise.error_scale)
            bounded = replace(run.components, max_noise=noise)
            runs.append(make_run(bounded, noise, run.posterior.atoms))
        self.model = Model(original.objective, runs)
        for _ in self._add_while_improving():
            pass
        if self.model.n_atoms > original.n_atoms:
            pairs = zip(self.model.runs, original.runs, strict=True)
            runs = [run._replace(components=old.components) for run, old in pairs]
            self.model = self._relocate(Model(original.objective, runs))
            for _ in self._remove_while_improving():
                pass
        else:
            self.model = original
        proposal, self.model = self.model, original
        return proposal

    def _relocate(self, model: Model) -> Model:
        """Replace each atom by the best one, which includes the paper's update of γ."""
        if self.prior.is_symmetric:
            return self._relocate_pairs(model)
        if not self.is_paper_model:
            model = self._update(model)
        count = N_REPLACEMENTS
        for _ in range(MAX_ROUNDS):
            if not model.n_atoms:
                return model
            sources = model.sources[:, None]
            if count:
                sources = np.hstack(
                    [sources, find_candidates(model, count, replace=True)]
                )
            moved, increase = self._replace_atoms(model, sources)
            has_moved = not np.array_equal(moved.sources, model.sources)
            if moved is not model:
                moved = self._update(moved)
            if count and (
                increase <= self.tol or not (has_moved or self.is_paper_model)
            ):
                return moved
            # Updates of γ alone converge at less cost without other candidates.
            model, count = moved, N_REPLACEMENTS * (has_moved or increase <= self.tol)
        self.converged = False
        return model

    def _replace_atoms(self, model: Model, sources: Array) -> tuple[Model, float]:
        """Make all improving replacements or, if they interfere, only the best one."""
        candidates, rows = (
            score_candidates(model, sources, replace=True),
            np.arange(model.n_atoms),
        )
        values, is_fixed = (
            candidates.value_added,
            np.isin(model.sources, self.prior.fixed),
        )
        values[is_fixed, 1:] = -np.inf
        best = values.argmax(axis=1)
        increases = values[rows, best] - model.value_added
        threshold = max(min(self.tol, FINE_TOL), _get_resolution(model))
        if increases.max() <= threshold:
            return model, 0.0
        options = [
            run.posterior.atoms.concatenate(atoms.take(rows, best))
            for run, atoms in zip(model.runs, candidates.atoms, strict=True)
        ]
        for mask in (increases > threshold, rows == increases.argmax()):
            indices = rows + model.n_atoms * mask
            moved = model.replace_atoms([atoms.take(indices) for atoms in options])
            is_distinct = moved.n_sources >= model.n_sources
            if mask.sum() == 1 or (
                moved.value - model.value >= increases.max() and is_distinct
            ):
                break
        increase = moved.value - model.value
        return (moved, increase) if increase > 0 else (model, 0.0)

    def _relocate_pairs(self, model: Model) -> Model:
        for source in model.sources:
            mask = ~self._get_group(model, source)
            if not (mask.all() or source in self.prior.fixed):
                moved = self._add_best_pair(model.select_atoms(mask))
                model = moved if moved.value > model.value else model
        return self._update(model)

    def _get_group(self, model: Model, source: int) -> Array:
        """Mark the atoms of ``source`` and of its mirror image, unless fixed."""
        pairs = self._mirror_scanner.pairs
        is_active = np.isin(pairs, model.sources).all(axis=0) & (pairs == source).any(
            axis=0
        )
        return np.isin(
            model.sources, np.setdiff1d(pairs[:, is_active], self.prior.fixed)
        )

    def _remove_while_improving(self) -> Iterator[Model]:
        """Remove the weakest atom and refit, while the objective increases."""
        while self.model.n_atoms > len(self.prior.fixed):
            model = self.model
            is_fixed = np.isin(model.sources, self.prior.fixed) & model.is_sole_atom
            values = np.where(is_fixed, np.inf, model.value_added)
            weakest = values.argmin()
            # The other atoms can explain only a small part of an atom's evidence.
            if (
                values[weakest]
                > 2 * MAX_DEFICIT * (not self.is_paper_model) + EXACT_TOL
            ):
                return
            removed = np.arange(model.n_atoms) == weakest
            if self.prior.is_symmetric:
                removed = self._get_group(model, model.sources[weakest])
            smaller = self._update(model.select_atoms(~removed))
            if 0 < model.value - smaller.value < MAX_DEFICIT:
                smaller = self._relocate(smaller)
            if smaller.value < model.value - EXACT_TOL or not removed.any():
                return
            self.model = smaller
            yield smaller


def _get_resolution(model: Model) -> float:
    """Return the smallest change of the objective that is not rounding error."""
    return max(EXACT_TOL / 10, 1e-13 * abs(model.value))
