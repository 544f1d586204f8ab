"""The record of a fit's input, settings and software, which is saved with it."""

import platform
from typing import NamedTuple

import mne
import numpy as np
import scipy

from mne_smoothsbl._utils.version import __version__


class FitRecord(NamedTuple):
    """What ``make_methods_text`` and a refit need, beyond the fitted operator."""

    versions: tuple[tuple[str, str], ...]  # the name and version of each package
    noise_source: str  # "given", "trials", "baseline" or "wideband"
    cleaning: str | None  # the class name of ``ica``
    n_sources: int | None
    has_diagonal_cov: bool = False
    has_background_cov: bool = False  # whether a group fit added correlations to it
    naves: tuple[float, ...] = ()  # of each condition
    has_trials: bool = False  # whether every condition had sign-flipped averages
    has_given_prior: bool = False  # then it is the filter's prior
    # These three are None for "auto".
    noise_precision: float | None = None
    source_cost: float | None = None
    forward_error: float | None = None
    symmetric: bool | str = "auto"
    fixed_indices: tuple[int, ...] = ()  # among the forward's sources
    has_outside_sources: bool = False  # nuisance sources, for a restricted forward
    joint_fit: tuple[str, int] | None = None  # "runs" or "subjects", and their number
    # For band power: "window", "recording" or "spectrum", and its limits in s or Hz.
    control: str | None = None
    control_limits: tuple[float, ...] = ()


def make_fit_record(noise_source: str, ica: object, n_sources: int | None) -> FitRecord:
    """Return a record with the running software's versions, and default settings."""
    versions = {
        "mne-smoothsbl": __version__,
        "MNE-Python": mne.__version__,
        "NumPy": np.__version__,
        "SciPy": scipy.__version__,
        "Python": platform.python_version(),
    }
    cleaning = None
    if ica is not None:
        cleaning = "ICA" if isinstance(ica, mne.preprocessing.ICA) else "EOGRegression"
    return FitRecord(tuple(versions.items()), noise_source, cleaning, n_sources)
