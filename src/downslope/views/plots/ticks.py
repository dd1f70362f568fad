"""The numbers along an axis: few, round and written in full."""

from collections.abc import Sequence

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from downslope.support.arrays import Array

_MOST_TICKS = 5
_WIDE_RATIO = 30


def spread_out(ax: Axes, values: Array) -> None:
    """Give the x axis the scale that spreads these values evenly. Zero keeps a place on it."""
    positive = values[values > 0]
    if positive.size and positive.max() > _WIDE_RATIO * positive.min():
        if len(positive) == len(values):
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
    elif values.dtype.kind == "i":
        whole_ticks(ax)


def whole_ticks(ax: Axes) -> None:
    locator = ticker.MaxNLocator(_MOST_TICKS + 2, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
    ax.xaxis.set_major_locator(locator)


def number_ticks(axis: Axis, room: int) -> None:
    """`room` is how many letters fit along the x axis."""
    locator = axis.get_major_locator()
    if isinstance(locator, ticker.FixedLocator):
        return
    if isinstance(locator, dates.DateLocator):
        axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=7))  # type: ignore[no-untyped-call]
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, usetex=False))  # type: ignore[no-untyped-call]
        return
    if isinstance(locator, ticker.AutoLocator):
        locator.set_params(nbins=_MOST_TICKS + 1, steps=[1, 2, 5, 10], min_n_ticks=3)
        if axis is axis.axes.xaxis:
            longest = max(map(len, PlainNumbers().format_ticks(locator())))
            fitting = room // (longest + 2)
            locator.set_params(nbins=min(max(fitting, 2), _MOST_TICKS + 1), min_n_ticks=2)
    elif isinstance(locator, ticker.LogLocator):
        axis.set_major_locator(_LogTicks())
    axis.set_major_formatter(PlainNumbers())
    axis.set_minor_locator(ticker.NullLocator())


class _LogTicks(ticker.Locator):
    """Round numbers, however few or many decades are in view."""

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        return self.tick_values(*sorted(self.axis.get_view_interval()))

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        low, high = np.log10([vmin, vmax])
        if high - low < 0.8:
            ticks = np.array(ticker.MaxNLocator(_MOST_TICKS).tick_values(vmin, vmax))
        else:
            steps = [1, 2, 5] if high - low < 1.8 else [1, 3] if high - low < 3 else [1]
            stride = int(high - low) // (_MOST_TICKS + 1) + 1
            ticks = np.outer(10.0 ** np.arange(np.floor(low), high + 1, stride), steps).ravel()
        return list(ticks[(vmin <= ticks) & (ticks <= vmax)])

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        usual = ticker.LogLocator()
        usual.set_axis(self.axis)
        return usual.nonsingular(v0, v1)


class PlainNumbers(ticker.Formatter):
    """Each tick in full, such as 250k, with no offset or power in a corner to be overlooked."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        largest = max(map(abs, values), default=0.0)
        gap = min(np.abs(np.diff(values)), default=largest)
        values = [0.0 if abs(value) < 1e-6 * gap else value for value in values]
        is_spread = gap >= largest / 100 or largest >= 10 * min(map(abs, values))
        return [self.fix_minus(_plain(value, is_spread and largest >= 1e4)) for value in values]


def _plain(value: float, abbreviates: bool) -> str:
    size = abs(value)
    if size and not 1e-4 <= size < 1e12:
        digits, power = f"{value:.11e}".split("e")
        return f"{float(digits):.12g}e{int(power)}"
    for unit, letter in (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if abbreviates and size >= unit:
            return f"{value / unit:.6g}{letter}"
    return f"{value:,.12g}"
