"""The names of the sources' regions, from an annotation or a volume atlas."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import mne
import numpy as np
from mne.transforms import apply_trans

from mne_smoothsbl._forward.anatomy import (
    HEMISPHERES,
    compute_mni_positions,
    compute_mri_positions,
    get_surface_hemispheres,
)
from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._utils.logging import format_names
from mne_smoothsbl._utils.typing import Array

VOLUME_SUFFIXES = (".mgz", ".mgh", ".nii", ".nii.gz")
DEFAULT_ANNOTATIONS = ("aparc", "aparc.a2009s")
DEFAULT_VOLUMES = ("aparc+aseg.mgz", "aseg.mgz")
CONFORMED_EXTENT = 256  # mm, the field of view of FreeSurfer's volumes


class VolumeLookup(NamedTuple):
    """A volume atlas, sampled at the sources."""

    values: Array  # (n_sources,); 0 outside the volume
    regions: dict[str, int]  # the voxel value of each region that the atlas contains


def is_volume_path(atlas: Any) -> bool:
    """Return True if ``atlas`` is the path of an MGH or NIfTI file."""
    return isinstance(atlas, str | PathLike) and str(atlas).endswith(VOLUME_SUFFIXES)


def get_region_names(
    sources: Sources, subject_directory: Path | None, atlas: Any = None
) -> Array:
    """Return each source's region in ``atlas`` or the default atlases, or None."""
    names = np.full(len(sources.indices), None, dtype=object)
    hemispheres = get_surface_hemispheres(sources)
    use_volume = ~hemispheres.astype(bool)
    annotations, volumes = [], []
    if is_volume_path(atlas):
        volumes, use_volume[:] = [find_volume(atlas, subject_directory)], True
    elif atlas is not None:
        check_annotation(atlas, sources, subject_directory, "atlas")
        annotations = [atlas]
    if subject_directory is not None:
        paths = [subject_directory / "mri" / name for name in DEFAULT_VOLUMES]
        volumes += [path for path in paths if path.is_file()]
        for hemi in HEMISPHERES:
            in_hemisphere = (hemispheres == hemi) & ~use_volume
            for annotation in annotations or DEFAULT_ANNOTATIONS:
                path = subject_directory / "label" / f"{hemi}.{annotation}.annot"
                if in_hemisphere.any() and path.is_file():
                    vertices = np.hstack(sources.vertices)[in_hemisphere]
                    names[in_hemisphere] = _read_annotation(path, vertices, hemi)
                    break
    if volumes and use_volume.any():
        values, regions = sample_volume(volumes[0], sources, subject_directory)
        name_by_value = {value: name for name, value in regions.items()}
        names[use_volume] = [name_by_value.get(value) for value in values[use_volume]]
    return names


def check_annotation(
    name: Any, sources: Sources, subject_directory: Path | None, arg_name: str
) -> Path:
    """Raise unless the subject has this annotation; return the subject's directory."""
    if not isinstance(name, str) or "surface" not in sources.space_kinds:
        raise ValueError(
            f"{arg_name} must be the path of a volume ({', '.join(VOLUME_SUFFIXES)}) "
            f"or, for a cortex, the name of an annotation; got {name!r} for a "
            f"{sources.kind} source space."
        )
    if subject_directory is None:
        raise ValueError(
            f'{arg_name}="{name}" requires the FreeSurfer directory of subject '
            f'"{sources.subject}". Pass subjects_dir.'
        )
    paths = (subject_directory / "label").glob("[lr]h.*.annot")
    if name not in (available := sorted({path.stem[3:] for path in paths})):
        raise FileNotFoundError(
            f'{arg_name}="{name}" is not an annotation in '
            f"{subject_directory / 'label'}, which has "
            f"{format_names(available, 20) or 'none'}."
        )
    return subject_directory


def find_volume(atlas: Any, subject_directory: Path | None) -> Path:
    """Return the path of a volume, which may be relative to the subject's ``mri``."""
    path = Path(atlas).expanduser()
    if subject_directory is not None and not path.is_file():
        path = subject_directory / "mri" / path
    if not path.is_file():
        raise FileNotFoundError(f"The atlas {atlas} does not exist.")
    return path


