"""The plots of source positions."""

from dataclasses import replace

import matplotlib.pyplot as plt
import mne
import nibabel
import numpy as np
import pytest
import pyvista
import simulation
from matplotlib.colors import rgb_to_hsv, to_rgb
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from mne_smoothsbl import location_probability, make_smooth_sbl_inverse, source_table
from mne_smoothsbl.viz import plot_sources, plot_summary, plot_time_courses
from mne_smoothsbl.viz._projection import find_visible_points, select_views
from mne_smoothsbl.viz._scene import make_anatomy_scene


def get_marker_positions(ax):
    """Return the position of each source that an axes marks, by its number."""
    marked = [line for line in ax.lines if line.get_gid()]
    return {int(line.get_gid().split()[1]): line.get_xydata()[0] for line in marked}


def count_pixels(image, color):
    """Count the saturated pixels of this hue."""
    hue, saturation, _ = rgb_to_hsv(image[..., :3] / 255).T
    has_hue = np.abs(hue - rgb_to_hsv(to_rgb(color))[0]) < 0.02
    return np.sum(has_hue & (saturation > 0.35))


def test_brain_shows_a_weak_source_in_the_color_of_its_line(toy, inverse, tmp_path):
    time_courses = toy.time_courses * [[1], [0.01]]
    evoked = simulation.make_evoked(
        toy.info, toy.forward, None, toy.sources, time_courses
    )
    plotter = plot_sources(evoked, inverse, toy.forward, show=False)
    for name, actor in plotter.actors.items():  # so that only the spheres have color
        actor.SetVisibility(name.startswith(("source", "cortex")))
    image = plotter.screenshot(tmp_path / "brain.png", return_img=True)
    assert plt.imread(tmp_path / "brain.png").shape[:2] == image.shape[:2]
    lines = plot_time_courses(evoked, inverse).axes[0].get_legend_handles_labels()[0]
    assert len(lines) == inverse.n_sources == 2
    for index, line in enumerate(lines):
        assert count_pixels(image, line.get_color()) > 100
        sphere, arrow = (
            plotter.actors[f"{name} {index}"].mapper.dataset
            for name in ("source", "orientation")
        )
        assert_allclose(sphere.center, 1e3 * inverse.positions[index], atol=0.1)
        offsets = arrow.points - sphere.center
        tip = offsets[np.linalg.norm(offsets, axis=1).argmax()]
        assert tip @ inverse.orientations[index] > 0.99 * np.linalg.norm(tip)


def test_regions_are_minimal_90_percent_sets(toy):
    evoked = simulation.make_evoked(
        toy.info, toy.forward, toy.cov, toy.sources, toy.time_courses, nave=3
    ).pick("eeg")
    inverse = make_smooth_sbl_inverse(evoked, toy.forward, toy.cov, n_sources=1)
    probability = location_probability(evoked, inverse, toy.forward).data[:, 0]
    figure = plot_sources(evoked, inverse, toy.forward, regions=True, mode="views")
    marked = figure.axes[1].collections[-1].get_offsets()
    rows = cdist(marked, 1e3 * toy.forward["source_rr"][:, :2]).argmin(axis=1)
    probabilities = probability[rows]
    assert len(probabilities) > 1
    assert probabilities.sum() - probabilities.min() < 0.9 <= probabilities.sum()
    plotter = plot_sources(evoked, inverse, toy.forward, regions=True, show=False)
    assert "region 0" in plotter.actors


def test_initial_view_separates_collinear_sources(toy, inverse):
    def get_camera_direction(inverse):
        plotter = plot_sources(toy.evoked, inverse, forward, show=False)
        return np.array(plotter.camera.direction)

    forward = toy.forward.copy()
    collinear = inverse.positions[0] + np.outer(
        (0, 0.02), get_camera_direction(inverse)
    )
    forward["source_rr"][inverse.sources.indices] = collinear
    moved = replace(inverse, sources=replace(inverse.sources, positions=collinear))
    assert (
        np.linalg.norm(
            np.cross(collinear[1] - collinear[0], get_camera_direction(moved))
        )
        > 0.008
    )


def test_views_put_left_on_the_left(toy, inverse):
    figure = plot_sources(toy.evoked, inverse, toy.forward, mode="views")
    left, above, right = figure.axes
    (x0, y0, z0), (x1, y1, z1) = 1e3 * inverse.positions
    assert (list(get_marker_positions(left)), list(get_marker_positions(right))) == (
        [0],
        [1],
    )
    assert_allclose(
        [get_marker_positions(left)[0], get_marker_positions(right)[1]],
        [(-y0, z0), (y1, z1)],
    )
    assert_allclose(list(get_marker_positions(above).values()), [(x0, y0), (x1, y1)])


