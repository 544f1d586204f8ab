"""Time and peak memory on simulated recordings of growing size (doc/speed.rst).

    python tests/benchmarks/scaling.py [SECTION ...] [--calls NAME ...]

"functions" runs every public function and command on a small and a large recording,
"arrays" the functions of plain arrays, and "startup" a new process. Each other section
varies one dimension of a recording with 64 electrodes, 8,000 free sources, 300 samples,
50 trials and 3 active sources; these sweeps are the default. No download is needed.
Run it on an idle machine.
"""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
import matplotlib.pyplot as plt
import mne
import numpy as np
from calls import find_missing_functions, make_array_calls, make_calls, save_inputs
from inputs import Recording
from matplotlib.figure import Figure
from measurement import measure_peak_memory, measure_seconds, print_environment
from reporting import make_parser, parse_arguments, print_table

FIT = "make_smooth_sbl_inverse"
# By section: the field of Recording, its values, and the default calls.
SWEEPS = dict(
    channels=("n_eeg", (19, 64, 366), [FIT]),
    sources=("n_sources", (2000, 20_000, 200_000), [FIT]),
    samples=("n_times", (1, 2000, 20_000, 200_000), [FIT]),
    trials=(
        "n_trials",
        (10, 500, 5000),
        [f"{FIT}:epochs", f"{FIT}:unloaded", "make_band_power_inverse"],
    ),
    subjects=("n_subjects", (2, 10, 100), ["fit_many", "fit_group"]),
    active=("n_active", (1, 5, 20), [FIT]),
)
SMALL = Recording(n_sources=2000, n_times=100, n_trials=10, n_active=2, cortex=True)
LARGE = Recording(306, 60, 20_000, 1000, 50, n_subjects=4, n_active=5, cortex=True)
HEADER = "Seconds", "Exponent", "Peak MB", "Bound MB"


def count_data_bytes(argument):
    """Return the size of the samples in ``argument``; of one trial if not loaded."""
    if isinstance(argument, list | tuple):
        return sum(map(count_data_bytes, argument))
    if isinstance(argument, mne.BaseEpochs):
        n_trials = len(argument.events) if argument.preload else 1
        return 8 * n_trials * len(argument.ch_names) * len(argument.times)
    return argument.data.nbytes if isinstance(argument, mne.Evoked) else 0


def measure_call(call, args):
    """Return the seconds, which are NaN with --memory-only, and the peak megabytes."""
    peak = measure_peak_memory(call)[1]
    seconds = np.nan if args.memory_only else measure_seconds(call, 0.2)
    plt.close("all")
    return seconds, peak / 1e6


def measure_recordings(recordings, names, args):
    """Return, by call, the seconds, peak and bound for each recording."""
    results = {name: [] for name in names}
    for index, recording in enumerate(recordings):
        with TemporaryDirectory() as directory:
            calls = make_calls(recording, Path(directory))
            for name in names:
                call = calls[name]()
                if not index:
                    call()  # imports what it needs
                gain_bytes = recording.forward["sol"]["data"].nbytes
                bound = (1.5 * gain_bytes + 2 * count_data_bytes(call.args)) / 1e6 + 30
                results[name].append((*measure_call(call, args), bound))
    return {name: np.array(values) for name, values in results.items()}


def format_rows(results, sizes):
    """Yield each call's values at all sizes. The exponent is between the last two."""
    for name, (seconds, peaks, bounds) in ((k, v.T) for k, v in results.items()):
        exponent = np.log(seconds[-1] / seconds[-2]) / np.log(sizes[-1] / sizes[-2])
        marks = np.where(peaks > bounds, "!", "")
        yield (
            f"``{name}``",
            " / ".join(f"{value:.3f}" for value in seconds),
            f"{exponent:z.1f}",
            " / ".join(map("{:.0f}{}".format, peaks, marks)),
            " / ".join(f"{value:.0f}" for value in bounds),
        )


def benchmark_sweep(section, args):
    field, sizes, names = SWEEPS[section]
    base = Recording(306, 0) if args.meg and field != "n_eeg" else Recording()
    sizes = sizes[:2] if args.quick else sizes
    recordings = (replace(base, **{field: size}) for size in sizes)
    results = measure_recordings(recordings, args.calls or names, args)
    title = f"{section.capitalize()}: {' / '.join(f'{size:,}' for size in sizes)}"
    print_table([title, *HEADER], format_rows(results, sizes))
    return sizes, results


