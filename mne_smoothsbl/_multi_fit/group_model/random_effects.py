"""Each subject's own vertex and orientation for the sources of a group.

Atom j of subject s has a vertex u near the common one, a moment m, and a time course x:

    u ~ N(common position, DISPLACEMENT_STD² I),
    m ~ N(μ_j, τ_j² F_u F_uᵀ),    F_u is the vertex's frame, which includes ``loose``,
    x ~ N(c_j, σ_j² P) in the mean of the conditions, and N(0, σ_j² P) in a contrast.

Variational EM learns μ, τ, c, σ and P from all subjects. A subject with weak data keeps
the group's vertex and orientation. The shared time course c determines the sign of m.
"""

from typing import NamedTuple

import numpy as np

from mne_smoothsbl._multi_fit.group_model.subjects import Group, Subject, invert_frames
from mne_smoothsbl._utils.linalg import normalize_rows
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver._objective import SourcePrior
from mne_smoothsbl.solver._spectrum import Smoother

DISPLACEMENT_STD, MAX_DISPLACEMENT = 0.007, 0.018  # meters
MAX_CANDIDATES = 80  # vertices for each atom
N_ITERATIONS = 12
MAX_SNR = 1000.0  # in energy; the forward model's error limits what stronger data show
# τ², and the energy of σ²P over that of c. The moments have a mean square of 1.
INITIAL_VARIANCE, MIN_VARIANCE = 0.2, 0.01
# In the initial signs: of the cosine of two orientations, beside the correlation of
# the two time courses.
ORIENTATION_WEIGHT = 0.1


class OwnDipoles(NamedTuple):
    """The result of ``fit_own_dipoles``."""

    vertices: Array  # (n_subjects, n_atoms): source indices
    axes: Array  # (n_subjects, n_atoms, n_orient): in the frames of those vertices
    time_courses: Array  # (n_atoms, n_times): the group's


def align_signs(group: Group, sources: Array, axes: Array) -> Array:
    """Return ``axes`` with the signs at which the subjects' time courses agree."""
    features = []
    for subject, own_axes in zip(group.subjects, axes, strict=True):
        gain_columns = _compute_gain_columns(subject, sources, own_axes)
        time_courses = _fit_least_squares(gain_columns, subject.coef)
        time_courses /= np.linalg.norm(time_courses, axis=(1, 2), keepdims=True)
        moments = normalize_rows(np.vecdot(subject.frames[sources], own_axes[:, None]))
        features.append(np.c_[time_courses[:, 0], ORIENTATION_WEIGHT**0.5 * moments])
    stack = np.stack(features, axis=1)
    agreement = stack @ stack.mT * (1 - np.eye(len(features)))
    return axes * np.copysign(1, np.linalg.eigh(agreement)[1][..., -1].T)[..., None]


