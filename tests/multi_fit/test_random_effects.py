"""The steps of the group's random-effects model, against dense Gaussian formulas."""

from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from mne_smoothsbl._multi_fit.group_model import grand_average, random_effects


def test_vertex_scores_are_gaussian_evidence():
    rng = np.random.default_rng(0)
    columns, data = rng.normal(size=(4, 3, 6)), rng.normal(size=6)
    frames = np.linalg.qr(rng.normal(size=(4, 3, 3)))[0] * [0.4, 0.4, 1]
    subject = SimpleNamespace(
        gain=SimpleNamespace(get_columns=columns.__getitem__),
        gain_scale=1.0,
        row_scale=1.0,
        frames=frames,
    )
    moment, variance, energy = rng.normal(size=3), 0.3, 2.0
    mean, _, log_evidence = random_effects._score_vertices(
        subject, np.arange(4), np.sqrt(energy) * data, energy, moment, variance
    )
    for index, gain in enumerate(np.sqrt(energy) * columns.mT):
        prior_mean = np.linalg.solve(frames[index], moment)
        cov = np.eye(6) + variance * gain @ gain.T
        expected = multivariate_normal(gain @ prior_mean, cov).logpdf(data)
        expected -= multivariate_normal(np.zeros(6)).logpdf(data)
        assert_allclose(log_evidence[index], expected)
        update = variance * gain.T @ np.linalg.solve(cov, data - gain @ prior_mean)
        assert_allclose(mean[index], prior_mean + update)


def test_time_course_step_is_the_gaussian_posterior():
    rng = np.random.default_rng(0)
    subjects = [
        SimpleNamespace(
            coef=rng.normal(size=(n_rows, 2, 5)), precision=rng.uniform(0.5, 2, 5)
        )
        for n_rows in (4, 6, 5)
    ]
    gain_columns = [rng.normal(size=(2, len(subject.coef))) for subject in subjects]
    model = random_effects._TimeCourseModel(subjects, gain_columns)
    spectrum, shared, own = model.spectrum, model.mean_variance, model.own_variance
    statistics = model.update(gain_columns)

    products, second_moments, stacked = 0, 0, np.hstack(gain_columns)
    for index, power in enumerate(spectrum):
        covs = [
            item.T * power * own @ item + np.eye(item.shape[1]) / s.precision[index]
            for item, s in zip(gain_columns, subjects, strict=True)
        ]
        total = block_diag(*covs) + stacked.T * power * shared @ stacked
        data = np.concatenate([subject.coef[:, 0, index] for subject in subjects])
        mean = power * shared * (stacked @ np.linalg.solve(total, data))
        assert_allclose(model.mean[:, index], mean)
        # The first subject's mean of the conditions, and its contrast.
        data, means = subjects[0].coef[..., index], np.c_[mean, np.zeros(2)]
        kernel = power * own[:, None] * gain_columns[0] @ np.linalg.inv(covs[0])
        means += kernel @ (data - gain_columns[0].T @ means)
        cov = (np.eye(2) - kernel @ gain_columns[0].T) * power * own
        products += subjects[0].precision[index] * means @ data.T
        second_moments += subjects[0].precision[index] * (means @ means.T + 2 * cov)
    assert_allclose(statistics[0][0], products)
    assert_allclose(statistics[0][1], second_moments)


def test_sign_flip_p_values_are_uniform_under_the_null():
    rng = np.random.default_rng(0)
    signs, scales = rng.choice([-1.0, 1.0], (39, 10)), np.geomspace(1, 5, 10)
    noise = rng.standard_t(3, (150, 10, 3, 4)) * scales[:, None, None]
    p_values = [grand_average._compute_p_value(item, signs) for item in noise]
    assert_allclose(np.quantile(p_values, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.1)
    assert grand_average._compute_p_value(noise[0] + 20, signs) <= 0.05
