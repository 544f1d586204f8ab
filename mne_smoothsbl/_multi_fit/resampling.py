"""Refits of an inverse to resampled trials, with everything else prepared once."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import mne
import numpy as np

from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._inverse.make import (
    FitParams,
    PreparedForward,
    extend_run,
    make_run_data,
    search_single_run,
)
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver._detection import Recording
from mne_smoothsbl.solver._fit import RunData
from mne_smoothsbl.solver._settings import Settings
from mne_smoothsbl.solver._warm_start import WarmStart


class ReducedRecording(Recording):
    """A recording that is already in the coordinates of the solver's reduced gain."""

    def project(self, basis: Array) -> Recording:
        """Return the recording unchanged."""
        return self


class Refit(NamedTuple):
    """The sources of one fit."""

    positions: Array  # (n_sources, 3)
    moments: Array  # (n_conditions, n_sources, 3, n_times)
    warm_start: WarmStart | None


class Resampler(NamedTuple):
    """The solver's input for the original trials, and what a resample adds to it."""

    run: RunData
    settings: Settings
    sources: Sources
    fit_params: FitParams
    basis: Array  # (n_rows, rank): of the reduced gain
    # Per condition, (n_trials, n_rows, n_times): reduced trials minus their mean.
    deviations: list[Array]

    @property
    def supports_warm_start(self) -> bool:
        """Whether a fit is a single search of learned temporal components."""
        has_two_searches = self.fit_params.is_restricted and self.settings.n_sources
        return not (self.settings.is_paper_model or has_two_searches)

    def draw_run(self, seed: np.random.SeedSequence) -> RunData:
        """Return the solver's input for one resample of each condition's trials.

        The null averages remain those of the original trials. They describe the same
        noise as a resample's, without the degrees of freedom that duplicates remove.
        """
        rng, changes = np.random.default_rng(seed), []
        for deviations in self.deviations:
            n_trials = len(deviations)
            counts = np.bincount(rng.integers(n_trials, size=n_trials), None, n_trials)
            # Deviations from the sample mean have (n − 1) / n of the noise variance.
            weights = (counts / np.sqrt(n_trials - 1)).astype(np.float32)
            changes.append(np.tensordot(weights, deviations, 1))
        change, recording = np.array(changes, float), self.run.recording
        assert recording is not None
        baseline = recording.baseline + change[..., : recording.baseline.shape[-1]]
        return self.run._replace(
            data=self.run.data + self.basis.T @ change[..., self.fit_params.window],
            recording=replace(recording, baseline=baseline),
        )

    def refit(self, run: RunData, warm_start: WarmStart | None = None) -> Refit:
        """Search ``run`` in full, or only locally from ``warm_start``."""
        run = run._replace(warm_start=warm_start)
        fit = search_single_run(run, self.settings, self.sources, self.fit_params)
        active = self.sources.pick(fit.active)
        coef = fit.operator.smooth(fit.operator.projection @ run.data)
        naves = np.array([len(item) for item in self.deviations])
        moments = active.compute_moments(coef / np.sqrt(naves)[:, None, None])
        return Refit(active.positions, moments, fit._warm_start)


def make_resampler(
    conditions: Sequence[mne.BaseEpochs],
    model: PreparedForward,
    fit_params: FitParams,
) -> Resampler:
    """Reduce the trials of ``conditions``, whose averages are in ``fit_params``.

    A whitener that was estimated from these trials attenuates their deviations more
    than the noise of their mean, which would overstate the stability. So each is
    whitened as if it had been left out.
    """
    run, settings = make_run_data(model, fit_params)
    run = extend_run(model, run, settings, fit_params)
    dictionary, sensors = run.dictionary, model.sensors
    gain = dictionary.full_gain if settings.is_paper_model else dictionary.pca_gain
    assert run.recording is not None
    samples = run.recording.cov_samples
    recording = ReducedRecording(**vars(run.recording.project(gain.basis)))
    whitener = sensors.whitener if samples else gain.basis @ sensors.whitener
    stop, deviations = fit_params.window.stop, []
    for epochs, evoked in zip(conditions, fit_params.evokeds, strict=True):
        rows = sensors.find_channel_indices(epochs.info, "epochs")
        mean = sensors.get_data(evoked)
        reduced = np.empty((evoked.nave, len(gain.basis), stop), np.float32)
        for index, trial in enumerate(copy.copy(epochs)):
            deviation = sensors.subtract_offsets(evoked, trial[rows] - mean)
            deviation = whitener @ deviation[:, :stop]
            if samples:
                deviation = samples.project_left_out(deviation, gain.basis)
            reduced[index] = deviation
        deviations.append(reduced)
    return Resampler(
        run._replace(recording=recording),
        settings,
        model.sources,
        fit_params._replace(evokeds=[], null_averages=[]),
        gain.basis,
        deviations,
    )
