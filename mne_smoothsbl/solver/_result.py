"""The result of the solver, and the record of its search."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.fft import idct

from .._utils.typing import Array
from ._filter import SourceFilter
from ._sensitivity import Sensitivity
from ._warm_start import WarmStart


class Move(NamedTuple):
    """One change of the model, and the log evidence after it.

    Attributes
    ----------
    kind : str
        "start", "add", "update", "relocate", "remove" or "finish".
    source : int
        The index of the source, or −1 for the whole model.
    log_evidence : float
        Under the noise parameters at that time. Changes that were accepted together
        have the same value.
    """

    kind: str
    source: int
    log_evidence: float


class History:
    """Describes successive models by their differences."""

    def __init__(self, progress: Callable[[Move], None] | None) -> None:
        self.progress = progress
        self.moves: list[Move] = []
        self._sources: set[int] = set()

    def append(self, kind: str, source: int, log_evidence: float) -> None:
        """Record one move."""
        self.moves.append(Move(kind, int(source), float(log_evidence)))
        if self.progress:
            self.progress(self.moves[-1])

    def append_model(self, sources: Iterable[int], log_evidence: float) -> None:
        """Record the moves from the previous model to one with ``sources``."""
        previous, self._sources = self._sources, set(sources)
        entered, left = (
            sorted(self._sources - previous),
            sorted(previous - self._sources),
        )
        if not self.moves or not (entered or left):
            self.append("update" if self.moves else "start", -1, log_evidence)
        for index, source in enumerate(entered):
            self.append(
                "relocate" if index < len(left) else "add", source, log_evidence
            )
        for source in left[len(entered) :]:
            self.append("remove", source, log_evidence)


@dataclass(frozen=True, eq=False)
class Fit:
    """What :func:`smooth_sbl` found.

    Attributes
    ----------
    active : array of int, shape (n_active,)
        The sources, sorted.
    gamma : array, shape (n_active,)
        The γ of each, for ``prior``. Where the prior is learned, so are the sources'
        directions, and γ is the variance summed over them.
    noise_var : float | array, shape (n_band,)
        1 / β if it was given, else the variance of each DCT component in the band.
    log_evidence : float
        log N(vec Y | 0, C) of equation 15. Unless P and β are both given, it is over
        the band and the gain's principal subspace.
    evidence_added : array, shape (n_active,)
        The log evidence that each source adds to the others.
    envelope : array, shape (n_times,)
        The sources' smoothed power over time, with mean 1; ones for a given P.
    trusted : array of bool, shape (n_band,)
        False for DCT components that a baseline correction or a filter has distorted.
    history : tuple of Move
        The moves, and the evidence after each.
    converged : bool
        False if the search stopped at a limit.
    operator : SourceFilter
        The fitted model, as a linear operator on new data.
    """

    active: Array
    gamma: Array
    noise_var: float | Array
    log_evidence: float
    evidence_added: Array
    envelope: Array = field(repr=False)
    trusted: Array = field(repr=False)
    history: tuple[Move, ...] = field(repr=False)
    converged: bool
    operator: SourceFilter = field(repr=False)
    _reduced: Array = field(repr=False)
    _n_columns: int = field(repr=False)
    _sensitivity: Sensitivity | None = field(default=None, repr=False)
    _warm_start: WarmStart | None = field(default=None, repr=False)

    @cached_property
    def prior(self) -> Array:
        """P, of shape (n_times, n_times). A learned one has a mean diagonal of 1."""
        return self.operator.prior.matrix(self._reduced.shape[-1])

    @cached_property
    def coef(self) -> Array:
        """The posterior mean W, of shape ([n_conditions,] n_columns, n_times)."""
        *conditions, _, n_times = self._reduced.shape
        n_orient = self.operator.directions.shape[1]
        rows = (self.active[:, None] * n_orient + np.arange(n_orient)).ravel()
        coef = np.zeros((*conditions, self._n_columns, n_times))
        coef[..., rows, :] = self.operator.smooth(self._reduced)
        return coef

    def covariance(self) -> Array:
        """Return the posterior covariance of the active rows of W.

        Returns
        -------
        covariance : array, shape (n_times * n_rows, n_times * n_rows)
            Stacked time by time, as the paper's vec. Conditions share it.
        """
        n_times = self._reduced.shape[-1]
        basis = self.operator.get_basis(n_times)
        vectors = idct(
            basis.synthesize(np.eye(len(basis.std))), n=n_times, norm="ortho"
        )
        mixing, singular = self.operator.mixing, self.operator.singular
        variance = basis.eigenvalues / (1 + np.outer(singular**2, basis.eigenvalues))
        blocks = np.einsum("aj,jl,bj->lab", mixing, variance, mixing, optimize=True)
        full = np.einsum("ls,lab,lt->satb", vectors, blocks, vectors, optimize=True)
        return full.reshape(n_times * len(mixing), n_times * len(mixing))
