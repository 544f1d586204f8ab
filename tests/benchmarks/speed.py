"""End-to-end time beside MNE's solvers, on the sample subject (doc/speed.rst).

    python tests/benchmarks/speed.py --cache DIRECTORY [SECTION ...]

A section is a row of the table. "paper" is the paper's case: Maxwell-filtered data of
rank 64, about 20,400 fixed sources and 91 samples. The other rows use the tutorial's:
305 MEG channels, the data set's oct-6 forward with loose=0.2, and 181 samples.
Run it on an idle machine.
"""

import sys
from copy import deepcopy
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from time import perf_counter

import mne
import numpy as np
from head_errors import make_head
from measurement import print_environment
from mne import minimum_norm
from recordings import read_sample
from reporting import compute_cached, make_parser, parse_arguments, print_table
from simulations import WINDOWS, draw_noise, simulate_oscillations
from solvers import fit_band_power, run_lcmv

import mne_smoothsbl as sbl

MXNE_OPTIONS = dict(alpha=55, depth=0.9)


@cache
def load_case(name):
    """Return the average, forward and covariance, and the options of both solvers."""
    if name == "tutorial":
        evoked, forward, cov = read_sample()
        evoked = evoked.copy().pick("meg", exclude="bads").crop(0, 0.3)
        return (evoked, forward, cov), dict(loose=0.2)
    sys.path.append(str(Path(__file__).parents[2] / "tutorials/papers"))
    paper, data_path = import_module("figure_9"), mne.datasets.sample.data_path()
    evoked, cov = paper.read_evoked_and_cov(data_path)
    forward = compute_cached(
        (name, data_path), lambda: paper.make_forward(data_path, evoked.info)
    )
    # A forward that is read from a file has single precision.
    gain = forward["sol"]["data"].astype(np.float32)
    forward["sol"]["data"] = forward["_orig_sol"] = gain
    return (evoked, forward, cov), paper.WHITENING


def make_auditory_epochs(n_trials=55):
    """Return the real average in simulated noise with the real spatial covariance."""
    evoked, forward, cov = read_sample()
    evoked = evoked.copy().pick("meg", exclude="bads").crop(None, 0.3)
    matrix = mne.pick_channels_cov(cov, evoked.ch_names).data
    shape = n_trials, len(evoked.times)
    noise = draw_noise(np.random.default_rng(0), matrix, *shape, evoked.info["sfreq"])
    epochs = mne.EpochsArray(evoked.data + noise, evoked.info, tmin=evoked.tmin)
    return epochs.apply_baseline(), forward, cov


def iter_resampled_averages(epochs, count):
    rng = np.random.default_rng(0)
    for picks in rng.integers(len(epochs), size=(count, len(epochs))):
        average = epochs.get_data(copy=False)[picks].mean(axis=0)
        options = dict(nave=len(epochs), baseline=epochs.baseline)
        yield mne.EvokedArray(average, epochs.info, epochs.tmin, **options)


def fit_and_apply(evoked, forward, cov, **options):
    inverse = sbl.make_smooth_sbl_inverse(evoked, forward, cov, **options)
    return sbl.apply(evoked, inverse)


def fit_and_map(evoked, forward, cov, **options):
    inverse = sbl.make_smooth_sbl_inverse(evoked, forward, cov, **options)
    return sbl.compute_source_map(evoked, inverse, forward)


def run_dspm(evoked, forward, cov, **options):
    operator = minimum_norm.make_inverse_operator(evoked.info, forward, cov, **options)
    return minimum_norm.apply_inverse(evoked, operator, 1 / 9, "dSPM")


def fit_in_loop(evokeds, forward, cov):
    return [sbl.make_smooth_sbl_inverse(evoked, forward, cov) for evoked in evokeds]


def prepare_average(case, args):
    inputs, options = load_case(case)
    run_mxne = partial(mne.inverse_sparse.mixed_norm, **MXNE_OPTIONS, **options)
    return partial(fit_and_apply, **options), run_mxne, inputs


def prepare_map(case, args):
    inputs, options = load_case(case)
    return partial(fit_and_map, **options), partial(run_dspm, **options), inputs