def fit_own_dipoles(
    group: Group, sources: Array, axes: Array, prior: SourcePrior
) -> OwnDipoles:
    """Fit the atoms at ``sources``, from ``axes`` with consistent signs.

    The atoms of a rotating source share the vertex of the first.
    """
    subjects, n_atoms = group.subjects, len(sources)
    candidates, log_priors = zip(
        *(_find_candidates(source, sources, prior) for source in sources), strict=True
    )
    first_atoms = np.argmax(sources[:, None] == sources, axis=1)
    vertices, axes = np.tile(sources, (len(subjects), 1)), normalize_rows(axes)
    gain_columns = [
        _compute_gain_columns(s, sources, a)
        for s, a in zip(subjects, axes, strict=True)
    ]
    moments = np.array([s.frames[sources] for s in subjects]) @ axes[..., None]
    mean_moments = moments[..., 0].mean(axis=0)
    moment_variance = np.full(n_atoms, INITIAL_VARIANCE)
    model, stds = _TimeCourseModel(subjects, gain_columns), np.zeros(vertices.shape)
    for _ in range(N_ITERATIONS):
        statistics = model.update(gain_columns)
        for atom in range(n_atoms):
            for index, subject in enumerate(subjects):
                products, second_moments = statistics[index]
                energy, own_columns = second_moments[atom, atom], gain_columns[index]
                target = products[atom] - second_moments[atom] @ own_columns
                target += energy * own_columns[atom]
                weight = 1 / (1 + energy * np.sum(own_columns[atom] ** 2) / MAX_SNR)
                options, log_prior = candidates[atom], log_priors[atom]
                if first_atoms[atom] != atom:
                    options, log_prior = vertices[index, first_atoms[[atom]]], 0.0
                coef, variance, log_evidence = _score_vertices(
                    subject,
                    options,
                    weight * target,
                    weight * energy,
                    mean_moments[atom],
                    moment_variance[atom],
                )
                best = np.argmax(log_evidence + log_prior)
                vertices[index, atom], axes[index, atom] = options[best], coef[best]
                stds[index, atom] = np.sqrt(variance[best])
                own_columns[atom] = _compute_gain_columns(
                    subject, options[best], coef[best]
                )

        # The scale of m against that of x is arbitrary, so it is fixed.
        scale = np.sqrt(np.mean(np.vecdot(axes, axes) + stds**2, axis=0))
        axes, stds = axes / scale[:, None], stds / scale
        gain_columns = [item / scale[:, None] for item in gain_columns]
        model.rescale(scale)
        frames = np.array(
            [s.frames[v] for s, v in zip(subjects, vertices, strict=True)]
        )
        inverse_frames = invert_frames(frames)
        gram = np.sum(inverse_frames.mT @ inverse_frames, axis=0) + 0.1 * np.eye(3)
        rhs = np.sum(inverse_frames.mT @ axes[..., None], axis=0)
        mean_moments = np.linalg.solve(gram, rhs)[..., 0]
        mean_axes = np.vecdot(inverse_frames, mean_moments[:, None])
        moment_variance = np.mean((axes - mean_axes) ** 2, axis=(0, 2))
        moment_variance += np.mean(stds**2, axis=0) + MIN_VARIANCE
    # A moment below its standard deviation, as of an absent source, has no direction.
    is_absent = np.exp(-np.vecdot(axes, axes) / (2 * stds**2))
    axes = normalize_rows(axes + is_absent[..., None] * mean_axes)
    return OwnDipoles(vertices, axes, group.synthesize(model.mean))


