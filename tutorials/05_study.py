"""
A group study
=============

This tutorial finds the sources that eight subjects share, tests a difference between
two conditions, measures the stability of one subject's sources, and writes a methods
paragraph. The data are **simulated** on the sample subject's head, so the true effect
is known: the deviant tone raises the right auditory source from 15 to 25 nAm, and
leaves the left one at 15.
"""

# %%
import textwrap

import matplotlib.pyplot as plt
import mne
import numpy as np

import mne_smoothsbl as sbl

mne.set_log_level("WARNING")
data_path = mne.datasets.sample.data_path()
data_directory, subjects_dir = data_path / "MEG" / "sample", data_path / "subjects"
evoked = mne.read_evokeds(data_directory / "sample_audvis-ave.fif", 0)
info = evoked.pick("grad", exclude="bads").decimate(4).info
noise_cov = mne.read_cov(data_directory / "sample_audvis-cov.fif")
forward = mne.read_forward_solution(
    data_directory / "sample_audvis-meg-eeg-oct-6-fwd.fif"
).pick_channels(info.ch_names)

# %%
# Simulated subjects
# ------------------
# Each subject's sources are at random vertices within 10 mm of the auditory areas,
# along the cortical normals. As in real heads, their orientations differ widely, and
# can be opposite on the two banks of a sulcus.

rng = np.random.default_rng(0)
times = np.arange(-15, 45) / info["sfreq"]
waveforms = 1e-9 * np.exp(-0.5 * ((times - [[0.115], [0.09]]) / 0.02) ** 2)
AUDITORY = np.array([(-0.058, 0.001, 0.057), (0.048, 0.009, 0.069)])  # head frame
AMPLITUDES = dict(standard=(15, 15), deviant=(15, 25))  # nAm, left and right
gain = mne.convert_forward_solution(forward, force_fixed=True)["sol"]["data"]
cov_sqrt = np.linalg.cholesky(noise_cov.copy().pick_channels(info.ch_names).data)
distances = np.linalg.norm(forward["source_rr"] - AUDITORY[:, None], axis=2)


def simulate_subject(n_trials=60):
    """Return the epochs of each condition."""
    sources = [rng.choice(np.flatnonzero(row < 0.01)) for row in distances]
    conditions = []
    for name, amplitudes in AMPLITUDES.items():
        noise = cov_sqrt @ rng.standard_normal((n_trials, len(gain), len(times)))
        data = gain[:, sources] * amplitudes @ waveforms + noise
        conditions.append(
            mne.EpochsArray(
                data, info, tmin=times[0], event_id={f"Simulated {name}": 1}
            )
        )
    return conditions


epochs = [simulate_subject() for _ in range(8)]
subjects = [[item.average() for item in conditions] for conditions in epochs]

# %%
# The group's sources
# -------------------
# Pass each subject's conditions, and not their difference: the choice of sources then
# cannot favor an effect. With individual head models, pass lists of forwards and
# covariances. All inverses have the same vertices; each subject's own orientation and
# displacement are inside its operator.

inverses = sbl.fit_group(subjects, forward, noise_cov)
table = sbl.source_table(subjects[0][0], inverses[0], subjects_dir=subjects_dir)
table[["hemisphere", "mni_x_mm", "mni_y_mm", "mni_z_mm"]].round()

# %%
# The test
# --------
# ``pick_ori="max-power"`` gives signed time courses, whose signs agree across subjects.
# We test the mean difference in a window chosen in advance, and correct over the
# sources by the permutation distribution of the largest absolute t.

time_courses = 1e9 * np.array(  # subjects, conditions, sources, times
    [
        [stc.data for stc in sbl.apply(conditions, inverse, pick_ori="max-power")]
        for conditions, inverse in zip(subjects, inverses, strict=True)
    ]
)
window = (times >= 0.07) & (times <= 0.13)
differences = (time_courses[:, 1] - time_courses[:, 0])[..., window].mean(axis=-1)
t_values, p_values, _ = mne.stats.permutation_t_test(differences, "all")

figure, (axes,) = plt.subplots(
    1, len(table), figsize=(9, 3.5), sharey=True, squeeze=False, layout="constrained"
)
for source, ax in enumerate(axes):
    ax.axvspan(70, 130, color="0.93")
    for index, name in enumerate(AMPLITUDES):
        data = time_courses[:, index, source]
        mean, error = data.mean(axis=0), data.std(axis=0, ddof=1) / np.sqrt(len(data))
        ax.fill_between(1e3 * times, mean - error, mean + error, alpha=0.3)
        ax.plot(1e3 * times, mean, label=name)
    statistics = f"t = {t_values[source]:.1f}, p = {p_values[source]:.3f}"
    ax.set(title=f"{table.hemisphere[source]}: {statistics}", xlabel="Time (ms)")
axes[0].set_ylabel("Moment (nAm)")
axes[0].legend(frameon=False)
title = figure.suptitle("Mean and standard error of 8 simulated subjects")

# %%
# The effect is on the right, as simulated. A source's overall sign follows the
# subjects' mean cortical normal, and so may be negative.
#
# Single trials
# -------------
# :func:`~mne_smoothsbl.apply_epochs` uses least squares on the fitted sources. Nothing
# is smoothed or shrunk, which suits statistics over trials and time-frequency analysis.

stcs = sbl.apply_epochs(epochs[0][1], inverses[0], pick_ori="max-power")
np.array([stc.data for stc in stcs]).shape  # trials, sources, times

# %%
# The stability of one subject's sources
# --------------------------------------
# :func:`~mne_smoothsbl.bootstrap_sources` refits resampled trials, so it takes a
# subject's own fit. A study would use the default of 200 resamples. An error of the
# forward model recurs in every resample, so a stable source can still be displaced.

inverse = sbl.make_smooth_sbl_inverse(epochs[0], forward, noise_cov)
stability = sbl.bootstrap_sources(
    epochs[0], inverse, forward, n_resamples=20, random_state=0
)
stability.round(2)

# %%
# A methods paragraph
# -------------------

print(textwrap.fill(sbl.make_methods_text(inverses[0]), 88))

# %%
# :doc:`/group` has the model, its measured accuracy, and recipes for cluster tests on
# source maps and for the output of MNE-BIDS-Pipeline.
