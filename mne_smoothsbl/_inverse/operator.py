"""The fitted inverse operator."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, is_dataclass
from html import escape
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np

from mne_smoothsbl._forward.interpolation import GainJacobian
from mne_smoothsbl._forward.sources import Sources
from mne_smoothsbl._inverse.projected_data import ProjectedData
from mne_smoothsbl._io.fit_record import FitRecord
from mne_smoothsbl._io.hdf5 import read_inverse_fields, write_inverse
from mne_smoothsbl._preprocessing.artifacts.report import Artifacts
from mne_smoothsbl._preprocessing.sensors import Sensors
from mne_smoothsbl._utils.frozen import FrozenDataclass
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver import SourceFilter
from mne_smoothsbl.solver._sensitivity import Sensitivity


@dataclass(frozen=True, eq=False, repr=False)
class SmoothSBLInverse(FrozenDataclass):
    """The sources that a fit found, and the linear operator that estimates them.

    Make one with :func:`make_smooth_sbl_inverse`. It is immutable and picklable.
    Sources are everywhere in the order of the sparse estimate's rows.

    Attributes
    ----------
    orientations : ndarray, shape (n_sources, 3)
        The direction of each source's greatest power, in the head frame: outward on
        a surface, and elsewhere such that its largest peak is positive.
    gamma : ndarray, shape (n_sources,)
        The prior variance γ of each source, in A²m².
    nave : float
        The number of trials at which the operator is frozen; for several
        conditions, their mean.
    sfreq : float
        The fitted sampling rate, in Hz.
    times : ndarray, shape (n_times,)
        The times of the fitted window, in seconds.
    envelope : ndarray, shape (n_times,)
        The sources' smoothed power over time, with mean 1; ones for a given prior.
    evidence_added : ndarray, shape (n_sources,)
        The log evidence that each source adds to all the others.
    log_evidence : float
        The log evidence of the whitened data.
    forward_error : float
        The relative error of the forward model that the uncertainty allows for.
    converged : bool
        False if the search stopped at a limit.
    history : tuple
        The kind, source index and resulting log evidence of each move.
    """

    sensors: Sensors
    sources: Sources
    # The solver saw the gain whitened for single trials and the data times √nave as
    # well, so its variances are nave times these. The linear filter is the same.
    filter: SourceFilter
    kernel: Array  # (r, n_channels): from the sensors to the filter's input
    gain_unwhitened: Array  # (n_channels, n_sources * n_orient): the projected gain
    orientations: Array
    gamma: Array
    nave: float
    sfreq: float
    times: Array
    envelope: Array
    evidence_added: Array
    log_evidence: float
    converged: bool
    history: tuple[Any, ...]
    peak_powers: tuple[float, float]  # of the fitted data: explained, and residual
    has_learned_hyperparameters: bool  # False if P and β were both given
    forward_error: float
    projected_data: ProjectedData  # of the fitted data
    gain_jacobian: GainJacobian
    log_spatial_prior: Array | None  # of every source of the forward; None is uniform
    sensitivity: Sensitivity | None  # for compute_detection_limit
    record: FitRecord | None  # None in files of version 0.1.0
    search_whitener: Array | None  # if not that of ``sensors``, which cancels offsets

    @property
    def eeg_gain_scale(self) -> float:
        """The learned :ref:`factor of the EEG gain <eeg-scale>`; 1 without MEG."""
        return self.sensors.eeg_gain_scale

    @property
    def n_sources(self) -> int:
        """The number of active sources."""
        return len(self.gamma)

    @property
    def vertices(self) -> list[Array]:
        """The active vertices of each source space, as in a source estimate."""
        return self.sources.vertices

    @property
    def positions(self) -> Array:
        """The sources' positions in the head frame, (n_sources, 3), in meters."""
        return self.sources.positions

    @property
    def subject(self) -> str | None:
        """The subject of the source space, if it has one."""
        return self.sources.subject

    @property
    def rank(self) -> int:
        """The number of whitened dimensions."""
        return len(self.sensors.whitener)

    @property
    def ch_names(self) -> list[str]:
        """The channels that were fitted."""
        return list(self.sensors.ch_names)

    @property
    def artifacts(self) -> Artifacts:
        """The channels, components and offsets that the fit excluded."""
        return self.sensors.artifacts

    def save(self, fname: str | Path, *, overwrite: bool = False) -> None:
        """Write the inverse as HDF5, for :func:`read_smooth_sbl_inverse`.

        If writing fails, a file that was already there is unchanged.

        Parameters
        ----------
        fname : path-like
            The file, by convention ending in ``-inv.h5``.
        overwrite : bool
            Whether to replace a file that exists.
        """
        write_inverse(self, fname, overwrite)

    def _describe_data(self) -> tuple[str, str, str]:
        """Return the name and value of a row of the summary, and its short form."""
        return "Number of averaged epochs", f"{self.nave:g}", f"nave {self.nave:g}"

    def _repr_html_(self) -> str:
        """Summarize the fit as a table, in the style of MNE's inverse operator."""
        sources, types = self.sources, Counter(self.sensors.ch_types)
        loose = {0.0: "Fixed", 1.0: "Free"}
        data_name, data_value, _ = self._describe_data()
        rows = {
            "Sources": f"{self.n_sources} of {sum(map(len, sources.all_vertices))}",
            "Source space": sources.kind.capitalize(),
            "Source orientation": ", ".join(
                loose.get(value, f"Loose ({value:g})")
                for value in dict.fromkeys(sources.loose)
            ),
            "Subject": self.subject or "Unknown",
            "Channels": ", ".join(f"{n} {kind}" for kind, n in types.items()),
            "Excluded artifacts": self.artifacts,
            "Rank": self.rank,
            "Time range": f"{self.times[0]:.3f} to {self.times[-1]:.3f} s",
            "Sampling frequency": f"{self.sfreq:.2f} Hz",
            data_name: data_value,
            "Log evidence": f"{self.log_evidence:.1f}",
            "Converged": "Yes" if self.converged else "No",
        }
        body = "".join(
            f"<tr><th>{name}</th><td>{escape(str(value))}</td></tr>"
            for name, value in rows.items()
        )
        return f'<table class="table mne-repr-table">{body}</table>'

    def __repr__(self) -> str:
        """Summarize the fit in one line."""
        total = sum(map(len, self.sources.all_vertices))
        return (
            f"<{type(self).__name__} | {self.n_sources} of {total} "
            f"{self.sources.kind} sources, {len(self.ch_names)} channels, "
            f"rank {self.rank}, {self.times[0]:.3f} to {self.times[-1]:.3f} s, "
            f"{self._describe_data()[2]}"
            f"{'' if self.converged else ', not converged'}>"
        )


