"""Pictures as SVG that sits in a page, with its text still text."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.collections import PathCollection

from downslope.support.arrays import Array
from downslope.views.plots.style import GrowingFigure

_INCHES = (4.6, 3.6)  # At this width the text can still be read on a phone.
_POINTS_AN_INCH = 72
_MOST_VECTOR_POINTS = 300
_SETTINGS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "downslope",
    "font.size": 10.5,
    "text.color": "#1F2937",
    "axes.labelcolor": "#1F2937",
}


@contextmanager
def house_style() -> Iterator[None]:
    """A report looks the same whatever the user's own settings, which come back afterwards."""
    with style.context(["default", _SETTINGS]), warnings.catch_warnings():
        # The reader's browser supplies the fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


class Picture:
    """Draw on `ax`, and then read `svg`, both in the house style."""

    def __init__(self, title: str, caption: str) -> None:
        self.title, self.caption = title, caption
        self._figure = GrowingFigure(figsize=_INCHES, layout="constrained")
        FigureCanvasSVG(self._figure)
        self.ax: Axes = self._figure.add_subplot()
        self._svg = ""

    @property
    def svg(self) -> str:
        self._svg = self._svg or self._rendered()
        return self._svg

    def places(self, x: Any, y: Array) -> Array:
        """Where points of the data lie in the SVG, as x and y along a last axis."""
        assert self.svg  # The layout is settled by rendering.
        x, y = np.broadcast_arrays(self.ax.convert_xunits(x), y)  # type: ignore[no-untyped-call]
        to_inches = self.ax.transData + self._figure.dpi_scale_trans.inverted()
        inches = to_inches.transform(np.column_stack([x.ravel(), y.ravel()]))
        inches[:, 1] = self._figure.get_figheight() - inches[:, 1]
        points = np.nan_to_num(_POINTS_AN_INCH * inches).clip(-1e5, 1e5)
        return np.asarray(points.round(1).reshape(*x.shape, 2))

    def _rendered(self) -> str:
        for points in self.ax.findobj(PathCollection):
            points.set_rasterized(np.size(points.get_offsets()) > 2 * _MOST_VECTOR_POINTS)
        written = io.StringIO()
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        self._figure.savefig(written, format="svg", dpi=200, metadata=metadata)
        svg = written.getvalue()
        # Matplotlib numbers its groups afresh in each picture, and a page's ids must differ.
        return re.sub(r'<g id="[\w.]+_\d+"', "<g", svg[svg.index("<svg") :])
