"""The exact minimum of a quadratic with an elastic-net term.

Once the signs of the solution are known it is a linear solve, so the search is over sign
patterns, or *faces*. Unlike coordinate descent, this does not slow down on correlated columns.
"""

import numpy as np
from scipy.linalg import blas, lapack

from downslope.formulas.penalties import ElasticNet
from downslope.solvers.factor import Cholesky
from downslope.support.arrays import Array, Index
from downslope.support.threads import stop_if_abandoned

SWEEP_ABOVE = 600
"""The terms from which coordinate descent repays the time that loading Numba takes."""

_VIOLATION = 1e-10
_FEWEST_ENTERING = 8
_STOP_POWERS = np.linspace(0, 1, 6)
_SWEEP_VALUES = 1 << 27  # About a twentieth of a second.


class Quadratic:
    """Minimises `x' H x / 2 + linear' x + penalty(x)`, and keeps its factor for the next call."""

    def __init__(self, hessian: Array, floor: Array, sweeps_first: bool) -> None:
        """`floor` is the scale of each diagonal entry, for those that are zero.

        With `sweeps_first`, compiled coordinate descent is tried for as long as it suffices.
        """
        self.hessian, self._floor = np.ascontiguousarray(hessian), floor
        self._sweeps_first = sweeps_first
        self._face = np.empty(0, np.intp)
        self._upper = np.zeros(hessian.shape, order="F")  # The face's factor is its top left.
        self._l2 = np.zeros(len(hessian))

    def minimise(
        self, linear: Array, penalty: ElasticNet, start: Array, tolerance: float = 0.0
    ) -> tuple[Array, Array, float]:
        """The minimum, the gradient there without the penalty's, and the decrease still to be had.

        The search may stop once no optimality condition is off by more than `tolerance` of its L1
        strength. The decrease left is then given as a negative number: minus that share.
        """
        x = start.copy()
        gradient = self._gradient(x, linear)
        if self._sweeps_first:
            from downslope.kernels.coordinates import sweep_coordinates

            # An exact solve costs about as much as this many sweeps.
            sweeps = min(30 + int(np.count_nonzero(x)) // 4, max(_SWEEP_VALUES // x.size**2, 5))
            goal = max(tolerance / 2, 1e-4 * (not tolerance))
            violation = sweep_coordinates(self.hessian, *penalty, x, gradient, goal, sweeps)
            if violation <= tolerance:
                return x, gradient, -violation
            self._sweeps_first = bool(penalty.l2.any())  # An L2 term's factor is not reusable.
        if not np.array_equal(penalty.l2, self._l2):
            self._face, self._l2 = self._face[:0], penalty.l2
        return self._search(linear, penalty, x, gradient)

    def _gradient(self, x: Array, linear: Array) -> Array:
        gradient: Array = blas.dsymv(1.0, self.hessian.T, x, 1.0, linear) if x.size else linear
        return gradient

    def _search(
        self, linear: Array, penalty: ElasticNet, x: Array, gradient: Array
    ) -> tuple[Array, Array, float]:
        always = penalty.l1 == 0
        at_face_minimum, may_enter = False, True
        for _ in range(20 * len(x) + 100):
            stop_if_abandoned()
            steepest = penalty.steepest(x, gradient)
            is_active = (x != 0) | always
            entering = np.flatnonzero(~is_active & (np.abs(steepest) > _VIOLATION * penalty.l1))
            if at_face_minimum and not entering.size:
                break
            entering = self._strongest(
                entering, steepest, len(self._face) // 4 if may_enter else -1
            )
            step = self._face_step(x, is_active, entering, steepest)
            face = self._face
            decrease = -0.5 * float(steepest[face] @ step)
            if at_face_minimum and decrease <= 1e-26 * abs(float(linear @ x)):
                break
            moved = x[face] + step
            crosses = (moved * x[face] < 0) & ~always[face]
            at_face_minimum = may_enter = not crosses.any()
            x[face] = (
                moved if at_face_minimum else self._stop_short(x[face], step, crosses, steepest)
            )
            gradient = self._gradient(x, linear)
        else:
            return x, gradient, np.inf
        return x, gradient, 0.5 * float(np.sum(self._half_solve(steepest[self._face]) ** 2))

    def _strongest(self, entering: Index, steepest: Array, room: int) -> Index:
        """The terms that promise most, best first. A negative `room` admits none."""
        if room < 0 or entering.size < 2:
            return entering[: room >= 0]
        promise = steepest[entering] ** 2 / (self._floor[entering] + self._l2[entering])
        return entering[np.argsort(-promise)[: max(room, _FEWEST_ENTERING)]]

    def _face_step(self, x: Array, is_active: Array, entering: Index, steepest: Array) -> Array:
        """Newton's step on the active terms and those entering ones that move as they promised."""
        while True:
            self._move_to(x, is_active, entering)
            step = -self._solve(steepest)
            backwards = ~is_active[self._face] & (step * steepest[self._face] >= 0)
            if not backwards.any():
                return step
            kept = (entering[:, None] != self._face[backwards]).all(axis=1)
            # Alone, the most promising term is sure to move the right way from a face's minimum.
            entering = entering[kept] if kept.any() or len(entering) == 1 else entering[:1]

    def _stop_short(self, x: Array, step: Array, crosses: Array, steepest: Array) -> Array:
        """The best of a few points along the step, each with the terms that crossed set to zero."""
        reach = np.where(crosses, -x / np.where(crosses, step, 1.0), np.inf)
        stops = np.sort(reach[crosses])
        if len(stops) > len(_STOP_POWERS):
            stops = stops[(len(stops) ** _STOP_POWERS).astype(int) - 1]
        stops = np.append(stops, 1.0)
        trials = np.where(reach[:, None] <= stops, 0.0, x[:, None] + step[:, None] * stops)
        changes = trials - x[:, None]
        bent = self._upper[: len(x), : len(x)] @ changes
        values = steepest[self._face] @ changes + 0.5 * (bent * bent).sum(axis=0)
        return trials[:, np.argmin(values)]

    def _solve(self, steepest: Array) -> Array:
        return self._half_solve(self._half_solve(steepest[self._face]), transposed=False)

    def _half_solve(self, right: Array, transposed: bool = True) -> Array:
        """Solve with the factor of the face's first `len(right)` terms."""
        if not right.size:
            return right
        upper = self._upper[:, : len(right)]
        solved: Array = lapack.dtrtrs(upper, right, trans=transposed, lda=len(upper))[0]
        return solved

    def _move_to(self, x: Array, is_active: Array, entering: Index) -> None:
        """Factor the new face, reusing the old factor up to the first term that left."""
        wanted = is_active.copy()
        wanted[entering] = True
        stays = wanted[self._face]
        kept = len(stays) if stays.all() else int(stays.argmin())
        head = self._face[:kept]
        wanted[head] = False
        tail = wanted.nonzero()[0]
        if tail.size:
            # Small coefficients go last: they are the likeliest to leave.
            tail = tail[np.argsort(-(x[tail] ** 2) * self._floor[tail], kind="stable")]
            self._extend(head, tail)
        self._face = np.concatenate([head, tail])

    def _extend(self, head: Index, tail: Index) -> None:
        """Add the columns of `tail` to the factor of `head`."""
        upper, kept, size = self._upper, len(head), len(head) + len(tail)
        place = np.full(len(upper), -1)
        place[self._face] = np.arange(len(self._face))
        is_new = place[tail] < 0
        rows = self.hessian[tail]
        edge = upper[:kept, place[tail]]  # Terms that were in the face keep their upper part.
        edge[:, is_new] = self._half_solve(rows[is_new].take(head, axis=1).T)
        corner = rows.take(tail, axis=1)
        diagonal = corner.ravel()[:: len(tail) + 1]
        diagonal += self._l2[tail]
        scale = np.maximum(diagonal, self._floor[tail])
        corner -= edge.T @ edge
        # Keeps a face with more terms than the data has rank solvable; its step is then long.
        diagonal += 1e-14 * scale
        upper[:kept, kept:size] = edge
        upper[kept:size, kept:size] = Cholesky.nudged(corner, lambda: scale).upper
