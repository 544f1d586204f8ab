"""The sample subject's sensors, with the solver's forward and the true gain."""

from dataclasses import dataclass
from functools import cache

import mne
import numpy as np
from recordings import get_sample_path, get_subjects_dir, read_sample
from reporting import compute_cached
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

SENSORS = dict(meg="MEG", eeg59="59 electrodes", eeg30="30 electrodes")
SFREQ = 200.0
HEAD_CENTER = np.array([0.0, 0.0, 0.04])
MEG_TRANSLATION, MEG_ROTATION_DEGREES = 0.003, 2.0
CAP_ROTATION_DEGREES, ELECTRODE_RMS, SKULL_CONDUCTIVITY_RATIO = 5.0, 0.006, 2.5
CALIBRATION_STD = 0.02


@dataclass(frozen=True)
class Head:
    """The inputs of a solver, and the ico-5 cortex that generates the data."""

    info: mne.Info
    forward: mne.Forward
    noise_cov: np.ndarray  # of a single trial
    gain: np.ndarray  # true, along the normals
    positions: np.ndarray
    normals: np.ndarray
    areas: np.ndarray
    edge_lengths: sparse.csr_array


def draw_direction(rng):
    vector = rng.standard_normal(3)
    return vector / np.linalg.norm(vector)


def displace_head(info, axis, direction):
    """Rotate and translate the head in the MEG array, in place."""
    motion = np.eye(4)
    rotation = Rotation.from_rotvec(MEG_ROTATION_DEGREES * axis, degrees=True)
    motion[:3, :3], motion[:3, 3] = rotation.as_matrix(), MEG_TRANSLATION * direction
    info["dev_head_t"] = mne.Transform(
        "meg", "head", motion @ info["dev_head_t"]["trans"]
    )


def displace_electrodes(info, axis, rms, rng):
    """Rotate the cap and add an error of ``rms`` meters to each electrode, in place."""
    rotation = Rotation.from_rotvec(CAP_ROTATION_DEGREES * axis, degrees=True)
    for index in mne.pick_types(info, eeg=True):
        position = info["chs"][index]["loc"][:3]
        position[:] = HEAD_CENTER + rotation.apply(position - HEAD_CENTER)
        position += rng.normal(scale=rms / np.sqrt(3), size=3)


def _compute_true_forward(kind, head_seed):
    info = read_sample()[0].copy().pick(kind, exclude="bads").info
    subjects_dir = get_subjects_dir()
    layers = "5120" if kind == "meg" else "5120-5120-5120"
    bem = mne.read_bem_solution(
        subjects_dir / f"sample/bem/sample-{layers}-bem-sol.fif"
    )
    if head_seed is not None:
        rng = np.random.default_rng(head_seed)
        displace_head(info, draw_direction(rng), draw_direction(rng))
        displace_electrodes(info, draw_direction(rng), ELECTRODE_RMS, rng)
        if kind == "eeg":
            bem["surfs"][1]["sigma"] *= SKULL_CONDUCTIVITY_RATIO
            bem = mne.make_bem_solution(bem["surfs"])
    src = mne.setup_source_space(
        "sample", "ico5", subjects_dir=subjects_dir, add_dist=False
    )
    trans = get_sample_path("_raw-trans")
    forward = mne.make_forward_solution(info, trans, src, bem, mindist=5.0)
    return mne.convert_forward_solution(forward, force_fixed=True, use_cps=False)


def _compute_mesh(space):
    """Return the areas of a hemisphere's sources, and the lengths of their edges."""
    triangles, points, vertices = space["use_tris"], space["rr"], space["vertno"]
    ends = np.roll(triangles, 1, axis=1)
    edges = points[ends] - points[triangles]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1) / 2
    areas = np.bincount(triangles.ravel(), areas.repeat(3) / 3)
    lengths = sparse.csr_array(
        (np.linalg.norm(edges, axis=2).ravel(), (triangles.ravel(), ends.ravel()))
    )
    return areas[vertices], lengths[vertices][:, vertices]


def _make_info(sensors):
    evoked = read_sample()[0].copy().pick(sensors[:3], exclude="bads").resample(SFREQ)
    if sensors == "meg":
        return evoked.info
    positions = np.array([channel["loc"][:3] for channel in evoked.info["chs"]])
    distances, picks = cdist(positions, positions), [0]
    while len(picks) < int(sensors[3:]):  # farthest-point sampling covers the scalp
        picks.append(distances[picks].min(axis=0).argmax())
    evoked.pick(sorted(picks))
    info = mne.create_info(evoked.ch_names, SFREQ, "eeg")
    info.set_montage(evoked.get_montage())
    return mne.EvokedArray(evoked.data, info).set_eeg_reference(projection=True).info


@cache
def make_head(sensors, head_seed):
    """Return the head of one of SENSORS. ``head_seed=None`` gives an exact forward."""
    info, (_, forward, cov) = _make_info(sensors), read_sample()
    key = sensors[:3], head_seed
    errors = head_seed is not None and (
        (MEG_TRANSLATION, MEG_ROTATION_DEGREES),
        (CAP_ROTATION_DEGREES, ELECTRODE_RMS, SKULL_CONDUCTIVITY_RATIO),
    )
    true_forward = compute_cached(
        (key, errors, forward["source_rr"]), lambda: _compute_true_forward(*key)
    )
    rows = mne.pick_channels(true_forward.ch_names, info.ch_names)
    gain = true_forward["sol"]["data"][rows].astype(float)
    if head_seed is not None:
        rng = np.random.default_rng([head_seed, len(gain)])
        gain *= rng.normal(1, CALIBRATION_STD, (len(gain), 1))
    areas, lengths = zip(*map(_compute_mesh, true_forward["src"]), strict=True)
    return Head(
        info,
        mne.pick_channels_forward(forward, info.ch_names),
        mne.pick_channels_cov(cov, info.ch_names).data,
        gain,
        true_forward["source_rr"],
        true_forward["source_nn"],
        np.concatenate(areas),
        sparse.block_diag(lengths, format="csr"),
    )
