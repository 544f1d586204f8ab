"""Accuracy on real recordings, beside MNE's solvers (doc/accuracy.rst).

    python tests/benchmarks/real_responses.py --cache DIRECTORY [SECTION ...]

responses  prediction of held-out channels, and distance to known generators
resting    sources in averages of resting EEG at random triggers
halves     agreement of the odd and the even trials of a visual response
spikes     single spikes and seizures, against the outcome of surgery

Without --recordings, only the recordings that MNE serves are used.
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import mne
import numpy as np
import recordings
import solvers
from metrics import compute_distance_mm, compute_predicted_fraction, compute_rms
from recordings import compute_template_forward
from reporting import add_seeds, make_parser, parse_arguments, print_table

import mne_smoothsbl as sbl

N_FOLDS, N_RESTING_TRIALS = 5, 50
RESTING_BANDS = (0.1, 30), (1, 40), (2, 20)
# In the head frame: MNE's sources of the auditory response, the left hand area, and
# the resected focus.
AUDITORY_CORTICES = (0.0516, 0.0157, 0.0703), (-0.061, 0.005, 0.060)
HAND_AREA = -0.042, 0.009, 0.096
SPIKE_FOCUS = -0.039, 0.027, 0.011


@dataclass(frozen=True)
class Response:
    name: str
    evoked: mne.Evoked
    forward: mne.Forward
    cov: mne.Covariance
    window: tuple[float, float]  # in which predictions are scored
    generator: tuple | None = None  # one position, or several
    generator_window: tuple[float, float] | None = None


def make_eeg_response(args, name, evoked, cov, *windows):
    """Return a response on the template; ``cov=None`` gives an ad hoc covariance."""
    forward = compute_template_forward(evoked.info, args.template)
    cov = cov or mne.make_ad_hoc_cov(evoked.info)
    return Response(name, evoked, forward, cov, *windows)


def read_spikes(directory):
    epochs = mne.read_epochs(directory / "spike-epo.fif")
    return epochs, mne.read_cov(directory / "spike-cov.fif")


def iter_responses(args):
    evoked, *model = recordings.read_sample()
    for kind, name in dict(grad="gradiometers", eeg="EEG").items():
        picked = evoked.copy().pick(kind, exclude="bads")
        windows = (0.05, 0.25), AUDITORY_CORTICES, (0.07, 0.09)
        yield Response(f"Auditory, {name}", picked, *model, *windows)
    if not (directory := args.recordings):
        return
    make_response = partial(make_eeg_response, args)
    epochs = recordings.read_visual_epochs(directory)
    cov = mne.compute_covariance(epochs, tmax=0)
    yield make_response("Visual target, 30 channels", epochs.average(), cov, (0.1, 0.5))
    evoked = mne.read_evokeds(directory / "sep256-ave.fif", 0)
    cov = mne.read_cov(directory / "sep256-cov.fif")
    windows = (0.015, 0.1), HAND_AREA, (0.018, 0.032)
    yield make_response("Median nerve, 256 channels", evoked, cov, *windows)
    epochs, cov = read_spikes(directory)
    evoked = epochs.average().crop(None, 0.3)
    windows = (-0.05, 0.25), SPIKE_FOCUS, (-0.03, 0)
    yield make_response("Interictal spike, 75 channels", evoked, cov, *windows)
    evokeds = mne.read_evokeds(directory / "erp_core_p3-ave.fif")
    for name, evoked in zip(("target", "standard", "difference"), evokeds, strict=True):
        yield make_response(f"P3, {name}", evoked, None, (0.1, 0.6))


def iter_n400_responses(args):
    for path in sorted(args.recordings.glob("n400/*-ave.fif"))[: args.n400_count]:
        evoked = mne.read_evokeds(path, "Violation")
        yield make_eeg_response(args, path.name, evoked, None, (0.1, 0.6))


def compute_estimates(response, held_out):
    """Return each method's estimate in the response's window, without some channels."""
    evoked, forward, cov = response.evoked, response.forward, response.cov
    evoked = evoked.copy().drop_channels(held_out)
    if "eeg" in evoked:
        # The stored reference spans the held-out channels, so it is made anew.
        info = mne.create_info(evoked.ch_names, evoked.info["sfreq"], "eeg")
        info.set_montage(evoked.get_montage())
        rereferenced = mne.EvokedArray(evoked.data, info, evoked.tmin, nave=evoked.nave)
        rereferenced.apply_baseline(evoked.baseline)
        evoked = rereferenced.set_eeg_reference(projection=True).apply_proj()
    inverse = sbl.make_smooth_sbl_inverse(evoked, forward, cov)
    window = get_window_mask(evoked.times, response.window)
    maps = [solvers.compute_map(evoked, inverse, forward, x) for x in (False, True)]
    cropped = evoked.crop(*evoked.times[window][[0, -1]])
    # MNE's solvers predict better with a regularized covariance, and irMxNE with that
    # of single trials: with the average's, it overfits a strong response.
    if not cov["diag"]:
        cov = mne.cov.regularize(cov.copy().pick_channels(evoked.ch_names), evoked.info)
    single_trial = cropped.copy()
    single_trial.nave = 1
    return [
        *(solvers.Estimate(x.indices, x.moments[..., window]) for x in maps),
        solvers.run_cached(solvers.run_irmxne, single_trial, forward, cov),
        solvers.run_minimum_norm(cropped, forward, cov),
    ]


def get_window_mask(times, window):
    return (window[0] <= times) & (times <= window[1])


def cross_validate(response):
    """Return each method's predicted fraction of the held-out channels' energy."""
    evoked, forward = response.evoked, response.forward
    gain = forward["sol"]["data"][mne.pick_channels(forward.ch_names, evoked.ch_names)]
    gain = gain.reshape(len(gain), -1, 3)
    data = evoked.data[:, get_window_mask(evoked.times, response.window)]
    folds, results = np.arange(len(data)) % N_FOLDS, []
    for is_held_out in folds == np.arange(N_FOLDS)[:, None]:
        estimates = compute_estimates(
            response, np.array(evoked.ch_names)[is_held_out].tolist()
        )
        predictions = [np.tensordot(gain[:, x.indices], x.moments) for x in estimates]
        signals = np.array([data, *predictions])
        if "eeg" in evoked:
            signals -= signals[:, ~is_held_out].mean(axis=1, keepdims=True)
        results.append(signals[:, is_held_out])
    measured, *predictions = np.concatenate(results, axis=1)
    return [compute_predicted_fraction(x, measured) for x in predictions]


def describe_distances(response):
    """Yield each method's distance from its peak to the generator, in parentheses."""
    times = response.evoked.times
    times = times[get_window_mask(times, response.window)]
    window = get_window_mask(times, response.generator_window)
    for estimate in compute_estimates(response, []):
        if not len(estimate.indices):
            yield " (no source)"
            continue
        peak = estimate.indices[compute_rms(estimate.moments[..., window]).argmax()]
        position = response.forward["source_rr"][peak]
        yield f" ({compute_distance_mm(position, response.generator):.0f})"


