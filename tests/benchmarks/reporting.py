"""The command line, the disk cache and the tables that the benchmarks share."""

import argparse
from pathlib import Path

import joblib
import mne

_cache_directory = None


def make_parser(description, sections):
    """Return a parser whose positional arguments select among ``sections``."""

    def check_section(name):
        if name not in sections:
            raise argparse.ArgumentTypeError(
                f"{name!r} is not one of {', '.join(sections)}"
            )
        return name

    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "sections", nargs="*", type=check_section, help=f"any of {', '.join(sections)}"
    )
    parser.add_argument(
        "--cache", type=Path, help="a directory for forwards and MNE's results"
    )
    parser.set_defaults(default_sections=list(sections))
    return parser


def add_seeds(parser):
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202])


def parse_arguments(parser):
    """Return the arguments, after setting the cache directory and MNE's log level."""
    global _cache_directory
    args = parser.parse_args()
    args.sections = args.sections or args.default_sections
    _cache_directory = args.cache
    mne.set_log_level("ERROR")
    return args


def _call(key, compute):
    return compute()


def compute_cached(key, compute):
    """Return ``compute()``, from the cache directory if it has an entry for ``key``.

    ``key`` must contain every input of ``compute``. Arrays are hashed by value.
    """
    memory = joblib.Memory(_cache_directory, verbose=0)
    return memory.cache(_call, ignore=["compute"])((mne.__version__, key), compute)


def print_table(header, rows):
    """Print a reStructuredText table. Floats get three significant digits."""
    lines = [
        [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    border = ["=" * width for width in widths]
    for line in (border, lines[0], border, *lines[1:], border):
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    print(flush=True)
