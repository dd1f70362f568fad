"""The loss after each epoch, for one run or for several."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from downslope.models.model import Model
from downslope.support.arrays import Array, Index
from downslope.views import wording
from downslope.views.plots import style, ticks

_HEADROOM = 30  # How far above the other curves a diverging one is followed.
_LINEAR_EPOCHS, _MARKED_EPOCHS = 300, 20
_LOGARITHMIC_RATIO = 5
_MOST_ENTRIES = 200


class Curve(NamedTuple):
    label: str
    epochs: Index
    losses: Array
    loss_name: str
    step_name: str = "epoch"
    has_diverged: bool = False


def curves_of(model: Model) -> list[Curve]:
    """The training loss, and then the loss on held-out rows if there is one."""
    epochs, history = model.history.from_start()
    named = {"": history.loss}
    if history.validation_loss is not None:
        named = {"training rows": history.loss, "held-out rows": history.validation_loss}
    titles = wording.loss_name(model), wording.step_name(model)
    return [Curve(label, epochs, losses, *titles) for label, losses in named.items()]


def telling_entries(count: int) -> Index:
    """All of a short history. Of a long one, more from its beginning, where most happens."""
    if count <= _MOST_ENTRIES:
        return np.arange(count)
    return np.unique(np.geomspace(1, count, _MOST_ENTRIES).round().astype(np.intp)) - 1


def draw_learning_curves(ax: Axes, curves: Sequence[Curve]) -> None:
    settled = [curve.losses for curve in curves if not curve.has_diverged and len(curve.losses)]
    firsts = np.concatenate([curve.losses[:1] for curve in curves])
    usual = np.concatenate(settled or [firsts[np.isfinite(firsts)]])
    start = min((losses[0] for losses in settled), default=usual.max(initial=0.0))
    ceiling = max(_HEADROOM * start, 2 * usual.max(initial=0.0)) or 1.0
    last_epoch = max((int(curve.epochs[-1]) for curve in curves if len(curve.epochs)), default=1)
    for order, curve in enumerate(curves):
        look = style.line_style(order)
        if curve.has_diverged:
            _draw_diverging(ax, curve, ceiling, look)
        else:
            marker = "o" if len(curve.epochs) <= min(_MARKED_EPOCHS, 2 + 40 // len(curves)) else ""
            ax.plot(curve.epochs, curve.losses, label=curve.label, marker=marker, ms=3.5, **look)
    if usual.size and 0 < _LOGARITHMIC_RATIO * usual.min() < max(usual.max(), ax.dataLim.ymax):
        ax.set_yscale("log")
    is_front_loaded = last_epoch > _MARKED_EPOCHS and all(map(_ends_early, settled))
    if last_epoch > _LINEAR_EPOCHS or (settled and is_front_loaded):
        ax.set_xscale("symlog", linthresh=1, linscale=0.35)
        ax.set_xlim(-0.15, 1.2 * last_epoch)
    else:
        ticks.whole_ticks(ax)
        ax.set_xlim(right=max(ax.get_xlim()[1], 1.05))
    names = {one.loss_name for one in curves if not (one.has_diverged and settled)}
    y_title = names.pop() if len(names) == 1 else "each run's own objective"
    style.finish(ax, " or ".join(sorted({one.step_name for one in curves})), y_title)


def _ends_early(losses: Array) -> bool:
    """Whether nearly all of the fall comes in the first tenth of the epochs."""
    logs = np.log(losses.clip(np.finfo(float).tiny))
    above_lowest = logs - logs.min()
    return bool(above_lowest[len(losses) // 10] < 0.05 * above_lowest[0])


def _draw_diverging(ax: Axes, curve: Curve, ceiling: float, look: style.Look) -> None:
    """As far as the ceiling, where an arrowhead ends it."""
    beyond = np.flatnonzero(~(curve.losses <= ceiling))
    count = int(beyond[0]) + 1 if beyond.size else len(curve.losses)
    epochs, losses = curve.epochs[:count].astype(np.float64), curve.losses[:count].copy()
    if beyond.size:
        if count > 1 and np.isfinite(losses[-1]):  # The last stretch keeps its slope.
            epochs[-1] = np.interp(np.log(ceiling), np.log(losses[-2:]), epochs[-2:])
        losses[-1] = ceiling
    ax.plot(epochs, losses, label=f"{curve.label} (diverged)", marker="^", markevery=[-1], **look)
