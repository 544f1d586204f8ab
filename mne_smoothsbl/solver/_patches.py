"""Reduction of the search's points to one for each patch of cortex.

The search has only points, so it models the multipoles of a patch by further dipoles
around the first, all with one time course. While it runs, they keep distant sources
from fitting those multipoles. Afterward they are dropped, and the extent is estimated.
"""

import numpy as np

from .._utils.linalg import normalize_rows
from .._utils.typing import Array
from ._objective import Model

MAX_SEPARATION = 0.036  # meters: the diameter of a flat patch of 10 cm²
# A point with less than this fraction of the other's energy may be farther away.
WEAK_ENERGY_FRACTION, MAX_WEAK_SEPARATION = 0.25, 0.05
MIN_CORRELATION = 0.9  # of the time courses, corrected for the weaker one's noise


def find_redundant_atoms(model: Model) -> Array:
    """Mark the atoms that belong to the patch of a source with more energy."""
    is_redundant = np.zeros(model.n_atoms, bool)
    objective, prior = model.objective, model.objective.prior
    if not objective.is_count_learned or prior.surfaces is None or model.n_sources < 2:
        return is_redundant
    positions, labels = (values[model.sources] for values in prior.surfaces)
    distances = np.linalg.norm(positions[:, None] - positions, axis=2)
    is_linked = (distances > 0) & (distances < MAX_WEAK_SEPARATION)
    is_linked &= (labels[:, None] == labels) & (labels >= 0)
    is_linked &= ~np.isin(model.sources, prior.fixed)
    if not is_linked.any():
        return is_redundant
    correlation, energy = np.zeros(distances.shape), np.zeros(model.n_atoms)
    for run in model.runs:
        posterior = run.posterior
        mean, columns = posterior.mean.T, posterior.gain_columns
        power, determined = np.vecdot(mean, mean), posterior.determined_fraction
        noise = posterior.eigenvalues @ (determined * (1 - determined))
        signal = np.maximum(power - posterior.atoms.gamma * noise, power / 2)
        correlation += np.abs(normalize_rows(mean) @ mean.T) / np.sqrt(signal + 1e-300)
        energy += power * np.vecdot(columns, columns)
    is_linked &= correlation > MIN_CORRELATION * len(model.runs)
    fraction = np.where(distances < MAX_SEPARATION, 1, WEAK_ENERGY_FRACTION)
    is_linked &= fraction * energy[:, None] > energy
    for atom in np.argsort(-energy):
        if not is_redundant[atom]:
            is_redundant |= is_linked[atom]
    return is_redundant
