"""The inverse of a change in band power."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import mne
import numpy as np
from mne.utils import logger, verbose

from mne_smoothsbl._forward.interpolation import compute_gain_jacobian
from mne_smoothsbl._forward.outside_sources import is_restricted
from mne_smoothsbl._forward.sources import Loose, Sources, make_sources
from mne_smoothsbl._inverse import restricted
from mne_smoothsbl._inverse.beamformer import make_beamformer
from mne_smoothsbl._inverse.make import (
    PreparedForward,
    compute_principal_orientations,
    prepare_forward,
)
from mne_smoothsbl._inverse.operator import BandPowerInverse
from mne_smoothsbl._inverse.projected_data import ProjectedData
from mne_smoothsbl._io.fit_record import FitRecord, make_fit_record
from mne_smoothsbl._preprocessing.band_power import contrast as contrasts
from mne_smoothsbl._preprocessing.band_power.covariances import (
    MAX_BLOCKS,
    BandCovariance,
    accumulate_covariances,
    estimate_wideband_cov,
    interpolate_covariance,
    sample_coefficients,
)
from mne_smoothsbl._preprocessing.band_power.design import Design, make_design
from mne_smoothsbl._preprocessing.band_power.segments import Instance
from mne_smoothsbl._preprocessing.ica import Cleaning
from mne_smoothsbl._preprocessing.sensors import Sensors, make_sensors
from mne_smoothsbl._preprocessing.subspace import Rank
from mne_smoothsbl._utils.linalg import normalize_rows
from mne_smoothsbl._utils.logging import warn
from mne_smoothsbl._utils.threading import limit_blas_threads
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl._utils.validation import check_models
from mne_smoothsbl.solver._components import Components
from mne_smoothsbl.solver._fit import (
    ComponentFit,
    describe_shortfalls,
    solve_components,
)
from mne_smoothsbl.solver._objective import SourcePrior
from mne_smoothsbl.solver._settings import Settings, check_settings

Window = tuple[float | None, float | None]

N_SAMPLED_SOURCES = 400  # define the principal subspace of the gain
MAX_RANK, SAMPLES_PER_ROW, MIN_RANK = 64, 5, 20
# A spectrum is only roughly a power law, so a peak must exceed that by this ratio.
MIN_PEAK_RATIO = 1.25


@limit_blas_threads
@verbose
def make_band_power_inverse(
    inst: Instance,
    forward: mne.Forward,
    noise_cov: mne.Covariance | None = None,
    *,
    fmin: float,
    fmax: float,
    active: Window | None = None,
    control: Window | Instance | None = None,
    loose: Loose = "auto",
    rank: Rank = None,
    ica: Cleaning | None = None,
    n_sources: int | None = None,
    reject_artifacts: bool | str = "auto",
    on_mismatch: str = "raise",
    verbose: bool | str | int | None = None,
) -> BandPowerInverse:
    """Find the sources whose power in a frequency band differs between conditions.

    The activity need not be phase-locked, and the sources may be coherent. Their
    number is learned, and can be zero. See :ref:`band-power`.

    Parameters
    ----------
    inst : mne.Epochs | mne.io.Raw
        The data, filtered or not. They need not be loaded. Spans of ``Raw`` with a
        "BAD" annotation are skipped.
    forward : mne.Forward
        The forward solution, on any kind of source space.
    noise_cov : mne.Covariance | None
        Weights the channels, and regularizes the covariance in the band. None
        estimates it from the frequencies in and around the band.
    fmin, fmax : float
        The band in Hz, within the passband of the data.
    active : tuple of (float | None) | None
        The (tmin, tmax) of the active condition in seconds, on ``inst.times``. None
        is all of ``inst``.
    control : tuple of (float | None) | mne.Epochs | mne.io.Raw | None
        A window of ``inst`` that does not overlap ``active``, or the whole of other
        data with the same sampling rate. None compares the band with the
        neighboring frequencies, and finds only increases: spectral peaks.
    loose, rank, ica, n_sources : object
        As in :func:`make_smooth_sbl_inverse`.
    reject_artifacts : "auto" | bool
        Exclude unmarked bad channels; see :ref:`artifacts`. False excludes none.
    on_mismatch : "raise" | "warn" | "ignore"
        What to do if the MEG head positions of ``inst`` and ``control`` differ by over
        5 mm.
    %(verbose)s

    Returns
    -------
    inverse : BandPowerInverse
        The sources and their ``power_change_db``, for :func:`apply_epochs` and
        :func:`apply_raw`.

    See Also
    --------
    make_smooth_sbl_inverse : The sources of a phase-locked response.
    compute_source_map : A dense map of the change.
    source_table : Positions, changes and labels.

    References
    ----------
    Van Veen, van Drongelen, Yuchtman and Suzuki (1997). Localization of brain
    electrical activity via linearly constrained minimum variance spatial filtering.
    *IEEE Trans. Biomed. Eng.* doi:10.1109/10.623056.

    Examples
    --------
    >>> inverse = make_band_power_inverse(
    ...     epochs, forward, fmin=15, fmax=25, active=(0.1, 0.6), control=(-0.5, 0)
    ... )
    >>> inverse.positions, inverse.power_change_db
    >>> stcs = apply_epochs(epochs, inverse, pick_ori="max-power")
    """
    logger.info("Making a band power inverse")
    design = make_design(inst, fmin, fmax, active, control)
    check_models(forward, noise_cov, ica)
    sources = make_sources(forward, loose)

    # 1. The channels and their subspace, from a sample of the segments.
    infos = [selection.inst.info for selection in design.selections]
    samples = [
        sample_coefficients(selection, design.length, design.wide_band)
        for selection in design.selections
    ]
    noise_source = "wideband" if noise_cov is None else "given"
    if noise_cov is None:
        noise_cov = estimate_wideband_cov(samples, infos, forward)
    evokeds = [
        mne.EvokedArray(np.hstack(list(coef)), info)
        for coef, info in zip(samples, infos, strict=True)
    ]
    sensors = make_sensors(
        evokeds,
        forward,
        noise_cov,
        rank,
        ica,
        on_mismatch,
        reject_artifacts,
        is_time_domain=False,
    )
    sensors = _reduce_rank(
        sensors.record_fitted_data(evokeds), forward, sources, design
    )
    settings = check_settings(len(sensors.whitener), 1, n_sources=n_sources)

    # 2. The two covariances in the band, and their pooled whitener.
    covariances = _estimate_covariances(design, sensors)
    whitener = contrasts.make_band_whitener(*covariances)
    sensors = replace(sensors, whitener=whitener @ sensors.whitener)
    model = _prepare_model(forward, sensors, sources)
    gain = model.dictionary.pca_gain

    # 3. The components of their difference, and the sources that explain those.
    has_control = not design.neighbors
    contrast = contrasts.make_contrast(
        *covariances, gain.basis @ whitener, 1.0 if has_control else MIN_PEAK_RATIO
    )
    filters = contrasts.find_filters(
        contrast, gain, only_increases=not has_control, min_count=n_sources or 0
    )
    data, residuals = contrasts.compute_topographies(contrast, filters)
    if (amplification := contrasts.compute_amplification(data, gain)) is not None:
        transform = amplification @ gain.basis
        sensors = replace(sensors, whitener=transform @ sensors.whitener)
        model = _prepare_model(forward, sensors, sources)
        whitener, gain = transform @ whitener, model.dictionary.pca_gain
        data, residuals = data @ amplification @ gain.basis.T, residuals @ gain.basis.T
    components, noise = contrasts.make_contrast_components(
        data, residuals, gain, sensors.ch_types
    )
    fit = _search_sources(model, components, settings)
    for message in describe_shortfalls(fit, settings):
        warn(message)
    logger.info(f"    Found {len(fit.active)} source(s) of a change in power")
    record = _add_control(
        make_fit_record(noise_source, ica, settings.n_sources), design
    )
    record = record._replace(has_outside_sources=is_restricted(forward))
    return _assemble_inverse(model, design, fit, covariances, whitener, noise, record)


def _prepare_model(
    forward: mne.Forward, sensors: Sensors, sources: Sources
) -> PreparedForward:
    """Return the whitened gain, with the sources outside a restricted forward."""
    model = prepare_forward(forward, sensors, sources)
    if is_restricted(forward):
        return replace(model, dictionary=model.extended_dictionary)
    return model


def _search_sources(
    model: PreparedForward, components: Components, settings: Settings
) -> ComponentFit:
    """Return the forward's sources that explain ``components``."""
    n_inside, n_total = len(model.sources.indices), model.dictionary.n_sources
    if n_inside == n_total:
        return solve_components(components, settings, SourcePrior())
    (fit,) = restricted.solve_with_outside_sources(
        lambda *arguments: [solve_components(components, *arguments)],
        settings,
        SourcePrior(),
        n_inside,
        n_total,
    )
    return restricted.select_inside_sources(fit, n_inside)