def test_labels_of_adjacent_sources_do_not_overlap(toy):
    nearest = np.argsort(
        np.linalg.norm(toy.forward["source_rr"] - (0.05, 0, 0.04), axis=1)
    )
    time_courses = np.array(
        [simulation.make_gaussian_pulse(peak, 0.01) for peak in (0.03, 0.08, 0.13, 0.2)]
    )
    evoked = simulation.make_evoked(
        toy.info, toy.forward, toy.cov, nearest[:4], time_courses
    )
    inverse = make_smooth_sbl_inverse(evoked, toy.forward, toy.cov, n_sources=4)
    figure = plot_sources(evoked, inverse, toy.forward, mode="views")
    figure.draw_without_rendering()
    assert len(figure.axes) >= 3
    for ax in figure.axes[1:3]:
        boxes = [text.get_window_extent() for text in ax.texts if text.get_gid()]
        assert [box.count_overlaps(boxes) for box in boxes] == [1] * 4


@pytest.mark.parametrize("whole_cortex", [True, False])
def test_one_hemisphere(toy, whole_cortex):
    forward = toy.forward
    evoked = simulation.make_evoked(
        toy.info, forward, toy.cov, toy.sources[1:], toy.time_courses[1:]
    )
    if not whole_cortex:
        label = mne.Label(forward["src"][1]["vertno"], hemi="rh")
        forward = mne.forward.restrict_forward_to_label(forward, label)
    inverse = make_smooth_sbl_inverse(evoked, forward, toy.cov, n_sources=1)
    figure = plot_sources(evoked, inverse, forward, mode="views")
    assert [list(get_marker_positions(ax)) for ax in figure.axes] == [[], [0], [0]]
    assert "source 0" in plot_sources(evoked, inverse, forward, show=False).actors


def test_no_sources(toy, zero_evoked_fit):
    figure = plot_sources(*zero_evoked_fit, toy.forward, mode="views")
    assert figure.legends[0].texts[0].get_text() == "No sources"
    plotter = plot_sources(*zero_evoked_fit, toy.forward, regions=True)
    assert plotter.screenshot(return_img=True).std() > 5  # the cortex is drawn


def test_grid_without_a_subject_is_in_the_head_frame(volume_fit):
    evoked, inverse, forward = volume_fit
    forward = forward.copy()
    forward["mri_head_t"]["trans"][:3, 3] = 0.03
    above = plot_sources(evoked, inverse, forward).axes[1]
    assert above.get_xlabel() == "head x (mm)"
    assert_allclose(
        list(get_marker_positions(above).values()), 1e3 * inverse.positions[:, :2]
    )
    assert "grid" in plot_sources(*volume_fit, mode="3d", show=False).actors


@pytest.mark.parametrize("frame", ["MRI", "MNI"])
def test_slices_cut_through_each_source(toy, tmp_path, frame):
    """The MRI is bright at the source alone, and rotated relative to the head frame."""
    src = simulation.make_grid()
    src[0]["subject_his_id"] = "spot"
    mri_head_t = mne.transforms.rotation(z=0.5) @ mne.transforms.translation(
        0.005, 0, 0.01
    )
    sphere = mne.make_sphere_model((0, 0, 0), None)
    forward = mne.make_forward_solution(
        toy.info, mne.Transform("mri", "head", mri_head_t), src, sphere, eeg=False
    )
    inverse = make_smooth_sbl_inverse(toy.evoked, forward, toy.cov, n_sources=1)
    position = 1e3 * src[0]["rr"][inverse.vertices[0][0]]
    image = nibabel.MGHImage(np.zeros((50, 50, 50), np.uint8), np.diag([4.0, 4, 4, 1]))
    to_voxels = np.linalg.inv(image.header.get_vox2ras_tkr())
    image.dataobj[
        tuple(np.rint(mne.transforms.apply_trans(to_voxels, position)).astype(int))
    ] = 200
    (tmp_path / "spot/mri").mkdir(parents=True)
    image.to_filename(tmp_path / "spot/mri/T1.mgz")

    plot = plot_sources
    if frame == "MNI":
        plot = plot_summary
        image.to_filename(tmp_path / "spot/mri/orig.mgz")
        (tmp_path / "spot/mri/transforms").mkdir()
        (tmp_path / "spot/mri/transforms/talairach.xfm").write_text(
            "MNI Transform File\nLinear_Transform =\n"
            "1.1 0 0 -100\n0 1 0.2 -130\n0 -0.2 1 -70;\n"
        )
        table = source_table(toy.evoked, inverse, subjects_dir=tmp_path)
        position = table.filter(like="mni").to_numpy()[0]

    figure = plot(toy.evoked, inverse, forward, subjects_dir=tmp_path)
    slices = [ax for ax in figure.axes if str(ax.get_gid()).startswith("slice")]
    for normal, (ax, sides) in enumerate(zip(slices, ("PA", "LR", "LR"), strict=True)):
        expected = np.delete(position, normal)
        pixels, (left, _, _, top) = ax.images[0].get_array(), ax.images[0].get_extent()
        row, column = np.unravel_index(pixels.argmax(), pixels.shape)
        assert_allclose(get_marker_positions(ax)[0], expected, atol=1e-3)
        assert_allclose((left + column, top - row), expected, atol=3.5)
        label = f"{frame} {'xyz'[normal]} = {position[normal]:z.0f}".replace("-", "−")
        assert [text.get_text() for text in ax.texts] == [label, *sides]
        assert not ax.xaxis_inverted()


