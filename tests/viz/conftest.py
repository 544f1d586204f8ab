"""Fits to plot, and figure cleanup after each test."""

import matplotlib.pyplot as plt
import mne
import numpy as np
import pandas as pd
import pytest
import pyvista
import simulation

from mne_smoothsbl import make_smooth_sbl_inverse


@pytest.fixture(autouse=True)
def use_offscreen_rendering(monkeypatch):
    plt.switch_backend("agg")
    monkeypatch.setattr(pyvista, "OFF_SCREEN", True)
    yield
    plt.close("all")
    pyvista.close_all()


@pytest.fixture(scope="session")
def zero_evoked_fit(toy):
    """Return a response of zeros and its inverse, which has no sources."""
    evoked = mne.EvokedArray(np.zeros_like(toy.evoked.data), toy.info, nave=50)
    return evoked, make_smooth_sbl_inverse(evoked, toy.forward, toy.cov)


@pytest.fixture(scope="session")
def volume_fit(toy):
    """Return the response, the inverse and the forward of a grid with no subject."""
    evoked = toy.evoked.copy().pick("mag")
    forward = simulation.make_forward(evoked.info, simulation.make_grid())
    inverse = make_smooth_sbl_inverse(evoked, forward, toy.cov, n_sources=2)
    return evoked, inverse, forward


@pytest.fixture(scope="session")
def stability():
    """Return a table like that of bootstrap_sources, in which source 1 is unstable."""
    return pd.DataFrame(
        dict(
            source=[0, 1],
            stability=[0.95, 0.4],
            peak_latency_low_ms=[70, 120],
            peak_latency_high_ms=[90, 140],
            peak_low_nAm=[30, -60],
            peak_high_nAm=[50, -20],
        )
    )