def _find_candidates(
    source: int, sources: Array, prior: SourcePrior
) -> tuple[Array, Array]:
    """Return the vertices to which ``source`` may move, and their log prior."""
    assert prior.surfaces is not None
    positions, labels = prior.surfaces
    distances = np.linalg.norm(positions - positions[source], axis=1)
    radius = MAX_DISPLACEMENT * (source not in prior.fixed)
    nearby = np.flatnonzero((distances <= radius) & (labels == labels[source]))
    offsets = positions[nearby, None] - positions[sources]
    is_nearest = distances[nearby] <= np.linalg.norm(offsets, axis=2).min(axis=1) + 1e-9
    nearby = nearby[is_nearest & (nearby != source)]
    nearby = nearby[np.argsort(distances[nearby])][:: len(nearby) // MAX_CANDIDATES + 1]
    candidates = np.r_[source, nearby]
    log_prior = -0.5 * (distances[candidates] / DISPLACEMENT_STD) ** 2
    if prior.log_prior is not None:
        log_prior += prior.log_prior[candidates]
    return candidates, log_prior


def _compute_gain_columns(subject: Subject, vertices: Array, axes: Array) -> Array:
    """Return dipoles' gain columns, in the rows and units of ``subject.coef``."""
    return subject.compute_gain_columns(vertices, axes) * subject.row_scale


def _fit_least_squares(gain_columns: Array, coef: Array) -> Array:
    """Return ridge estimates of the time courses, (n_atoms, n_conditions, n_valid)."""
    gram = gain_columns @ gain_columns.T
    gram += np.diag(0.01 * gram.diagonal() + 1e-6 * gram.trace())
    return np.tensordot(np.linalg.solve(gram, gain_columns), coef, 1)


def _score_vertices(
    subject: Subject,
    vertices: Array,
    target: Array,
    energy: float,
    mean_moment: Array,
    prior_variance: float,
) -> tuple[Array, Array, Array]:
    """Return each vertex's posterior mean, mean variance and log evidence.

    ``target`` is the data times a time course whose squared norm is ``energy``.
    """
    columns = (
        subject.gain.get_columns(vertices) * subject.gain_scale * subject.row_scale
    )
    prior_mean = invert_frames(subject.frames[vertices]) @ mean_moment
    n_orient = columns.shape[1]
    precision = energy * columns @ columns.mT + np.eye(n_orient) / prior_variance
    rhs = columns @ target + prior_mean / prior_variance
    covariance = np.linalg.inv(precision)
    mean = np.vecdot(covariance, rhs[:, None])
    log_evidence = (
        np.vecdot(rhs, mean) - np.linalg.slogdet(prior_variance * precision)[1]
    )
    log_evidence -= np.vecdot(prior_mean, prior_mean) / prior_variance
    return mean, np.einsum("uoo->u", covariance) / n_orient, log_evidence / 2


class _TimeCourseModel:
    """The group's time courses c, and the subjects' deviations from them."""

    def __init__(self, subjects: list[Subject], gain_columns: list[Array]) -> None:
        self.subjects = subjects
        estimates = map(
            _fit_least_squares, gain_columns, (item.coef for item in subjects)
        )
        self.mean = np.mean([item[:, 0] for item in estimates], axis=0)
        self.smooth = Smoother(self.mean.shape[1], 1.7, 0.17)
        self._update_spectrum(self.mean**2)
        self.mean_variance = np.mean(self.mean**2, axis=1) + 1e-300
        self.own_variance = INITIAL_VARIANCE * self.mean_variance

    def _update_spectrum(self, power: Array) -> None:
        power = power / (power.mean(axis=1, keepdims=True) + 1e-300)
        self.spectrum = self.smooth(power.mean(axis=0)) + 1e-9

    def rescale(self, scale: Array) -> None:
        """Multiply each atom's time courses by ``scale``."""
        self.mean *= scale[:, None]
        self.mean_variance *= scale**2
        self.own_variance *= scale**2

    def update(self, gain_columns: list[Array]) -> list[tuple[Array, Array]]:
        """Make one EM step, and return each subject's E[x] Yᵀ and E[x xᵀ]."""
        std, spectrum = np.sqrt(self.own_variance), self.spectrum
        terms, precision, rhs = [], 0.0, 0.0
        for own_columns, subject in zip(gain_columns, self.subjects, strict=True):
            # In this basis, the deviations are independent a priori and in the data.
            weighted = std[:, None] * own_columns
            values, vectors = np.linalg.eigh(weighted @ weighted.T)
            values = values.clip(0)[:, None] * subject.precision
            fraction = 1 / (1 + values * spectrum)
            projected = np.tensordot(vectors.T @ weighted, subject.coef, 1)
            projected *= subject.precision
            precision += vectors * (values * fraction).T[:, None] @ vectors.T
            rhs += vectors @ (fraction * projected[:, 0])
            terms.append((values, vectors, fraction, projected))
        ridge = (
            np.diag(self.own_variance / self.mean_variance) / spectrum[:, None, None]
        )
        covariance = np.linalg.inv(precision + ridge)
        mean = np.einsum("ljk,kl->jl", covariance, rhs)

        statistics, energy, dof, power = [], 0.0, 0.0, 0.0
        for subject, (values, vectors, fraction, projected) in zip(
            self.subjects, terms, strict=True
        ):
            projected[:, 0] -= values * (vectors.T @ mean)
            variance, n_conditions = spectrum * fraction, subject.coef.shape[1]
            time_courses = np.tensordot(vectors, variance[:, None] * projected, 1)
            energy += np.sum(time_courses**2 / spectrum, axis=(1, 2))
            dof += n_conditions * vectors**2 @ (1 - fraction).sum(axis=1)
            time_courses[:, 0] += mean
            power += np.sum(time_courses**2, axis=1)
            weighted, axes = time_courses * subject.precision, ((1, 2), (1, 2))
            second = n_conditions * vectors * (variance @ subject.precision) @ vectors.T
            second += np.tensordot(weighted, time_courses, axes)
            products = std[:, None] * np.tensordot(weighted, subject.coef, axes)
            statistics.append((products, second * np.outer(std, std)))
        self.mean = std[:, None] * mean
        mean_power = mean**2 + np.einsum("ljj->jl", covariance)
        self.mean_variance = self.own_variance * np.mean(mean_power / spectrum, axis=1)
        self.own_variance = np.maximum(
            self.own_variance * energy / (dof + 1e-300),
            MIN_VARIANCE * self.mean_variance,
        )
        self._update_spectrum(power + len(gain_columns) * (mean_power - mean**2))
        return statistics