@pytest.mark.parametrize(
    ("position", "expected"),
    [
        ((-60, -20, 5), []),
        ((-3, -45, 30), ["left_medial"]),
        ((3, 35, 15), ["right_medial"]),
        ((-35, -30, -25), ["ventral"]),
    ],
)
def test_views_are_added_for_an_occluded_source(template, position, expected):
    scene = make_anatomy_scene(template.forward, "small")
    scene = replace(scene, indices=cdist([position], scene.grid).argmin(axis=1))
    assert select_views(scene)[3:] == expected


def test_other_hemisphere_does_not_occlude_a_medial_view(template):
    scene = make_anatomy_scene(template.forward, "small")
    is_visible = find_visible_points(scene, np.arange(len(scene.grid)))
    x, y, _ = scene.grid.T
    assert is_visible["left_medial"][(x > -8) & (scene.grid_sides < 0)].all()
    assert not is_visible["left_medial"][(x < -55) | (scene.grid_sides > 0)].any()
    assert is_visible["posterior"][y.argmin()]
    assert not is_visible["posterior"][y.argmax()]


def test_markers_show_occlusion_and_instability(toy, inverse, stability):
    figure = plot_sources(
        toy.evoked, inverse, toy.forward, views=["posterior"], stability=stability
    )
    anterior, posterior = (line for line in figure.axes[0].lines if line.get_gid())
    assert (anterior.get_mfc(), anterior.get_marker()) == ("white", "o")
    assert (posterior.get_mfc(), posterior.get_marker()) == (posterior.get_color(), "D")
    assert figure.legends[0].texts[1].get_text().endswith("stability 40%")


def test_given_axes(toy, inverse):
    figure, axes = plt.subplots(3)
    assert (
        plot_sources(toy.evoked, inverse, toy.forward, mode="views", axes=axes)
        is figure
    )
    assert len(get_marker_positions(axes[1])) == 2
    plotter = pyvista.Plotter()
    assert (
        plot_sources(toy.evoked, inverse, toy.forward, axes=plotter, show=False)
        is plotter
    )


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (dict(mode="glass"), ValueError, "mode must be"),
        (dict(views="top"), ValueError, "views must be"),
        (dict(views="dorsal", mode="3d"), ValueError, "needs mode"),
        (dict(mode="slices"), FileNotFoundError, "T1.mgz"),
        (dict(mode="views", axes=[1, 2, 3]), TypeError, "axes must be Matplotlib"),
        (dict(axes="top"), TypeError, "axes must be a pyvista"),
        (dict(forward=None), TypeError, "forward must be"),
        (dict(inverse="fit.h5"), TypeError, "inverse must be"),
    ],
)
def test_invalid_arguments_raise(toy, inverse, change, error, message):
    with pytest.raises(error, match=message):
        plot_sources(
            **dict(evoked=toy.evoked, inverse=inverse, forward=toy.forward) | change
        )


def test_forward_with_other_sources_raises(toy, inverse, volume_fit):
    with pytest.raises(ValueError, match="forward has other sources"):
        plot_sources(toy.evoked, inverse, volume_fit[2])


def test_legend_gives_the_peak_in_the_fitted_window(toy):
    inverse = make_smooth_sbl_inverse(
        toy.evoked, toy.forward, toy.cov, tmax=0.06, n_sources=1
    )
    figure = plot_sources(toy.evoked, inverse, toy.forward, mode="views")
    (caption,) = figure.legends[0].get_texts()
    assert " nAm at 60 ms, " in caption.get_text()