def sample_volume(
    path: Path, sources: Sources, subject_directory: Path | None
) -> VolumeLookup:
    """Return the atlas value at each source, through the atlas's own affine."""
    image = read_volume(path)
    data = np.asarray(image.dataobj)
    data = np.nan_to_num(
        data.reshape(data.shape[:3]) if data.shape[3:] == (1,) else data
    )
    present = np.unique(data)
    if data.ndim != 3 or np.abs(present - np.rint(present)).max() > 0.01:
        raise ValueError(
            f"The atlas {path} must be a 3D volume of integers, got shape {data.shape} "
            f"and values such as {present[-3:]}. Use a discrete segmentation, "
            "resampled by nearest neighbor."
        )
    positions = _compute_atlas_positions(image, path, sources, subject_directory)
    voxels = np.rint(apply_trans(np.linalg.inv(image.affine), positions)).astype(int)
    is_inside = ((voxels >= 0) & (voxels < data.shape)).all(axis=1)
    values = np.zeros(len(voxels), int)
    values[is_inside] = np.rint(data[tuple(voxels[is_inside].T)])
    return VolumeLookup(values, _name_regions({round(float(v)) for v in present} - {0}))


def read_volume(path: Path) -> Any:
    """Read an MGH or NIfTI image; ``nibabel.load`` leaves an MGH file open."""
    import nibabel

    if path.suffix not in (".mgz", ".mgh"):
        return nibabel.load(path)
    with nibabel.openers.ImageOpener(str(path)) as file:
        return nibabel.MGHImage.from_bytes(file.read())


def _compute_atlas_positions(
    image: Any, path: Path, sources: Sources, subject_directory: Path | None
) -> Array:
    """Return the sources' positions in the atlas's world frame, in mm."""
    import nibabel

    if "sform_code" in image.header and image.header["sform_code"] == 4:  # MNI
        positions = compute_mni_positions(sources, subject_directory)
        if not np.isfinite(positions).all():
            raise ValueError(
                f"The atlas {path} is in MNI space, which requires the subject's "
                "mri/transforms/talairach.xfm. Pass subjects_dir."
            )
        return positions
    # Surface RAS is defined by the voxel grid of the subject's conformed MRI.
    directory = subject_directory / "mri" if subject_directory else path.parent
    references = [directory / name for name in ("orig.mgz", "T1.mgz")]
    extent = np.multiply(image.shape[:3], image.header.get_zooms()[:3])
    if reference := next(filter(Path.is_file, references), None):
        header = read_volume(reference).header
    elif nibabel.aff2axcodes(image.affine) == tuple("LIA") and np.allclose(
        extent, CONFORMED_EXTENT, rtol=0.02
    ):
        header = nibabel.MGHImage(np.empty(image.shape[:3], "u1"), image.affine).header
    else:
        raise ValueError(
            f"The atlas {path} is not on FreeSurfer's voxel grid, so its alignment "
            "requires the subject's mri/orig.mgz or mri/T1.mgz. Pass subjects_dir."
        )
    mri_ras_t = header.get_vox2ras() @ np.linalg.inv(header.get_vox2ras_tkr())
    return apply_trans(mri_ras_t, 1e3 * compute_mri_positions(sources))


def _name_regions(values: set[int]) -> dict[str, int]:
    """Name voxel values as FreeSurfer does, or by number if they are not its own."""
    table = {v: name for name, v in mne.read_freesurfer_lut()[0].items() if v in values}
    if 2 * len(table) < len(values) or 1 in values:
        table = {}  # FreeSurfer's segmentations do not use the value 1
    return {table.get(value, str(value)): value for value in sorted(values)}


def _read_annotation(path: Path, vertices: Array, hemi: str) -> list[str | None]:
    """Return the vertices' labels, named as ``mne.read_labels_from_annot`` does."""
    from nibabel.freesurfer import read_annot

    ids, _, names = read_annot(path)
    return [f"{names[i].decode()}-{hemi}" if i >= 0 else None for i in ids[vertices]]
