"""Errors of source estimates. Positions are in meters, and errors in millimeters."""

import numpy as np
import ot
from scipy.spatial.distance import cdist

MATCH_RADIUS = 0.03


def compute_rms(moments):
    """Return each source's amplitude, from moments of shape (n_sources, 3, n_times)."""
    return np.sqrt(np.sum(moments**2, axis=(1, 2)) / moments.shape[2])


def compute_emd(positions, amplitudes, true_positions, true_amplitudes):
    """Return the earth mover's distance between two maps, each scaled to a sum of 1.

    A map of zeros is treated as uniform, so that an empty estimate has a large error.
    """
    if not amplitudes.any():
        amplitudes = np.ones(len(positions))
    is_active = amplitudes > 0
    masses = [x / x.sum() for x in (amplitudes[is_active], true_amplitudes)]
    distances = cdist(positions[is_active], true_positions)
    return 1e3 * ot.emd2(*masses, distances, numItermax=10**7)


def match_sources(positions, targets, is_allowed=True):
    """Return the index of each position's nearest target within MATCH_RADIUS, or -1."""
    distances = np.where(is_allowed, cdist(positions, targets), np.inf)
    limits = np.full(len(positions), MATCH_RADIUS)
    return np.column_stack([limits, distances]).argmin(axis=1) - 1


def compute_moment_error(positions, moments, true_positions, true_moments):
    """Return the squared error of the moments, relative to the true energy.

    The estimates that match one true source are summed. The others are errors in full.
    """
    matches = match_sources(positions, true_positions)
    errors = true_moments.copy()
    np.subtract.at(errors, matches[matches >= 0], moments[matches >= 0])
    energy = np.sum(errors**2) + np.sum(moments[matches < 0] ** 2)
    return energy / np.sum(true_moments**2)


def compute_correlation_error(waveform, true_waveform):
    return 1 - abs(np.corrcoef(waveform.ravel(), true_waveform.ravel())[0, 1])


def compute_predicted_fraction(predicted, measured):
    return 1 - np.sum((measured - predicted) ** 2) / np.sum(measured**2)


def compute_distance_mm(position, targets):
    """Return the distance to the nearest of ``targets``."""
    return 1e3 * np.linalg.norm(np.atleast_2d(targets) - position, axis=1).min()
