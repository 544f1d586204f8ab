"""The template head model: ``python tests/benchmarks/template.py speed|accuracy``."""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import mne
import numpy as np
from measurement import measure_seconds
from reporting import print_table
from scipy.signal import lfilter

from mne_smoothsbl import (
    make_smooth_sbl_inverse,
    make_template_forward,
    source_table,
    viz,
)

N_SIMULATIONS, N_TRIALS, PEAK_MOMENT = 60, 100, 50e-9
SFREQ, TIMES = 250.0, np.arange(-25, 63) / 250.0


def compare_speed(subject, subjects_dir):
    """Print the time and error of a cached call, relative to MNE's own functions."""
    names = mne.channels.make_standard_montage("biosemi64").ch_names
    info = mne.create_info(names, SFREQ, "eeg").set_montage("fsaverage_1005")
    options = dict(subject=subject, subjects_dir=subjects_dir)
    actual = make_template_forward(info, **options)
    cached_seconds = measure_seconds(partial(make_template_forward, info, **options), 5)

    start = perf_counter()
    src = mne.setup_source_space(add_dist="patch", **options)
    bem = mne.make_bem_solution(mne.make_bem_model(**options))
    setup_seconds = perf_counter() - start
    with TemporaryDirectory() as name:
        paths = Path(name, "template-src.fif"), Path(name, "template-bem-sol.fif")
        src.save(paths[0])
        mne.write_bem_solution(paths[1], bem)
        start = perf_counter()
        expected = mne.make_forward_solution(info, "fsaverage", *paths, mindist=5.0)
        forward_seconds = perf_counter() - start

    plot = partial(viz.plot_electrodes, actual, subjects_dir=subjects_dir, show=False)
    times = {
        "make_template_forward, cached": cached_seconds,
        "MNE, from saved sources and BEM": forward_seconds,
        "MNE, from the surfaces": setup_seconds + forward_seconds,
        "plot_electrodes": measure_seconds(plot),
    }
    rows = [(name, value, value / cached_seconds) for name, value in times.items()]
    print_table(["64 electrodes", "Seconds", "Ratio"], rows)
    gain = expected["sol"]["data"]
    errors = np.linalg.norm(actual["sol"]["data"] - gain, axis=0)
    errors /= np.linalg.norm(gain, axis=0)
    print(f"Largest relative error of a gain column: {errors.max():.1e}")


def compare_accuracy(subject, subjects_dir):
    """Print the MNI errors of single sources simulated in the sample subject's head."""
    rng = np.random.default_rng(0)
    stem = subjects_dir.parent / "MEG/sample/sample_audvis"
    recording = mne.read_evokeds(f"{stem}-ave.fif", 0).pick("eeg", exclude="bads")
    info = mne.create_info(recording.ch_names, SFREQ, "eeg")
    info.set_montage(recording.get_montage())
    cov = mne.read_cov(f"{stem}-cov.fif").pick_channels(info.ch_names)
    own_forward = mne.read_forward_solution(f"{stem}-meg-eeg-oct-6-fwd.fif")
    montage = mne.channels.make_standard_montage("mgh60")
    montage.rename_channels(lambda name: name.replace("EEG", "EEG "))
    standard_info = mne.create_info(info.ch_names, SFREQ, "eeg").set_montage(montage)
    make_forward = partial(
        make_template_forward, subject=subject, subjects_dir=subjects_dir
    )
    # Positions through the MRI's Talairach transform, to separate the sources of error.
    trans, mni_info = own_forward["mri_head_t"], info.copy()
    mni_head_t = make_forward(info)["mri_head_t"]
    for channel in mni_info["chs"]:
        mni = mne.head_to_mni(channel["loc"][:3], "sample", trans, subjects_dir)
        channel["loc"][:3] = mne.transforms.apply_trans(mni_head_t, mni / 1e3)
    models = {
        "Own MRI": (info, own_forward),
        "Template, electrodes in MNI": (mni_info, make_forward(mni_info)),
        "Template, digitized electrodes": (info, make_forward(info)),
        "Template, standard montage": (standard_info, make_forward(standard_info)),
    }

    # Random vertices of the full cortex, most of which are not in the source space.
    cortex = {k: np.vstack([s[k] for s in own_forward["src"]]) for k in ("rr", "nn")}
    picks = rng.choice(len(cortex["rr"]), N_SIMULATIONS, replace=False)
    ones = np.ones(N_SIMULATIONS)
    dipoles = mne.Dipole(
        ones.cumsum(), cortex["rr"][picks], ones, cortex["nn"][picks], ones
    )
    bem = subjects_dir / "sample/bem/sample-5120-5120-5120-bem-sol.fif"
    gain = mne.make_forward_dipole(dipoles, bem, info, trans)[0]["sol"]["data"]
    true_positions = mne.head_to_mni(dipoles.pos, "sample", trans, subjects_dir)
    time_course = PEAK_MOMENT * np.exp(-0.5 * ((TIMES - 0.1) / 0.02) ** 2)
    variances, eigenvectors = np.linalg.eigh(cov.data / N_TRIALS)
    white = rng.standard_normal((N_SIMULATIONS, len(gain), len(TIMES)))
    noise = eigenvectors * np.sqrt(variances.clip(0)) @ lfilter([0.6], [1, -0.8], white)
    responses = gain.T[:, :, None] * time_course + noise

    rows = []
    for description, (model_info, forward) in models.items():
        errors, counts = [], []
        for data, true_position in zip(responses, true_positions, strict=True):
            evoked = mne.EvokedArray(data, model_info, TIMES[0], nave=N_TRIALS)
            inverse = make_smooth_sbl_inverse(evoked, forward, cov)
            counts.append(inverse.n_sources)
            if inverse.n_sources:
                table = source_table(evoked, inverse, subjects_dir=subjects_dir)
                position = table.filter(like="mni_").loc[table.peak_nAm.abs().idxmax()]
                errors.append(np.linalg.norm(position - true_position))
        quantiles = np.percentile(errors, [50, 90])
        rows.append([description, *quantiles, counts.count(0), np.mean(counts)])
    header = "Head model", "Median, mm", "90th percentile", "Missed", "Mean count"
    print_table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["speed", "accuracy"])
    parser.add_argument("--subject", default="fsaverage")
    args = parser.parse_args()
    mne.set_log_level("WARNING")
    compare = compare_speed if args.measurement == "speed" else compare_accuracy
    compare(args.subject, mne.datasets.sample.data_path() / "subjects")
