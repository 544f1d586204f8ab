"""Simulated recordings of any size, in a spherical head."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import cycle
from pathlib import Path

import mne
import numpy as np
from simulations import draw_noise

from mne_smoothsbl import make_smooth_sbl_inverse
from mne_smoothsbl.commands import _demo

CENTER, HEAD_RADIUS, BRAIN_RADIUS = np.array([0, 0.01, 0.05]), 0.09, 0.07
SENSOR_NOISE = dict(grad=2e-12, mag=6e-14, eeg=2e-6)  # of a single trial
SFREQ, NAVE = 250.0, 100


def make_info(n_meg, n_eeg):
    """Return the first n_meg Vectorview channels and a cap of n_eeg electrodes."""
    meg_info = _demo.make_meg_info()
    height = 1 - 1.3 * (np.arange(n_eeg) + 0.5) / max(n_eeg, 1)
    ring = np.sqrt(1 - height**2) * np.exp(2.4j * np.arange(n_eeg))
    cap = CENTER + HEAD_RADIUS * np.column_stack([ring.real, ring.imag, height])
    names = meg_info.ch_names[:n_meg] + [f"EEG {i}" for i in range(n_eeg)]
    kinds = meg_info.get_channel_types()[:n_meg] + ["eeg"] * n_eeg
    info = mne.create_info(names, SFREQ, kinds)
    for channel, sensor in zip(info["chs"], meg_info["chs"][:n_meg], strict=False):
        channel.update(loc=sensor["loc"], coil_type=sensor["coil_type"])
    electrodes = dict(zip(names[n_meg:], cap, strict=True))
    if electrodes:
        info.set_montage(mne.channels.make_dig_montage(electrodes, coord_frame="head"))
    info["dev_head_t"] = meg_info["dev_head_t"]
    return info


def make_grid(n_sources):
    """Return a volume of about this many sources."""
    spacing = 1e3 * BRAIN_RADIUS * (4 / 3 * np.pi / n_sources) ** (1 / 3)
    sphere = (*CENTER, BRAIN_RADIUS)
    return mne.setup_volume_source_space(pos=spacing, sphere=sphere, mindist=0)


def make_cortex(n_sources):
    """Return the demo's cortex, with about this many of its 20,484 vertices."""
    cortex, _ = _demo.make_head_model()
    for space in cortex:
        inuse = (np.arange(space["np"]) < n_sources // 2).astype(int)
        space.update(inuse=inuse, vertno=np.flatnonzero(inuse), nuse=inuse.sum())
        space.update(use_tris=None, nuse_tri=0)
    return cortex


@lru_cache(maxsize=2)
def make_head_model(n_meg, n_eeg, n_sources, cortex):
    """Return the sensors and their forward, in single precision as stored in a file."""
    info = make_info(n_meg, n_eeg)
    src = make_cortex(n_sources) if cortex else make_grid(n_sources)
    sphere = mne.make_sphere_model(CENTER, HEAD_RADIUS if n_eeg else None)
    trans = "fsaverage" if cortex else None
    with mne.use_coil_def(Path(__file__).with_name("coarse_coils.dat")):
        forward = mne.make_forward_solution(info, trans, src, sphere)
    gain = np.nan_to_num(forward["sol"]["data"].astype(np.float32), copy=False)
    forward["sol"]["data"] = forward["_orig_sol"] = gain
    return info, forward


@dataclass(frozen=True)
class Recording:
    """Shallow dipoles in sensor and brain noise. Each input is made on first use."""

    n_meg: int = 0
    n_eeg: int = 64
    n_sources: int = 8000
    n_times: int = 300
    n_trials: int = 50
    n_subjects: int = 2
    n_active: int = 3
    cortex: bool = False

    @cached_property
    def head_model(self):
        return make_head_model(self.n_meg, self.n_eeg, self.n_sources, self.cortex)

    @property
    def info(self):
        return self.head_model[0]

    @property
    def forward(self):
        return self.head_model[1]

    @cached_property
    def cov(self):
        gain = self.forward["sol"]["data"]
        background = 3e-9 * np.random.default_rng(0).choice(gain, 500, axis=1)
        std = np.array([SENSOR_NOISE[kind] for kind in self.info.get_channel_types()])
        matrix = background.astype(float) @ background.T + np.diag(std**2)
        return mne.Covariance(matrix, self.info.ch_names, [], [], 9999)

    @cached_property
    def topographies(self):
        rng, forward = np.random.default_rng(1), self.forward
        outward = forward["source_rr"] - CENTER
        shallow = (np.linalg.norm(outward, axis=1) > 0.05) & (outward[:, 2] > -0.01)
        active = rng.choice(np.flatnonzero(shallow), self.n_active, replace=False)
        axes = np.cross(outward[active], rng.standard_normal((self.n_active, 3)))
        if self.cortex:
            axes = np.vstack([s["nn"][s["vertno"]] for s in forward["src"]])[active]
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        gain = forward["sol"]["data"][:, 3 * active[:, None] + np.arange(3)]
        return 40e-9 * np.einsum("csa,sa->cs", gain, axes)

    @cached_property
    def signal(self):
        peak, cycles = np.random.default_rng(2).uniform(size=(2, self.n_active, 1))
        delay = (np.arange(self.n_times) + 0.5) / self.n_times - 0.25 - 0.5 * peak
        envelope = np.exp(-0.5 * (delay / 0.2) ** 2)
        return self.topographies @ (envelope * np.cos(40 * cycles * delay))

    def _draw_trial_noise(self, seed, count=1):
        rng = np.random.default_rng(seed)
        return draw_noise(rng, self.cov.data, count, self.n_times, SFREQ)

    def _make_evoked(self, seed):
        data = self.signal + self._draw_trial_noise(seed)[0] / np.sqrt(NAVE)
        return mne.EvokedArray(data, self.info, nave=NAVE)

    @cached_property
    def evoked(self):
        return self._make_evoked(0)

    @cached_property
    def subjects(self):
        """Return averages that each have a bad channel, and so their own whitener."""
        evokeds = [self._make_evoked(seed) for seed in range(self.n_subjects)]
        for evoked, name in zip(evokeds, cycle(self.info.ch_names)):
            evoked.info["bads"] = [name]
        return evokeds

    @cached_property
    def epochs(self):
        """Return trials whose first source also oscillates in their second half."""
        data = np.empty((self.n_trials, *self.signal.shape))
        for seed, chunk in enumerate(np.array_split(data, 1 + self.n_trials // 100)):
            chunk[:] = self.signal + self._draw_trial_noise(seed, len(chunk))
        start = self.n_times // 2
        phases = np.random.default_rng(3).random((self.n_trials, 1, 1))
        cycles = 20 * np.arange(start, self.n_times) / SFREQ + phases
        data[..., start:] += self.topographies[:, :1] * np.sin(2 * np.pi * cycles)
        return mne.EpochsArray(data, self.info)

    @cached_property
    def raw(self):
        return mne.io.RawArray(np.hstack(self.epochs.get_data(copy=False)), self.info)

    @cached_property
    def inverse(self):
        return make_smooth_sbl_inverse(self.evoked, self.forward, self.cov)
