"""``mne-smoothsbl fit``: from data files to a directory of results."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import mne

from mne_smoothsbl import (
    SmoothSBLInverse,
    apply,
    make_smooth_sbl_inverse,
    make_template_forward,
    source_table,
    viz,
)
from mne_smoothsbl._forward.anatomy import find_subject_directory
from mne_smoothsbl._utils.logging import format_names
from mne_smoothsbl._utils.validation import Condition
from mne_smoothsbl.commands._conditions import (
    find_independent_conditions,
    group_by_times,
    make_file_stems,
)
from mne_smoothsbl.commands._exports import MapWriter, find_mri, write_dipoles
from mne_smoothsbl.commands._output_directory import (
    OPTIONAL_SUFFIXES,
    REPORT,
    SUFFIXES,
    stage_results,
)
from mne_smoothsbl.commands._readers import (
    parse_path,
    read_conditions,
    read_file,
)

Evokeds = dict[str, mne.Evoked]  # by the stem of their files
Fits = list[tuple[Evokeds, SmoothSBLInverse]]


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's arguments."""

    def add_path(name: str, metavar: str, text: str, **options: Any) -> None:
        parser.add_argument(
            name, metavar=metavar, type=parse_path, help=text, **options
        )

    add = parser.add_argument
    add_path("data", "DATA", "averages or epochs (-ave.fif, -epo.fif, EEGLAB's .set)")
    add_path("fwd", "FWD", "forward solution (-fwd.fif)", nargs="?")
    add_path("cov", "COV", "single trials' covariance (default: estimated)", nargs="?")
    add(
        "--template",
        metavar="SUBJECT",
        nargs="?",
        const="fsaverage",
        help="in place of FWD, use a template head for EEG (default: fsaverage)",
    )
    add_path(
        "--cov", "COV", "the same as COV, for use with --template", dest="cov_option"
    )
    add_path("--out", "DIR", "output directory", required=True)
    add("--overwrite", action="store_true", help="replace all earlier results in DIR")
    add(
        "--condition",
        metavar="NAME",
        action="append",
        help="fit only the condition with this comment or event name; may be repeated",
    )
    add(
        "--separate",
        action="store_true",
        help="give each condition its own sources (default: all share one inverse)",
    )
    add(
        "--baseline",
        metavar=("START", "STOP"),
        nargs=2,
        type=float,
        help="subtract the mean of this interval, in seconds (default: as saved)",
    )
    add("--tmin", type=float, help="start of the search window, in seconds")
    add("--tmax", type=float, help="end of the search window, in seconds")
    add("--loose", type=float, help="0 is fixed, 1 free (default: auto)")
    add("--n-sources", metavar="N", type=int, help="find this many sources")
    add_path("--ica", "ICA", "the ICA that cleaned the data (-ica.fif)")
    add_path("--subjects-dir", "DIR", "for the template, MNI positions, labels, NIfTI")
    add("--atlas", help="name of an annotation, or path of a volume (default: aparc)")
    add("--no-report", action="store_true", help=f"do not write {REPORT}")
    add("--verbose", action="store_true", help="log each step")


def run(args: Namespace) -> None:
    """Fit the conditions, and write all the results or none."""
    if (args.fwd is None) == (args.template is None):
        raise ValueError("Pass either FWD or --template. With --template, use --cov.")
    if args.cov and args.cov_option:
        raise ValueError("Pass either COV or --cov, not both.")
    if args.subjects_dir and not args.subjects_dir.is_dir():
        raise NotADirectoryError(
            f"--subjects-dir {args.subjects_dir} is not a directory."
        )
    with mne.use_log_level("INFO" if args.verbose else "WARNING"):
        conditions, evokeds = _select_conditions(args)
        names = [
            stem + suffix for stem in evokeds for suffix in SUFFIXES + OPTIONAL_SUFFIXES
        ]
        names += [] if args.no_report else [REPORT]
        with stage_results(args.out, names, args.overwrite) as directory:
            forward, fits = _fit_conditions(args, conditions, evokeds)
            _write_results(directory, fits, forward, args)
            if not args.no_report:
                _write_report(directory, fits, forward, args)
    for group, inverse in fits:
        print(f"{', '.join(group)}: {inverse.n_sources} source(s), in {args.out}")


