"""A description of a fit, for the methods section of a paper."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from mne_smoothsbl import priors
from mne_smoothsbl._inverse.evoked_solution import check_inverse
from mne_smoothsbl._inverse.operator import BandPowerInverse, SmoothSBLInverse
from mne_smoothsbl._io.fit_record import FitRecord
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver._priors import FORWARD_ERROR_STD

REFERENCES = {
    "Chen et al., 2010": "Chen, Y., Wiesel, A., Eldar, Y. C., and Hero, A. O. (2010). "
    "Shrinkage algorithms for MMSE covariance estimation. IEEE Transactions on Signal "
    "Processing. doi:10.1109/TSP.2010.2053029.",
    "Gramfort et al., 2013": "Gramfort, A., Luessi, M., Larson, E., et al. (2013). MEG "
    "and EEG data analysis with MNE-Python. Frontiers in Neuroscience. "
    "doi:10.3389/fnins.2013.00267.",
    "Luessi et al., 2013": "Luessi, M., Babacan, S. D., Molina, R., and Katsaggelos, "
    "A. K. (2013). Bayesian simultaneous sparse approximation with smooth signals. "
    "IEEE Transactions on Signal Processing. doi:10.1109/TSP.2013.2280441.",
    "Van Veen et al., 1997": "Van Veen, B. D., van Drongelen, W., Yuchtman, M., and "
    "Suzuki, A. (1997). Localization of brain electrical activity via linearly "
    "constrained minimum variance spatial filtering. IEEE Transactions on Biomedical "
    "Engineering. doi:10.1109/10.623056.",
}
SENSOR_NAMES = {"mag": "magnetometer", "grad": "gradiometer", "eeg": "EEG electrode"}
NOISE_DESCRIPTIONS = {
    "given": "a separately specified noise covariance",
    "trials": "a noise covariance estimated from the trials' deviations from their "
    "average, with shrinkage (Chen et al., 2010)",
    "baseline": "noise variances estimated from the baseline of the average",
    "wideband": "a noise covariance estimated from the frequencies in and around the "
    "band",
}


def make_methods_text(inverse: SmoothSBLInverse) -> str:
    """Describe a fit in a paragraph for a paper, with its references.

    The settings and versions are those of the fit, also after saving. Describe the
    preprocessing and the head model yourself: the inverse does not record them.

    Parameters
    ----------
    inverse : SmoothSBLInverse
        From any fit. That of a run or a subject describes the joint fit, with its own
        channels and trials. A file of version 0.1.0 records few of its settings, and
        the text says so.

    Returns
    -------
    text : str
        One paragraph, which ends with the references.

    See Also
    --------
    source_table : The results of the fit.

    Examples
    --------
    >>> print(make_methods_text(inverse))
    """
    check_inverse(inverse)
    sentences = [
        *_describe_method(inverse),
        *_describe_data(inverse),
        *_describe_artifacts(inverse),
        *_describe_locations(inverse),
        *_describe_model(inverse),
        *_describe_result(inverse),
    ]
    text = " ".join(sentences)
    references = [entry for citation, entry in REFERENCES.items() if citation in text]
    return f"{text} References: {' '.join(references)}"


def _describe_method(inverse: SmoothSBLInverse) -> Iterator[str]:
    record, method = inverse.record, "smooth sparse Bayesian learning"
    subject = "Sources of the evoked response"
    if isinstance(inverse, BandPowerInverse):
        method = "sparse Bayesian learning"
        subject = (
            f"Sources of a difference in power at {inverse.fmin:g} to "
            f"{inverse.fmax:g} Hz"
        )
    software = "mne-smoothsbl and MNE-Python (Gramfort et al., 2013)"
    if record is not None:
        package, mne_python, *others = (" ".join(item) for item in record.versions)
        software = _join([package, f"{mne_python} (Gramfort et al., 2013)", *others])
    yield (
        f"{subject} were localized by {method} (Luessi et al., 2013), using {software}."
    )
    if record is None:
        yield "The software versions and some settings of the fit were not recorded."
    elif record.joint_fit:
        kind, count = record.joint_fit
        if kind == "runs":
            yield (
                f"One search maximized the summed log evidence of {count} runs, which "
                "shared the source locations and orientations."
            )
        else:
            yield f"The sources were common to {count} subjects."
            if inverse.has_learned_hyperparameters:
                yield (
                    "They were found in the subjects' data and their grand average, "
                    "and a random-effects model estimated each subject's displacement "
                    "and orientation."
                )
        yield f"The {kind} were whitened separately, and one is described below."


def _describe_data(inverse: SmoothSBLInverse) -> Iterator[str]:
    record, window = inverse.record, _format_window(inverse.times)
    counts = Counter(inverse.sensors.ch_types)
    sensors = _join(
        [_format_count(counts[kind], SENSOR_NAMES[kind]) for kind in sorted(counts)]
    )
    yield f"The data were from {sensors}, sampled at {inverse.sfreq:.5g} Hz."
    if isinstance(inverse, BandPowerInverse):
        control = _get_control(record)
        yield f"The band's covariance {window} was compared with {control}."
    elif record is None:
        yield (
            f"They were fitted {window}, at a mean of "
            f"{_format_count(inverse.nave, 'trial')} per average."
        )
    elif len(naves := record.naves) == 1:
        trials = f"The average of {naves[0]:g} trials"
        yield f"{'A single response' if naves[0] == 1 else trials} was fitted {window}."
    else:
        trial_counts = _join([f"{nave:g}" for nave in naves])
        if len(naves) > 6 or min(naves) == max(naves):
            trial_counts = " to ".join(
                f"{n:g}" for n in sorted({min(naves), max(naves)})
            )
        yield (
            f"The averages of {len(naves)} conditions (trials per condition: "
            f"{trial_counts}) were fitted together {window}, with shared sources."
        )
    noise = "a noise covariance"
    if record is not None:
        noise = NOISE_DESCRIPTIONS[record.noise_source]
        if record.noise_source == "given" and record.has_diagonal_cov:
            noise = "a separately specified, diagonal noise covariance"
    yield f"Data and gain were whitened at rank {inverse.rank}, using {noise}."
    if record is not None and record.has_background_cov:
        yield "Spatial correlations of the noise were estimated from the averages."
    if (scale := inverse.eeg_gain_scale) != 1:
        yield f"The EEG gain was scaled by {scale:.2f}, as estimated from the MEG."
    if count := inverse.sensors.proj_vectors.shape[1]:
        yield f"Both were projected with {_format_count(count, 'SSP vector')}."
    if record is not None and record.cleaning:
        name = "ICA" if record.cleaning == "ICA" else "EOG regression"
        yield f"What {name} had removed from the data was projected out of the gain."


def _get_control(record: FitRecord | None) -> str:
    if record is None:
        return "a control covariance"
    if record.control == "window":
        return f"that {_format_window(record.control_limits)}"
    if record.control == "recording":
        return "that of separate control data"
    low, high = record.control_limits
    return (
        f"that predicted from the neighboring bands, within {low:.3g} to {high:.3g} Hz"
    )


def _describe_artifacts(inverse: SmoothSBLInverse) -> Iterator[str]:
    artifacts, excluded = inverse.artifacts, []
    for noun, names in (
        ("bad channel", artifacts.channels),
        ("artifact component", artifacts.components),
    ):
        if names:
            excluded.append(f"{_format_count(len(names), noun)} ({', '.join(names)})")
    if excluded:
        yield f"The fit detected and excluded {_join(excluded)}."
    if artifacts.has_offsets:
        yield "The mean of the baseline was subtracted from each channel."


def _describe_locations(inverse: SmoothSBLInverse) -> Iterator[str]:
    sources, record = inverse.sources, inverse.record
    names = {0.0: "fixed orientations", 1.0: "free orientations"}
    by_kind = {
        kind: names.get(loose, f"a loose orientation constraint of {loose:g}")
        for kind, loose in zip(sources.space_kinds, sources.loose, strict=True)
    }
    constraints = list(set(by_kind.values()))
    if len(constraints) > 1:
        constraints = [f"{text} in the {kind} part" for kind, text in by_kind.items()]
    count = _format_count(sum(map(len, sources.all_vertices)), "candidate location")
    yield f"The {sources.kind} source space had {count}, with {_join(constraints)}."
    if inverse.log_spatial_prior is not None:
        yield "A spatial prior weighted the locations, without excluding any."
    if record is None:
        return
    if record.has_outside_sources:
        yield "Activity outside the source space was modeled by nuisance sources."
    if record.fixed_indices:
        count = _format_count(len(record.fixed_indices), "predefined location")
        yield f"The model always included {count}."
    if record.symmetric is True:
        yield "The search added only left-right mirrored pairs and midline sources."
    elif record.symmetric:
        yield "The search also considered left-right mirrored pairs."


def _describe_model(inverse: SmoothSBLInverse) -> Iterator[str]:
    record = inverse.record
    if isinstance(inverse, BandPowerInverse):
        yield (
            "Dipoles were fitted to the components of the difference, and their time "
            "courses and power were estimated with a linearly constrained minimum "
            "variance beamformer (Van Veen et al., 1997)."
        )
    elif record is not None:
        prior = "learned from the data"
        if record.has_given_prior:
            prior = _get_prior_name(inverse.filter.prior)
        noise = "the noise spectrum was learned from the data"
        if record.noise_precision is not None:
            noise = (
                f"the whitened noise's precision was set to {record.noise_precision:g}"
            )
        yield f"The sources' temporal covariance was {prior}, and {noise}."
        if record.has_trials and inverse.has_learned_hyperparameters:
            yield "Sign-flipped averages of the trials provided samples of the noise."
        yield _describe_forward_error(inverse, record)
    elif not inverse.has_learned_hyperparameters:
        yield (
            "The sources' temporal covariance was "
            f"{_get_prior_name(inverse.filter.prior)}, and the whitened noise's "
            f"precision was set to {1 / inverse.filter.noise[0]:g}."
        )


def _get_prior_name(prior: priors.Prior) -> str:
    if isinstance(prior, priors.Autoregressive):
        return f"first-order autoregressive with a coefficient of {prior.a:g}"
    if isinstance(prior, priors.SecondDifference):
        return "a second-difference smoothness prior"
    if isinstance(prior, priors.Stationary) and not np.ptp(prior.power):
        return "the identity"
    return "a specified matrix"


def _describe_forward_error(inverse: SmoothSBLInverse, record: FitRecord) -> str:
    if not inverse.forward_error:
        return "The forward model was treated as exact."
    is_eeg = {kind == "eeg" for kind in inverse.sensors.ch_types}
    error = f"{100 * inverse.forward_error:g}% of the field"
    if len(is_eeg) > 1:
        ratio = FORWARD_ERROR_STD["eeg"] / FORWARD_ERROR_STD["grad"]
        error += f" for MEG and {100 * ratio * inverse.forward_error:g}% for EEG"
    verb = "set to" if record.forward_error else "learned, with a nominal maximum of"
    text = f"The standard deviation of the forward model's error was {verb} {error}."
    if (scale := inverse.eeg_gain_scale) != 1:
        text += f" The EEG gain was multiplied by {scale:.2f}, to match the MEG."
    return text


def _describe_result(inverse: SmoothSBLInverse) -> Iterator[str]:
    record = inverse.record
    if record is not None:
        if record.n_sources is not None:
            yield f"The requested number of sources was {record.n_sources}."
        elif record.source_cost is not None:
            yield (
                "The number of sources was selected by the log evidence, with a cost "
                f"of {record.source_cost:g} nats per source."
            )
        else:
            yield "The number of sources was selected by the penalized log evidence."
    count = _format_count(inverse.n_sources, "source")
    yield f"The final model had {count if inverse.n_sources else 'no sources'}."
    if not inverse.converged:
        yield "The search stopped at a limit, before it converged."


def _format_window(times: Sequence[float] | Array) -> str:
    start, stop = (f"{round(1e3 * times[index], 1) + 0:.10g}" for index in (0, -1))
    return f"at {start} ms" if start == stop else f"from {start} to {stop} ms"


def _format_count(count: float, noun: str) -> str:
    return f"{count:,.7g} {noun}{'s' * (count != 1)}"


def _join(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
