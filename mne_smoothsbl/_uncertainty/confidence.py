"""The 95% confidence limits of dipoles, on the axes of ``mne.fit_dipole``."""

from collections.abc import Iterator, Sequence

import numpy as np

from mne_smoothsbl._forward.interpolation import POSITION_PRIOR_STD
from mne_smoothsbl._inverse.evoked_solution import EvokedSolution
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._uncertainty.location import compute_linearized_posterior
from mne_smoothsbl._uncertainty.posterior_std import (
    compute_moment_error_sqrt,
    compute_std_along,
)
from mne_smoothsbl._utils.typing import Array

HEAD_ORIGIN = (0.0, 0.0, 0.04)  # meters; MNE's default center of a sphere model
NORMAL_QUANTILE = 1.96
CHI_SQUARE_QUANTILE = 7.81  # with three degrees of freedom


def iter_confidence_limits(
    solutions: Sequence[EvokedSolution],
    inverse: SmoothSBLInverse,
    refined: SmoothSBLInverse | None,
    smooth: bool,
) -> Iterator[list[dict[str, Array]]]:
    """Yield, for each solution, the ``mne.Dipole.conf`` of each source.

    The limits are centered on the dipoles of ``refined``, or if None of ``inverse``.
    """
    if not inverse.n_sources:
        yield from ([] for _ in solutions)
        return
    positions = (refined or inverse).positions
    orientations = (refined or inverse).orientations
    # Rows: longitudinal, depth (radial, orthogonal to the moment) and transverse.
    axes = np.stack([orientations, positions - HEAD_ORIGIN], axis=2)
    axes = np.linalg.qr(axes, mode="complete")[0].mT
    posterior = compute_linearized_posterior(inverse)
    mean, covariance = posterior.compute_translation_moments()
    bias = POSITION_PRIOR_STD * mean + inverse.positions - positions
    second_moment = POSITION_PRIOR_STD**2 * covariance + bias[..., None] * bias[:, None]
    limits = NORMAL_QUANTILE * np.sqrt(np.vecdot(axes @ second_moment, axes))
    volumes = 4 / 3 * np.pi * np.linalg.det(CHI_SQUARE_QUANTILE * second_moment) ** 0.5
    fit_error_sqrt = compute_moment_error_sqrt(inverse, centered=refined is not None)
    for solution in solutions:
        moment_limits = NORMAL_QUANTILE * compute_std_along(
            axes[:, [0, 2], :, None], solution, inverse, fit_error_sqrt, smooth
        )
        ones = np.ones(len(solution.evoked.times))
        yield [
            dict(
                vol=volume * ones,
                depth=depth * ones,
                long=long * ones,
                trans=trans * ones,
                qlong=qlong,
                qtrans=qtrans,
            )
            for volume, (long, depth, trans), (qlong, qtrans) in zip(
                volumes, limits, moment_limits, strict=True
            )
        ]
