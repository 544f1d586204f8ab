"""Geodesic patches of the cortex, on the vertices of a source space."""

from __future__ import annotations

from typing import Any, NamedTuple

import mne
import numpy as np
from scipy.sparse import block_diag, csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from mne_smoothsbl._utils.typing import Array


class Cortex(NamedTuple):
    """The Voronoi cells of the surface sources, which come first in a forward."""

    areas: Array  # (n,), square meters
    net_areas: Array  # (n,): norm of the vector area, which folding makes smaller
    edge_lengths: csr_array  # (n, n): between the sources of adjacent cells


def make_cortex(src: mne.SourceSpaces) -> Cortex:
    """Return the cells of the surfaces in ``src``, of which there is at least one."""
    areas, net_areas, edge_lengths = zip(
        *(_make_hemisphere(space) for space in src if space["type"] == "surf"),
        strict=True,
    )
    return Cortex(
        np.concatenate(areas),
        np.concatenate(net_areas),
        block_diag(edge_lengths, format="csr"),
    )


def find_nearest_cells(space: dict[str, Any]) -> Array:
    """Return each mesh vertex's source index, or ``nuse`` if that source is unused."""
    nearest = space.get("nearest")
    if nearest is None and space["nuse"]:
        points = space["rr"][space["vertno"]]
        # The limit keeps the border of a restricted source space from growing.
        spacing = np.median(KDTree(points).query(points, [2])[0]).clip(max=0.02)
        graph = _compute_edge_lengths(space["rr"], space["tris"], space["np"])
        nearest = dijkstra(
            graph, False, space["vertno"], True, limit=2 * spacing, min_only=True
        )[2].clip(min=-1)
    indices = np.full(space["np"] + 1, space["nuse"])
    indices[space["vertno"]] = np.arange(space["nuse"])
    return indices[:-1] if nearest is None else indices[nearest]


def _make_hemisphere(space: dict[str, Any]) -> Cortex:
    # The decimated triangulation is missing from many source spaces, unlike the mesh.
    count, cells = space["nuse"], find_nearest_cells(space)[space["tris"]]
    first, second, third = np.take(space["rr"].T, space["tris"].T, axis=1).swapaxes(
        0, 1
    )
    vector_areas = np.cross(second - first, third - first, axis=0) / 6  # per corner
    sums = np.array(
        [
            np.bincount(cells.ravel(), values.repeat(3), count + 1)[:count]
            for values in (np.linalg.norm(vector_areas, axis=0), *vector_areas)
        ]
    )
    is_border = (cells[:, 0] != cells[:, 1]) | (cells[:, 0] != cells[:, 2])
    return Cortex(
        sums[0],
        np.linalg.norm(sums[1:], axis=0),
        _compute_edge_lengths(space["rr"][space["vertno"]], cells[is_border], count),
    )


def _compute_edge_lengths(points: Array, triangles: Array, count: int) -> csr_array:
    """Return the edges of ``triangles`` between distinct indices below ``count``."""
    start, end = triangles.ravel(), triangles[:, [1, 2, 0]].ravel()
    mask = (start != end) & (start < count) & (end < count)
    start, end = start[mask].astype(np.int64), end[mask]
    keys = np.sort(np.minimum(start, end) * count + np.maximum(start, end))
    start, end = np.divmod(keys[np.diff(keys, prepend=-1) > 0], count)
    lengths = np.linalg.norm(points[start] - points[end], axis=1)
    indices = start.astype(np.int32), end.astype(np.int32)
    graph = csr_array((lengths, indices), (count, count))
    return graph + graph.T


def make_patches(cortex: Cortex, centers: Array, areas: Array) -> csr_array:
    """Return the fraction of each cell in each patch, (n_centers * n_areas, n_cells).

    A patch takes cells in order of geodesic distance until it has its area. It is
    smaller only if the connected cortex around its center is.
    """
    radius = 1.5 * np.sqrt(areas.max() / np.pi)  # paths follow the edges
    reach = dijkstra(cortex.edge_lengths, indices=centers, limit=radius, min_only=True)
    cells = np.flatnonzero(np.isfinite(reach))
    distances = dijkstra(
        cortex.edge_lengths[cells][:, cells],
        indices=np.searchsorted(cells, centers),
        limit=radius,
    )
    indices, last_fractions = [], []
    for row in distances:
        reached = np.flatnonzero(row < np.inf)
        ordered = cells[reached[np.argsort(row[reached])]]
        cell_areas = cortex.areas[ordered]
        preceding = np.cumsum(cell_areas) - cell_areas
        counts = np.searchsorted(preceding, areas)
        indices += [ordered[:count] for count in counts]
        last = counts - 1
        last_fractions.append((areas - preceding[last]) / (cell_areas[last] + 1e-300))
    ends = np.cumsum([len(item) for item in indices])
    fractions = np.ones(ends[-1])
    fractions[ends - 1] = np.minimum(np.concatenate(last_fractions), 1)
    return csr_array(
        (fractions, np.concatenate(indices), np.r_[0, ends]),
        (len(ends), len(cortex.areas)),
    )


def find_patch_triangles(src: mne.SourceSpaces, indices: Array) -> Array:
    """Return the corners, (n, 3, 3), of the mesh triangles of these sources' cells."""
    corners, start = [np.zeros((0, 3, 3))], 0
    for space in src:
        local = indices[(indices >= start) & (indices < start + space["nuse"])] - start
        if len(local):
            is_inside = np.isin(find_nearest_cells(space), local)[space["tris"]]
            corners.append(space["rr"][space["tris"][is_inside.sum(axis=1) > 1]])
        start += space["nuse"]
    return np.concatenate(corners)
