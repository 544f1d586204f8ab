"""Creation, export and display of the Matplotlib figures."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mne_smoothsbl._utils.typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def make_figure(size: tuple[float, float], **options: Any) -> Figure:
    """Return a new pyplot figure of ``size`` inches."""
    import matplotlib.pyplot as plt

    from mne_smoothsbl.viz._vector_export import VectorTextFigure

    return plt.figure(figsize=size, FigureClass=VectorTextFigure, **options)


def make_axes(
    axes: Any, shape: tuple[int, int], size: tuple[float, float], **options: Any
) -> tuple[Figure, Array]:
    """Return a figure and a grid of axes: the user's, or new ones of size inches."""
    from matplotlib.axes import Axes

    if axes is None:
        figure = make_figure(size, layout="constrained")
        return figure, figure.subplots(*shape, squeeze=False, **options)
    grid, count = np.array(axes, object), shape[0] * shape[1]
    if not all(isinstance(item, Axes) for item in grid.flat):
        raise TypeError(f"axes must be Matplotlib axes or None, got {axes!r}.")
    if grid.size != count:
        raise ValueError(
            f"axes must contain {count} axes, of shape {shape}, got {grid.size}."
        )
    return grid.flat[0].get_figure(root=True), grid.reshape(shape)


def add_axes(
    figure: Figure, left: float, top: float, width: float, height: float
) -> Axes:
    """Add axes at a distance in inches from the top left corner."""
    x, y = figure.get_size_inches()
    return figure.add_axes((left / x, 1 - (top + height) / y, width / x, height / y))


def set_figure_height(figure: Figure, height: float) -> None:
    """Move the bottom edge, and keep the content's distance from the top edge."""
    scale = figure.get_figheight() / height
    for ax in figure.axes:
        x, y, width, ax_height = ax.get_position(original=True).bounds
        ax.set_position((x, 1 - (1 - y) * scale, width, ax_height * scale))
    for text in figure.texts:
        text.set_y(1 - (1 - text.get_position()[1]) * scale)
    figure.set_figheight(height)


def show_figure(figure: Figure, show: bool) -> Figure:
    """Show a figure as MNE does, but only once in a notebook cell, and return it."""
    from matplotlib import get_backend
    from mne.viz.utils import plt_show

    plt_show(show)
    if show and get_backend().lower() != "agg":
        figure.stale = False
        suppress_duplicate_display(figure)
    return figure


def suppress_duplicate_display(plot: Any) -> None:
    """Until the cell ends, make IPython display a shown plot only if it has changed."""
    shell: Any = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if not shell:
        return

    def restore_display(result: Any) -> None:
        vars(plot).pop("_ipython_display_", None)
        shell.events.unregister("post_run_cell", restore_display)

    plot._ipython_display_ = partial(_display_if_stale, plot)
    shell.events.register("post_run_cell", restore_display)


def _display_if_stale(plot: Any) -> None:
    if getattr(plot, "stale", False):  # a PyVista widget updates itself
        del plot._ipython_display_
        sys.modules["IPython.display"].display(plot)
