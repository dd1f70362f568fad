"""The axes of a picture that a user asks for: theirs, or those of a new figure."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from downslope.support.errors import InputError
from downslope.views.plots.style import GrowingFigure

Rest = ParamSpec("Rest")

_INCHES = (6.0, 4.4)


@contextmanager
def drawing(given: Any, count: int = 1) -> Iterator[list[Axes]]:
    """A new figure is pyplot's, so that `plt.show()` shows it, unless the drawing fails."""
    if given is not None:
        axes = list(np.ravel(np.array(given, dtype=object)))
        if len(axes) != count or not all(isinstance(one, Axes) for one in axes):
            raise InputError(f"ax must be {'one' if count == 1 else count} Matplotlib Axes.")
        yield axes
        return
    from matplotlib import pyplot

    size = _INCHES[0] * count**0.75, _INCHES[1]
    figure = pyplot.figure(figsize=size, layout="constrained", FigureClass=GrowingFigure)
    try:
        yield list(figure.subplots(1, count, squeeze=False)[0])
    except BaseException:
        pyplot.close(figure)
        raise


def drawn(
    given: Any,
    draw: Callable[Concatenate[Axes, Rest], object],
    *args: Rest.args,
    **kwargs: Rest.kwargs,
) -> Figure:
    """The figure, after `draw` has had the axes and the other arguments."""
    with drawing(given) as (ax,):
        draw(ax, *args, **kwargs)
    return figure_of(ax)


def figure_of(ax: Axes) -> Figure:
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure
