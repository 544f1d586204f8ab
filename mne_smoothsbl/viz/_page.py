"""The layout of a figure for a paper: the brain above a panel for each source."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mne_smoothsbl._utils.validation import check_number
from mne_smoothsbl.viz import _style
from mne_smoothsbl.viz._curves import Curves, draw_curve
from mne_smoothsbl.viz._figure import add_axes, make_figure, set_figure_height
from mne_smoothsbl.viz._projection import (
    STANDARD_VIEWS,
    find_visible_points,
    select_views,
)
from mne_smoothsbl.viz._scene import Scene
from mne_smoothsbl.viz._slices import Mri, draw_source_slices
from mne_smoothsbl.viz._views import (
    describe_symbols,
    draw_anatomy,
    draw_sources,
    format_keys,
    make_view_layout,
)

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

FONT_SIZE = 7  # points, at any width
PAGE_PARAMS: Any = {
    "font.size": FONT_SIZE,
    "axes.labelsize": FONT_SIZE,
    "axes.labelpad": 2,
    "axes.linewidth": 0.6,
    "legend.fontsize": FONT_SIZE,
    "lines.linewidth": 1.1,
    "text.parse_math": False,
}
NEUTRAL_COLOR = "0.1"  # of lines that belong to no source
CONDITION_DASHES = (
    "-",
    (0, (4, 1.5)),
    (0, (1, 1.2)),
    (0, (5, 1.2, 1, 1.2)),
    (0, (9, 2)),
    (0, (4, 1, 1, 1, 1, 1)),
    (0, (2.2, 3)),
    (0, (9, 1.2, 3, 1.2)),
)
MIN_WIDTH, MAX_WIDTH, MIN_TWO_COLUMN_WIDTH = 3.0, 20.0, 6.0  # inches, as all below
PADDING, LINE_HEIGHT, VIEW_TITLE_HEIGHT = 0.06, 0.125, 0.17
HEADER_HEIGHT, TICK_HEIGHT, X_LABEL_HEIGHT, Y_LABEL_WIDTH = 0.3, 0.21, 0.15, 0.48
MIN_PLOT_HEIGHT, MAX_PLOT_HEIGHT = 0.45, 0.85
PAGE_HEIGHT = 8.8  # without the footer; the plots shrink to fit in it
MAX_INCHES_PER_MM = 0.0125
CHARACTERS_PER_INCH = 17


class AxisLabels(NamedTuple):
    """The labels of a panel; a low one shows only the unit of y."""

    x: str = "Time (ms)"
    y_name: str = "Moment"
    y_unit: str = "nAm"


def check_page(width: Any, condition_count: int, arg_name: str) -> float:
    """Return ``width``; raise if it or the number of conditions exceeds its limit."""
    if condition_count > len(CONDITION_DASHES):
        raise ValueError(
            f"{arg_name} has {condition_count} conditions, but the figure shows "
            f"at most {len(CONDITION_DASHES)}. Pass fewer, or use plot_time_courses."
        )
    return check_number(width, "width (in inches)", MIN_WIDTH, MAX_WIDTH)


def describe_locations(table: pandas.DataFrame) -> list[str]:
    """Return each source's region and coordinates, from a source table."""
    descriptions = []
    for _, row in table.drop_duplicates("source").iterrows():
        frame, name = (
            ("head", "head frame") if np.isnan(row.mni_x_mm) else ("mni", "MNI")
        )
        position = _style.format_position(row[[f"{frame}_{a}_mm" for a in "xyz"]])
        region = {"lh": "Left hemisphere", "rh": "Right hemisphere"}.get(row.hemisphere)
        region = row.label if isinstance(row.label, str) else region
        prefix = f"{region}, {name}" if region else name[0].upper() + name[1:]
        descriptions.append(f"{prefix} {position}")
    return descriptions


def get_condition_style(condition: int, color: str) -> dict[str, Any]:
    """Return a condition's line properties; every second condition is gray."""
    return dict(color="0.5" if condition % 2 else color, ls=CONDITION_DASHES[condition])


