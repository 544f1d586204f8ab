"""The patches in the source plots, and the plot of many fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mne_smoothsbl import source_table
from mne_smoothsbl.viz import plot_source_clusters, plot_sources
from mne_smoothsbl.viz._clusters import find_clusters


def get_collection(ax, gid):
    return next(item for item in ax.collections if item.get_gid() == gid)


def test_patch_and_its_area_are_drawn(toy, inverse):
    args = toy.evoked, inverse, toy.forward
    figure, plotter = plot_sources(*args, mode="views"), plot_sources(*args, show=False)
    areas = source_table(*args).area_cm2
    assert len(areas) == 2
    for index, area in enumerate(areas):
        assert figure.legends[0].texts[index].get_text().endswith(f" {area:.1f} cm²")
        mesh = plotter.actors[f"patch {index}"].mapper.dataset
        assert_allclose(mesh.center, 1e3 * inverse.positions[index], atol=5)
        paths = get_collection(figure.axes[1], f"patch {index}").get_paths()
        assert len(paths) > 0
        assert_allclose(
            [p.vertices[:3] for p in paths], mesh.points[:, :2].reshape(-1, 3, 2)
        )


def test_clusters_are_ordered_by_size():
    x = np.array([0.1, 0.11, 0.12, 0.3, 0.0, 0.0, 0.01, 0.01, 0.2, 0.2])
    actual = find_clusters(np.outer(x, [1, 0, 0]), 0.015)
    assert_array_equal(actual, [1, 1, 1, -1, 0, 0, 0, 0, -1, -1])


def test_clusters_outliers_and_empty_fits(toy, inverse, empty_inverse, simulate_evoked):
    left, right = (
        simulate_evoked(time_courses=toy.time_courses * scale)
        for scale in ([[2], [1]], [[1], [2]])
    )
    figure = plot_source_clusters(
        [left, left, left, right, left],
        [inverse, empty_inverse, inverse, inverse, inverse],
        toy.forward,
    )
    expected = ["Cluster 0: 3 of 5", "Outliers: 1 of 5", "No source: 1 of 5"]
    assert [text.get_text() for text in figure.legends[0].texts] == expected
    for gid, position in zip(("cluster 0", "outliers"), inverse.positions, strict=True):
        actual = get_collection(figure.axes[1], gid).get_offsets()
        assert_allclose(actual, [1e3 * position[:2]])
    assert [[t.get_text() for t in ax.texts] for ax in figure.axes] == [
        [],
        ["L", "R", "3"],
        ["3"],
    ]
    figure = plot_source_clusters([left], [empty_inverse], toy.forward)
    assert figure.legends[0].texts[-1].get_text() == "No source: 1 of 1"


def test_invalid_cluster_arguments_raise(toy, inverse, volume_fit):
    with pytest.raises(TypeError, match="inverses must be a list"):
        plot_source_clusters([toy.evoked], inverse, toy.forward)
    with pytest.raises(ValueError, match="got 1 and 0"):
        plot_source_clusters([toy.evoked], [], toy.forward)
    with pytest.raises(ValueError, match="radius"):
        plot_source_clusters([toy.evoked], [inverse], toy.forward, radius=20)
    with pytest.raises(ValueError, match="forward has other sources"):
        plot_source_clusters([volume_fit[0]], [volume_fit[1]], toy.forward)