def prepare_epochs(args):
    def fit_epochs(epochs, forward):
        return sbl.apply(epochs.average(), sbl.make_smooth_sbl_inverse(epochs, forward))

    def run_peer(epochs, forward):
        cov = mne.compute_covariance(epochs, tmax=0)
        return run_dspm(epochs.average(), forward, cov)

    return fit_epochs, run_peer, make_auditory_epochs()[:2]


def prepare_band_power(args):
    head = make_head("meg", None)
    simulation = simulate_oscillations(np.random.default_rng(0), head, "incoherent", 1)
    inputs = simulation.epochs, head.forward, simulation.band
    return fit_band_power, partial(run_lcmv, **WINDOWS), inputs


def prepare_bootstrap(args):
    def run_bootstrap(epochs, forward, cov):
        inverse = sbl.make_smooth_sbl_inverse(epochs, forward, cov)
        options = dict(n_resamples=args.n_fits, random_state=0, n_jobs=1)
        return sbl.bootstrap_sources(epochs, inverse, forward, **options)

    def run_peer(epochs, forward, cov):
        return fit_in_loop(iter_resampled_averages(epochs, args.n_fits), forward, cov)

    return run_bootstrap, run_peer, make_auditory_epochs()


def prepare_fit_many(args):
    epochs, forward, cov = make_auditory_epochs()
    inputs = list(iter_resampled_averages(epochs, args.n_fits)), forward, cov
    return partial(sbl.fit_many, n_jobs=2), fit_in_loop, inputs


def prepare_apply_epochs(args):
    epochs, forward, cov = make_auditory_epochs(10)
    inverse = sbl.make_smooth_sbl_inverse(
        read_sample()[0].copy().pick("meg"), forward, cov
    )
    operator = minimum_norm.make_inverse_operator(epochs.info, forward, cov)
    return (
        lambda epochs: sbl.apply_epochs(epochs, inverse),
        lambda epochs: minimum_norm.apply_inverse_epochs(epochs, operator, 1 / 9),
        [epochs],
    )


# By section: the descriptions of both calls, and the function that prepares them.
ROWS = {
    "average-paper": ("Fit, paper", "MxNE", partial(prepare_average, "paper")),
    "average-tutorial": ("Fit, tutorial", "MxNE", partial(prepare_average, "tutorial")),
    "map-paper": ("Fit and map, paper", "dSPM", partial(prepare_map, "paper")),
    "map-tutorial": ("Fit and map, tutorial", "dSPM", partial(prepare_map, "tutorial")),
    "epochs": ("Fit from epochs", "Covariance and dSPM", prepare_epochs),
    "band-power": ("Band power, time courses", "Filter and LCMV", prepare_band_power),
    "bootstrap": ("``bootstrap_sources``", "A loop of fits", prepare_bootstrap),
    "fit-many": ("``fit_many``, two jobs", "A loop of fits", prepare_fit_many),
    "apply-epochs": ("``apply_epochs``", "dSPM, all vertices", prepare_apply_epochs),
}


def measure_row(prepare, args):
    """Return the best time of each call. They alternate, on copies of the input."""
    *calls, inputs = prepare(args)
    times = np.empty((args.repeats, len(calls)))
    for repeat, index in np.ndindex(times.shape):
        copies = deepcopy(inputs)
        start = perf_counter()
        calls[index](*copies)
        times[repeat, index] = perf_counter() - start
    return times.min(axis=0)


def main():
    parser = make_parser(__doc__, ROWS)
    parser.add_argument("--repeats", type=int, default=3, help="of each call")
    parser.add_argument("--n-fits", type=int, default=40, help="in each loop of fits")
    args = parse_arguments(parser)
    print_environment()
    rows = []
    for name, peer, prepare in map(ROWS.get, args.sections):
        seconds, peer_seconds = measure_row(prepare, args)
        rows.append(
            [name, seconds, peer, peer_seconds, f"{peer_seconds / seconds:.1f}"]
        )
    print_table(["This package", "Seconds", "Peer", "Seconds", "Speedup"], rows)


if __name__ == "__main__":
    main()