@dataclass(frozen=True, eq=False, repr=False)
class BandPowerInverse(SmoothSBLInverse):
    """The sources of a change in band power, and the beamformer that estimates them.

    Make one with :func:`make_band_power_inverse`. It has the attributes of
    :class:`SmoothSBLInverse`, where ``times`` has only the two ends of the active
    window, and ``gamma`` is each source's mean power in the band.

    Attributes
    ----------
    fmin, fmax : float
        The band, in Hz.
    """

    fmin: float
    fmax: float
    # Both have the active condition first, and then the control.
    band_covariances: Array  # (2, rank, rank): of the whitened data in the band
    channel_power: Array  # (2, n_channels): of the projected data in the band

    @property
    def source_power(self) -> Array:
        """The active and the control power in the band, (2, n_sources), in A²m²."""
        moments = self.sources.compute_moments(
            self.filter.unmixing @ self.filter.projection
        )
        weights = np.einsum("sa,sar->sr", self.orientations, moments)
        return np.vecdot(weights @ self.band_covariances, weights)

    @property
    def power_change_db(self) -> Array:
        """Each source's active over its control power, (n_sources,), in decibels."""
        active, control = np.maximum(self.source_power, 1e-300)
        return 10 * (np.log10(active) - np.log10(control))

    def _describe_data(self) -> tuple[str, str, str]:
        band = f"{self.fmin:g} to {self.fmax:g} Hz"
        return "Frequency band", band, band


def read_smooth_sbl_inverse(fname: str | Path) -> SmoothSBLInverse:
    """Read what :meth:`SmoothSBLInverse.save` wrote.

    Parameters
    ----------
    fname : path-like
        The HDF5 file.

    Returns
    -------
    inverse : SmoothSBLInverse
        Equal to the one that was saved, and of its class.

    See Also
    --------
    SmoothSBLInverse

    Examples
    --------
    >>> inverse.save("auditory-inv.h5")
    >>> inverse = read_smooth_sbl_inverse("auditory-inv.h5")
    """
    fields = read_inverse_fields(fname)
    for name, field_type in get_type_hints(SmoothSBLInverse).items():
        if is_dataclass(field_type):
            fields[name] = field_type(**fields[name])  # type: ignore[operator]
    return (BandPowerInverse if "fmin" in fields else SmoothSBLInverse)(**fields)