class Page:
    """A figure that is filled from the top, with all lengths in inches.

    It must be created and filled inside ``rc_context(PAGE_PARAMS)``.
    """

    def __init__(self, width: float, source_count: int, extra_count: int = 0) -> None:
        self.figure = make_figure((width, width), layout="none")
        self.width, self.top = width, PADDING
        self.column_count = 2 if width >= MIN_TWO_COLUMN_WIDTH else 1
        self.cell_width = width / self.column_count
        self.cell_count, self.source_count = 0, source_count
        self.panel_count = source_count + extra_count
        self.plot_height, self.sources_per_row = MAX_PLOT_HEIGHT, self.column_count
        self.row_top = self.top
        self.keys: list[str] = []  # the explanations of the symbols
        self.letters = iter("abc")

    def add_text(self, left: float, top: float, text: str, **style: Any) -> None:
        """Add one line of text, whose vertical center is ``top`` below the top edge."""
        y = 1 - top / self.figure.get_figheight()
        style.setdefault("va", "center_baseline")
        self.figure.text(left / self.width, y, text, **style)

    def add_letter(self, left: float, top: float) -> None:
        """Label the next part of the figure."""
        letter = next(self.letters)
        self.add_text(left + PADDING, top + 0.07, letter, size=9, weight="bold")

    def add_views(self, scene: Scene) -> None:
        """Add the views that show every source."""
        is_wide = self.column_count > 1
        names = select_views(scene, STANDARD_VIEWS[:: 1 if is_wide else 2])
        is_visible = find_visible_points(scene, scene.indices)
        if len(names) > 2 + is_wide:  # omit the views that show no source
            names = [n for n in names if n == "dorsal" or is_visible[n].any()]
        layout = make_view_layout(scene, names, 2 * self.column_count)
        # The axes of a volume have tick labels.
        gap = 0 if scene.surfaces else 0.45
        available = self.width - 2 * PADDING - gap * len(layout.widths)
        scale = min(available / layout.widths.sum(), MAX_INCHES_PER_MM)
        widths, heights = scale * layout.widths + gap, scale * layout.heights
        self.add_letter(0, self.top)
        axes, column_count = [], len(widths)
        for row, height in enumerate(heights):
            count = len(names[row * column_count : (row + 1) * column_count])
            left, top = (self.width - widths[:count].sum()) / 2, self.top
            for width in widths[:count]:
                rectangle = left + gap, top + VIEW_TITLE_HEIGHT, width - gap, height
                axes.append(add_axes(self.figure, *rectangle))
                _set_tick_style(axes[-1])
                left += width
            self.top += VIEW_TITLE_HEIGHT + height + gap
        draw_anatomy(axes, scene, layout)
        self.keys += draw_sources(axes, scene, names)
        row_count = max(-(-self.panel_count // self.column_count), 1)
        height = (PAGE_HEIGHT - self.top) / row_count - HEADER_HEIGHT - TICK_HEIGHT
        self.plot_height = float(np.clip(height, MIN_PLOT_HEIGHT, MAX_PLOT_HEIGHT))

    def add_cell(self, height: float) -> tuple[float, float]:
        """Reserve the next cell, and return its left and top edges."""
        column = self.cell_count % self.column_count
        self.cell_count += 1
        if column == 0:
            self.row_top, self.top = self.top, self.top + height
        self.top = max(self.top, self.row_top + height)
        return column * self.cell_width, self.row_top

    def add_slices(self, mri: Mri, index: int | None) -> None:
        """Add a cell with three MRI slices through a source, or through the center."""
        size = (self.cell_width - 0.3) / 3
        left, top = self.add_cell(size + 0.12)
        self.plot_height, self.sources_per_row = 0.72, 1
        if not index:
            self.add_letter(left, top)
            symbols = describe_symbols(mri.scene)
            self.keys += [text for text, is_used in symbols.items() if is_used]
        axes = [
            add_axes(
                self.figure,
                left + 0.22 + i * size,
                top + 0.02,
                size - 0.02,
                size - 0.02,
            )
            for i in range(3)
        ]
        draw_source_slices(axes, mri, index)

    def add_panel(
        self,
        title: str,
        subtitle: str,
        map_count: int,
        has_letter: bool,
        axis_labels: AxisLabels,
    ) -> tuple[Axes, list[Axes], tuple[float, float]]:
        """Add a cell with a header; return its plot, its maps and its corner."""
        label_height = X_LABEL_HEIGHT * bool(axis_labels.x)
        left, top = self.add_cell(
            HEADER_HEIGHT + self.plot_height + TICK_HEIGHT + label_height
        )
        if has_letter:
            self.add_letter(left, top)
        max_length = int(CHARACTERS_PER_INCH * (self.cell_width - Y_LABEL_WIDTH))
        for line, text in enumerate((title, subtitle)):
            text = _shorten_text(text, max_length)
            self.add_text(left + Y_LABEL_WIDTH, top + 0.07 + line * LINE_HEIGHT, text)
        map_size = min(self.plot_height + 0.1, 0.85 if map_count < 2 else 0.66)
        width = self.cell_width - Y_LABEL_WIDTH - map_count * map_size - 0.14
        x, y = left + Y_LABEL_WIDTH, top + HEADER_HEIGHT
        ax = add_axes(self.figure, x, y, width, self.plot_height)
        ax.spines[["top", "right"]].set_visible(False)
        ax.locator_params("x", nbins=7 if width > 2 else 5)
        ax.locator_params("y", nbins=5 if self.plot_height > 0.7 else 4)
        ax.margins(x=0)
        x_label, y_name, y_unit = axis_labels
        is_tall = self.plot_height > 0.7
        y_label = f"{y_name} ({y_unit})" if is_tall and y_unit else y_unit or y_name
        ax.set(xlabel=x_label, ylabel=y_label)
        _set_tick_style(ax)
        x, y = x + width + 0.08, y + (self.plot_height - map_size) / 2
        map_axes = [
            add_axes(self.figure, x + i * map_size, y, map_size, map_size)
            for i in range(map_count)
        ]
        return ax, map_axes, (left, top)

    def add_source(
        self,
        index: int,
        header: tuple[str, str],
        conditions: Sequence[Curves],
        axis_labels: AxisLabels,
        map_count: int = 0,
    ) -> list[Axes]:
        """Add a source's time courses; return the axes for its topographies."""
        row_end = (index // self.sources_per_row + 1) * self.sources_per_row
        if row_end + self.sources_per_row <= self.source_count:  # a full row follows
            axis_labels = axis_labels._replace(x="")
        ax, map_axes, (left, top) = self.add_panel(
            *header, map_count, index == 0, axis_labels
        )
        style = _style.get_number_style(index)
        self.add_text(left + Y_LABEL_WIDTH - 0.14, top + 0.13, str(index), **style)
        ax.axhline(0, color="0.75", lw=0.5)
        for condition, curves in enumerate(conditions):
            style = get_condition_style(condition, _style.get_color(index))
            alpha = 0.36 / max(len(conditions), 2)  # the bands overlap
            draw_curve(ax, curves, index, alpha, label=curves.label, **style)
        ax.set_gid(f"source {index}")
        return map_axes

    def add_footer(self, labels: Sequence[str]) -> None:
        """Add the conditions' legend and the keys, and set the figure's height."""
        from matplotlib.lines import Line2D

        if labels:
            max_length = int(CHARACTERS_PER_INCH * (self.width - 0.6))
            labels = [_shorten_text(label, max_length) for label in labels]
            entry_width = 0.55 + max(map(len, labels)) / CHARACTERS_PER_INCH
            column_count = max(int(self.width / entry_width), 1)
            height = 0.145 * -(-len(labels) // column_count) + 0.03
            ax = add_axes(self.figure, PADDING, self.top, self.width - PADDING, height)
            handles = [
                Line2D([], [], **get_condition_style(condition, NEUTRAL_COLOR))
                for condition in range(len(labels))
            ]
            options: Any = dict(frameon=False, borderaxespad=0, borderpad=0)
            ax.legend(
                handles, labels, loc=2, ncols=column_count, handlelength=3, **options
            )
            ax.set_axis_off()
            self.top += height
        line_length = int(CHARACTERS_PER_INCH * self.width)
        for line in textwrap.wrap(format_keys(self.keys), line_length):
            self.add_text(PADDING, self.top + LINE_HEIGHT / 2, line, color="0.25")
            self.top += LINE_HEIGHT
        set_figure_height(self.figure, round(self.top + PADDING, 2))


def _shorten_text(text: str, max_length: int) -> str:
    half = max_length // 2
    return text if len(text) <= max_length else f"{text[: half - 1]}…{text[-half:]}"


def _set_tick_style(ax: Axes) -> None:
    ax.tick_params(labelsize=FONT_SIZE, length=2, width=0.6, pad=1.5)
