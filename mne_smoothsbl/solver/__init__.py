"""Smooth sparse Bayesian learning on plain arrays."""

from ._arrays import smooth_sbl
from ._filter import SourceFilter
from ._result import Fit, Move

__all__ = ["Fit", "Move", "SourceFilter", "smooth_sbl"]
