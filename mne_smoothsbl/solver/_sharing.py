"""The orientations and the shrinkage that the operators of several runs share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._utils.linalg import normalize_rows
from .._utils.typing import Array
from ._objective import Model
from ._stationary import StationaryModel

# Lower bound on a fixed source's prior SNR: it keeps 95% of its amplitude, where the
# maximum-evidence γ of an inactive source would make its time course zero.
MIN_FIXED_SNR = 20.0


def share_orientations(model: Model, frames: Sequence[Array]) -> Model:
    """Return the model with each source's evidence-weighted principal axes of all runs.

    ``frames`` maps each run's coefficients to common axes: (n_sources, 3, n_orient).
    """
    _, block_size, n_orient = model.runs[0].posterior.atoms.axes.shape
    if block_size == n_orient or not model.n_atoms:
        return model
    frames = [item[model.sources] for item in frames]
    is_same_source = model.sources[:, None] == model.sources
    scatters = []
    for run, frame in zip(model.runs, frames, strict=True):
        moments = normalize_rows(run.posterior.atoms.axes @ frame.mT)
        evidence = np.maximum(run.posterior.evidence_added, 1e-6)[:, None, None]
        scatters.append(
            np.tensordot(is_same_source, evidence * moments.mT * moments, 1)
        )
    common = np.sum(scatters, axis=0)
    # The j-th atom of a rotating source gets the source's j-th principal axis.
    ranks = np.tril(is_same_source, -1).sum(axis=1) % n_orient
    vectors, run_atoms = np.linalg.eigh(common)[1], []
    moments = vectors[np.arange(model.n_atoms), :, -1 - ranks][:, None]
    for run, frame in zip(model.runs, frames, strict=True):
        axes = normalize_rows(moments @ np.linalg.pinv(frame).mT)
        run_atoms.append(run.posterior.atoms._replace(axes=axes))
    return model.replace_atoms(run_atoms)


def equalize_shrinkage(
    models: Sequence[StationaryModel], fixed: Array
) -> list[StationaryModel]:
    """Rescale γ so that each atom has the same prior SNR in all runs: their mean.

    The filter passes SNR / (1 + SNR) of an amplitude. With its own γ, a run in which
    a source is weaker would be shrunk more, which would exaggerate the difference.
    """
    unit_snrs = [_compute_unit_snr(model) for model in models]
    snr = np.mean(np.multiply(unit_snrs, [m.atoms.gamma for m in models]), axis=0)
    snr = np.maximum(snr, MIN_FIXED_SNR * np.isin(models[0].atoms.sources, fixed))
    return [
        _replace_gamma(model, snr / np.where(unit_snr > 0, unit_snr, np.inf))
        for model, unit_snr in zip(models, unit_snrs, strict=True)
    ]


def _compute_unit_snr(model: StationaryModel) -> Array:
    """Return each atom's prior SNR at γ = 1, in the best temporal component."""
    operator = model.operator
    power = np.sum((operator.projection @ operator.gain @ model.axes) ** 2, axis=0)
    eigenvalue = operator.get_basis(len(operator.noise)).eigenvalues.max()
    return eigenvalue * power.reshape(len(model.atoms.gamma), -1).mean(axis=1)


def _replace_gamma(model: StationaryModel, gamma: Array) -> StationaryModel:
    """Return the model with another γ for each atom."""
    operator = model.operator
    scaled_axes = model.axes * np.sqrt(gamma).repeat(model.atoms.axes.shape[1])
    left, singular, right = np.linalg.svd(
        operator.projection @ operator.gain @ scaled_axes
    )
    operator = replace(
        operator,
        projection=left.T @ operator.projection,
        unmixing=operator.unmixing @ left,
        mixing=scaled_axes @ right.T,
        singular=singular,
    )
    source_indices = np.unique(model.atoms.sources, return_inverse=True)[1]
    return model._replace(
        operator=operator,
        gamma=np.bincount(source_indices, gamma),
        atoms=model.atoms._replace(gamma=gamma),
    )
