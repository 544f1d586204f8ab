"""The 2D positions of the sensors in a topography."""

from __future__ import annotations

from collections.abc import Sequence

import mne
import numpy as np
from mne.transforms import apply_trans

from mne_smoothsbl._forward.electrode_names import find_standard_positions
from mne_smoothsbl._preprocessing.artifacts.fields import fit_sphere_center
from mne_smoothsbl._utils.typing import Array

MIN_POSITION_COUNT = 4  # to interpolate a map
HEAD_CENTER = (0.0, 0.01, 0.04)  # meters in the head frame, for MEG
HEAD_RADIUS = 0.095  # of the outline, as in MNE


def make_sensor_layout(
    info: mne.Info, ch_names: Sequence[str], ch_type: str
) -> tuple[Array, Array] | None:
    """Return the distinct 2D positions, and weights that average each one's channels.

    The weights are (n_channels, n_positions). The projection is azimuthal equidistant,
    and scaled to fit in the head's outline, whatever the unit of the electrodes'
    positions. The result is None for too few positions.
    """
    locations = {channel["ch_name"]: channel["loc"][:3] for channel in info["chs"]}
    points = np.array([locations[name] for name in ch_names], float)
    points[~points.any(axis=1)] = np.nan
    if ch_type == "eeg" and len(_find_distinct_points(points)[0]) < MIN_POSITION_COUNT:
        points = find_standard_positions(ch_names)
    points, weights = _find_distinct_points(points)
    if len(points) < MIN_POSITION_COUNT:
        return None
    if ch_type == "eeg":
        points = points - fit_sphere_center(points)
    else:
        points = apply_trans(info["dev_head_t"] or np.eye(4), points) - HEAD_CENTER
    polar = np.arctan2(np.hypot(*points[:, :2].T), points[:, 2])
    radii = HEAD_RADIUS * polar / max(1.03 * polar.max(), np.pi / 2)
    azimuth = np.arctan2(points[:, 1], points[:, 0])
    return np.column_stack([radii * np.cos(azimuth), radii * np.sin(azimuth)]), weights


def _find_distinct_points(points: Array) -> tuple[Array, Array]:
    """Return the finite points that differ at three decimals, and their weights."""
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    distinct, columns = np.unique(points[rows].round(3), axis=0, return_inverse=True)
    weights = np.zeros((len(points), len(distinct)))
    weights[rows, columns.ravel()] = 1
    return distinct, weights / weights.sum(axis=0)
