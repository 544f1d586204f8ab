"""The stages of a fit: reduce each run, search, and make the operators."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from .._utils.threading import limit_blas_threads
from .._utils.typing import Array
from ._components import Components, Noise, make_exact_components
from ._detection import Recording, detect_response
from ._dictionary import Dictionary
from ._extraction import extract_components
from ._filter import TemporalBasis
from ._objective import Model, Objective, Run, SourcePrior, make_run
from ._patches import find_redundant_atoms
from ._posterior import Atoms, Posterior
from ._result import Fit, History, Move
from ._search import Search
from ._sensitivity import measure_sensitivity
from ._settings import Settings
from ._sharing import equalize_shrinkage, share_orientations
from ._spectrum import Spectrum, compute_power, compute_spectrum
from ._stationary import fit_stationary_model
from ._warm_start import WarmStart

PASSBAND_HZ = 80.0  # a recording's learned filter attenuates nothing below this


class RunData(NamedTuple):
    """One run's gain and whitened data. Runs have the same candidate sources."""

    dictionary: Dictionary
    data: Array  # ([n_conditions,] n_rows, n_times)
    band: float = 1.0
    recording: Recording | None = None
    frames: Array | None = None  # if given, the runs share their orientations
    warm_start: WarmStart | None = None  # of a single run: replaces the full search


class ComponentFit(NamedTuple):
    """The result of ``solve_components``; the fields of ``Fit`` mean the same."""

    run: Run
    active: Array
    source_axes: Array  # (n_active, n_orient, n_atoms): each atom's direction
    evidence_added: Array
    history: tuple[Move, ...]
    converged: bool


def describe_shortfalls(fit: Fit | ComponentFit, settings: Settings) -> list[str]:
    """Return a warning for each way in which a fit is not what was requested."""
    messages, count = [], len(fit.active)
    if not fit.converged:
        messages.append(
            f"The search reached its limit with {count} sources, before it "
            "converged. Increase source_cost, or set n_sources."
        )
    if settings.n_sources and count > settings.n_sources:
        messages.append(
            f"n_sources is {settings.n_sources}, but mirrored pairs give {count}."
        )
    if count < (settings.n_sources or 0):
        messages.append(
            f"n_sources is {settings.n_sources}, but the data support only {count}."
        )
    return messages


class RunSearch:
    """The stages of ``solve_runs``: reduce the runs, search, and make the operators."""

    def __init__(
        self,
        runs: Sequence[RunData],
        settings: Settings,
        source_prior: SourcePrior,
        progress: Callable[[Move], None] | None,
    ) -> None:
        self.runs, self.settings = runs, settings
        self.spectra, components, self._white_levels = zip(
            *(_reduce_run(run, settings) for run in runs), strict=True
        )
        objective = Objective(components, settings, source_prior)
        empty_runs = [_make_empty_run(item, settings) for item in components]
        self.model, self.converged = Model(objective, empty_runs), True
        self.history = History(progress)
        # The offset extends the components' evidence to the whole of the data.
        self._offset = sum(_compute_noise_evidence(s, settings) for s in self.spectra)
        self._offset -= self.model.log_evidence

    def set_model(self, model: Model) -> None:
        """Make ``model`` the current one, and add it to the history."""
        self.model = model
        log_evidence = model.log_evidence + self._offset
        self.history.append_model(model.sources.tolist(), log_evidence)

    def find_sources(self) -> None:
        """Maximize the objective, starting from the empty model."""
        if not all(len(run.components.data) for run in self.model.runs):
            return self.set_model(self.model)
        model, start = self.model, self.runs[0].warm_start
        if start is not None:
            atoms = start.run.posterior.atoms
            run = make_run(model.runs[0].components, start.run.noise, atoms)
            model = Model(model.objective, [run])
        search = Search(model, self.settings)
        is_noise_unknown = (
            self.settings.noise_precision is None and self.runs[0].recording is None
        )
        levels = list(self._white_levels) if is_noise_unknown else None
        for model in _iter_models(search, levels, is_warm=start is not None):
            self.set_model(model)
        self.converged = search.converged


def _iter_models(
    search: Search, white_levels: list[Array] | None = None, *, is_warm: bool = False
) -> Iterator[Model]:
    """Yield the model after each move of the search, and each merge of a patch."""
    yield from [search.model] if is_warm else search.iter_moves(white_levels)
    is_converged = False
    while (mask := find_redundant_atoms(search.model)).any() or not is_converged:
        if mask.any():
            search.model = search.model.select_atoms(~mask)
            yield search.model
        yield from search.iter_local_moves()
        is_converged = True


@limit_blas_threads
def solve_runs(
    runs: Sequence[RunData],
    settings: Settings,
    source_prior: SourcePrior | None = None,
    progress: Callable[[Move], None] | None = None,
) -> list[Fit]:
    """Find the sources that validated runs share, and return one fit for each run."""
    search = RunSearch(runs, settings, source_prior or SourcePrior(), progress)
    search.find_sources()
    if len(frames := [run.frames for run in runs if run.frames is not None]) > 1:
        search.model = share_orientations(search.model, frames)
    return make_fits(search)