def _select_conditions(args: Namespace) -> tuple[dict[str, Condition], Evokeds]:
    """Return the requested conditions as read, and their averages."""
    names, data = zip(*read_conditions(args.data), strict=True)
    requested = args.condition or names
    if unknown := [name for name in requested if name not in names]:
        raise ValueError(
            f"{args.data} has no condition {format_names(unknown)}, "
            f"only {format_names(names)}."
        )
    conditions, evokeds = {}, {}
    for stem, name, condition in zip(make_file_stems(names), names, data, strict=True):
        if name in requested:
            if args.baseline:
                condition.apply_baseline(tuple(args.baseline))
            is_evoked = isinstance(condition, mne.Evoked)
            conditions[stem] = condition
            evokeds[stem] = condition if is_evoked else condition.average()
            evokeds[stem].comment = name
    return conditions, evokeds


def _fit_conditions(
    args: Namespace, conditions: dict[str, Condition], evokeds: Evokeds
) -> tuple[mne.Forward, Fits]:
    forward = args.fwd and read_file(
        mne.read_forward_solution, args.fwd, "a forward solution"
    )
    cov_path = args.cov or args.cov_option
    noise_cov = cov_path and read_file(mne.read_cov, cov_path, "a noise covariance")
    options = dict(
        loose="auto" if args.loose is None else args.loose,
        ica=args.ica and read_file(mne.preprocessing.read_ica, args.ica, "an ICA"),
        tmin=args.tmin,
        tmax=args.tmax,
        n_sources=args.n_sources,
    )
    if forward is None:
        forward = make_template_forward(
            next(iter(evokeds.values())).info,
            subject=args.template,
            subjects_dir=args.subjects_dir,
            verbose="INFO",  # the progress of a first call, and the electrodes' error
        )
    # A wrong --subjects-dir raises before the fit.
    find_subject_directory(forward["src"][0].get("subject_his_id"), args.subjects_dir)
    fits = []
    for stems in [[s] for s in evokeds] if args.separate else group_by_times(evokeds):
        group = {stem: evokeds[stem] for stem in stems}
        indices = find_independent_conditions(list(group.values()))
        fitted = [conditions[stems[index]] for index in indices]
        inverse = make_smooth_sbl_inverse(fitted, forward, noise_cov, **options)
        fits.append((group, inverse))
    return forward, fits


def _write_results(
    directory: Path, fits: Fits, forward: mne.Forward, args: Namespace
) -> None:
    mri_path = find_mri(find_subject_directory(fits[0][1].subject, args.subjects_dir))
    map_writer = MapWriter(mri_path, forward) if mri_path else None
    for group, inverse in fits:
        for stem, evoked in group.items():
            inverse_path, stc_path, csv_path, dip_path, map_path = (
                directory / (stem + s) for s in SUFFIXES + OPTIONAL_SUFFIXES
            )
            if inverse.n_sources:  # mne.read_dipole cannot read a file with no rows
                write_dipoles(dip_path, evoked, inverse)
            if map_writer:
                map_writer.write_map(map_path, evoked, inverse)
            inverse.save(inverse_path)
            stc: Any = apply(evoked, inverse)
            stc.save(stc_path, ftype="h5")
            table = source_table(
                evoked,
                inverse,
                forward,
                atlas=args.atlas,
                subjects_dir=args.subjects_dir,
            )
            if evoked.comment.lstrip().startswith(tuple("=+-@")):
                table["condition"] = f"'{evoked.comment}"  # not a spreadsheet formula
            table.to_csv(csv_path, index=False)


def _write_report(
    directory: Path, fits: Fits, forward: mne.Forward, args: Namespace
) -> None:
    title = f"Smooth SBL: {args.data.name}"
    report = mne.Report(title=title, subjects_dir=args.subjects_dir)
    for group, inverse in fits:
        evokeds, section = list(group.values()), ", ".join(group)
        viz.add_to_report(
            report, evokeds, inverse, forward, title=section, atlas=args.atlas
        )
    report.save(directory / REPORT, open_browser=False)
