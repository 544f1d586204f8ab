"""The subject's directory, and the sources' hemispheres and anatomical coordinates."""

from __future__ import annotations

from pathlib import Path

import mne
import numpy as np
from mne.transforms import apply_trans
from mne.utils import logger

from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._utils.typing import Array

HEMISPHERES = ("lh", "rh")


def find_subject_directory(
    subject: str | None, subjects_dir: str | Path | None
) -> Path | None:
    """Return the subject's FreeSurfer directory, or None.

    A given ``subjects_dir`` must contain it; MNE's configured one need not.
    """
    subjects_path = mne.utils.get_subjects_dir(
        subjects_dir, raise_error=bool(subjects_dir)
    )
    if subjects_path is None or not subject:
        return None
    if (subjects_path / subject).is_dir():
        return subjects_path / subject
    if subjects_dir:
        raise FileNotFoundError(
            f"subjects_dir ({subjects_path}) has no subdirectory for subject "
            f'"{subject}". Pass the directory that contains the FreeSurfer subjects.'
        )
    logger.info(f'No MNI positions or labels: {subjects_path} has no "{subject}"')
    return None


def get_surface_hemispheres(sources: Sources) -> Array:
    """Return "lh" or "rh" for each source on the cortex, and None for the others."""
    names = [
        HEMISPHERES[index] if kind == "surface" else None
        for index, kind in enumerate(sources.space_kinds)
    ]
    return np.array(names, dtype=object)[sources.space_indices]


def compute_mni_positions(sources: Sources, subject_directory: Path | None) -> Array:
    """Return MNI coordinates, (n, 3) in mm; NaN without the Talairach transform."""
    if subject_directory is not None:
        trans = mne.Transform("mri", "head", sources.mri_head_t)
        try:
            return mne.head_to_mni(
                sources.positions,
                subject_directory.name,
                trans,
                subject_directory.parent,
            )
        except OSError as error:
            logger.info(f"No MNI positions: {error}")
    return np.full(sources.positions.shape, np.nan)


def compute_mri_positions(sources: Sources) -> Array:
    """Return the positions in the MRI (surface RAS) frame, (n, 3) in meters."""
    return apply_trans(np.linalg.inv(sources.mri_head_t), sources.positions)
