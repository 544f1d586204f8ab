"""Colors, units and number formats shared by the plots."""

from __future__ import annotations

from typing import Any

import mne
import numpy as np

from mne_smoothsbl._utils.logging import shorten_comment
from mne_smoothsbl._utils.typing import Array

# Okabe and Ito's palette for color-blind readers. Its yellow has low contrast, so
# Tol's wine and indigo replace it. Further sources differ by number and line style.
COLORS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#882255",
    "#332288",
)
DASHES = ("-", "--", ":", "-.")
NO_SOURCES = "No sources"
# By channel type: its name, its unit, and the factor from SI to that unit.
CHANNEL_UNITS = {
    "grad": ("Gradiometers", "fT/cm", 1e13),
    "mag": ("Magnetometers", "fT", 1e15),
    "eeg": ("EEG", "µV", 1e6),
}
POWER_UNITS = {"grad": "fT²/cm²", "mag": "fT²", "eeg": "µV²"}


def get_color(index: int) -> str:
    """Return the color of a source, which is the same in every plot."""
    return COLORS[index % len(COLORS)]


def get_line_style(index: int) -> str:
    """Return the line style that distinguishes sources of one color."""
    return DASHES[index // len(COLORS) % len(DASHES)]


def format_condition(evoked: mne.Evoked) -> str:
    """Name a condition and its number of trials."""
    trials = f"{evoked.nave:.4g} trial{'' if evoked.nave == 1 else 's'}"
    return f"{shorten_comment(evoked)} ({trials})" if evoked.comment else trials


def get_point_marker(values: Array) -> str:
    """Return a marker if there is one sample, which a line would leave invisible."""
    return "o" if len(values) == 1 else ""


def get_number_style(index: int) -> dict[str, Any]:
    """Return the text properties of a source's number, on a box of its color."""
    from matplotlib.colors import to_rgb

    color = get_color(index)
    luminance = np.power(to_rgb(color), 2.2) @ (0.2126, 0.7152, 0.0722)
    return dict(
        color="black" if luminance > 0.28 else "white",
        weight="bold",
        ha="center",
        va="center_baseline",
        bbox=dict(boxstyle="round,pad=0.2", fc=color, ec="white", lw=0.6),
    )


def format_number(value: float, decimals: int = 0) -> str:
    """Round ``value``, with a typographic minus sign; NaN is an empty string."""
    return "" if np.isnan(value) else f"{value:z.{decimals}f}".replace("-", "−")


def format_moment(nam: float) -> str:
    """Format a moment in nAm to one decimal, or to two significant digits below 1."""
    is_small = 0 < abs(nam) < 1
    return format_number(nam, 1 - int(np.floor(np.log10(abs(nam)))) if is_small else 1)


def format_position(position: Array) -> str:
    """Format a position in millimeters."""
    return f"({', '.join(map(format_number, position))}) mm"