def _add_control(record: FitRecord, design: Design) -> FitRecord:
    """Return ``record`` with the control condition of ``design``."""
    active, control = design.selections[0], design.selections[-1]
    if design.neighbors:
        edges = [edge for band in design.neighbors for edge in (band.fmin, band.fmax)]
        kind, limits = "spectrum", [min(edges), max(edges)]
    else:
        kind = "window" if control.inst is active.inst else "recording"
        limits = list(control.get_time_limits())
    return record._replace(
        symmetric=False, control=kind, control_limits=tuple(map(float, limits))
    )


def _reduce_rank(
    sensors: Sensors, forward: mne.Forward, sources: Sources, design: Design
) -> Sensors:
    """Keep as many principal axes of the gain as the band has samples for."""
    count = np.clip(design.count_samples() // SAMPLES_PER_ROW, MIN_RANK, MAX_RANK)
    if count >= len(sensors.whitener):
        return sensors
    dictionary = _prepare_model(forward, sensors, sources).dictionary
    gain, n_sources = dictionary.gain, dictionary.n_sources
    sampled = np.arange(0, n_sources, n_sources // N_SAMPLED_SOURCES + 1)
    fields = normalize_rows(gain.get_columns(sampled).T.reshape(len(sampled), -1))
    fields = fields.reshape(-1, gain.shape[0])
    # The whitener attenuates a strong source, and with it every field along that
    # source's own. So the directions of largest variance are always kept.
    factor = gain.compute_error_factor(sampled[::10])
    strongest = np.linalg.eigh(factor @ factor.T)[1][:, : count // 4]
    gram = fields.T @ fields + len(sampled) * strongest @ strongest.T
    axes = np.linalg.eigh(gram)[1][:, -count:]
    return replace(sensors, whitener=axes.T @ sensors.whitener)


def _estimate_covariances(
    design: Design, sensors: Sensors
) -> tuple[BandCovariance, BandCovariance]:
    """Return the active and the control condition's covariance."""
    counts = [item.count_segments(design.length) for item in design.selections]
    bands, n_blocks = [design.band, *design.neighbors], min(MAX_BLOCKS, *counts)
    active, *others = (
        covariance
        for selection in design.selections
        for covariance in accumulate_covariances(
            selection, design.length, bands, sensors, n_blocks
        )
    )
    if design.neighbors:
        return active, interpolate_covariance(design.band, design.neighbors, others)
    return active, others[0]


def _assemble_inverse(
    model: PreparedForward,
    design: Design,
    fit: ComponentFit,
    covariances: Sequence[BandCovariance],
    whitener: Array,
    noise: Array,
    record: FitRecord,
) -> BandPowerInverse:
    """Return the inverse of the solver's ``fit``; ``whitener`` is that of the band."""
    sensors, gain = model.sensors, model.dictionary.pca_gain
    active, width = model.sources.pick(fit.active), design.band.width
    band_covs = np.array([whitener @ item.mean @ whitener.T for item in covariances])
    columns = model.gain.get_unwhitened_columns(fit.active)
    operator = make_beamformer(fit, sensors.whitener @ columns, band_covs.mean(axis=0))

    # Samples with the conditions' mean covariance replace the time courses.
    values, vectors = np.linalg.eigh(width * band_covs.mean(axis=0))
    coef = operator.unmixing @ operator.projection @ (vectors * np.sqrt(np.abs(values)))
    moments = active.compute_moments(coef)
    axes = compute_principal_orientations(moments, active.normals)
    times = design.selections[0].get_time_limits()
    return BandPowerInverse(
        sensors=replace(sensors, whitener=sensors.whitener.astype(np.float32)),
        sources=active,
        filter=operator,
        kernel=operator.projection @ sensors.whitener,
        gain_unwhitened=sensors.apply_projection(columns),
        orientations=active.normals if active.n_orient == 1 else axes,
        gamma=np.sum(moments**2, axis=(1, 2)),
        nave=1.0,
        sfreq=float(design.selections[0].inst.info["sfreq"]),
        times=times,
        envelope=np.ones(len(times)),
        evidence_added=fit.evidence_added,
        log_evidence=fit.history[-1].log_evidence,
        converged=fit.converged,
        history=fit.history,
        peak_powers=(0.0, np.inf),  # other activity is expected, and is suppressed
        has_learned_hyperparameters=True,
        forward_error=model.gain.error_std,
        log_spatial_prior=None,
        sensitivity=None,
        record=record,
        search_whitener=None,
        projected_data=ProjectedData(
            (fit.run.components.data[:, 0] @ gain.basis).T,
            fit.source_axes @ fit.run.posterior.mean.T / gain.scale,
            (noise @ gain.basis).T.astype(np.float32),
        ),
        gain_jacobian=compute_gain_jacobian(
            model.gain, model.sources, fit.active, operator.directions
        ),
        fmin=design.band.fmin,
        fmax=design.band.fmax,
        band_covariances=width * band_covs,
        channel_power=width * np.array([item.channel_density for item in covariances]),
    )
