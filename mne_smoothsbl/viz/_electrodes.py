"""The electrodes of a forward solution on the scalp."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import mne
import numpy as np
from mne.transforms import apply_trans

from mne_smoothsbl._forward.anatomy import find_subject_directory
from mne_smoothsbl._forward.mesh import Mesh
from mne_smoothsbl._utils.validation import check_forward
from mne_smoothsbl.viz._figure import make_axes, show_figure
from mne_smoothsbl.viz._projection import STANDARD_VIEWS, VIEWS
from mne_smoothsbl.viz._style import get_color
from mne_smoothsbl.viz._surface import draw_surface

if TYPE_CHECKING:
    import matplotlib.figure

MAX_NAMED_ELECTRODES = 80  # more names would overlap
MIN_NAMED_COSINE = 0.5  # between the scalp's normal and the view, for the same reason


def plot_electrodes(
    forward: mne.Forward,
    *,
    subjects_dir: str | Path | None = None,
    axes: Any = None,
    show: bool = True,
) -> matplotlib.figure.Figure:
    """Plot a forward solution's electrodes on the scalp, to check the coregistration.

    The views are from the left, from above and from the right, and need no OpenGL.

    Parameters
    ----------
    forward : mne.Forward
        A forward with EEG channels, whose subject has ``bem/outer_skin.surf``.
    subjects_dir : path-like | None
        The FreeSurfer subjects directory. None is MNE's ``SUBJECTS_DIR``.
    axes : array-like of matplotlib.axes.Axes, shape (3,) | None
        One for each view. None makes a new figure.
    show : bool
        Show the figure.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure.

    See Also
    --------
    mne_smoothsbl.make_template_forward
    mne.viz.plot_alignment
    """
    check_forward(forward)
    picks = mne.pick_types(forward["info"], eeg=True, exclude=[])
    if not len(picks):
        raise ValueError("forward has no EEG channel. Use mne.viz.plot_alignment.")
    if (path := find_scalp(forward, subjects_dir)) is None:
        raise FileNotFoundError(
            "Found no bem/outer_skin.surf of the forward's subject in subjects_dir "
            f"({subjects_dir}). Pass the FreeSurfer subjects directory."
        )
    points, triangles = mne.read_surface(path, verbose="WARNING")
    channels = [forward["info"]["chs"][index] for index in picks]
    head_mri_t = np.linalg.inv(forward["mri_head_t"]["trans"])
    positions = 1e3 * apply_trans(head_mri_t, [ch["loc"][:3] for ch in channels])
    normals = Mesh(points, triangles).project_points(positions).normals

    views = [VIEWS[name] for name in STANDARD_VIEWS]
    spans = [np.ptp(points @ view.rotation[:, 0]) for view in views]
    figure, grid = make_axes(axes, (1, 3), (11, 4.4), width_ratios=spans)
    for ax, (title, view, _) in zip(grid.flat, views, strict=True):
        draw_surface(ax, points @ view, triangles)
        projected, cosines = positions @ view[:, :2], normals @ view[:, 2]
        x, y = projected[cosines > 0].T
        ax.scatter(x, y, s=20, color=get_color(0), edgecolors="white", linewidths=0.5)
        if len(channels) <= MAX_NAMED_ELECTRODES:
            for index in np.flatnonzero(cosines > MIN_NAMED_COSINE).tolist():
                ax.annotate(
                    channels[index]["ch_name"]
                    .removeprefix("EEG ")
                    .removesuffix("-REF"),
                    projected[index],
                    (0, 3),
                    textcoords="offset points",
                    ha="center",
                    fontsize=6.5,
                    parse_math=False,
                )
        ax.set(aspect="equal", title=title, anchor="N")
        ax.use_sticky_edges = False
        ax.autoscale()
        ax.set_axis_off()
    return show_figure(figure, show)


def find_scalp(forward: mne.Forward, subjects_dir: str | Path | None) -> Path | None:
    """Return the path of the outer BEM surface of the forward's subject, or None."""
    subject = forward["src"][0].get("subject_his_id")
    if directory := find_subject_directory(subject, subjects_dir):
        path = directory / "bem" / "outer_skin.surf"
        return path if path.is_file() else None
    return None
