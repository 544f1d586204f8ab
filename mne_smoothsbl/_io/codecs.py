"""Conversions between the values of attributes and the values stored in a file."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from mne_smoothsbl import priors
from mne_smoothsbl._io.fit_record import FitRecord
from mne_smoothsbl._preprocessing.artifacts.report import Artifacts
from mne_smoothsbl._utils.typing import Array
from mne_smoothsbl.solver import Move
from mne_smoothsbl.solver._sensitivity import Sensitivity

_PRIOR_CLASSES: dict[str, Any] = {
    "autoregressive": priors.Autoregressive,
    "dense": priors.Dense,
    "second_difference": priors.SecondDifference,
    "stationary": priors.Stationary,
}


class Codec(NamedTuple):
    """A function from an attribute's value to the stored value, and its inverse."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def _encode_sparse_matrix(matrix: Array | None) -> dict[str, Any] | None:
    if matrix is None:
        return None
    mask = matrix != 0
    return dict(
        n_columns=matrix.shape[1], mask=np.packbits(mask, axis=1), values=matrix[mask]
    )


def _decode_sparse_matrix(stored: dict[str, Any] | None) -> Array | None:
    if stored is None:
        return None
    mask = np.unpackbits(stored["mask"], axis=1, count=stored["n_columns"])
    matrix = np.zeros(mask.shape, stored["values"].dtype)
    matrix[mask.astype(bool)] = stored["values"]
    return matrix


def _encode_prior(prior: Any) -> dict[str, Any]:
    kinds = {prior_class: kind for kind, prior_class in _PRIOR_CLASSES.items()}
    return dict(kind=kinds[type(prior)], parameters=asdict(prior))


def _decode_prior(stored: dict[str, Any]) -> priors.Prior:
    return _PRIOR_CLASSES[stored["kind"]](**stored["parameters"])


def _encode_history(history: Sequence[Move]) -> str:
    rows = [(move.kind, move.source, move.log_evidence) for move in history]
    return json.dumps(rows, default=np.generic.item)


def _decode_history(stored: str) -> list[Move]:
    return [Move(*move) for move in json.loads(stored)]


def _encode_artifacts(artifacts: Artifacts) -> str:
    return json.dumps(asdict(artifacts), default=np.ndarray.tolist)


def _decode_artifacts(stored: str) -> Artifacts:
    fields = json.loads(stored)
    topographies = np.array(fields["topographies"] or np.empty((0, 0)))
    return Artifacts(**fields | dict(topographies=topographies))


def _decode_fit_record(stored: str) -> FitRecord:
    fields = json.loads(stored)
    return FitRecord(**{name: _convert_lists(item) for name, item in fields.items()})


def _convert_lists(value: Any) -> Any:
    """Return ``value`` with each of its nested lists as a tuple."""
    return tuple(map(_convert_lists, value)) if isinstance(value, list) else value


IDENTITY = Codec(lambda value: value, lambda value: value)
BOOLEAN = Codec(bool, bool)  # h5io reads a bool as numpy.bool
JSON = Codec(json.dumps, json.loads)  # h5io uses kilobytes for each item of a list
# h5io compresses no array, and the whitener is zero between MEG and EEG.
SPARSE_MATRIX = Codec(_encode_sparse_matrix, _decode_sparse_matrix)
PRIOR = Codec(_encode_prior, _decode_prior)
ARTIFACTS = Codec(_encode_artifacts, _decode_artifacts)
SENSITIVITY = Codec(
    lambda value: value and json.dumps(value._asdict()),
    lambda stored: stored and Sensitivity(**json.loads(stored)),
)
FIT_RECORD = Codec(
    lambda value: value and json.dumps(value._asdict()),
    lambda stored: stored and _decode_fit_record(stored),
)
HISTORY = Codec(_encode_history, _decode_history)
