"""The leave-one-out correction, against the variance of new noise."""

import numpy as np
import pytest

from mne_smoothsbl.solver._leverage import CovarianceSamples


@pytest.mark.parametrize("n_projected", [50, 200])
def test_corrected_samples_have_the_variance_of_new_noise(n_projected):
    rng = np.random.default_rng(0)
    trials = rng.standard_normal((150, 200, 4))
    cov = np.cov(np.hstack(list(trials)))
    whitener = np.linalg.inv(np.linalg.cholesky(cov))
    basis = np.linalg.qr(whitener @ rng.standard_normal((200, n_projected)))[0].T
    samples = CovarianceSamples(150, 1, [(slice(None), 1 / 600)], is_from_trials=True)
    actual = np.var([samples.project_left_out(x, basis) for x in whitener @ trials])
    expected = np.sum((basis @ whitener) ** 2) / n_projected
    assert np.var(basis @ whitener @ trials) < 0.75 * expected
    assert actual == pytest.approx(expected, rel=0.1)
