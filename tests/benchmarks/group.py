"""The figures of doc/group.rst: simulated studies, memory, and a real N400 study.

python tests/benchmarks/group.py effect weak noise
python tests/benchmarks/group.py memory
python tests/benchmarks/group.py n400 --n400-directory DIRECTORY --subject fsaverage

The simulations use the head, sensors and noise covariance of MNE's sample data set.
The N400 directory has one ``*-ave.fif`` per subject, with the conditions "Control" and
"Violation": the EEG data of Aaron Newman's textbook for NESC 3505 (CC BY-NC 4.0).
"""

import argparse
import resource
import warnings
from functools import cache
from itertools import product
from pathlib import Path

import mne
import numpy as np
from head_errors import displace_electrodes, displace_head, draw_direction
from measurement import print_heading, print_row
from recordings import get_subjects_dir, read_sample
from scipy import stats
from scipy.signal import lfilter
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import mne_smoothsbl as sbl

TIMES = np.arange(-30, 60) / 150.15375
MAX_DISPLACEMENT, MAX_ERROR, ELECTRODE_RMS = 0.012, 0.025, 0.005  # meters
EFFECT, NAVE = 1.7, 60
LATENCIES, LATENCY_STD, PULSE_STD = np.array([0.12, 0.2]), 0.005, 0.025  # seconds
WEAK_CASES = (3e-9, True), (3e-9, False), (6e-9, False)  # amplitude, is_parallel
SKULL_CONDUCTIVITIES = (0.004, 0.009, 0.015)  # S/m; the fitted forward has 0.006


@cache
def load_sensors(modality):
    """Return the info, forward and covariance of the sample subject's MEG or EEG."""
    evoked, forward, cov = (item.copy() for item in read_sample())
    info = evoked.pick(modality, exclude="bads").decimate(4).info
    return info, forward.pick_channels(info.ch_names), cov.pick_channels(info.ch_names)


@cache
def load_candidates(modality):
    """Return the normals, and the vertices with a gain above the median."""
    info, forward, cov = load_sensors(modality)
    fixed = mne.convert_forward_solution(forward, force_fixed=True)
    whitener = mne.cov.compute_whitener(cov, info)[0]
    norms = np.linalg.norm(whitener @ fixed["sol"]["data"], axis=0)
    return fixed["source_nn"], np.flatnonzero(norms > np.median(norms))


@cache
def make_bem(skull_conductivity):
    """Return a coarse BEM with three layers or, for None, the inner skull alone."""
    conductivity = (0.3, skull_conductivity, 0.3) if skull_conductivity else (0.3,)
    model = mne.make_bem_model("sample", 3, conductivity, get_subjects_dir())
    return mne.make_bem_solution(model)


@cache
def make_true_gain(modality, head_index):
    """Return the gain along the normals of a head that differs from the forward's.

    MEG is misregistered by 2 degrees and 3 mm. The EEG cap is rotated by 5 degrees,
    each electrode is a further 5 mm off, and the skull has another conductivity.
    """
    info, forward, _ = load_sensors(modality)
    info, rng = info.copy(), np.random.default_rng(head_index)
    axis, direction = draw_direction(rng), draw_direction(rng)
    if modality == "meg":
        displace_head(info, axis, direction)
        bem = make_bem(None)
    else:
        displace_electrodes(info, axis, ELECTRODE_RMS, rng)
        bem = make_bem(SKULL_CONDUCTIVITIES[head_index % 3])
    true = mne.make_forward_solution(info, forward["mri_head_t"], forward["src"], bem)
    nearest = KDTree(true["source_rr"]).query(forward["source_rr"])[1]
    gain = true["sol"]["data"].reshape(len(info["chs"]), -1, 3)[:, nearest]
    return np.vecdot(gain, load_candidates(modality)[0]).astype(np.float32)


def simulate_average(modality, signal, rng):
    """Return ``signal`` in noise with the real covariance and a falling spectrum."""
    info, _, cov = load_sensors(modality)
    std = np.sqrt(cov.data.diagonal())
    values, vectors = np.linalg.eigh(cov.data / np.outer(std, std))
    white = rng.standard_normal((len(std), len(TIMES) + 50))
    colored = lfilter([np.sqrt(1 - 0.75**2)], [1, -0.75], white)[:, 50:]
    noise = std[:, None] * (vectors * np.sqrt(values.clip(0) / NAVE)) @ colored
    return mne.EvokedArray(
        signal + noise, info, TIMES[0], nave=NAVE, baseline=(None, 0)
    )


