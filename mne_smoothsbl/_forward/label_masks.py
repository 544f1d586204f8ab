"""Which sources each region of interest contains."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import mne
import numpy as np
from mne.transforms import apply_trans

from mne_smoothsbl._forward import anatomy, atlas
from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._utils.logging import format_names
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import check_type


def compute_label_masks(
    labels: Any, sources: Sources, subject_directory: Path | None
) -> Array:
    """Return (n_labels, n_sources), 1 where the label contains the source."""
    if atlas.is_volume_path(labels):
        labels = labels, None
    elif isinstance(labels, str):
        directory = atlas.check_annotation(labels, sources, subject_directory, "labels")
        labels = mne.read_labels_from_annot(
            directory.name, labels, subjects_dir=directory.parent, verbose="WARNING"
        )
    labels = labels if isinstance(labels, list | tuple) else [labels]
    if len(labels) == 2 and atlas.is_volume_path(labels[0]):
        masks = _get_region_masks(labels[0], labels[1], sources, subject_directory)
    else:
        masks = [get_label_mask(label, sources) for label in labels]
    return np.array(masks, float).reshape(len(masks), len(sources.indices))


def get_label_mask(label: Any, sources: Sources, arg_name: str = "labels") -> Array:
    """Return whether ``label`` contains each source."""
    if isinstance(label, mne.BiHemiLabel):
        left, right = (
            get_label_mask(h, sources, arg_name) for h in (label.lh, label.rh)
        )
        return left | right
    has_voxels = hasattr(label, "voxel_indices")  # mne.VolLabel, new in MNE 1.14
    if not has_voxels:
        check_type(label, mne.Label, f"Each of {arg_name}", "mne.read_label")
    if label.subject and sources.subject and label.subject != sources.subject:
        raise ValueError(
            f'{arg_name} has a label of subject "{label.subject}", but the source '
            f'space is of "{sources.subject}". Morph it with mne.morph_labels.'
        )
    if has_voxels:
        return _get_voxel_mask(label, sources)
    is_member = np.isin(np.hstack(sources.vertices), label.vertices)
    # A Label of mne.get_volume_labels_from_src has the vertex numbers of one volume
    # space, less or plus those that the forward dropped, and no record of that space.
    for index, vertices in enumerate(sources.all_vertices):
        if sources.space_kinds[index] != "surface":
            shared_count = np.isin(label.vertices, vertices).sum()
            if 2 * shared_count > max(len(label.vertices), len(vertices)):
                return is_member & (sources.space_indices == index)
    if "surface" not in sources.space_kinds or label.hemi not in anatomy.HEMISPHERES:
        remedy = "one weight per source"
        if arg_name == "labels":
            remedy = "(path of an atlas, region names), such as "
            remedy += '("aseg.mgz", ["Left-Thalamus-Proper"])'
        raise ValueError(
            f"{arg_name} has {label.name!r}, which is not in this {sources.kind} "
            f"source space. For a volume, pass {remedy}."
        )
    return is_member & (anatomy.get_surface_hemispheres(sources) == label.hemi)


def _get_voxel_mask(label: Any, sources: Sources) -> Array:
    mri_vox_t = np.linalg.inv(label.vox_mri_t["trans"])
    voxels = np.rint(apply_trans(mri_vox_t, anatomy.compute_mri_positions(sources)))
    is_inside = ((voxels >= 0) & (voxels < label.mri_shape)).all(axis=1)
    indices = np.ravel_multi_index(
        tuple(voxels.astype(int).T), label.mri_shape, mode="clip", order="F"
    )
    return is_inside & np.isin(indices, label.voxel_indices)


def _get_region_masks(
    path: Any, names: Any, sources: Sources, subject_directory: Path | None
) -> list[Array]:
    path = atlas.find_volume(path, subject_directory)
    values, regions = atlas.sample_volume(path, sources, subject_directory)
    if names is None:
        names = sorted(regions)
    names = names if isinstance(names, dict | list | tuple) else [names]
    ids = names if isinstance(names, dict) else mne.read_freesurfer_lut()[0] | regions
    if missing := [
        str(name) for name in names if ids.get(name) not in regions.values()
    ]:
        raise ValueError(
            f"labels names {format_names(missing)}, not found in file {path}: the "
            "source space does not contain any vertices for them. Check the names "
            "with mne.get_volume_labels_from_aseg."
        )
    return [values == ids[name] for name in names]
