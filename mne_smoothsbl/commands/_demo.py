"""Simulate an auditory response, localize it and draw it, with no download."""

from __future__ import annotations

import argparse
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np
from mne.transforms import apply_trans

from mne_smoothsbl import apply, make_smooth_sbl_inverse, viz
from mne_smoothsbl._inverse.operator import SmoothSBLInverse
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.commands._readers import parse_path

SUBJECT = "fsaverage5"
SFREQ, N_TRIALS = 250.0, 60
TIMES = np.arange(-25, 76) / SFREQ
# Near Heschl's gyri, in MNI millimeters, with the latency and moment of each N100m.
AUDITORY = (((-48, -22, 7), 0.104, 40e-9), ((50, -18, 7), 0.088, 55e-9))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.add_argument(
        "--out",
        type=parse_path,
        help="the image to write (default: ./smoothsbl-demo.png)",
        default=Path("smoothsbl-demo.png"),
    )
    parser.add_argument("--seed", type=int, default=0, help="the seed of the noise")


def run(args: argparse.Namespace) -> None:
    """Print the true and the estimated sources, and save their figure."""
    if not args.out.parent.is_dir():
        raise FileNotFoundError(f"--out: directory {args.out.parent} does not exist.")
    rng = np.random.default_rng(args.seed)
    with mne.use_log_level("WARNING"):
        print("Building a head model on the fsaverage cortex ...", flush=True)
        info = make_meg_info()
        src, bem = make_head_model()
        forward = mne.make_forward_solution(info, "fsaverage", src, bem, mindist=3)
        positions, normals, time_courses = simulate_auditory_sources(forward)
        field = compute_dipole_gain(info, bem, positions, normals) @ time_courses
        evoked, noise_cov = add_noise(field, info, forward, rng)

        print(f"Searching {forward['nsource']:,} vertices with 306 MEG sensors ...\n")
        inverse = make_smooth_sbl_inverse(evoked, forward, noise_cov)
        stc = apply(evoked, inverse, pick_ori="max-power")
        print_sources("True", positions, time_courses)
        print_sources("Found", inverse.positions, stc.data, positions)
        save_figure(evoked, inverse, forward, time_courses, args.out)
    print(f"Saved {args.out}")


def make_meg_info() -> mne.Info:
    """Return the Vectorview sensors, with a typical head position."""
    canonical = mne.channels.read_meg_canonical_info("neuromag")
    info = mne.create_info(canonical.ch_names, SFREQ, canonical.get_channel_types())
    for channel, sensor in zip(info["chs"], canonical["chs"], strict=True):
        channel.update(loc=sensor["loc"], coil_type=sensor["coil_type"])
    info["dev_head_t"] = mne.Transform(
        "meg", "head", mne.transforms.translation(0, 0.01, 0.05)
    )
    return info


def make_head_model() -> tuple[mne.SourceSpaces, mne.bem.ConductorModel]:
    """Return 5,124 sources on nilearn's cortex, and a model of MNE's inner skull."""
    from nilearn.datasets import load_fsaverage

    meshes = load_fsaverage(SUBJECT)
    skull = files("mne") / "data/fsaverage/fsaverage-inner_skull-bem.fif"
    (inner,) = mne.read_bem_surfaces(skull)
    with TemporaryDirectory() as subjects_dir:
        surf, bem = (Path(subjects_dir, SUBJECT, name) for name in ("surf", "bem"))
        surf.mkdir(parents=True)
        bem.mkdir()
        for hemi, side in (("lh", "left"), ("rh", "right")):
            for name, key in (("white", "white_matter"), ("sphere", "sphere")):
                mesh = meshes[key].parts[side]
                mne.write_surface(surf / f"{hemi}.{name}", mesh.coordinates, mesh.faces)
        mne.write_surface(bem / "inner_skull.surf", 1e3 * inner["rr"], inner["tris"])
        src = mne.setup_source_space(
            SUBJECT, "ico4", subjects_dir=subjects_dir, add_dist=False
        )
        model = mne.make_bem_model(SUBJECT, 3, [0.3], subjects_dir=subjects_dir)
    return src, mne.make_bem_solution(model)


