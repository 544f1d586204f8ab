"""Accuracy on simulated evoked responses, beside MNE's solvers (doc/accuracy.rst).

    python tests/benchmarks/accuracy.py --cache DIRECTORY [SECTION ...]

A section is a kind of response. Those named "exact" have no forward model error.
Every table has a row for each section and sensor array that it applies to.
"""

import mne
import numpy as np
import pandas as pd
import solvers
from head_errors import SENSORS, make_head
from metrics import compute_emd, compute_moment_error, compute_rms, match_sources
from reporting import make_parser, parse_arguments, print_table
from simulations import add_simulation_arguments, iter_generators, simulate_response

import mne_smoothsbl as sbl

SECTIONS = {
    "exact": "focal, exact forward",
    "focal": "focal",
    "background": "background",
    "extended": "extended",
    "noise": "noise",
}
AVERAGE, EPOCHS, MINIMUM_NORM = "From average", "From epochs", "Minimum norm"
ROW = "Sensors and response"


def threshold_estimate(estimate):
    """Return the sources with over half of the largest amplitude."""
    amplitudes = compute_rms(estimate.moments)
    is_kept = amplitudes > amplitudes.max() / 2
    return solvers.Estimate(estimate.indices[is_kept], estimate.moments[is_kept])


def score_map(simulation, estimate):
    positions = simulation.head.forward["source_rr"]
    amplitudes = np.bincount(
        estimate.indices, compute_rms(estimate.moments), len(positions)
    )
    patches, rms = simulation.patches, compute_rms(simulation.moments)
    indices = np.concatenate([patch.indices for patch in patches])
    true_amplitudes = np.concatenate(
        [patch.weights * scale for patch, scale in zip(patches, rms, strict=True)]
    )
    true_positions = simulation.head.positions[indices]
    return dict(emd=compute_emd(positions, amplitudes, true_positions, true_amplitudes))


def score_sources(simulation, estimate):
    positions = simulation.head.forward["source_rr"][estimate.indices]
    true_positions = simulation.positions
    true_moments = simulation.moments[..., -estimate.moments.shape[2] :]
    matches = set(match_sources(positions, true_positions)) - {-1}
    return dict(
        moment_error=compute_moment_error(
            positions, estimate.moments, true_positions, true_moments
        ),
        missed=len(true_positions) - len(matches),
        extra=len(positions) - len(matches),
    )


def score_uncertainty(simulation, evoked, inverse, kind):
    """Yield the coverage of each true source that has a fitted one near it."""
    if not inverse.n_sources:
        return
    forward = simulation.head.forward
    matches = match_sources(simulation.positions, inverse.positions)
    if kind == "extended":
        table = sbl.source_table(evoked, inverse, forward)
        columns = ["area_cm2", "area_low_cm2", "area_high_cm2"]
        for patch, match in zip(simulation.patches, matches, strict=True):
            if match >= 0:
                yield dict(table[columns].iloc[match], true_area=1e4 * patch.area)
        return
    probability = sbl.location_probability(evoked, inverse, forward).data
    estimated = sbl.apply(evoked, inverse, pick_ori="max-power", dense=False).data
    std = sbl.posterior_std(evoked, inverse, dense=False).data
    vertices = match_sources(simulation.positions, forward["source_rr"])
    for vertex, moment, match in zip(
        vertices, simulation.moments, matches, strict=True
    ):
        if match >= 0:
            members = sbl.credible_set(probability[:, match], 0.9)
            magnitude = np.linalg.norm(moment, axis=0)
            error = np.abs(estimated[match] - inverse.orientations[match] @ moment)
            is_covered = (error < 1.96 * std[match])[magnitude > magnitude.max() / 10]
            yield dict(
                in_set=vertex in members, size=len(members), in_band=is_covered.mean()
            )