def make_fits(search: RunSearch, gains: Sequence[Array] | None = None) -> list[Fit]:
    """Return each run's fit; ``gains`` replace the active sources' gain columns."""
    runs, settings, spectra = search.runs, search.settings, search.spectra
    objective, history = search.model.objective, search.history
    active, stationary_models = np.unique(search.model.sources), []
    for index, item in enumerate(runs):
        run, spectrum = search.model.runs[index], spectra[index]
        columns = np.zeros((item.dictionary.n_rows, 0))
        if len(active):
            columns = (
                gains[index] if gains else item.dictionary.gain.get_columns(active)
            )
        n_passed = 0
        if item.recording is not None:
            fraction = min(2 * PASSBAND_HZ / item.recording.sfreq, 1)
            n_passed = int(np.ceil(fraction * spectrum.n_times))
        stationary_models.append(
            fit_stationary_model(run, spectrum, settings, columns, n_passed)
        )
    if len(active) and (len(runs) > 1 or len(objective.prior.fixed)):
        stationary_models = equalize_shrinkage(stationary_models, objective.prior.fixed)
    history.append("finish", -1, sum(model.log_evidence for model in stationary_models))
    return [
        Fit(
            active=active,
            gamma=model.gamma,
            noise_var=1 / settings.noise_precision
            if settings.noise_precision
            else model.operator.noise[: len(spectrum.valid)],
            log_evidence=model.log_evidence,
            evidence_added=_compute_evidence_added(run.posterior, active),
            envelope=model.envelope,
            trusted=spectrum.valid,
            history=tuple(history.moves),
            converged=search.converged,
            operator=model.operator,
            _reduced=model.operator.projection @ item.data,
            _n_columns=item.dictionary.gain.shape[1],
            _sensitivity=None
            if item.recording is None
            else measure_sensitivity(run, model, settings, item.recording.sfreq),
            _warm_start=WarmStart(run, spectrum.valid),
        )
        for item, run, spectrum, model in zip(
            runs, search.model.runs, spectra, stationary_models, strict=True
        )
    ]


def solve_components(
    components: Components, settings: Settings, source_prior: SourcePrior
) -> ComponentFit:
    """Find the sources of components that have no time axis, as of band power."""
    objective = Objective([components], settings, source_prior)
    empty = Model(objective, [_make_empty_run(components, settings)])
    history, search = History(None), Search(empty, settings)
    for model in _iter_models(search) if len(components.data) else [empty]:
        history.append_model(model.sources.tolist(), model.log_evidence)
    (run,), sources = search.model.runs, search.model.sources
    active = np.unique(sources)
    return ComponentFit(
        run,
        active,
        (active[:, None, None] == sources) * run.posterior.atoms.axes[:, 0].T,
        _compute_evidence_added(run.posterior, active),
        tuple(history.moves),
        bool(search.converged),
    )


def _reduce_run(run: RunData, settings: Settings) -> tuple[Spectrum, Components, Array]:
    """Return a run's spectrum, its components, and their levels in white noise."""
    data = run.data.reshape(-1, *run.data.shape[-2:])
    n_conditions, n_rows, n_times = data.shape
    if run.warm_start is not None:
        return *run.warm_start.reduce_data(data), np.ones(1)
    if settings.prior is not None and settings.noise_precision is not None:
        coef = dct(data.swapaxes(0, 1), norm="ortho")
        noise = np.full(n_times, 1 / settings.noise_precision)
        basis = TemporalBasis(settings.prior.in_dct(n_times), noise)
        components = make_exact_components(
            run.dictionary.full_gain,
            basis.analyze(coef).reshape(n_rows, -1).T,
            np.tile(basis.eigenvalues, n_conditions),
        )
        return Spectrum(coef, np.ones(n_times, bool), n_times), components, np.ones(1)
    gain, detection = run.dictionary.pca_gain, None
    # In this layout the spectrum can overwrite the data.
    reduced = np.empty((len(gain.basis), n_conditions, n_times)).swapaxes(0, 1)
    np.matmul(gain.basis, data, out=reduced)
    if run.recording is not None:
        recording = run.recording.project(gain.basis)
        detection = detect_response(reduced, recording, gain.sensor_weights)
    band = run.band if settings.noise_precision is None else 1.0
    spectrum = compute_spectrum(reduced, band, is_recording=detection is not None)
    return spectrum, *extract_components(gain, spectrum, settings, detection)


def _make_empty_run(components: Components, settings: Settings) -> Run:
    """Return the run with no source, which takes as much as it may for noise."""
    n_orient, n_rows, _ = components.gain.values.shape
    axes = np.zeros((0, n_orient if settings.is_paper_model else 1, n_orient))
    atoms = Atoms(np.arange(0), axes, np.zeros((0, n_orient, n_rows)), np.zeros(0))
    power = np.mean(components.data**2, axis=(1, 2))
    levels = np.clip(power, components.min_noise.levels, components.max_noise.levels)
    return make_run(components, Noise(levels, components.max_noise.error_scale), atoms)


def _compute_noise_evidence(spectrum: Spectrum, settings: Settings) -> float:
    """Return the log evidence of the data as noise alone."""
    count = spectrum.coef[..., 0].size
    power = compute_power(spectrum.coef)
    variance = (
        1 / settings.noise_precision if settings.noise_precision else power + 1e-300
    )
    return -count / 2 * float(np.sum(np.log(2 * np.pi * variance) + power / variance))


def _compute_evidence_added(posterior: Posterior, active: Array) -> Array:
    """Return the log evidence that each source's atoms add to all the others."""
    atoms = posterior.atoms
    if 0 < len(active) == posterior.n_atoms:
        return posterior.evidence_added[np.argsort(atoms.sources)]
    others = (atoms.take(atoms.sources != source) for source in active)
    evidence = [Posterior(posterior.whitened, item).log_evidence for item in others]
    return posterior.log_evidence - np.array(evidence)
