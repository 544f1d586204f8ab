"""
EEG with no MRI
===============

Most EEG studies have no MRI, and many have no measured electrode positions. A template
head gives MNI coordinates and anatomical labels for them. We simulate such a study, and
then fit the EEG channels of the real auditory response.
"""

# %%
import mne
import numpy as np

import mne_smoothsbl as sbl

mne.set_log_level("WARNING")
data_path = mne.datasets.sample.data_path()
data_directory, subjects_dir = data_path / "MEG" / "sample", data_path / "subjects"

# %%
# ``make_template_forward(epochs.info)`` needs no other argument: MNE then downloads
# fsaverage. Here we use its lower-resolution version if that is installed, and a
# coarser source space, to shorten the first call. Later calls read a cache.

subject = "fsaverage5" if (subjects_dir / "fsaverage5").is_dir() else "fsaverage"
template = dict(subject=subject, subjects_dir=subjects_dir, spacing="oct5")

# %%
# Simulated epochs
# ----------------
# A visual response at 100 ms and a motor one at 250 ms, in background brain activity.
# The simulation uses the template's own head, so it is easier than real data. The
# epochs have electrode names, and no positions.

rng = np.random.default_rng(0)
names = mne.channels.make_standard_montage("biosemi64").ch_names
info = mne.create_info(names, 200.0, "eeg")
true_forward = mne.convert_forward_solution(
    sbl.make_template_forward(info, **template), force_fixed=True
)
gain, times = true_forward["sol"]["data"], np.arange(-40, 81) / info["sfreq"]
mni = mne.head_to_mni(
    true_forward["source_rr"], subject, true_forward["mri_head_t"], subjects_dir
)
moments = 0.5e-9 * rng.standard_normal((60, len(mni), len(times)))
for position, latency in (((25, -95, 5), 0.1), ((-40, -18, 55), 0.25)):
    index = np.linalg.norm(mni - position, axis=1).argmin()
    moments[:, index] += 40e-9 * np.exp(-0.5 * ((times - latency) / 0.025) ** 2)
    print(f"True source at MNI {mni[index].round()} mm")
sensor_noise = 2e-6 * rng.standard_normal((60, len(names), len(times)))
epochs = mne.EpochsArray(gain @ moments + sensor_noise, info, tmin=times[0])

# %%
# From epochs to labels
# ---------------------
# The noise is estimated from the trials, and the EEG reference has no effect.

forward = sbl.make_template_forward(epochs.info, **template)
inverse = sbl.make_smooth_sbl_inverse(epochs, forward)

# %%
# ``label_probability`` is the posterior probability that the source is in its label.
# ``atlas`` takes any annotation of the template, or a volume.

table = sbl.source_table(
    epochs, inverse, forward, atlas="aparc", subjects_dir=subjects_dir
)
table.filter(regex="source|mni|label|peak").round(2)

# %%
figure = sbl.viz.plot_sources(epochs, inverse, forward, mode="views", regions=True)
figure = sbl.viz.plot_time_courses(epochs, inverse)

# %%
# A real response, with digitized electrodes
# ------------------------------------------
# Measured positions are fitted to the template's scalp. Check the result in a plot.

evoked = mne.read_evokeds(data_directory / "sample_audvis-ave.fif", 0)
evoked.apply_baseline((None, 0)).pick("eeg").crop(None, 0.3)
noise_cov = mne.read_cov(data_directory / "sample_audvis-cov.fif")
forward = sbl.make_template_forward(evoked.info, **template)
figure = sbl.viz.plot_electrodes(forward, subjects_dir=subjects_dir)

# %%
# Read the positions as regions; :doc:`/template` has the measured errors. The two
# auditory cortices are active together with similar orientations, so EEG can merge them
# into one deep source near the midline, with a wide location region.

inverse = sbl.make_smooth_sbl_inverse(evoked, forward, noise_cov)
figure = sbl.viz.plot_sources(evoked, inverse, forward, mode="views", regions=True)

# %%
# A volume source space
# ---------------------
# The template's sources are on the cortex. For a grid of free dipoles, pass any of
# MNE's volume forwards. This one is in the subject's own MRI, so the plot has slices.

bem = subjects_dir / "sample" / "bem" / "sample-5120-5120-5120-bem-sol.fif"
grid = mne.setup_volume_source_space(
    "sample", pos=10.0, bem=bem, subjects_dir=subjects_dir, add_interpolator=False
)
trans = data_directory / "sample_audvis_raw-trans.fif"
forward = mne.make_forward_solution(evoked.info, trans, grid, bem)
inverse = sbl.make_smooth_sbl_inverse(evoked, forward, noise_cov)
figure = sbl.viz.plot_sources(evoked, inverse, forward, subjects_dir=subjects_dir)
