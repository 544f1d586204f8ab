"""The package's and MNE's solvers, with the settings of every comparison."""

from dataclasses import dataclass
from inspect import getsource

import mne
import numpy as np
from mne import beamformer, minimum_norm
from reporting import compute_cached
from scipy.spatial.distance import cdist
from simulations import WINDOWS

from mne_smoothsbl import apply_epochs, compute_source_map, make_band_power_inverse


@dataclass(frozen=True)
class Estimate:
    indices: np.ndarray  # into the forward's sources
    moments: np.ndarray  # (n_sources, 3, n_times), in the head frame


def make_estimate(stc, forward):
    """Return the nonzero sources of a vector estimate."""
    pairs = zip(forward["src"], stc.vertices, strict=True)
    is_present = np.concatenate([np.isin(s["vertno"], rows) for s, rows in pairs])
    is_active = stc.data.any(axis=(1, 2))
    return Estimate(np.flatnonzero(is_present)[is_active], stc.data[is_active])


def compute_map(evoked, inverse, forward, distributed=False):
    stc = compute_source_map(
        evoked, inverse, forward, distributed=distributed, pick_ori="vector"
    )
    return make_estimate(stc, forward)


def fit_band_power(epochs, forward, band):
    """Return the sources' positions, power changes and single-trial time courses."""
    fmin, fmax = band
    inverse = make_band_power_inverse(epochs, forward, fmin=fmin, fmax=fmax, **WINDOWS)
    stcs = apply_epochs(epochs, inverse, pick_ori="max-power", dense=False)
    return inverse.positions, inverse.power_change_db, np.array([s.data for s in stcs])


def _convert_dipoles(dipoles, evoked, forward):
    positions = np.reshape([dipole.pos[0] for dipole in dipoles], (-1, 3))
    moments = [dipole.ori.T * dipole.amplitude for dipole in dipoles]
    return Estimate(
        cdist(positions, forward["source_rr"]).argmin(axis=1),
        np.reshape(moments, (-1, 3, len(evoked.times))),
    )


def run_irmxne(evoked, forward, cov):
    # The reweighting depends on the whitened data's scale, and mixed_norm ignores nave.
    cov = cov.copy()
    cov["data"] = cov.data / evoked.nave
    options = dict(loose=0.2, depth=0.9, n_mxne_iter=5, return_as_dipoles=True)
    dipoles = mne.inverse_sparse.mixed_norm(evoked, forward, cov, alpha=40, **options)
    return _convert_dipoles(dipoles, evoked, forward)


def run_trap_music(evoked, forward, cov, n_sources):
    dipoles = beamformer.trap_music(evoked, forward, cov, n_dipoles=n_sources)
    return _convert_dipoles(dipoles, evoked, forward)


def run_minimum_norm(evoked, forward, cov):
    operator = minimum_norm.make_inverse_operator(evoked.info, forward, cov, loose=0.2)
    stc = minimum_norm.apply_inverse(evoked, operator, 1 / 9, "MNE", pick_ori="vector")
    return make_estimate(stc, forward)


def run_lcmv(epochs, forward, band, control, active):
    """Return the filtered epochs, the common filters, and each vertex's power ratio."""
    epochs = epochs.copy().filter(*band, method="iir")
    covs = [
        mne.compute_covariance(epochs, tmin=tmin, tmax=tmax)
        for tmin, tmax in (control, active)
    ]
    filters = beamformer.make_lcmv(
        epochs.info,
        forward,
        covs[0] + covs[1],
        noise_cov=mne.make_ad_hoc_cov(epochs.info),
        pick_ori="max-power",
    )
    powers = [beamformer.apply_lcmv_cov(cov, filters).data[:, 0] for cov in covs]
    return epochs, filters, powers[1] / powers[0]


def run_cached(solver, evoked, forward, cov, *args, reduce=lambda estimate: estimate):
    """Return ``reduce`` of one of MNE's estimates. Its source is part of the key."""
    key = (
        [getsource(function) for function in (solver, reduce)],
        (evoked.data, evoked.nave, evoked.info["bads"], cov.data, args),
        forward["sol"]["data"][:, ::100],
    )
    return compute_cached(key, lambda: reduce(solver(evoked, forward, cov, *args)))
