"""Time and peak memory."""

import os
import platform
import time
import tracemalloc

import mne
import numpy as np


def measure_seconds(call, time_limit=0.4):
    """Return the minimum time of up to five calls, stopping after ``time_limit``."""
    times, deadline = [], time.perf_counter() + time_limit
    while not times or (len(times) < 5 and time.perf_counter() < deadline):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_peak_memory(call):
    """Return a call's result, and the most bytes that it had allocated at once."""
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


def print_environment():
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, "
        f"Python {platform.python_version()}, NumPy {np.__version__}, "
        f"MNE {mne.__version__}\n"
    )


def print_row(name, *cells):
    """Print one line of the table."""
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"{name:<40}" + "".join(f"{text:>13}" for text in texts), flush=True)


def print_heading(name, *columns):
    print()
    print_row(name, *columns)
    print("-" * (40 + 13 * len(columns)))
