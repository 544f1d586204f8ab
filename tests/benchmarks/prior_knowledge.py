"""Wrong spatial priors and the detection limit (doc/prior_knowledge.rst).

    python tests/benchmarks/prior_knowledge.py --cache DIRECTORY [SECTION ...]

labels     how often a prior far from the real auditory response gets a source
detection  how often a source at half and at twice the detection limit is found
"""

import mne
import numpy as np
from head_errors import SENSORS, make_head
from recordings import read_sample
from reporting import make_parser, parse_arguments, print_table
from scipy.spatial.distance import cdist
from simulations import (
    EVOKED_TIMES,
    add_simulation_arguments,
    iter_generators,
    simulate_response,
)

import mne_smoothsbl as sbl

LABEL_RADIUS, MIN_DISTANCE, DETECTION_RADIUS = 0.015, 0.04, 0.02


def draw_distant_source(rng, forward, inverse):
    distances = cdist(forward["source_rr"], inverse.positions)
    return rng.choice(np.flatnonzero(np.all(distances > MIN_DISTANCE, axis=1)))


def benchmark_labels(args):
    recording, forward, cov = read_sample()
    positions, rows = forward["source_rr"], []
    for kind in ("meg", "eeg"):
        evoked, outcomes = recording.copy().pick(kind), []
        plain = sbl.make_smooth_sbl_inverse(evoked, forward, cov)
        for _, rng in iter_generators(args, kind):
            center = positions[[draw_distant_source(rng, forward, plain)]]
            mask = cdist(center, positions)[0] < LABEL_RADIUS
            inverse = sbl.make_smooth_sbl_inverse(
                evoked, forward, cov, spatial_prior=mask
            )
            outcomes.append(np.any(cdist(center, inverse.positions) < LABEL_RADIUS))
        rows.append([kind.upper(), f"{sum(outcomes)} of {len(outcomes)}"])
    print_table(["Sensors", "Distant labels that get a source"], rows)


def detect_added_source(rng, simulation):
    """Yield whether a source at half, and at twice, its vertex's limit is found."""
    forward, evoked = simulation.head.forward, simulation.epochs.average()
    cov = mne.compute_covariance(simulation.epochs, tmax=0)
    inverse = sbl.make_smooth_sbl_inverse(evoked, forward, cov)
    source = draw_distant_source(rng, forward, inverse)
    limit = sbl.compute_detection_limit(inverse, forward).data[source, 0]
    columns = slice(3 * source, 3 * source + 3)
    whitened = sbl.whiten(evoked, forward, cov, loose=1).gain[:, columns]
    field = forward["sol"]["data"][:, columns] @ np.linalg.svd(whitened)[2][0]
    waveform = np.exp(-0.5 * ((EVOKED_TIMES - 0.14) / 0.025) ** 2)
    for factor in (0.5, 2):
        total = evoked.copy()
        total.data += factor * limit * np.outer(field, waveform)
        positions = sbl.make_smooth_sbl_inverse(total, forward, cov).positions
        yield np.any(
            cdist(positions, forward["source_rr"][[source]]) < DETECTION_RADIUS
        )


def benchmark_detection(args):
    rows = []
    for sensors in args.sensors:
        head = make_head(sensors, args.head_seed)
        for kind, name in dict(noise="alone", focal="with other sources").items():
            outcomes = [
                list(
                    detect_added_source(rng, simulate_response(rng, head, kind, index))
                )
                for index, rng in iter_generators(args, sensors, kind)
            ]
            counts = (f"{count} of {len(outcomes)}" for count in np.sum(outcomes, 0))
            rows.append([f"{SENSORS[sensors]}, {name}", *counts])
    print_table(["Sensors and source", "Found at half the limit", "At twice"], rows)


def main():
    sections = dict(labels=benchmark_labels, detection=benchmark_detection)
    parser = make_parser(__doc__, sections)
    add_simulation_arguments(parser, count=10)
    args = parse_arguments(parser)
    for name in args.sections:
        sections[name](args)


if __name__ == "__main__":
    main()