def benchmark_responses(args):
    def format_means(name, scores):
        return [name, *(f"{mean:z.2f}" for mean in np.mean(scores, axis=0))]

    rows, scores = [], []
    for response in iter_responses(args):
        scores.append(cross_validate(response))
        rows.append(format_means(response.name, scores[-1:]))
        if response.generator:
            for column, text in enumerate(describe_distances(response), 1):
                rows[-1][column] += text
    rows.append(format_means(f"Mean of these {len(scores)}", scores))
    if args.recordings and args.n400_count:
        scores = [cross_validate(response) for response in iter_n400_responses(args)]
        rows.append(format_means(f"N400, mean of {len(scores)} subjects", scores))
    print_table(["Response", "Sparse", "Distributed", "irMxNE", "Minimum norm"], rows)


def iter_resting_epochs(args):
    """Yield trials at random triggers, and their forward."""
    for index, raw in enumerate(recordings.read_resting_raws(args.recordings)):
        forward = compute_template_forward(raw.info, args.template)
        margin = round(raw.info["sfreq"])
        for band_index, band in enumerate(RESTING_BANDS):
            filtered = raw.copy().filter(*band).set_eeg_reference(projection=True)
            for key in np.ndindex(len(args.seeds), args.count):
                seed = args.seeds[key[0]], key[1], index, band_index
                onsets = np.random.default_rng(seed).choice(
                    range(margin, raw.n_times - margin), N_RESTING_TRIALS, replace=False
                )
                events = np.outer(raw.first_samp + np.sort(onsets), [1, 0, 0])
                events[:, 2] = 1
                yield mne.Epochs(filtered, events, preload=True), forward