def simulate_study(modality, seed, amplitude=15e-9, n_subjects=12, is_parallel=False):
    """Return each subject's two conditions, and the two sources' central positions.

    A subject's source is a random vertex near the center, along that vertex's normal.
    With ``is_parallel``, only normals within 45 degrees of the center's are drawn.
    Source 0 is ``EFFECT`` times as large in the second condition.
    """
    rng, positions = np.random.default_rng(seed), load_sensors(modality)[1]["source_rr"]
    normals, candidates = load_candidates(modality)
    indices = [0, 0]
    while np.linalg.norm(np.subtract(*positions[indices])) < 2 * MAX_ERROR:
        indices = rng.choice(candidates, 2)
    centers = positions[indices]
    masks = cdist(centers, positions) < MAX_DISPLACEMENT
    if is_parallel:
        masks &= normals[indices] @ normals.T > np.cos(np.pi / 4)
    neighbors = list(map(np.flatnonzero, masks))
    subjects = []
    for index in range(n_subjects):
        gain = make_true_gain(modality, index % 6)[:, list(map(rng.choice, neighbors))]
        latencies = rng.normal(LATENCIES, LATENCY_STD)[:, None]
        pulses = amplitude * np.exp(-0.5 * ((TIMES - latencies) / PULSE_STD) ** 2)
        signals = gain @ pulses, gain * [EFFECT, 1] @ pulses
        subjects.append([simulate_average(modality, item, rng) for item in signals])
    return subjects, centers


def compute_differences(subjects, inverses, window):
    """Return the second condition minus the first, (n_subjects, n_sources)."""
    differences = []
    for conditions, inverse in zip(subjects, inverses, strict=True):
        first, second = sbl.apply(conditions, inverse, pick_ori="max-power")
        differences.append((second - first).crop(*window).data.mean(axis=1))
    return np.array(differences)


def compute_minimum_norm_t(subjects, forward, cov, window):
    """Return the largest |t| over vertices, of the normal current and the magnitude."""
    info = subjects[0][0].info
    operator = mne.minimum_norm.make_inverse_operator(info, forward, cov)
    means = [
        e.copy().crop(*window).data.mean(axis=1) for item in subjects for e in item
    ]
    evoked = mne.EvokedArray(np.transpose(means), info)  # one sample per average
    stc = mne.minimum_norm.apply_inverse(evoked, operator, 1 / 9, "MNE", "vector")
    normal = np.einsum("vo,vot->vt", operator["source_nn"][2::3], stc.data)
    estimates = np.array([normal, stc.magnitude().data])
    result = stats.ttest_rel(estimates[..., 1::2], estimates[..., ::2], axis=-1)
    return np.abs(result.statistic).max(axis=1)


def run_max_t_test(differences):
    """Return each source's t, and its p after max-|t| correction."""
    if not differences.size:
        return np.zeros(1), np.ones(1)
    return mne.stats.permutation_t_test(differences, "all")[:2]


def measure_effect(arguments):
    """Print whether both sources are found, and the effect is in the correct one."""
    window = LATENCIES[0] - PULSE_STD, LATENCIES[0] + PULSE_STD
    columns = "sources", "error 0 mm", "error 1 mm", "correct", "t", "p"
    print_heading("12 subjects, 15 nAm", *columns, "MNE normal t", "MNE norm t")
    for modality in arguments.modalities:
        _, forward, cov = load_sensors(modality)
        for seed in arguments.seeds:
            subjects, centers = simulate_study(modality, seed)
            inverses = sbl.fit_group(subjects, forward, cov)
            if not inverses[0].n_sources:
                print_row(f"{modality}, seed {seed}", 0)
                continue
            t, p = run_max_t_test(compute_differences(subjects, inverses, window))
            distances, best = cdist(centers, inverses[0].positions), np.abs(t).argmax()
            print_row(
                f"{modality}, seed {seed}",
                inverses[0].n_sources,
                *1e3 * distances.min(axis=1),
                distances[0, best] < MAX_ERROR,
                t[best],
                p[best],
                *compute_minimum_norm_t(subjects, forward, cov, window),
            )


