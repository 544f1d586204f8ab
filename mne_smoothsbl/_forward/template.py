"""The EEG forward solution of a template head model."""

from __future__ import annotations

from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.utils import logger, verbose

from mne_smoothsbl._forward.electrode_fit import fit_electrodes, get_electrode_positions
from mne_smoothsbl._forward.scalp_gain import get_required_files, load_scalp_gain
from mne_smoothsbl._preprocessing.channels import check_no_derived_channels
from mne_smoothsbl._utils.logging import format_names, warn


@verbose
def make_template_forward(
    info: mne.Info,
    *,
    subject: str = "fsaverage",
    subjects_dir: str | Path | None = None,
    spacing: str | int = "oct6",
    verbose: bool | str | int | None = None,
) -> mne.Forward:
    """Compute an EEG forward solution on a template head, for data with no MRI.

    The electrodes are fitted to the template's scalp, and the error of that fit is
    logged. The first call for a template takes up to a few minutes and fills a cache,
    which later calls use with any montage. See :doc:`/template`.

    Parameters
    ----------
    info : mne.Info
        The measurement info, which is not modified. Its EEG channels need positions,
        digitized or from a standard montage and in any unit, or else names of the
        10-05 system, such as "Cz", "EEG FP1-REF" or "T3".
    subject : str
        A FreeSurfer subject with three BEM surfaces and fiducials. If "fsaverage" is
        absent or incomplete, :func:`mne.datasets.fetch_fsaverage` downloads it.
    subjects_dir : path-like | None
        The FreeSurfer subjects directory. None is MNE's ``SUBJECTS_DIR``.
    spacing : str | int
        The spacing of the cortical source space, as in :func:`mne.setup_source_space`.
    %(verbose)s

    Returns
    -------
    forward : mne.Forward
        The free-orientation forward of the EEG channels, in the template's head frame.
        ``forward["info"]`` has the fitted electrode positions.

    See Also
    --------
    make_smooth_sbl_inverse
    mne_smoothsbl.viz.plot_electrodes
    mne.datasets.fetch_infant_template

    References
    ----------
    Fischl, Sereno, Tootell and Dale (1999). High-resolution intersubject averaging and
    a coordinate system for the cortical surface. Human Brain Mapping 8(4), 272-284.

    Examples
    --------
    >>> forward = make_template_forward(epochs.info)
    >>> inverse = make_smooth_sbl_inverse(epochs, forward)
    """
    if not isinstance(info, mne.Info):
        raise TypeError(
            f"info must be an mne.Info, such as epochs.info, got {type(info).__name__}."
        )
    if not isinstance(subject, str):
        raise TypeError(f"subject must be a name in subjects_dir, got {subject!r}.")
    picks = mne.pick_types(info, eeg=True, exclude=[])
    if not len(picks):
        raise ValueError(
            f"info has no EEG channel, only {info.get_channel_types(unique=True)}. "
            "Set the channel types, or for MEG use mne.make_forward_solution."
        )
    eeg_info = mne.pick_info(info, picks, verbose="WARNING")
    check_no_derived_channels(eeg_info["chs"], "info")
    get_electrode_positions(eeg_info)  # raises before any download or computation

    logger.info(f'Making a forward solution on the template "{subject}"')
    subject_directory = _find_template(subject, subjects_dir)
    forward, scalp, scalp_gain = load_scalp_gain(subject_directory, spacing)
    positions = fit_electrodes(eeg_info, scalp)
    is_fitted = np.isfinite(positions[:, 0])
    omitted = np.array(eeg_info.ch_names)[~is_fitted].tolist()
    if good_omitted := [name for name in omitted if name not in info["bads"]]:
        warn(
            f"The forward omits {format_names(good_omitted)}: no position in info, and "
            "not a name of the 10-05 system. Set a montage or correct the channel type."
        )
    projection = scalp.project_points(positions[is_fitted])
    gain = np.einsum("ev,evs->es", projection.weights, scalp_gain[projection.vertices])

    channels = [eeg_info["chs"][index] for index in np.flatnonzero(is_fitted).tolist()]
    for channel, position in zip(channels, projection.positions, strict=True):
        # loc[3:6] is zero for no reference electrode. loc[6:9], which MNE does not use
        # for EEG, keeps the given position, to which the fit compares the data's.
        channel["loc"] = np.r_[position, 0, 0, 0, channel["loc"][:3], 0, 0, 0]
        channel["coord_frame"] = FIFF.FIFFV_COORD_HEAD
    names = [channel["ch_name"] for channel in channels]
    forward["info"] = mne.Info(
        forward["info"],
        chs=channels,
        ch_names=names,
        nchan=len(names),
        bads=[name for name in info["bads"] if name in names],
    )
    forward["sol"].update(data=gain, nrow=len(names), row_names=list(names))
    # MNE converts orientations, and saves, from the copy in _orig_sol.
    forward.update(nchan=len(names), _orig_sol=gain.copy())
    return forward


def _find_template(subject: str, subjects_dir: str | Path | None) -> Path:
    """Return the directory of a complete template, fetching fsaverage if necessary."""
    subjects_path = mne.utils.get_subjects_dir(subjects_dir)
    subjects_path = subjects_path and Path(subjects_path).expanduser()
    paths = get_required_files((subjects_path or Path()) / subject)
    missing = [path for path in paths if not path.is_file()]
    if subjects_path and not missing:
        return subjects_path / subject
    if subject == "fsaverage":
        return Path(mne.datasets.fetch_fsaverage(subjects_path))
    raise FileNotFoundError(
        f'subject "{subject}" lacks {format_names([p.name for p in missing or paths])} '
        f"in subjects_dir ({subjects_path}). Pass the directory of a FreeSurfer "
        "subject with three BEM surfaces and fiducials."
    )
