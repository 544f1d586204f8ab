"""A figure whose PDF, EPS and SVG files meet the usual requirements of journals."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

VECTOR_FORMATS = ("eps", "pdf", "ps", "svg", "svgz")
IMAGE_DPI = 300  # of the brains and topographies inside a vector file
# Matplotlib's defaults are Type 3 fonts, which journals reject, and outlines in SVG.
FONT_PARAMS: Any = {"pdf.fonttype": 42, "ps.fonttype": 42, "svg.fonttype": "none"}


class VectorTextFigure(Figure):
    """A figure that saves editable text and print-resolution images."""

    def savefig(self, fname: Any, **kwargs: Any) -> None:  # type: ignore[override]
        """Save the figure; see :meth:`matplotlib.figure.Figure.savefig`."""
        file_format = kwargs.get("format") or Path(str(fname)).suffix[1:]
        if (
            file_format.lower() in VECTOR_FORMATS
            and matplotlib.rcParams["savefig.dpi"] == "figure"
        ):
            kwargs.setdefault("dpi", IMAGE_DPI)
        with matplotlib.rc_context(FONT_PARAMS):
            super().savefig(fname, **kwargs)
