"""The sources of a group of subjects.

1. The search over runs finds the sources that single subjects show, whatever their
   orientations and time courses.
2. A search of the grand average of the remainder finds those too weak for that.
3. A random-effects model gives each subject its own vertices and orientations.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtrc

from mne_smoothsbl._multi_fit.group_model.grand_average import make_grand_average
from mne_smoothsbl._multi_fit.group_model.random_effects import (
    MAX_DISPLACEMENT,
    OwnDipoles,
    align_signs,
    fit_own_dipoles,
)
from mne_smoothsbl._multi_fit.group_model.subjects import (
    Group,
    convert_frames,
    make_group,
)
from mne_smoothsbl._utils.linalg import normalize_rows
from mne_smoothsbl._utils.threading import limit_blas_threads
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver._fit import RunData, RunSearch, make_fits
from mne_smoothsbl.solver._objective import Model, SourcePrior
from mne_smoothsbl.solver._posterior import Atoms
from mne_smoothsbl.solver._result import Fit, Move
from mne_smoothsbl.solver._settings import Settings

MIN_AVERAGED_SUBJECTS = 6  # with fewer, no sign-flip test reaches RESPONSE_LEVEL
RESPONSE_LEVEL = 0.04  # of the test for a response in the grand average
FALSE_DETECTION_RATE = 0.05  # of a response, in one subject's resting EEG
DETECTION_LEVEL = 0.01  # of the binomial test on the number of detections
EXCLUDED_LOG_PRIOR = -1e3
OUTSIDE_LABEL = -2  # no source is displaced into or out of the forward
N_GAMMA_UPDATES = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class SubjectFit(Fit):
    """One subject's fit, with its own dipoles in the order of ``active``."""

    vertices: Array  # (n_sources,): the indices of the subject's own vertices
    # (n_sources, n_orient, n_orient): from the coefficients of the common vertex, which
    # the operator returns, to those of the subject's own.
    transforms: Array
    axes: Array  # (n_sources, n_orient): with the sign of the group's time course


@limit_blas_threads
def solve_group(
    runs: Sequence[RunData],
    settings: Settings,
    prior: SourcePrior,
    progress: Callable[[Move], None] | None,
    times: Sequence[Array],
    naves: Sequence[Array],
    n_inside: int,
) -> list[Fit]:
    """Fit one run per subject, given its sample times and its conditions' nave.

    The sources from index ``n_inside`` on are outside a restricted forward.
    """
    assert prior.surfaces is not None
    positions, labels = prior.surfaces
    labels = np.where(np.arange(len(labels)) < n_inside, labels, OUTSIDE_LABEL)
    prior = replace(prior, surfaces=(positions, labels))
    can_average = len(runs) >= MIN_AVERAGED_SUBJECTS

    def start_search(n_sources: int | None) -> RunSearch:
        return RunSearch(runs, settings._replace(n_sources=n_sources), prior, progress)

    search = start_search(None if can_average else settings.n_sources)
    if not can_average or _is_noise_modeled(search):
        search.find_sources()
        if search.model.n_sources > (settings.n_sources or np.inf):
            search = start_search(settings.n_sources)
            search.find_sources()
    elif len(prior.fixed):
        search = start_search(len(prior.fixed))
        search.find_sources()
    else:
        search.set_model(search.model)
    group = make_group(search, times, naves)

    order = _sort_atoms(search.model)
    sources = search.model.sources[order]
    axes = np.array([run.posterior.atoms.axes[order, 0] for run in search.model.runs])
    dipoles = OwnDipoles(np.tile(sources, (len(runs), 1)), axes, group.times[None][:0])
    if len(sources):
        axes = align_signs(group, sources, axes)
        dipoles = fit_own_dipoles(group, sources, axes, prior)
    # The known sources' time courses are projected out, and others must remain.
    can_average &= group.valid.sum() > len(sources)
    if can_average and search.model.n_sources != settings.n_sources:
        added = _search_grand_average(search, group, dipoles, settings)
        if len(added.sources):
            frames = np.array([item.frames[added.sources] for item in group.subjects])
            added_axes = np.vecdot(convert_frames(frames, frames[0]), added.axes)
            sources = np.r_[sources, added.sources]
            axes = np.concatenate([axes, added_axes], axis=1)
            dipoles = fit_own_dipoles(group, sources, axes, prior)
    return _make_subject_fits(search, group, sources, dipoles)


