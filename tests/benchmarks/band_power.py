"""Accuracy on simulated band power changes, beside LCMV (doc/band_power.rst).

python tests/benchmarks/band_power.py --cache DIRECTORY [SECTION ...]
"""

from inspect import getsource

import mne
import numpy as np
from head_errors import SENSORS, SFREQ, make_head
from metrics import (
    MATCH_RADIUS,
    compute_correlation_error,
    compute_distance_mm,
    match_sources,
)
from reporting import compute_cached, make_parser, parse_arguments, print_table
from scipy.spatial import KDTree
from simulations import (
    WINDOWS,
    add_simulation_arguments,
    iter_generators,
    simulate_oscillations,
)
from solvers import fit_band_power, run_lcmv

SECTIONS = {"incoherent": "incoherent", "coherent": "coherent", "null": "no change"}
PEAK_RADIUS = 0.015


def find_lcmv_peaks(epochs, forward, band, n_sources):
    """Return the same for the largest local maxima of LCMV's absolute change."""
    epochs, filters, ratios = run_lcmv(epochs, forward, band, **WINDOWS)
    positions, changes_db = forward["source_rr"], 10 * np.log10(ratios)
    sizes = np.abs(changes_db)
    neighbors = KDTree(positions).query_ball_point(positions, PEAK_RADIUS)
    peaks = np.flatnonzero(sizes == [sizes[indices].max() for indices in neighbors])
    peaks = peaks[np.argsort(-sizes[peaks])[:n_sources]]
    stcs = mne.beamformer.apply_lcmv_epochs(epochs, filters, return_generator=True)
    return positions[peaks], changes_db[peaks], np.array([s.data[peaks] for s in stcs])


def score_estimate(simulation, positions, changes_db, waveforms):
    """Return the mean position and waveform errors, and the false positive count."""
    has_same_sign = np.outer(simulation.power_changes_db, changes_db) > 0
    matches = match_sources(simulation.positions, positions, has_same_sign)
    errors = np.tile([1e3 * MATCH_RADIUS, 1.0], (len(matches), 1))
    for source in np.flatnonzero(matches >= 0):
        pair = waveforms[:, matches[source]], simulation.time_courses[:, source]
        filtered = mne.filter.filter_data(
            np.array(pair), SFREQ, *simulation.band, method="iir"
        )
        errors[source] = (
            compute_distance_mm(
                positions[matches[source]], simulation.positions[source]
            ),
            compute_correlation_error(*filtered),
        )
    is_false = match_sources(positions, simulation.positions, has_same_sign.T) < 0
    return *errors.mean(axis=0), is_false.sum()


def evaluate_simulation(simulation, kind):
    """Return the scores of this package and, if there is a change, of LCMV."""
    arguments = simulation.epochs, simulation.head.forward, simulation.band
    estimates = [fit_band_power(*arguments)]
    if kind != "no change":
        count = len(simulation.patches)
        code = [getsource(function) for function in (run_lcmv, find_lcmv_peaks)]
        key = code, simulation.epochs.get_data(item=0), simulation.band, count
        estimates.append(
            compute_cached(key, lambda: find_lcmv_peaks(*arguments, count))
        )
    return [score_estimate(simulation, *estimate) for estimate in estimates]


def iter_rows(args):
    for sensors in args.sensors:
        head = make_head(sensors, args.head_seed)
        for kind in map(SECTIONS.get, args.sections):
            scores = [
                evaluate_simulation(simulate_oscillations(rng, head, kind, index), kind)
                for index, rng in iter_generators(args, sensors, kind)
            ]
            cells = [
                " / ".join(f"{mean:.{digits}f}" for mean in means)
                for means, digits in zip(np.mean(scores, 0).T, (1, 2, 2), strict=True)
            ]
            if kind == "no change":
                cells[:2] = "–", "–"
            yield f"{SENSORS[sensors]}, {kind}", *cells


def main():
    parser = make_parser(__doc__, SECTIONS)
    add_simulation_arguments(parser, count=6)
    print_table(
        ["Sensors and sources", "Error, mm", "Waveform error", "False positives"],
        iter_rows(parse_arguments(parser)),
    )


if __name__ == "__main__":
    main()
