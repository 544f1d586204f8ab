"""The fit of a restricted forward, with nuisance sources for the rest of the brain."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver import Fit, Move
from mne_smoothsbl.solver._fit import ComponentFit
from mne_smoothsbl.solver._objective import SourcePrior
from mne_smoothsbl.solver._settings import Settings

FitT = TypeVar("FitT", Fit, ComponentFit)

# Where an outside source fits as well as one of the forward, the forward's is chosen.
OUTSIDE_LOG_PRIOR = -1.0
EXCLUDED_LOG_PRIOR = -1e9


def solve_with_outside_sources(
    solve: Callable[[Settings, SourcePrior], Sequence[FitT]],
    settings: Settings,
    prior: SourcePrior,
    n_inside: int,
    n_total: int,
) -> Sequence[FitT]:
    """Return the fits of an extended gain; ``n_sources`` counts only inside sources."""
    log_prior = np.full(n_total, OUTSIDE_LOG_PRIOR)
    log_prior[:n_inside] = 0 if prior.log_prior is None else prior.log_prior
    fits = solve(settings._replace(n_sources=None), replace(prior, log_prior=log_prior))
    outside = fits[0].active[fits[0].active >= n_inside]
    if settings.n_sources in (None, len(fits[0].active) - len(outside)):
        return fits
    # The outside sources keep their positions, and no other one can be added.
    log_prior[np.setdiff1d(np.arange(n_inside, n_total), outside)] = EXCLUDED_LOG_PRIOR
    return solve(
        settings._replace(n_sources=(settings.n_sources or 0) + len(outside)),
        replace(prior, log_prior=log_prior, fixed=np.r_[prior.fixed, outside]),
    )


def append_positions(sources: Sources, positions: Array) -> Sources:
    """Return ``sources`` with a further space of points, for ``make_source_prior``."""
    positions = np.vstack([sources.positions, positions])
    return replace(
        sources,
        space_kinds=(*sources.space_kinds, "discrete"),
        indices=np.arange(len(positions)),
        positions=positions,
    )


def marginalize_outside_sources(fit: Fit, n_inside: int) -> Fit:
    """Return the marginal posterior of the sources with an index below ``n_inside``."""
    operator, count = fit.operator, np.searchsorted(fit.active, n_inside)
    n_orient = operator.directions.shape[1]
    columns = slice(count * n_orient)
    # The reduced data keep all their rows, which separate the outside sources.
    rows = slice(None if count else 0)
    return replace(
        fit,
        active=fit.active[:count],
        gamma=fit.gamma[:count],
        evidence_added=fit.evidence_added[:count],
        history=_hide_outside_moves(fit.history, n_inside),
        operator=replace(
            operator,
            gain=operator.gain[:, columns],
            directions=operator.directions[:count],
            projection=operator.projection[rows],
            unmixing=operator.unmixing[columns, rows],
            mixing=operator.mixing[columns, rows],
            singular=operator.singular[rows],
        ),
        _reduced=fit._reduced[..., rows, :],
        _n_columns=n_inside * n_orient,
    )


def select_inside_sources(fit: ComponentFit, n_inside: int) -> ComponentFit:
    """Return the sources below ``n_inside``; the run keeps the atoms of all."""
    is_inside = fit.active < n_inside
    return fit._replace(
        active=fit.active[is_inside],
        source_axes=fit.source_axes[is_inside],
        evidence_added=fit.evidence_added[is_inside],
        history=_hide_outside_moves(fit.history, n_inside),
    )


def _hide_outside_moves(history: Sequence[Move], n_inside: int) -> tuple[Move, ...]:
    return tuple(
        move if move.source < n_inside else move._replace(kind="update", source=-1)
        for move in history
    )
