"""Real recordings and their forwards. doc/accuracy.rst cites the source of each."""

from functools import cache
from pathlib import Path

import mne
from reporting import compute_cached

MONTAGE = next(
    name
    for name in mne.channels.get_builtin_montages()
    if name in ("colin27_1005", "standard_1005")  # renamed in MNE 1.14
)


def get_sample_path(suffix):
    return mne.datasets.sample.data_path() / f"MEG/sample/sample_audvis{suffix}.fif"


def get_subjects_dir():
    return mne.datasets.sample.data_path() / "subjects"


@cache
def read_sample():
    """Return the auditory response, forward and covariance. Copy before changing."""
    return (
        mne.read_evokeds(get_sample_path("-ave"), "Left Auditory", baseline=(None, 0)),
        mne.read_forward_solution(get_sample_path("-meg-eeg-oct-6-fwd")),
        mne.read_cov(get_sample_path("-cov")),
    )


def add_recording_arguments(parser):
    parser.add_argument(
        "--recordings",
        type=Path,
        help="the directory of the recordings that MNE does not serve",
    )
    parser.add_argument(
        "--template",
        default="fsaverage",
        help="the template subject, in the sample data set's subjects directory",
    )


def _make_template_model(subject):
    options = dict(subject=subject, subjects_dir=get_subjects_dir())
    src = mne.setup_source_space(spacing="oct6", add_dist="patch", **options)
    # Only the inner skull is close enough to the sources to need 5,120 triangles.
    scalp, outer_skull, _ = mne.make_bem_model(ico=3, **options)
    inner_skull = mne.make_bem_model(ico=4, **options)[-1]
    return src, mne.make_bem_solution([scalp, outer_skull, inner_skull])


def compute_template_forward(info, subject):
    """Return MNE's forward on a template, for the electrode positions as supplied."""

    def compute_forward():
        model = compute_cached(subject, lambda: _make_template_model(subject))
        return mne.make_forward_solution(info, "fsaverage", *model, mindist=5.0)

    positions = [channel["loc"][:3] for channel in info["chs"]]
    return compute_cached((subject, info.ch_names, positions), compute_forward)


def read_visual_raw(directory):
    raw = mne.io.read_raw(directory / "eeg_visual_raw.fif", preload=True)
    return raw.pick("eeg").set_montage(MONTAGE, match_case=False)


def read_visual_epochs(directory):
    raw = read_visual_raw(directory).filter(0.5, 40).set_eeg_reference(projection=True)
    events, _ = mne.events_from_annotations(raw, dict(square=1))
    return mne.Epochs(raw, events, tmin=-0.2, tmax=0.6, preload=True)


def read_resting_raws(directory):
    """Return two recordings of resting EEG and, with a directory, the visual task."""
    if directory:
        paths = [directory / f"eyes_{state}_raw.fif" for state in ("open", "closed")]
    else:
        paths = mne.datasets.eegbci.load_data(1, [1, 2], update_path=False)
    raws = [mne.io.read_raw(path, preload=True) for path in paths]
    for raw in raws:
        mne.datasets.eegbci.standardize(raw)
        raw.set_montage(MONTAGE)
    return [*raws, read_visual_raw(directory)] if directory else raws
