"""Stability beside plain refits, and the latency intervals (doc/uncertainty.rst).

python tests/benchmarks/bootstrap.py --cache DIRECTORY [SECTION ...]
"""

import numpy as np
from head_errors import SENSORS, make_head
from metrics import MATCH_RADIUS
from reporting import make_parser, parse_arguments, print_table
from scipy.spatial.distance import cdist
from simulations import add_simulation_arguments, iter_generators, simulate_response

import mne_smoothsbl as sbl

SECTIONS = "focal", "background"


def check_latency_coverage(simulation, inverse, table):
    """Return, for each source near a true one, whether its interval has the truth."""
    distances = cdist(inverse.positions, simulation.positions)
    peak_indices = np.abs(simulation.time_courses).argmax(axis=1)
    expected = 1e3 * simulation.epochs.times[peak_indices[distances.argmin(axis=1)]]
    is_covered = (table.peak_latency_low_ms - 1e-6 <= expected) & (
        expected <= table.peak_latency_high_ms + 1e-6
    )
    return is_covered[distances.min(axis=1) <= MATCH_RADIUS]


def compute_plain_stability(rng, simulation, inverse, n_resamples):
    """Return each source's stability over plain fits to other resamples."""
    epochs, is_matched = simulation.epochs, []
    for indices in rng.integers(len(epochs), size=(n_resamples, len(epochs))):
        refit = sbl.make_smooth_sbl_inverse(epochs[indices], simulation.head.forward)
        is_matched.append(np.any(cdist(inverse.positions, refit.positions) <= 0.02, 1))
    return np.mean(is_matched, axis=0)


def iter_rows(args):
    for sensors in args.sensors:
        head, is_covered, differences = make_head(sensors, args.head_seed), [], []
        for kind in args.sections:
            for index, rng in iter_generators(args, sensors, kind):
                simulation = simulate_response(rng, head, kind, index)
                inverse = sbl.make_smooth_sbl_inverse(simulation.epochs, head.forward)
                table = sbl.bootstrap_sources(
                    simulation.epochs,
                    inverse,
                    head.forward,
                    n_resamples=args.n_resamples,
                    random_state=rng,
                )
                is_covered += list(check_latency_coverage(simulation, inverse, table))
                if index < args.plain_count and inverse.n_sources:
                    expected = compute_plain_stability(
                        rng, simulation, inverse, args.n_resamples
                    )
                    differences += list(np.abs(table.stability - expected))
        yield (
            SENSORS[sensors],
            f"{sum(is_covered)} of {len(is_covered)}",
            f"{np.sum(np.round(differences, 9) <= 0.1)} of {len(differences)}",
            f"{max(differences, default=np.nan):.2f}",
        )


def main():
    parser = make_parser(__doc__, SECTIONS)
    add_simulation_arguments(parser, count=6)
    parser.add_argument("--n-resamples", type=int, default=200)
    parser.add_argument(
        "--plain-count", type=int, default=3, help="simulations with plain refits"
    )
    print_table(
        ["Sensors", "Latency covered", "Stability within 0.1", "Largest difference"],
        iter_rows(parse_arguments(parser)),
    )


if __name__ == "__main__":
    main()
