"""How far a descent still is from the optimum. Nothing here moves its coefficients."""

from downslope.solvers import exact
from downslope.solvers.extreme_targets import build_clipper
from downslope.solvers.gap_scale import GapScale
from downslope.solvers.problem import NEGLIGIBLE, Accuracy, Problem
from downslope.support.arrays import Array

_FALLING_FAST = 0.9
_ACCURACY = Accuracy(1e-6)


class Gauge:
    """Learns the best objective once, so that each epoch's gap then costs nothing.

    A falling loss or a small gradient cannot show what is left along a flat valley, so an exact
    solver finds it, starting from where the descent stands.
    """

    def __init__(self, problem: Problem, alpha: float, starting_loss: float) -> None:
        self._problem, self._alpha = problem, alpha
        self._floor = NEGLIGIBLE * starting_loss or 1.0
        self._gap_scale = GapScale(problem, NEGLIGIBLE, starting_loss)
        self._last_loss = starting_loss
        self._constant_loss: float | None = None
        self._best_possible: float | None = None

    @property
    def state(self) -> tuple[float, float | None]:
        return self._last_loss, self._best_possible

    @state.setter
    def state(self, state: tuple[float, float | None]) -> None:
        self._last_loss, self._best_possible = state

    def measure(self, coef: Array, loss: float) -> float:
        """The gap, as a share of `loss` without the constant that extreme targets add."""
        if self._constant_loss is None and build_clipper(self._problem) is None:
            self._constant_loss = 0.0
        if self._best_possible is None or self._constant_loss is None:
            start = coef if loss <= self._last_loss else None
            found = exact.minimise(self._problem, self._alpha, _ACCURACY, start)
            self._constant_loss = found.constant_loss
            error = (found.objective - found.constant_loss) * min(found.gap, 1.0)
            self._best_possible = found.objective - error
        distance = max(loss - self._best_possible, 0.0)
        return self._gap_scale.compute_gap(distance, max(loss - self._constant_loss, distance))

    def is_within(self, coef: Array, loss: float, goal: float) -> bool:
        """Like `measure`, but it spends nothing while the loss is still falling fast."""
        is_far = self._floor < loss < _FALLING_FAST * self._last_loss
        self._last_loss = min(loss, self._last_loss)
        return not (is_far and self._best_possible is None) and self.measure(coef, loss) <= goal
