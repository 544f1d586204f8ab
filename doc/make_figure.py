"""Draw the figure of the README and the manual, from MNE's sample data set."""

from pathlib import Path

import mne

from mne_smoothsbl import make_smooth_sbl_inverse, viz

data_directory = mne.datasets.sample.data_path() / "MEG" / "sample"
evoked = mne.read_evokeds(
    data_directory / "sample_audvis-ave.fif", 0, baseline=(None, 0)
)
forward = mne.read_forward_solution(
    data_directory / "sample_audvis-meg-eeg-oct-6-fwd.fif"
)
noise_cov = mne.read_cov(data_directory / "sample_audvis-cov.fif")
inverse = make_smooth_sbl_inverse(evoked.pick("meg"), forward, noise_cov)

subjects_dir = mne.datasets.sample.data_path() / "subjects"
figure = viz.plot_summary(
    evoked, inverse, forward, subjects_dir=subjects_dir, show=False
)
figure.savefig(Path(__file__).parent / "images" / "auditory.png", dpi=180)
