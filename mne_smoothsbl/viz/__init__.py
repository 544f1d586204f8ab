"""Plots of a fit, and their report section."""

from mne_smoothsbl.viz._clusters import plot_source_clusters
from mne_smoothsbl.viz._diagnostics import plot_convergence, plot_fit
from mne_smoothsbl.viz._electrodes import plot_electrodes
from mne_smoothsbl.viz._group import plot_group_sources
from mne_smoothsbl.viz._report import add_to_report
from mne_smoothsbl.viz._source_map import plot_source_map
from mne_smoothsbl.viz._sources import plot_sources
from mne_smoothsbl.viz._summary import plot_summary
from mne_smoothsbl.viz._time_courses import plot_time_courses
from mne_smoothsbl.viz._topomaps import plot_source_topomaps

__all__ = [
    "add_to_report",
    "plot_convergence",
    "plot_electrodes",
    "plot_fit",
    "plot_group_sources",
    "plot_source_clusters",
    "plot_source_map",
    "plot_source_topomaps",
    "plot_sources",
    "plot_summary",
    "plot_time_courses",
]
