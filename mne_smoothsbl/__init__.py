"""Sparse MEG/EEG source localization by smooth sparse Bayesian learning."""

from mne_smoothsbl import priors, viz
from mne_smoothsbl._forward.template import make_template_forward
from mne_smoothsbl._inverse.apply import apply, apply_epochs, apply_raw
from mne_smoothsbl._inverse.band_power import make_band_power_inverse
from mne_smoothsbl._inverse.make import make_smooth_sbl_inverse
from mne_smoothsbl._inverse.operator import (
    BandPowerInverse,
    SmoothSBLInverse,
    read_smooth_sbl_inverse,
)
from mne_smoothsbl._inverse.whitened import Whitened, whiten
from mne_smoothsbl._multi_fit.batch import fit_many
from mne_smoothsbl._multi_fit.bootstrap import bootstrap_sources
from mne_smoothsbl._multi_fit.group import fit_group
from mne_smoothsbl._multi_fit.runs import fit_runs
from mne_smoothsbl._postprocessing.dipoles import make_dipoles
from mne_smoothsbl._postprocessing.labels import label_time_courses
from mne_smoothsbl._postprocessing.methods_text import make_methods_text
from mne_smoothsbl._postprocessing.residual import compute_residual, explained_variance
from mne_smoothsbl._postprocessing.source_map import compute_source_map
from mne_smoothsbl._postprocessing.table import source_table
from mne_smoothsbl._preprocessing.artifacts.report import Artifacts
from mne_smoothsbl._uncertainty.detection_limit import compute_detection_limit
from mne_smoothsbl._uncertainty.location import credible_set, location_probability
from mne_smoothsbl._uncertainty.posterior_std import posterior_std
from mne_smoothsbl._utils.version import __version__ as __version__

__all__ = [
    "Artifacts",
    "BandPowerInverse",
    "SmoothSBLInverse",
    "Whitened",
    "apply",
    "apply_epochs",
    "apply_raw",
    "bootstrap_sources",
    "compute_detection_limit",
    "compute_residual",
    "compute_source_map",
    "credible_set",
    "explained_variance",
    "fit_group",
    "fit_many",
    "fit_runs",
    "label_time_courses",
    "location_probability",
    "make_band_power_inverse",
    "make_dipoles",
    "make_methods_text",
    "make_smooth_sbl_inverse",
    "make_template_forward",
    "posterior_std",
    "priors",
    "read_smooth_sbl_inverse",
    "source_table",
    "viz",
    "whiten",
]
