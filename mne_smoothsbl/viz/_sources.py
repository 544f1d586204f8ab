"""The entry point of the source plots, which selects a renderer."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mne

from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._utils.validation import Condition, check_flag
from mne_smoothsbl.viz._brain import draw_brain
from mne_smoothsbl.viz._figure import show_figure
from mne_smoothsbl.viz._projection import STANDARD_VIEWS, check_views, select_views
from mne_smoothsbl.viz._scene import check_plot_data, make_scene
from mne_smoothsbl.viz._slices import draw_slices, find_mri, read_mri
from mne_smoothsbl.viz._views import draw_views

if TYPE_CHECKING:
    import matplotlib.figure
    import pandas
    import pyvista

MODES = ("auto", "3d", "flat", "views", "slices")


def plot_sources(
    evoked: Condition | Sequence[Condition],
    inverse: SmoothSBLInverse,
    forward: mne.Forward,
    *,
    regions: bool = False,
    mode: str = "auto",
    views: str | Sequence[str] = "auto",
    stability: pandas.DataFrame | None = None,
    subjects_dir: str | Path | None = None,
    axes: Any = None,
    show: bool = True,
) -> pyvista.Plotter | matplotlib.figure.Figure:
    """Plot the sources on the cortex, or on MRI slices for a volume.

    A source is numbered by its row in the estimate, and has the color of its line
    in :func:`plot_time_courses`. Its arrow is the orientation along which that
    line is positive. Marker size increases with the peak amplitude, from a minimum at
    which weak sources are visible. The cortex is the forward's own, so it needs no
    FreeSurfer directory. A cortical source's :ref:`patch <extent>` is tinted in its
    color.

    Slices are in MNI coordinates if the subject has a Talairach transform. Otherwise
    coordinates are in the MRI frame, or with no subject in the head frame.

    Parameters
    ----------
    evoked : mne.Evoked | mne.Epochs | list
        The response. Of several conditions, each source's largest peak in the fitted
        window is given. A band power inverse gives the change in decibels instead, and
        also takes Raw.
    inverse : SmoothSBLInverse
        The fitted inverse.
    forward : mne.Forward
        The forward of the fit.
    regions : bool
        Mark the fewest vertices that contain 90% of each source's
        :func:`~mne_smoothsbl.location_probability`. ``evoked`` must then be what was
        fitted. On slices, the whole region is projected on each.
    mode : "auto" | "3d" | "views" | "slices" | "flat"
        "3d" is an interactive PyVista scene. The others are Matplotlib figures,
        which need no OpenGL: "views" shows the cortex from several directions, and
        "slices" cuts the subject's ``T1.mgz`` through each source.
        "flat" is "slices" for a volume that has an MRI, and otherwise "views".
        "auto" is "3d" if the source space has a cortex, and otherwise "flat".
    views : str | list of str
        Any of "left_lateral", "right_lateral", "left_medial", "right_medial",
        "dorsal", "ventral", "posterior" and "anterior", which select ``mode="views"``.
        "auto" is the lateral and dorsal views and, if ``axes`` is None, the others
        that are needed to show each source near the surface. A source that lies below
        the surface in a view has an open marker.
    stability : pandas.DataFrame | None
        From :func:`~mne_smoothsbl.bootstrap_sources`. The captions give each stability,
        and a source below 80% is a diamond.
    subjects_dir : path-like | None
        The FreeSurfer subjects directory, for slices. None is MNE's ``SUBJECTS_DIR``.
    axes : array-like of matplotlib.axes.Axes | pyvista.Plotter | None
        Where to draw: one axes for each view (three for "auto"), three for each source
        for "slices", and a plotter for "3d". None makes a new figure.
    show : bool
        Show the figure. If False, a new 3D scene is rendered off screen.

    Returns
    -------
    figure : pyvista.Plotter | matplotlib.figure.Figure
        Save the first with ``screenshot(fname)``, the second with ``savefig(fname)``.

    See Also
    --------
    plot_summary
    plot_time_courses
    mne_smoothsbl.source_table

    Examples
    --------
    >>> figure = plot_sources(evoked, inverse, forward, mode="views")
    >>> figure.savefig("sources.pdf")
    """
    evokeds = check_plot_data(evoked, inverse)
    check_flag(regions, "regions")
    if mode not in MODES:
        raise ValueError(f"mode must be one of {MODES}, got {mode!r}.")
    if (names := check_views(views)) is not None:
        if mode in ("3d", "slices"):
            raise ValueError(f'views={views!r} needs mode="views", got mode={mode!r}.')
        mode = "views"
    mri_path = find_mri(inverse.subject, subjects_dir)
    if mode == "slices" and mri_path is None:
        raise FileNotFoundError(
            f"Found no mri/T1.mgz of subject {inverse.subject!r} in subjects_dir "
            f'({subjects_dir}). Pass its directory, or use mode="views".'
        )
    scene = make_scene(evokeds, inverse, forward, stability=stability, regions=regions)
    if mode == "3d" or (mode == "auto" and scene.surfaces):
        return draw_brain(scene, axes, show)
    if mri_path and (mode == "slices" or (mode != "views" and not scene.surfaces)):
        return show_figure(draw_slices(read_mri(mri_path, scene), axes), show)
    if names is None:
        names = select_views(scene) if axes is None else list(STANDARD_VIEWS)
    return show_figure(draw_views(scene, names, axes), show)