def evaluate_simulation(simulation, kind):
    """Yield a record for each method, and for each source of the average's fit."""
    epochs, forward = simulation.epochs, simulation.head.forward
    evoked, cov = epochs.average(), mne.compute_covariance(epochs, tmax=0)
    response = evoked.copy().crop(0)
    inverses = {
        AVERAGE: sbl.make_smooth_sbl_inverse(evoked, forward, cov),
        EPOCHS: sbl.make_smooth_sbl_inverse(epochs, forward),
    }
    arguments = response, forward, cov
    sources = {
        method: solvers.make_estimate(
            sbl.apply(response, inverse, pick_ori="vector", dense=False), forward
        )
        for method, inverse in inverses.items()
    } | {"irMxNE": solvers.run_cached(solvers.run_irmxne, *arguments)}
    if kind == "noise":
        for method, estimate in sources.items():
            yield dict(method=method, n_sources=len(estimate.indices))
        return
    sources["TRAP-MUSIC"] = solvers.run_cached(
        solvers.run_trap_music, *arguments, len(simulation.patches)
    )
    maps = sources | {
        method: solvers.compute_map(response, inverse, forward)
        for method, inverse in inverses.items()
    }
    maps[MINIMUM_NORM] = solvers.run_cached(
        solvers.run_minimum_norm, *arguments, reduce=threshold_estimate
    )
    for method, estimate in maps.items():
        yield dict(method=method, **score_map(simulation, estimate))
    for method, estimate in sources.items():
        yield dict(method=method, **score_sources(simulation, estimate))
    yield from score_uncertainty(simulation, evoked, inverses[AVERAGE], kind)


def iter_records(args):
    for section in args.sections:
        kind = "focal" if section == "exact" else section
        for sensors in args.sensors:
            head = make_head(sensors, None if section == "exact" else args.head_seed)
            label = f"{SENSORS[sensors]}, {SECTIONS[section]}"
            for index, rng in iter_generators(args, sensors, kind):
                simulation = simulate_response(rng, head, kind, index)
                for record in evaluate_simulation(simulation, kind):
                    yield {ROW: label} | record


def print_by_method(title, records, column, format_cell):
    """Print ``format_cell`` of each row's and method's records that have ``column``."""
    if column in records:
        records = records.dropna(subset=column)
        print(f"{title}\n")
        print_table(
            [ROW, *records.method.unique()],
            [
                [
                    label,
                    *(format_cell(x) for _, x in rows.groupby("method", sort=False)),
                ]
                for label, rows in records.groupby(ROW, sort=False)
            ],
        )


def print_by_source(title, records, column, summarize):
    if column in records:
        groups = records.dropna(subset=column).groupby(ROW, sort=False)
        rows = [{ROW: label} | summarize(sources) for label, sources in groups]
        print(f"{title}\n")
        print_table(rows[0], [row.values() for row in rows])


def summarize_coverage(sources):
    return {
        "Sources": len(sources),
        "In the 90% set": f"{sources.in_set.mean():.0%}",
        "Median vertices": f"{sources['size'].median():.0f}",
        "In the 95% band": f"{sources.in_band.mean():.0%}",
    }


def summarize_areas(sources):
    true, low, high = sources.true_area, sources.area_low_cm2, sources.area_high_cm2
    return {
        "Sources": len(sources),
        "Log₂ error": f"{np.log2(sources.area_cm2 / true).abs().mean():.2f}",
        "Of 4 cm²": f"{np.log2(4 / true).abs().mean():.2f}",
        "In the 90% interval": f"{true.between(low, high).mean():.0%}",
        "High / low": f"{(high / low).median():.1f}",
    }


def main():
    parser = make_parser(__doc__, SECTIONS)
    add_simulation_arguments(parser, count=6)
    records = pd.DataFrame(iter_records(parse_arguments(parser)))
    print_by_method(
        "Earth mover's distance in mm: mean ± standard error",
        records,
        "emd",
        lambda rows: f"{rows.emd.mean():.1f} ± {rows.emd.sem():.1f}",
    )
    print_by_method(
        "Relative squared error of the moments: median",
        records,
        "moment_error",
        lambda rows: f"{rows.moment_error.median():.2f}",
    )
    print_by_method(
        "Missed / extra sources per simulation",
        records,
        "missed",
        lambda rows: f"{rows.missed.mean():.1f} / {rows.extra.mean():.1f}",
    )
    print_by_method(
        "Sources found in noise",
        records,
        "n_sources",
        lambda rows: f"{rows.n_sources.sum():.0f} in {len(rows)} fits",
    )
    print_by_source("Coverage", records, "in_set", summarize_coverage)
    print_by_source("Area", records, "true_area", summarize_areas)


if __name__ == "__main__":
    main()
