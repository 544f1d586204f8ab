"""
Sources of induced activity
===========================

Oscillations that are not phase-locked to the event vanish in the average. We simulate
such an experiment, find the sources whose power changes, and plot their time-frequency
representation.
"""

# %%
import matplotlib.pyplot as plt
import mne
import numpy as np

import mne_smoothsbl as sbl

mne.set_log_level("WARNING")
data_path = mne.datasets.sample.data_path()
data_directory, subjects_dir = data_path / "MEG" / "sample", data_path / "subjects"
evoked = mne.read_evokeds(data_directory / "sample_audvis-ave.fif", 0)
info = evoked.pick("grad", exclude="bads").decimate(4).info
forward = mne.read_forward_solution(
    data_directory / "sample_audvis-meg-eeg-oct-6-fwd.fif"
).pick_channels(info.ch_names)

# %%
# Simulated epochs
# ----------------
# From 0 to 0.8 s, the beta rhythm of the left motor cortex falls by 9.5 dB, and that of
# both occipital lobes rises by as much. The last two are fully coherent, which makes a
# beamformer cancel them. Every trial has other phases, and the noise has the real
# covariance.

rng = np.random.default_rng(0)
sfreq, n_trials = info["sfreq"], 60
times = np.arange(-150, 226) / sfreq
fixed = mne.convert_forward_solution(forward, force_fixed=True)
gain = fixed["sol"]["data"]
mni = mne.head_to_mni(fixed["source_rr"], "sample", fixed["mri_head_t"], subjects_dir)
indices = []
for position in ((-40, -20, 55), (-30, -85, 10), (30, -85, 10)):
    nearby = np.flatnonzero(np.linalg.norm(mni - position, axis=1) < 10)
    indices.append(nearby[np.linalg.norm(gain[:, nearby], axis=0).argmax()])
    print(f"True source at MNI {mni[indices[-1]].round()} mm")

white = rng.standard_normal((n_trials, 2, len(times)))
rhythms = mne.filter.filter_data(white, sfreq, 17, 23, method="iir")
is_task = (times > 0) & (times < 0.8)
envelopes = np.where([~is_task, is_task, is_task], 15e-9, 5e-9)
moments = envelopes * rhythms[:, [0, 1, 1]] / rhythms.std()

noise_cov = mne.read_cov(data_directory / "sample_audvis-cov.fif")
epochs = mne.EpochsArray(gain[:, indices] @ moments, info, tmin=times[0])
epochs = mne.simulation.add_noise(epochs, noise_cov, random_state=rng)

# %%
# The sources of the change
# -------------------------
# The arguments are the band and the two windows. The number of sources is learned.

inverse = sbl.make_band_power_inverse(
    epochs, forward, fmin=15, fmax=25, active=(0, 0.8), control=(-0.8, 0)
)
table = sbl.source_table(epochs, inverse, forward, subjects_dir=subjects_dir)
table.filter(regex="source|mni|power|rms|radius").round(1)

# %%
# The time courses contain some noise, so each change is smaller than the simulated one.

figure = sbl.viz.plot_sources(epochs, inverse, forward, mode="views", regions=True)

# %%
# Time-frequency representation
# -----------------------------
# The single-trial time courses are broadband, and signed with
# ``pick_ori="max-power"``. The same list can be passed to mne-connectivity.

stcs = sbl.apply_epochs(epochs, inverse, pick_ori="max-power")
freqs = np.arange(8, 36)
power = mne.time_frequency.tfr_array_morlet(
    np.array([stc.data for stc in stcs]), sfreq, freqs, freqs / 3, output="avg_power"
)
change_db = 10 * mne.baseline.rescale(power, times, (-0.8, -0.2), mode="logratio")

figure, axes = plt.subplots(
    1, inverse.n_sources, figsize=(10, 3), sharey=True, layout="constrained"
)
for source, ax in enumerate(axes):
    image = ax.pcolormesh(
        times, freqs, change_db[source], cmap="RdBu_r", vmin=-9, vmax=9
    )
    ax.set(title=f"Source {source} (simulated)", xlabel="Time (s)", xlim=(-0.8, 1.3))
axes[0].set_ylabel("Frequency (Hz)")
colorbar = figure.colorbar(image, ax=axes, label="Power change (dB)")

# %%
# No change, no source
# --------------------
# The power after the task equals that before it.

sbl.make_band_power_inverse(
    epochs, forward, fmin=15, fmax=25, active=(0.9, 1.5), control=(-0.8, 0)
).n_sources

# %%
# For resting data, pass ``Raw`` with another recording as ``control``, or with none to
# find the sources of a spectral peak. See :doc:`/band_power`.