def benchmark_functions(args):
    names = list(make_calls(SMALL, None))
    if missing := find_missing_functions(names):
        raise SystemExit(f"make_calls has no call of {', '.join(sorted(missing))}.")
    recordings = SMALL, replace(SMALL, n_times=200) if args.quick else LARGE
    sizes = [x.forward["sol"]["data"].size + x.evoked.data.size for x in recordings]
    results = measure_recordings(recordings, args.calls or names, args)
    print_table(["Small / large", *HEADER], format_rows(results, sizes))


def benchmark_arrays(args):
    shapes = (20, 50, 10), (50, 250, 30)
    small, large = (make_array_calls(*shape) for shape in shapes)
    results = {}
    for name in small:
        small[name]()
        results[name] = np.array(
            [(*measure_call(calls[name], args), 30) for calls in (small, large)]
        )
    rows = format_rows(results, np.prod(shapes, axis=1))
    print_table(["20 × 50 × 10 / 50 × 250 × 30", *HEADER], rows)


def benchmark_startup(args):
    script, rows = Path(__file__).with_name("new_process.py"), []
    names = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
    default = {key: value for key, value in os.environ.items() if key not in names}
    threads = dict(Default=default, One=default | dict.fromkeys(names, "1"))
    with TemporaryDirectory() as directory:
        command = sys.executable, script, *save_inputs(Recording(), Path(directory))
        for name, env in threads.items():
            rows.append([name, *json.loads(subprocess.check_output(command, env=env))])
        print_table(["BLAS threads", "Import, s", "First fit, s", "Later fit, s"], rows)
        program, rows = Path(sys.executable).with_name("mne-smoothsbl"), []
        for arguments in (["--help"], ["demo"]):
            run = partial(subprocess.check_output, [program, *arguments], cwd=directory)
            rows.append([f"``mne-smoothsbl {arguments[0]}``", measure_seconds(run)])
        print_table(["Command", "Seconds"], rows)


def plot_sweeps(sweeps, path):
    """Save time and memory against each dimension."""
    figure = Figure((0.6 + 2.6 * len(sweeps), 5), layout="constrained")
    grid = figure.subplots(2, len(sweeps), sharex="col", sharey="row", squeeze=False)
    for (top, bottom), section in zip(grid.T, sweeps, strict=True):
        sizes, results = sweeps[section]
        for name, values in results.items():
            top.loglog(sizes, values[:, 0], "o-", label=name.replace(FIT, "fit"))
            (line,) = bottom.loglog(sizes, values[:, 1], "o-")
            bottom.loglog(sizes, values[:, 2], ":", color=line.get_color())
        top.legend(frameon=False, fontsize="x-small")
        bottom.set_xticks(sizes, [f"{size:,}" for size in sizes], fontsize="x-small")
        bottom.set_xticks([], minor=True)
        bottom.set_xlabel(section.capitalize())
    grid[0, 0].set_ylabel("Time (s)")
    grid[1, 0].set_ylabel("Peak memory (MB); dotted: bound")
    figure.savefig(path, dpi=120)


def main():
    others = dict(
        functions=benchmark_functions,
        arrays=benchmark_arrays,
        startup=benchmark_startup,
    )
    parser = make_parser(__doc__, SWEEPS | others)
    parser.set_defaults(default_sections=list(SWEEPS))
    add = parser.add_argument
    add(
        "--calls", nargs="+", help="names of calls.py, in place of a section's defaults"
    )
    add(
        "--meg", action="store_true", help="306 MEG channels, in place of 64 electrodes"
    )
    add("--memory-only", action="store_true", help="do not measure time")
    add("--quick", action="store_true", help="only small sizes")
    add("--plot", type=Path, help="the path of a figure of the sweeps")
    args = parse_arguments(parser)
    matplotlib.use("Agg")
    print_environment()
    sweeps = {}
    for section in args.sections:
        if section in SWEEPS:
            sweeps[section] = benchmark_sweep(section, args)
        else:
            others[section](args)
    if args.plot:
        plot_sweeps(sweeps, args.plot)


if __name__ == "__main__":
    main()