def benchmark_resting(args):
    detections, total = Counter(), 0
    for epochs, forward in iter_resting_epochs(args):
        evoked, cov = epochs.average(), mne.compute_covariance(epochs, tmax=0)
        ad_hoc_cov = mne.make_ad_hoc_cov(evoked.info)
        fit = partial(sbl.make_smooth_sbl_inverse, forward=forward)
        inverses = {
            "Average, empirical covariance": fit(evoked, noise_cov=cov),
            "Average, ad hoc covariance": fit(evoked, noise_cov=ad_hoc_cov),
            "Epochs": fit(epochs),
            "One trial, as a marked spike": fit(
                epochs[0].average(), noise_cov=cov, tmin=0.17, tmax=0.2
            ),
        }
        detections.update({k: int(x.n_sources > 0) for k, x in inverses.items()})
        total += 1
    rows = [(name, f"{count} of {total}") for name, count in detections.items()]
    print_table(["Resting EEG", "Fits with a source"], rows)


def find_strongest_position(evoked, inverse, window=(None, None)):
    stc = sbl.apply(evoked, inverse, pick_ori="vector", dense=False).crop(*window)
    return inverse.positions[compute_rms(stc.data).argmax()]


def benchmark_halves(args):
    epochs = recordings.read_visual_epochs(args.recordings)
    forward = compute_template_forward(epochs.info, args.template)
    halves = epochs[::2], epochs[1::2]
    inverses = [sbl.make_smooth_sbl_inverse(half, forward) for half in halves]
    counts, distance = [inverse.n_sources for inverse in inverses], "–"
    if all(counts):
        positions = map(
            find_strongest_position, (x.average() for x in halves), inverses
        )
        distance = f"{compute_distance_mm(*positions):.0f}"
    print_table(
        ["Sources, odd trials", "Even trials", "Between the strongest, mm"],
        [[*counts, distance]],
    )


def describe_events(epochs, forward, cov, targets, tmin=None, tmax=None):
    """Return the distance from each epoch's strongest source to the nearest target."""
    texts = []
    for evoked in epochs.iter_evoked():
        inverse = sbl.make_smooth_sbl_inverse(
            evoked, forward, cov, tmin=tmin, tmax=tmax
        )
        texts.append("none")
        if inverse.n_sources:
            position = find_strongest_position(evoked, inverse, (tmin, tmax))
            texts[-1] = f"{compute_distance_mm(position, targets):.0f}"
    return ", ".join(texts)


def benchmark_spikes(args):
    epochs, cov = read_spikes(args.recordings)
    forward = compute_template_forward(epochs.info, args.template)
    rows = [
        (
            f"Spikes, the {ms} ms before the peak",
            describe_events(epochs, forward, cov, SPIKE_FOCUS, -ms / 1e3, 0),
        )
        for ms in (30, 20)
    ]
    epochs = mne.read_epochs(args.recordings / "seizure-epo.fif")
    forward = compute_template_forward(epochs.info, args.template)
    label = mne.read_label(args.recordings / "seizure_resection-rh.label")
    # fsaverage5's vertices are the first of fsaverage, so the label suits both.
    resection = forward["src"][1]["rr"][label.vertices]
    cov = mne.make_ad_hoc_cov(epochs.info)
    rows.append(("Seizures", describe_events(epochs, forward, cov, resection)))
    print_table(["Events", "Distance of each, mm"], rows)


SECTIONS = dict(
    responses=benchmark_responses,
    resting=benchmark_resting,
    halves=benchmark_halves,
    spikes=benchmark_spikes,
)


def main():
    parser = make_parser(__doc__, SECTIONS)
    recordings.add_recording_arguments(parser)
    add_seeds(parser)
    add = parser.add_argument
    add("--count", type=int, default=5, help="averages per seed, recording and filter")
    add("--n400-count", type=int, default=4, help="the number of N400 subjects")
    args = parse_arguments(parser)
    for name in args.sections:
        if name in ("halves", "spikes") and not args.recordings:
            print(f"The section {name} requires --recordings.")
        else:
            SECTIONS[name](args)


if __name__ == "__main__":
    main()
