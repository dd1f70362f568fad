"""The look that all pictures share. It is set on each artist, never in Matplotlib's settings."""

import re
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.collections import Collection, PathCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.transforms import ScaledTranslation

from downslope.support.arrays import Array
from downslope.views.plots.lettering import MOST_LINES, breadth, fitted, set_as_typed
from downslope.views.plots.ticks import PlainNumbers, number_ticks

Look: TypeAlias = dict[str, Any]
"""Keyword arguments for Matplotlib."""

# Okabe and Ito's colours, which colour-blind readers can tell apart. Dashes and shapes repeat
# the distinction for print in grey.
BLUE, VERMILION, GREEN = "#0072B2", "#D55E00", "#009E73"
COLOURS = (BLUE, VERMILION, GREEN, "#CC79A7", "#E69F00", "#56B4E9", "#333333")
GREY = "#6B7280"
BLUES = LinearSegmentedColormap.from_list("blues", ["#FFFFFF", "#8CC2E3", BLUE, "#06395A"])
MARKERS = ("o", "^", "s", "D", "v", "P", "X")
_DASHES: tuple[Any, ...] = ("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)))

_LETTERS_AN_INCH = 13
_LINE_INCHES, _MARK_INCHES, _GAP_INCHES, _FRAME_INCHES = 0.145, 0.06, 0.07, 0.45
_KEY_LETTERS, _USUAL_TICK_LETTERS = 6, 4


class GrowingFigure(Figure):
    """One of our own. Unlike a user's it grows, so that names never squeeze its plot."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.plot_inches = self.get_figheight() - 2 * _FRAME_INCHES

    def grow_to(self, inches: float) -> None:
        self.set_figheight(max(self.get_figheight(), inches))


def line_style(position: int) -> Look:
    """The first 28 all differ."""
    return {
        "color": COLOURS[position % len(COLOURS)],
        "linestyle": _DASHES[position % len(_DASHES)],
        "linewidth": 1.8,
    }


def marked_line_style(position: int) -> Look:
    return line_style(position) | {"marker": MARKERS[position % len(MARKERS)], "markersize": 4.5}


def point_style(count: int) -> Look:
    """The more there are, the smaller and fainter."""
    crowding = np.log10(max(count, 1))
    return {
        "s": np.interp(crowding, [1, 3.3], [34, 8]),
        "alpha": np.interp(crowding, [1, 3.3], [0.95, 0.35]),
        "linewidths": 0,
    }


def draw_points(ax: Axes, x: Array, y: Array, label: str, **style: Any) -> None:
    look: Look = {**point_style(len(x)), "color": BLUE, **style}
    ax.scatter(x, y, label=label, **look)


def colour_bar(ax: Axes, shading: ScalarMappable, title: str, levels: Array | None = None) -> None:
    bar = ax.figure.colorbar(shading, cax=ax.inset_axes((1.03, 0, 0.035, 1)))
    if levels is not None:
        labelled = (_rounded(levels, digits) for digits in range(2, 13))
        labels = next((one for one in labelled if len(set(one)) == len(one)), list(levels))
        bar.set_ticks(list(levels), labels=PlainNumbers().format_ticks(labels))
    bar.set_label(fitted(title, letters_across(ax, upright=True)), size="small")
    bar.ax.tick_params(length=0, labelsize="x-small")
    bar.outline.set_visible(False)
    set_as_typed([bar.ax.yaxis.label])


def _rounded(values: Array, digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]


def letters_across(ax: Axes, share: float = 1.0, upright: bool = False) -> int:
    """About how many letters fit along a share of the axes' width, or of their height."""
    inches = (ax.bbox.height if upright else ax.bbox.width) / ax.figure.dpi
    if upright and isinstance(ax.figure, GrowingFigure):
        inches = ax.figure.plot_inches
    return max(int(share * _LETTERS_AN_INCH * inches), 10)


def _names_along(axis: Axis) -> list[Text]:
    is_named = isinstance(axis.get_major_locator(), ticker.FixedLocator)
    return axis.get_ticklabels() if is_named else []


def letters_below(ax: Axes, share: float) -> int:
    """As `letters_across`, once the layout has narrowed the axes for the names down their side."""
    taken = max((breadth(name.get_text()) for name in _names_along(ax.yaxis)), default=0)
    return max(letters_across(ax, share) - int(share * max(taken - _USUAL_TICK_LETTERS, 0)), 10)


def _room_below(ax: Axes, share: float, needed: float) -> tuple[int, Literal["center", "right"]]:
    """What does not fit under narrowed axes ends at their right, and runs on under the names."""
    centred, whole = letters_below(ax, share), letters_across(ax, 1.05)
    return (whole, "right") if centred < min(needed, 0.8 * whole) else (centred, "center")


def name_rows(ax: Axes, names: Sequence[object], marks: int = 1, share: float = 0.66) -> None:
    """Put a name at 0, 1, 2 and so on from the top, each with room for so many `marks`.

    The names may take a `share` of the width.
    """
    lines = MOST_LINES
    if not isinstance(ax.figure, GrowingFigure):
        lines = _lines_in(ax.bbox.height / ax.figure.dpi / len(names))
    labels = [fitted(name, letters_across(ax, share), lines) for name in names]
    _set_names(ax.yaxis, labels)
    ax.set_ylim(len(names) - 0.5, -0.5)
    if isinstance(figure := ax.figure, GrowingFigure):
        heights = np.convolve([1 + label.count("\n") for label in labels], [0.5, 0.5])
        pitch = _GAP_INCHES + max(_LINE_INCHES * heights.max(), _MARK_INCHES * marks)
        figure.plot_inches = max(figure.plot_inches, len(names) * pitch)


def name_columns(ax: Axes, names: Sequence[str]) -> None:
    """After `name_rows`. The names are turned on end only if they would not fit side by side."""
    room = letters_below(ax, 1.0) / len(names)
    labels = [fitted(name, max(int(room), 2)) for name in names]
    if all(label.split() == name.split() for label, name in zip(labels, names, strict=True)):
        _set_names(ax.xaxis, labels)
        return
    lines = _lines_in(room / _LETTERS_AN_INCH)
    labels = [fitted(name, letters_across(ax, 0.45), lines) for name in names]
    _set_names(ax.xaxis, labels, rotation=90, multialignment="right")


def _lines_in(inches: float) -> int:
    return min(max(int(inches / _LINE_INCHES), 1), MOST_LINES)


def _set_names(axis: Axis, labels: list[str], **look: Any) -> None:
    axis.set_ticks(range(len(labels)), labels, **look)
    set_as_typed(axis.get_ticklabels())


def stripe_rows(ax: Axes, count: int) -> None:
    """So that the marks which share a name are seen to belong together."""
    for row in range(0, count, 2):
        ax.axhspan(row - 0.5, row + 0.5, color=GREY, alpha=0.07, linewidth=0, zorder=0)


def finish(
    ax: Axes, x_title: str, y_title: str, grid: Literal["x", "y", "both", ""] = "both"
) -> None:
    """Title the axes, tidy their numbers, and explain whatever was drawn with a label."""
    room, side = _room_below(ax, 0.9, breadth(x_title) / 2)
    ax.set_xlabel(fitted(x_title, room), loc=side)
    ax.set_ylabel(fitted(y_title, letters_across(ax, 0.9, upright=True)))
    set_as_typed([ax.xaxis.label, ax.yaxis.label, *ax.texts])
    for axis in ax.xaxis, ax.yaxis:
        number_ticks(axis, letters_below(ax, 0.95))
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(which="both", color=GREY, labelsize="small")
    ax.set_axisbelow(True)
    if grid:
        ax.grid(axis=grid, color=GREY, alpha=0.16, linewidth=0.7)
    _legend(ax)
    if isinstance(figure := ax.figure, GrowingFigure):
        below = [_names_along(ax.xaxis), [ax.xaxis.label], filter(None, [ax.get_legend()])]
        pixels = sum(
            max((one.get_window_extent().height for one in row), default=0) for row in below
        )
        figure.grow_to(figure.plot_inches + pixels / figure.dpi + _FRAME_INCHES)


def _legend(ax: Axes) -> None:
    # Matplotlib would leave out a user's name that starts with an underscore.
    marks = [one for one in ax.get_children() if isinstance(one, Line2D | Collection)]
    named = [(one, str(one.get_label() or "")) for one in [*marks, *ax.containers]]
    named = [(one, name) for one, name in named if not _is_automatic(name)]
    if not named:
        return
    room, side = _room_below(ax, 1.25, sum(_KEY_LETTERS + breadth(name) for _, name in named))
    labels = [fitted(name, max(room - _KEY_LETTERS, 10)) for _, name in named]
    order, place = list(range(len(named))), dict[str, Any](loc="best")
    if (figure := ax.get_figure(root=True)) and figure.get_layout_engine() is not None:
        # The layout makes room below the axes, where no data can be hidden.
        points = ax.xaxis.label.get_fontproperties().get_size_in_points()
        drop = points * (3.2 + 1.25 * ax.get_xlabel().count("\n")) / 72
        below = ax.transAxes + ScaledTranslation(0, -drop, figure.dpi_scale_trans)
        columns = _most_columns(labels, room)
        order.sort(key=lambda at: at % columns)  # Matplotlib fills columns, and people read rows.
        place = {"loc": f"upper {side}", "bbox_to_anchor": (0.5 if side == "center" else 1, 0)}
        place |= {"bbox_transform": below, "ncols": columns, "frameon": False}
        place |= {"columnspacing": 1.2, "handletextpad": 0.5}
    keys = [named[at][0] for at in order]
    legend = ax.legend(keys, [labels[at] for at in order], fontsize="small", **place)
    set_as_typed(legend.get_texts())
    for key in legend.legend_handles:
        if isinstance(key, PathCollection):  # A crowd's points are too faint to see alone.
            key.set(alpha=0.9, sizes=[22])


def _most_columns(labels: list[str], room: int) -> int:
    """For the fewest rows that fit, and those as even as they can be."""
    widths = [_KEY_LETTERS + breadth(label) for label in labels]
    counts = (-(-len(labels) // rows) for rows in range(1, len(labels)))
    return next((n for n in counts if sum(max(widths[at::n]) for at in range(n)) <= room), 1)


def _is_automatic(label: str) -> bool:
    return re.fullmatch(r"|_nolegend_|_(child|container)\d+", label) is not None