def _is_noise_modeled(search: RunSearch) -> bool:
    """Return False if the search over runs would fit unwhitened background activity.

    That is the case with diagonal covariances, unless more subjects than by chance
    have a detected response.
    """
    if not any(run.recording and run.recording.has_diagonal_cov for run in search.runs):
        return True
    count = sum(run.components.response_log_odds > 0 for run in search.model.runs)
    p_value = bdtrc(count - 1, len(search.runs), FALSE_DETECTION_RATE)
    return bool(p_value < DETECTION_LEVEL) or search.settings.source_cost is not None


def _search_grand_average(
    search: RunSearch, group: Group, dipoles: OwnDipoles, settings: Settings
) -> Atoms:
    """Return the atoms in the grand average of what ``dipoles`` do not explain."""
    prior, known = search.model.objective.prior, search.model.sources
    gain_columns = [
        subject.compute_gain_columns(vertices, axes)
        for subject, vertices, axes in zip(
            group.subjects, dipoles.vertices, dipoles.axes, strict=True
        )
    ]
    run, p_value = make_grand_average(
        group, search.runs, gain_columns, dipoles.time_courses
    )
    if p_value > RESPONSE_LEVEL and not settings.n_sources:
        return search.model.runs[0].posterior.atoms.take(np.arange(0))
    if len(known):
        assert prior.surfaces is not None
        positions = prior.surfaces[0]
        distances = np.linalg.norm(positions[:, None] - positions[known], axis=2)
        log_prior = EXCLUDED_LOG_PRIOR * (distances.min(axis=1) < MAX_DISPLACEMENT)
        log_prior += 0 if prior.log_prior is None else prior.log_prior
        prior = replace(prior, log_prior=log_prior, fixed=np.arange(0))
    count = settings.n_sources and settings.n_sources - search.model.n_sources
    settings = settings._replace(prior=None, noise_precision=None, n_sources=count)
    average = RunSearch([run], settings, prior, None)
    average.find_sources()
    search.converged &= average.converged
    return average.model.runs[0].posterior.atoms.take(_sort_atoms(average.model))


def _sort_atoms(model: Model) -> Array:
    """Return the indices of the atoms, by decreasing contribution to the objective."""
    return np.argsort(-model.value_added) if model.n_atoms else np.arange(0)


def _make_subject_fits(
    search: RunSearch, group: Group, sources: Array, dipoles: OwnDipoles
) -> list[Fit]:
    """Return the operators of each subject's own dipoles, at the common vertices."""
    _, first_atoms = np.unique(sources, return_index=True)
    # A source with a fixed orientation keeps the sign of most subjects' normals.
    is_fixed = group.subjects[0].frames[sources].any(axis=1).sum(axis=1) == 1
    peaks = dipoles.time_courses.max(axis=1) + dipoles.time_courses.min(axis=1)
    signs = np.copysign(1, np.where(is_fixed, dipoles.axes[..., -1].sum(axis=0), peaks))
    runs, gains, results = [], [], []
    for index, (subject, run) in enumerate(
        zip(group.subjects, search.model.runs, strict=True)
    ):
        vertices, axes = dipoles.vertices[index], dipoles.axes[index] * signs[:, None]
        own_frames, frames = subject.frames[vertices], subject.frames[sources]
        flips = np.copysign(np.eye(axes.shape[1]), axes[:, -1, None, None])
        transforms = np.where(
            is_fixed[:, None, None], flips, convert_frames(own_frames, frames)
        )
        axes = normalize_rows(np.linalg.solve(transforms, axes[..., None]).mT)
        columns = transforms.mT @ subject.gain.get_columns(vertices)
        norms = np.sum((axes @ columns) ** 2, axis=(1, 2)) + 1e-30
        energy = run.components.response_energy / max(len(sources), 1)
        run = run.replace_atoms(Atoms(sources, axes, columns, energy / norms))
        for _ in range(N_GAMMA_UPDATES * bool(len(sources))):
            gamma = run.posterior.compute_gamma_update()
            run = run.replace_atoms(run.posterior.atoms._replace(gamma=gamma))
        runs.append(run)
        vertices, transforms = vertices[first_atoms], transforms[first_atoms]
        results.append(
            dict(vertices=vertices, transforms=transforms, axes=axes[first_atoms, 0])
        )
        if len(sources):
            columns = search.runs[index].dictionary.gain.get_columns(vertices)
            gains.append(transform_columns(columns, transforms))
    search.set_model(Model(search.model.objective, runs))
    fits = make_fits(search, gains)
    return [
        SubjectFit(**vars(fit), **result)
        for fit, result in zip(fits, results, strict=True)
    ]


def transform_columns(columns: Array, transforms: Array) -> Array:
    """Multiply each source's block of (n_rows, n_sources * n_orient) by its matrix."""
    blocks = columns.reshape(len(columns), *transforms.shape[:2])
    return np.einsum("mso,sop->msp", blocks, transforms).reshape(columns.shape)
