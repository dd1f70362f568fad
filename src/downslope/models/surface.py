"""The objective of a line at every point of a grid of slopes and intercepts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from downslope.devices.finding import on_host
from downslope.matrices.held import HeldMatrix
from downslope.models.data import Data
from downslope.models.design import Design
from downslope.models.fitting import solving
from downslope.models.losses import loss_for
from downslope.models.settings import Settings, count_values, is_number, is_word
from downslope.solvers import exact
from downslope.solvers.problem import STANDARD
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.support.threads import parallel_map

MOST_POINTS = 25_000_000
_USUAL_SIDE = 101
_SCORES_AT_ONCE = 1 << 15  # They stay in cache.
_MODELS_A_VISIT = 256


@dataclass(frozen=True)
class LossSurface:
    """The objective over a grid.

    Attributes:
        w, b: The slopes and the intercepts, in the user's units.
        values: The objective, with a row for each slope and a column for each intercept.
        column, target_name, alpha, settings: What it is the objective of.
    """

    w: Array
    b: Array
    values: Array
    column: str
    target_name: str | None
    alpha: float
    settings: Settings

    @property
    def _lowest(self) -> tuple[int, int]:
        return divmod(int(np.argmin(self.values)), len(self.b))

    @property
    def best(self) -> tuple[float, float]:
        """The grid's best (w, b)."""
        row, column = self._lowest
        return float(self.w[row]), float(self.b[column])

    @property
    def on_edge(self) -> bool:
        """Whether the best point lies on the grid's edge, so that the optimum may lie outside."""
        axes = zip(self.best, (self.w, self.b), strict=True)
        return any(len(axis) > 1 and best in (axis.min(), axis.max()) for best, axis in axes)

    def __repr__(self) -> str:
        edge = " It lies on the grid's edge, so the optimum may be outside." * self.on_edge
        w, b = self.best
        best = f"w={w:g}, b={b:g}, objective {self.values.min():g}"
        return f"Best of {self.values.size:,} points: {best}.{edge}"


def read_grid(w: Any, b: Any) -> tuple[Array | None, Array | None]:
    """Convert the axes that are given to arrays, once their sizes are within the limit."""
    sizes = [_USUAL_SIDE if axis is None else count_values(axis) for axis in (w, b)]
    if (point_count := math.prod(max(size, 1) for size in sizes)) > MOST_POINTS:
        raise InputError(f"The grid has {point_count:,} points; the limit is {MOST_POINTS:,}.")
    return None if w is None else _axis("w", w), None if b is None else _axis("b", b)


def loss_surface(settings: Settings, data: Data, w: Array | None, b: Array | None) -> LossSurface:
    """The axes come from `read_grid`. An axis that is `None` is centred on the optimum."""
    if not (is_number(settings.alpha) or is_word(settings.alpha, "auto")):
        raise InputError("A loss surface needs one alpha: give a number.")
    alpha = float(settings.alpha) if is_number(settings.alpha) else 0.0
    if settings.degree != 1 or data.n_scores != 1 or data.at_hand().storage.n_columns != 1:
        raise InputError("A loss surface needs one number column, one score and degree 1.")
    with solving(data):
        design = Design.build(settings, data, loss_for(settings, data, 1), 1, is_penalised=False)
        usual_w, usual_b = _usual_axes(design, alpha, w is None or b is None)
        w, b = usual_w if w is None else w, usual_b if b is None else b
        basis = design.terms.basis
        unit, shift = (basis.unit[0], basis.shift[0]) if len(basis.unit) else (1.0, 0.0)
        slopes = np.repeat(w, len(b))
        coefs = np.array([np.tile(b, len(w)) + slopes * shift, slopes / unit])
        values = objectives(design, alpha, coefs.T)
    subject = design.terms.names[1], data.target_name, alpha, settings
    return LossSurface(w, b, values.reshape(len(w), len(b)), *subject)


def objectives(design: Design, alpha: float, coefs: Array) -> Array:
    """The objective of each of many models, given one after another along the first axis."""
    matrix = design.matrix
    # Sums need no pass over the rows, and a visit to parts should serve many models.
    at_once = (
        _SCORES_AT_ONCE // matrix.n_rows if isinstance(matrix, HeldMatrix) else _MODELS_A_VISIT
    )
    parts = np.array_split(coefs, -(-len(coefs) // max(at_once, 1)))
    losses = parallel_map(lambda part: matrix.mean_losses(design.loss, list(part)), parts)
    penalties = design.problem.penalty.value(np.moveaxis(coefs, 1, -1))
    return np.asarray(
        np.concatenate(losses) + alpha * penalties.reshape(len(coefs), -1).sum(axis=1)
    )


def _axis(name: str, given: Any) -> Array:
    try:
        if isinstance(given, Sequence) and not isinstance(given, str):
            # Unlike np.array, this refuses a nested sequence without expanding it.
            axis = np.fromiter(given, np.float64, len(given))
        else:
            axis = np.array(on_host(given), dtype=np.float64, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        axis = np.empty(0)
    if axis.ndim != 1 or not axis.size or not np.isfinite(axis).all():
        raise InputError(f"{name} must be a list of finite numbers.")
    return axis


def _usual_axes(design: Design, alpha: float, is_needed: bool) -> list[Array]:
    """From zero to twice the optimum, and a little beyond."""
    best = np.zeros((2, 1))
    if is_needed:
        best = design.terms.to_raw(exact.minimise(design.problem, alpha, STANDARD).coef[:, None])
    return [
        value + (abs(value) or 1) * np.linspace(-1.2, 1.2, _USUAL_SIDE) for value in best[::-1, 0]
    ]
