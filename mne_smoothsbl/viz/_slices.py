"""The sources on slices of the subject's MRI, which nilearn draws."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import mne
import numpy as np
from mne.transforms import apply_trans

from mne_smoothsbl._forward.anatomy import find_subject_directory
from mne_smoothsbl._forward.atlas import read_volume
from mne_smoothsbl.viz._figure import make_axes
from mne_smoothsbl.viz._markers import draw_markers
from mne_smoothsbl.viz._scene import Scene
from mne_smoothsbl.viz._style import NO_SOURCES, format_number, format_position

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# By normal axis: the two in-plane axes, and the labels of the left and right edges.
PLANES = (([1, 2], "PA"), ([0, 2], "LR"), ([0, 1], "LR"))
HALF_WIDTH = 100  # mm


class Mri(NamedTuple):
    """An anatomical image and a scene in one frame: MNI, or else the MRI's own."""

    image: Any
    vmax: float
    scene: Scene


def find_mri(subject: str | None, subjects_dir: str | Path | None) -> Path | None:
    """Return the path of the subject's ``T1.mgz``, or None."""
    directory = find_subject_directory(subject, subjects_dir)
    path = directory and directory / "mri" / "T1.mgz"
    return path if path and path.is_file() else None


def read_mri(path: Path, scene: Scene) -> Mri:
    """Read the image, and transform it and ``scene`` to the frame of the table."""
    import nibabel

    image, directory = read_volume(path), path.parents[1]
    frame, transform = "MRI (surface RAS)", np.eye(4)
    if (path.parent / "transforms" / "talairach.xfm").is_file():
        frame = "MNI"
        transform = mne.read_talxfm(directory.name, directory.parent, verbose="WARNING")
        transform = transform["trans"].copy()
        transform[:3, 3] *= 1e3
    volume = np.asarray(image.dataobj, np.float32)
    scene = replace(
        scene,
        frame=frame,
        grid=apply_trans(transform, scene.grid),
        orientations=apply_trans(transform, scene.orientations, move=False),
        regions=[apply_trans(transform, points) for points in scene.regions],
        patches={},  # they would cover the anatomy of the slice
    )
    affine = transform @ image.header.get_vox2ras_tkr()
    vmax = np.percentile(volume[volume > 0], 99) if volume.any() else 1.0
    return Mri(nibabel.Nifti1Image(volume, affine), float(vmax), scene)


def draw_slices(mri: Mri, axes: Any) -> Figure:
    """Draw a row of three slices through each source."""
    scene, row_count = mri.scene, max(len(mri.scene.captions), 1)
    figure, grid = make_axes(axes, (row_count, 3), (7.5, 2.85 * row_count))
    for index, row in enumerate(grid):
        draw_source_slices(row, mri, index if scene.captions else None)
        title = NO_SOURCES
        if scene.captions:
            position = f"{scene.frame} {format_position(scene.positions[index])}"
            title = f"{index}: {scene.captions[index]}\n{position}"
        row[1].set_title(title, size="medium")
    return figure


def draw_source_slices(axes: Sequence[Axes], mri: Mri, index: int | None) -> None:
    """Draw the sagittal, coronal and axial slices through a source, or the center."""
    from nibabel import Nifti1Image
    from nibabel.processing import resample_from_to
    from nilearn.plotting import plot_anat

    scene = mri.scene
    center = (scene.grid.min(axis=0) + scene.grid.max(axis=0)) / 2
    position = center if index is None else scene.positions[index]
    for normal, (ax, (plane, edges)) in enumerate(zip(axes, PLANES, strict=True)):
        # nilearn would resample the whole oblique volume for each slice.
        shape, affine = np.full(3, 2 * HALF_WIDTH + 1), np.eye(4)
        affine[:3, 3] = center - HALF_WIDTH
        shape[normal], affine[normal, 3] = 3, position[normal] - 1
        slab = resample_from_to(mri.image, (shape, affine), order=1).get_fdata()
        # nilearn crops to the nonzero voxels, so that the scales would differ.
        slab = slab.clip(1e-3 * mri.vmax).astype(np.float32)
        display = plot_anat(
            Nifti1Image(slab, affine),
            cut_coords=[position[normal]],
            display_mode="xyz"[normal],
            axes=ax,
            annotate=False,
            black_bg=False,
            colorbar=False,
            dim=0,
            vmin=0,
            vmax=mri.vmax,
            interpolation="bilinear",
        )
        (cut_ax,) = (cut.ax for cut in display.axes.values())
        # nilearn's locator keeps the position that ``ax`` had before the layout.
        cut_ax.set_axes_locator(lambda *_, parent=ax: parent.get_position())
        cut_ax.set_in_layout(False)
        x, y = center[plane, None] + (-HALF_WIDTH, HALF_WIDTH)
        cut_ax.set(xlim=x, ylim=y, gid=f"slice {'xyz'[normal]}")
        frame = scene.frame.split()[0]
        label = f"{frame} {'xyz'[normal]} = {format_number(position[normal])}"
        style: Any = dict(color="white", size="small", transform=cut_ax.transAxes)
        cut_ax.text(0.03, 0.035, label, bbox=dict(fc="black", lw=0, pad=1), **style)
        cut_ax.text(0.03, 0.97, edges[0], ha="left", va="top", **style)
        cut_ax.text(0.97, 0.97, edges[1], ha="right", va="top", **style)
        if index is not None:
            draw_markers(cut_ax, scene, [index], np.eye(3)[:, plane], has_numbers=False)
