"""
Auditory sources in ten lines
=============================

A tone in the left ear, averaged over 55 trials. We find the sources of the response
from the usual inputs of an MNE inverse: the evoked response, a forward
solution and a noise covariance. There is no parameter to tune.
"""

# %%
import mne

from mne_smoothsbl import apply, make_smooth_sbl_inverse, source_table, viz

mne.set_log_level("WARNING")
data_directory = mne.datasets.sample.data_path() / "MEG" / "sample"
evoked = mne.read_evokeds(data_directory / "sample_audvis-ave.fif", 0)
evoked.apply_baseline((None, 0))
forward = mne.read_forward_solution(
    data_directory / "sample_audvis-meg-eeg-oct-6-fwd.fif"
)
noise_cov = mne.read_cov(data_directory / "sample_audvis-cov.fif")

inverse = make_smooth_sbl_inverse(evoked.pick("meg"), forward, noise_cov)
stc = apply(evoked, inverse)
brain = viz.plot_sources(evoked, inverse, forward)

# %%
# The sources are near the two auditory cortices. On a desktop or in Jupyter, drag
# the brain to rotate it. One call gives a figure for a paper, to save with
# ``figure.savefig("figure.pdf")``. The FreeSurfer directory adds MNI coordinates, and
# anatomical labels if the subject has a parcellation.

subjects_dir = mne.datasets.sample.data_path() / "subjects"
figure = viz.plot_summary(evoked, inverse, forward, subjects_dir=subjects_dir)

# %%
# The result
# ----------
# As with MNE's beamformers, *make* learns from the data: the sources, their variances
# and spectrum, and the noise. *Apply* is then one linear operator.

inverse

# %%
# ``stc`` is an ordinary :class:`mne.SourceEstimate` in ampere-meters, with a row for
# each source. The time courses have the numbers and colors of the brain plot, and
# are positive along its arrows. The hemisphere opposite the ear responds first.

figure = viz.plot_time_courses(evoked, inverse)

# %%
# The table is a pandas frame.

table = source_table(evoked, inverse, subjects_dir=subjects_dir)
table.filter(regex="source|hemisphere|mni|peak").round(1)

# %%
# The residual
# ------------
# Inspect the residual before you interpret the sources. It should not contain the peak
# near 100 ms. A slow increase is expected: baseline correction sets the noise's mean to
# zero before the tone, and the noise drifts afterward.

figure = viz.plot_fit(evoked, inverse)

# %%
# A residual topography that is dipolar, and as strong as a source's, suggests a missing
# source.

figure = viz.plot_source_topomaps(evoked, inverse)

# %%
# The search adds, moves and removes sources while that increases its objective.
# The fit also estimates the spectra of the sources and of the noise, and the sources'
# envelope.

figure = viz.plot_convergence(inverse)

# %%
# :func:`~mne_smoothsbl.viz.add_to_report` adds the findings, the table and the plots to
# an :class:`mne.Report`.