def measure_weak_sources(arguments):
    """Print the fraction of the sources that the group, and single subjects, find."""
    print_heading("Sources found within 25 mm", "group", "one subject")
    for modality, (amplitude, is_parallel) in product(arguments.modalities, WEAK_CASES):
        (_, forward, cov), group, single = load_sensors(modality), [], []
        for seed in arguments.seeds:
            subjects, centers = simulate_study(
                modality, seed, amplitude, 12, is_parallel
            )
            inverses = sbl.fit_group(subjects, forward, cov)[:1]
            inverses += sbl.fit_many(subjects[:4], forward, cov)
            is_found = [
                (cdist(centers, inverse.positions) < MAX_ERROR).any(axis=1)
                for inverse in inverses
            ]
            group, single = group + is_found[:1], single + is_found[1:]
        name = f"{modality}, {1e9 * amplitude:g} nAm, parallel {is_parallel}"
        print_row(name, np.mean(group), np.mean(single))


def measure_noise(arguments):
    """Print the number of groups without a response in which a source is found."""
    print_heading("Noise only", "groups", "with a source")
    for modality in arguments.modalities:
        _, forward, cov = load_sensors(modality)
        for name, item in {"given": cov, "from the baseline": None}.items():
            counts = [
                sbl.fit_group(simulate_study(modality, seed, 0)[0], forward, item)[
                    0
                ].n_sources
                for seed in arguments.seeds
            ]
            print_row(
                f"{modality}, noise {name}", len(counts), np.count_nonzero(counts)
            )


def measure_memory(arguments):
    """Print the peak memory of the process; all subjects share one forward object."""
    print_heading("Peak resident memory", "sources", "GB")
    for modality in sorted(arguments.modalities):  # the peak of EEG is the lower
        _, forward, cov = load_sensors(modality)
        subjects = simulate_study(modality, 0, n_subjects=arguments.n_subjects)[0]
        n_sources = sbl.fit_group(subjects, forward, cov)[0].n_sources
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print_row(f"{modality}, {len(subjects)} subjects", n_sources, peak)


def measure_n400(arguments):
    """Print the test of Violation − Control, and of randomly swapped conditions."""
    paths, window = sorted(arguments.n400_directory.glob("*-ave.fif")), (0.3, 0.6)
    subjects = [mne.read_evokeds(path, ["Control", "Violation"]) for path in paths]
    forward = sbl.make_template_forward(
        subjects[0][0].info,
        subject=arguments.subject,
        subjects_dir=get_subjects_dir(),
    )
    inverses = sbl.fit_group(subjects, forward)
    t, p = run_max_t_test(compute_differences(subjects, inverses, window))
    print_heading(f"N400, {len(subjects)} subjects: head position in mm", "t", "p")
    for position, *cells in zip(inverses[0].positions, t, p, strict=True):
        print_row(str(np.round(1e3 * position)), *cells)
    cov = mne.make_ad_hoc_cov(subjects[0][0].info)
    print_row(
        "MNE: normal, norm", *compute_minimum_norm_t(subjects, forward, cov, window)
    )
    rng, p_values = np.random.default_rng(0), []
    for _ in range(arguments.n_swaps):
        swapped = [item[:: rng.choice([-1, 1])] for item in subjects]
        inverses = sbl.fit_group(swapped, forward)
        differences = compute_differences(swapped, inverses, window)
        p_values.append(run_max_t_test(differences)[1].min())
    print_row(
        "Swaps, and those with p < 0.05", len(p_values), sum(np.less(p_values, 0.05))
    )


MEASUREMENTS = dict(
    effect=measure_effect,
    weak=measure_weak_sources,
    noise=measure_noise,
    memory=measure_memory,
    n400=measure_n400,
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measurements", nargs="+", choices=MEASUREMENTS)
    parser.add_argument("--modalities", nargs="+", default=["meg", "eeg"])
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 106))
    parser.add_argument("--n-subjects", type=int, default=100, help="for memory")
    parser.add_argument("--n400-directory", type=Path)
    parser.add_argument("--subject", default="fsaverage", help="the N400 template")
    parser.add_argument("--n-swaps", type=int, default=100)
    arguments = parser.parse_args()
    mne.set_log_level("ERROR")
    warnings.simplefilter("ignore")
    for name in arguments.measurements:
        MEASUREMENTS[name](arguments)