def simulate_auditory_sources(forward: mne.Forward) -> tuple[Array, Array, Array]:
    """Return positions and normals in the head frame, and time courses in A·m.

    The positions are cortical vertices that are not in the source space.
    """
    positions, normals, time_courses = [], [], []
    for space, (mni, latency, peak) in zip(forward["src"], AUDITORY, strict=True):
        target = apply_trans(forward["mri_head_t"], np.array(mni) / 1e3)
        distance = np.linalg.norm(space["rr"] - target, axis=1)
        distance[space["vertno"]] = np.inf
        positions.append(space["rr"][distance.argmin()])
        normals.append(space["nn"][distance.argmin()])
        n100 = np.exp(-0.5 * ((TIMES - latency) / 0.016) ** 2)
        p200 = np.exp(-0.5 * ((TIMES - latency - 0.085) / 0.03) ** 2)
        time_courses.append(peak * (0.4 * p200 - n100))
    return np.array(positions), np.array(normals), np.array(time_courses)


def compute_dipole_gain(
    info: mne.Info, bem: mne.bem.ConductorModel, positions: Array, normals: Array
) -> Array:
    """Return the gain of unit dipoles, (n_channels, n_dipoles)."""
    ones = np.ones(len(positions))
    dipoles = mne.Dipole(ones.cumsum(), positions, ones, normals, ones)
    return mne.make_forward_dipole(dipoles, bem, info, "fsaverage")[0]["sol"]["data"]


def add_noise(
    field: Array, info: mne.Info, forward: mne.Forward, rng: np.random.Generator
) -> tuple[mne.Evoked, mne.Covariance]:
    """Return an average in sensor and brain noise, and the baselines' covariance."""
    from scipy.signal import lfilter

    background = forward["sol"]["data"][:, ::7]
    shape = background.shape[1], N_TRIALS * len(TIMES)
    brain = background @ lfilter([0.7e-9], [1, -0.8], rng.standard_normal(shape))
    sensor_std = np.sqrt(mne.make_ad_hoc_cov(info, dict(grad=20e-13, mag=40e-15)).data)
    noise = brain + sensor_std[:, None] * rng.standard_normal(brain.shape)
    trials = noise.reshape(len(field), N_TRIALS, -1).swapaxes(0, 1) + field
    epochs = mne.EpochsArray(trials, info, tmin=TIMES[0], baseline=(None, 0))
    evoked = epochs.average()
    evoked.comment = "Simulated auditory response"
    return evoked, mne.compute_covariance(epochs, tmax=0, method="diagonal_fixed")


def print_sources(
    title: str,
    positions: Array,
    time_courses: Array,
    true_positions: Array | None = None,
) -> None:
    """Print each source's position, peak and distance to the nearest true source."""
    print(f"{title} sources (head frame)")
    for index, (position, time_course) in enumerate(
        zip(positions, time_courses, strict=True)
    ):
        peak = np.abs(time_course).argmax()
        x, y, z = 1e3 * position
        side = "left" if x < 0 else "right"
        line = (
            f"  {index}  {side:5} ({x:3.0f}, {y:3.0f}, {z:3.0f}) mm"
            f"  {1e9 * time_course[peak]:4.0f} nAm at {1e3 * TIMES[peak]:3.0f} ms"
        )
        if true_positions is not None:
            error = 1e3 * np.linalg.norm(true_positions - position, axis=1).min()
            line += f"  {error:.1f} mm from a true source"
        print(line)
    print()


def save_figure(
    evoked: mne.Evoked,
    inverse: SmoothSBLInverse,
    forward: mne.Forward,
    time_courses: Array,
    path: Path,
) -> None:
    """Save the brain above the estimated and the true time courses."""
    from matplotlib.figure import Figure

    figure = Figure((10, 7), layout="constrained")
    axes = figure.subplot_mosaic(
        "abc;ddd", width_ratios=(1, 0.83, 1), height_ratios=(4, 3)
    )
    viz.plot_sources(
        evoked,
        inverse,
        forward,
        mode="views",
        axes=[axes[k] for k in "abc"],
        show=False,
    )
    viz.plot_time_courses(evoked, inverse, axes=axes["d"], show=False)
    true_lines = axes["d"].plot(1e3 * TIMES, 1e9 * time_courses.T, "k:", lw=1)
    true_lines[0].set_label("True")
    axes["d"].legend(title="Source, 95% band", loc="lower right", frameon=False)
    figure.savefig(path, dpi=120)
