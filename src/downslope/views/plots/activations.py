"""The activations and their derivatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from downslope.formulas.activations import ACTIVATIONS
from downslope.models.settings import check_choice
from downslope.support.arrays import Array
from downslope.views.plots import style

_INPUTS = np.linspace(-4, 4, 400)
_JUMP = 0.2


def draw_activations(values: Axes, derivatives: Axes, activations: Sequence[Any]) -> None:
    """Each is a name, or an object with its parameters."""
    for order, given in enumerate(activations):
        if not hasattr(given, "apply"):
            check_choice("activation", given, ACTIVATIONS)
        activation = ACTIVATIONS[given]() if isinstance(given, str) else given
        for ax, heights in zip((values, derivatives), activation.apply(_INPUTS), strict=True):
            ax.plot(_INPUTS, _broken_at_jumps(heights), label=str(given), **style.line_style(order))
    style.finish(values, "input z", "activation f(z)")
    style.finish(derivatives, "input z", "derivative f'(z)")


def _broken_at_jumps(heights: Array) -> Array:
    """A line drawn across a jump would show values that are never taken."""
    steps = np.abs(np.diff(heights, prepend=heights[0]))
    return np.where(steps > _JUMP * np.ptp(heights), np.nan, heights)
