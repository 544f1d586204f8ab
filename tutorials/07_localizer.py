"""
A localizer, and a second run
=============================

A short localizer run with a strong response gives the sources. A second run, after the
head has moved, gives their amplitudes in the condition of interest. Both runs are
simulated, with the sensors, anatomy and noise covariance of the sample subject.
"""

# %%
import matplotlib.pyplot as plt
import mne
import numpy as np
from mne.transforms import rotation, translation

import mne_smoothsbl as sbl

mne.set_log_level("WARNING")
data_directory = mne.datasets.sample.data_path()
meg_directory, subjects_dir = data_directory / "MEG/sample", data_directory / "subjects"
info = (
    mne.read_evokeds(meg_directory / "sample_audvis-ave.fif", 0)
    .pick("grad")
    .decimate(4)
    .info
)
noise_cov = mne.read_cov(meg_directory / "sample_audvis-cov.fif")
src = mne.setup_source_space(
    "sample", "oct5", subjects_dir=subjects_dir, add_dist=False
)
trans = mne.read_trans(meg_directory / "sample_audvis_raw-trans.fif")
sphere = mne.make_sphere_model((0, 0, 0.04), None)

# %%
# Two runs
# --------
# The head moves by 14 mm and 6° between the runs, so each has its own forward. The
# localizer has 50 nAm in both auditory cortices. In the second run, the left source has
# 25 nAm and the right one 4 nAm.

times = np.arange(-15, 45) / info["sfreq"]
waveform = np.exp(-0.5 * ((times - 0.1) / 0.02) ** 2)
movement = translation(0.008, -0.008, -0.008) @ rotation(z=np.deg2rad(6))
rng = np.random.default_rng(0)
runs, forwards = [], []
for transform, amplitudes in ((np.eye(4), [50e-9, 50e-9]), (movement, [25e-9, 4e-9])):
    run = mne.EvokedArray(
        np.zeros((info["nchan"], len(times))), info, times[0], nave=60
    )
    run.info["dev_head_t"]["trans"] = transform @ info["dev_head_t"]["trans"]
    forward = mne.make_forward_solution(run.info, trans, src, sphere)
    gain = forward["sol"]["data"].reshape(info["nchan"], -1, 3)
    for position, amplitude in zip(
        [(-0.055, 0.005, 0.06), (0.05, 0.01, 0.065)], amplitudes, strict=True
    ):
        index = np.linalg.norm(forward["source_rr"] - position, axis=1).argmin()
        orientation = np.cross(forward["source_rr"][index] - sphere["r0"], (0, 1, 0))
        orientation /= np.linalg.norm(orientation)
        run.data += amplitude * np.outer(gain[:, index] @ orientation, waveform)
    cov = mne.pick_channels_cov(noise_cov, run.ch_names, exclude=[]).data / run.nave
    run.data += rng.multivariate_normal(
        np.zeros(len(cov)), cov, len(times), method="eigh"
    ).T
    runs.append(run)
    forwards.append(forward)
localizer, task = runs
columns = ["hemisphere", "vertex", "peak_latency_ms", "peak_nAm", "activity_z"]

# %%
# The second run alone
# --------------------
# Its fit has no source in the right hemisphere.

separate_inverse = sbl.make_smooth_sbl_inverse(task, forwards[1], noise_cov, loose=1)
sbl.source_table(task, separate_inverse)[columns]

# %%
# That does not show inactivity. :func:`~mne_smoothsbl.compute_detection_limit` gives
# the moment that the fit would have detected half of the time. It increases with depth.

limit = 1e9 * sbl.compute_detection_limit(separate_inverse, forwards[1]).data[:, 0]
radius = 1e3 * np.linalg.norm(forwards[1]["source_rr"] - sphere["r0"], axis=1)
figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
axes.semilogy(radius, limit, ".", markersize=3)
axes.plot(radius[index], 1e9 * amplitude, "k*", label="Simulated right source")
axes.set(xlabel="Distance from the head's center (mm)", ylabel="Detection limit (nAm)")
legend = axes.legend()

# %%
# The localizer's sources
# -----------------------
# ``fixed_sources`` keeps the localizer's vertices in the model, and ``n_sources`` adds
# no other. The operator is fitted to the second run's head position and noise.

localizer_inverse = sbl.make_smooth_sbl_inverse(
    localizer, forwards[0], noise_cov, loose=1
)
fixed = sbl.make_smooth_sbl_inverse(
    task,
    forwards[1],
    noise_cov,
    loose=1,
    fixed_sources=localizer_inverse,
    n_sources=localizer_inverse.n_sources,
)
figure = sbl.viz.plot_time_courses(task, fixed)

# %%
# Both runs together
# ------------------
# To compare the runs, use :func:`~mne_smoothsbl.fit_runs`. It selects the sources from
# both, and gives them the same orientations and the same shrinkage.

inverses = sbl.fit_runs(runs, forwards, noise_cov, loose=1)
sbl.source_table(localizer, inverses[0], tmin=0.08, tmax=0.12)[columns]

# %%
sbl.source_table(task, inverses[1], tmin=0.08, tmax=0.12)[columns]
