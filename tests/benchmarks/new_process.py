"""Print the seconds of the import beyond MNE's, of a first fit and of a later one."""

import sys
from importlib import import_module
from time import perf_counter

from mne import read_cov, read_evokeds, read_forward_solution, set_log_level

if __name__ == "__main__":
    evoked, forward, cov = sys.argv[1:]
    set_log_level("WARNING")
    start = perf_counter()
    package = import_module("mne_smoothsbl")
    times = [perf_counter() - start]
    inputs = read_evokeds(evoked, 0), read_forward_solution(forward), read_cov(cov)
    for _ in range(4):
        start = perf_counter()
        package.make_smooth_sbl_inverse(*inputs)
        times.append(perf_counter() - start)
    print([*times[:2], min(times[2:])])
