"""The keys of a saved inverse in the current format; ``doc/file_format.rst`` has more.

To add a key, add a line to ``SCHEMA`` and a row to that page. Its ``default`` is the
attribute's value for files that were saved without the key.
"""

from operator import attrgetter
from typing import Any, NamedTuple

from mne_smoothsbl._io.codecs import (
    ARTIFACTS,
    BOOLEAN,
    FIT_RECORD,
    HISTORY,
    IDENTITY,
    JSON,
    PRIOR,
    SENSITIVITY,
    SPARSE_MATRIX,
    Codec,
)
from mne_smoothsbl._preprocessing.artifacts.report import Artifacts

FORMAT_VERSION = 2
_REQUIRED = object()


class Key(NamedTuple):
    """The attribute that a key of the file stores, as a path from the inverse."""

    attribute: str
    codec: Codec = IDENTITY
    default: Any = _REQUIRED


SCHEMA = {
    "ch_names": Key("sensors.ch_names", JSON),
    "ch_types": Key("sensors.ch_types", JSON),
    "whitener": Key("sensors.whitener", SPARSE_MATRIX),
    "projection_basis": Key("sensors.projection_basis"),
    "proj_vectors": Key("sensors.proj_vectors"),
    "compensation_grade": Key("sensors.compensation_grade"),
    "dev_head_t": Key("sensors.dev_head_t", default=None),
    "data_amplitudes": Key("sensors.data_amplitudes", default=None),
    "eeg_gain_scale": Key("sensors.eeg_gain_scale", default=1.0),
    "artifacts": Key("sensors.artifacts", ARTIFACTS, default=Artifacts()),
    "subject": Key("sources.subject"),
    "src_kind": Key("sources.kind"),
    "src_space_kinds": Key("sources.space_kinds"),
    "src_loose": Key("sources.loose"),
    "src_vertices": Key("sources.all_vertices"),
    "mri_head_t": Key("sources.mri_head_t"),
    "source_indices": Key("sources.indices"),
    "source_positions": Key("sources.positions"),
    "source_normals": Key("sources.normals"),
    "source_frames": Key("sources.frames"),
    "source_orientations": Key("orientations"),
    "gamma": Key("gamma"),
    "evidence_added": Key("evidence_added"),
    "kernel": Key("kernel"),
    "gain_unwhitened": Key("gain_unwhitened"),
    "filter_gain": Key("filter.gain"),
    "filter_directions": Key("filter.directions"),
    "filter_projection": Key("filter.projection"),
    "filter_unmixing": Key("filter.unmixing"),
    "filter_mixing": Key("filter.mixing"),
    "filter_singular_values": Key("filter.singular"),
    "temporal_prior": Key("filter.prior", PRIOR),
    "noise_spectrum": Key("filter.noise"),
    "passband_fraction": Key("filter.band"),
    "nave": Key("nave"),
    "sfreq": Key("sfreq"),
    "times": Key("times"),
    "envelope": Key("envelope"),
    "log_evidence": Key("log_evidence"),
    "forward_error": Key("forward_error", default=0.0),
    "log_spatial_prior": Key("log_spatial_prior", default=None),
    "sensitivity": Key("sensitivity", SENSITIVITY, default=None),
    "fit_record": Key("record", FIT_RECORD, default=None),
    "search_whitener": Key("search_whitener", SPARSE_MATRIX, default=None),
    "converged": Key("converged", BOOLEAN),
    "history": Key("history", HISTORY),
    "peak_powers": Key("peak_powers"),
    "has_learned_hyperparameters": Key("has_learned_hyperparameters", BOOLEAN),
    "projected_data": Key("projected_data.data"),
    "projected_coef": Key("projected_data.coef"),
    "projected_noise_cov_sqrt": Key("projected_data.noise_cov_sqrt"),
    "jacobian": Key("gain_jacobian.jacobian"),
    "jacobian_gain_columns": Key("gain_jacobian.gain_columns"),
    "jacobian_rotations": Key("gain_jacobian.rotations"),
    "jacobian_cell_fraction": Key("gain_jacobian.cell_fraction"),
    "background_gain_columns": Key("gain_jacobian.background_columns"),
}
# Only a BandPowerInverse has these keys.
BAND_POWER_SCHEMA = {
    name: Key(name) for name in ("fmin", "fmax", "band_covariances", "channel_power")
}


def encode_inverse(inverse: object) -> dict[str, Any]:
    """Return the stored value of each key of the schema."""
    schema = SCHEMA | BAND_POWER_SCHEMA if hasattr(inverse, "fmin") else SCHEMA
    return {
        name: key.codec.encode(attrgetter(key.attribute)(inverse))
        for name, key in schema.items()
    }


def decode_inverse(state: dict[str, Any]) -> dict[str, Any]:
    """Return the inverse's fields, with a dict of fields for each nested dataclass."""
    fields: dict[str, Any] = {}
    schema = SCHEMA | BAND_POWER_SCHEMA if "fmin" in state else SCHEMA
    for name, key in schema.items():
        parent, _, attribute = key.attribute.rpartition(".")
        target = fields.setdefault(parent, {}) if parent else fields
        if name in state or key.default is _REQUIRED:
            target[attribute] = key.codec.decode(state[name])
        else:
            target[attribute] = key.default
    return fields
