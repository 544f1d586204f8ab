"""Mirrored pairs as candidates, which a search of single sources would miss.

The best single dipole for the field of a synchronous pair is near the midline.
"""

import numpy as np
from scipy.spatial import KDTree

from .._utils.typing import Array
from ._objective import Model
from ._priors import MIRROR_STD
from ._screen import Screen

N_MIRRORED_SOURCES = 1500  # sampled from both sides, if the pairs need not be exact


class MirrorScanner:
    """Finds the best mirrored pair; a midline source is paired with itself."""

    def __init__(self, model: Model) -> None:
        prior = model.objective.prior
        assert prior.positions is not None
        step = (
            1 if prior.is_symmetric else len(prior.positions) // N_MIRRORED_SOURCES + 1
        )
        sources = np.arange(0, len(prior.positions), step)
        positions = prior.positions[sources]
        is_midline = np.abs(positions[:, 0]) < MIRROR_STD / 2
        is_right = (positions[:, 0] > 0) & ~is_midline
        distances, mirrors = KDTree(positions).query(positions[is_right] * [-1, 1, 1])
        self.pairs = np.array([sources[is_right], sources[mirrors]])[
            :, distances < MIRROR_STD
        ]
        if prior.is_symmetric:
            self.pairs = np.hstack([self.pairs, np.tile(sources[is_midline], (2, 1))])
        if prior.is_symmetric and not self.pairs.size:
            raise ValueError(
                "symmetric is True, but forward has no mirrored or midline sources. "
                'Use a source space with both hemispheres, or symmetric="auto".'
            )
        self.planes = [
            np.concatenate(
                [run.components.gain.planes[..., side] for side in self.pairs]
            )
            for run in model.runs
        ]
        self.screens = [Screen() for _ in model.runs]

    def find_best_pairs(self, model: Model, count: int) -> Array:
        """Return up to ``count`` pairs of inactive sources, the best first: (n, 2)."""
        scores = np.zeros(self.pairs.shape[1])
        if not len(scores):
            return self.pairs.T
        for screen, planes, run in zip(
            self.screens, self.planes, model.runs, strict=True
        ):
            scores += screen.score(planes, run.posterior, replace=False)[0]
        if (log_prior := model.objective.prior.log_prior) is not None:
            scores += log_prior[self.pairs].mean(axis=0)
        order = np.argsort(-scores)
        is_active = np.isin(self.pairs, model.sources).sum(axis=0) > 0
        return self.pairs.T[order[~is_active[order]][:count]]
