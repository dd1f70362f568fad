"""Mehrotra's primal-dual interior-point method, for losses with kinks or straight parts.

Each such loss of a residual r is the maximum of `u r - softness u^2 / 2` over a range of slopes u.
An L1 term has the same form, so it joins as one more row for each coefficient. The method takes
some 10 to 30 steps whatever the ties and the correlations, and its gap is a true duality gap.
"""

from typing import NamedTuple

import numpy as np

from downslope.formulas.losses import Hinge, Huber, Loss, SquaredHinge, is_kinked
from downslope.formulas.penalties import shrunk
from downslope.formulas.primitives import Values
from downslope.matrices.conditioning import estimate_term_scales
from downslope.matrices.held import HeldMatrix
from downslope.solvers.gap_scale import GapScale
from downslope.solvers.interior_systems import QRSystem, RowSystem, TermSystem, system_for
from downslope.solvers.objective import Objective
from downslope.solvers.problem import ROUGHLY_PERFECT, UNCERTIFIED_GAP, Solution
from downslope.support.arrays import Array
from downslope.support.lazy import lazy
from downslope.support.threads import stop_if_abandoned

NAME = "interior point"

_MOST_STEPS = 100
_GOAL = 1e-12
_STALLS_BELOW = 1e-8
_TO_BOUNDARY = 0.9995
_ROUNDING = 2e-15
_CERTIFY_BELOW, _CERTIFY_QR_BELOW = 1e-9, 1e-5
_SUCCESS_BELOW = 1e-7
_MAX_BACKWARD_ERROR = 1e-14
_MAX_SIZE_RATIO = 1e4
_HARMLESS = 1e-7
_CAUTIONS = 1e-3, 1.0, 1e3
_UP_DOWN = np.array([[1.0], [-1.0]])


class _State(NamedTuple):
    """An iterate, or a change to one."""

    x: Array
    slope: Array
    excess: Array
    """Each residual's positive part (row 0) and negative part (row 1)."""
    room: Array
    """From each slope up to its highest (row 0), and down to its lowest (row 1)."""

    def moved(self, change: "_State", share: float) -> "_State":
        return _State(*(now + share * more for now, more in zip(self, change, strict=True)))

    def reach(self, change: "_State") -> float:
        """The longest share of a change, up to all of it, that keeps everything positive."""
        fastest = min((change.excess / self.excess).min(), (change.room / self.room).min())
        return 1 / max(-float(fastest), 1.0)


class _Equations(NamedTuple):
    """The optimality conditions, made linear at one iterate."""

    imbalance: Array
    unmet: Array
    pressure: Array
    give: Array


def _dual_form(loss: Loss, target: Array, most_loss: Array) -> tuple[Values, Values, Values, float]:
    """Where each residual is zero, its lowest and highest slope, and the softness."""
    if is_kinked(loss):
        return *loss.kink(target), 0.0
    if isinstance(loss, Huber):
        return target, -loss.delta, loss.delta, 1.0
    assert isinstance(loss, SquaredHinge)
    # Its slope has no bound, but at the optimum no row can be half this steep.
    steepest = 4 * np.sqrt(most_loss)
    place, below, above = Hinge().kink(target)
    return place, below * steepest, above * steepest, 0.5


class InteriorPoint:
    """Solves the objective on the `near` rows, with a fixed gradient `pull` from the others."""

    def __init__(
        self,
        objective: Objective,
        alpha: float,
        scale: float,
        near: HeldMatrix,
        pull: Array | None = None,
    ) -> None:
        """`scale` is the objective on all the rows, at the start that `solve` will be given."""
        self._scale = scale
        problem = objective.problem
        self._objective, self._rows, self._n_rows = objective, near.rows, near.n_rows
        self._system: TermSystem | RowSystem | QRSystem = system_for(objective, near)
        self._near, (l1, self._l2) = near, objective.penalty(alpha)
        self._gap_scale, self._has_far_rows = (
            GapScale(problem, ROUGHLY_PERFECT, scale),
            pull is not None,
        )
        self._sparse = np.flatnonzero(l1)
        total = problem.matrix.total_weight
        self._pull = 0.0 if pull is None else objective.flat(pull) / total

        shares = near.shares * (near.total_weight / total)
        place, below, above, softness = _dual_form(problem.loss, near.target, scale / shares)
        strengths, zeros = l1[self._sparse], np.zeros(len(self._sparse))
        self._place = np.concatenate([place, zeros])
        self._low = np.concatenate([shares * below, -strengths])
        self._high = np.concatenate([shares * above, strengths])
        self._is_soft = bool(softness)
        self._softness = np.concatenate([softness / shares, zeros])

    def _times(self, x: Array) -> Array:
        scores = self._rows.times(self._objective.coef(x))
        return np.concatenate([scores, x[self._sparse]]) if self._sparse.size else scores

    def _transposed_times(self, by: Array) -> Array:
        product = self._objective.flat(self._rows.transposed_times(by[: self._n_rows]))
        product[self._sparse] += by[self._n_rows :]
        return product

    def solve(self, start: Array) -> Solution:
        """Use Cholesky factorizations, and QR if those do not yield a certificate."""
        solution = self._run_iterations(start, 1.0, _CERTIFY_BELOW)
        is_unbounded = not solution.history[-1] > -self._scale
        if solution.gap < _SUCCESS_BELOW or (is_unbounded and self._has_far_rows):
            return solution
        if not QRSystem.is_affordable(self._objective, self._near):
            return solution
        self._system = QRSystem(self._objective, self._near)
        # The method needs a start whose slack variables exceed the optimum's residuals.
        slack_factor = float(self._system.compute_row_norms().max())
        retried = self._run_iterations(start, slack_factor, _CERTIFY_QR_BELOW)
        return min(retried, solution, key=lambda one: (one.gap, one.objective))

    def _run_iterations(self, start: Array, slack_factor: float, certify_below: float) -> Solution:
        x, scale = self._objective.flat(start), self._scale
        residual = self._times(x) - self._place
        state = self._build_start_state(x, residual, scale, slack_factor)
        offset = scale - self._value(x, residual) if self._has_far_rows else 0.0
        history: list[float] = []
        best = (UNCERTIFIED_GAP, scale, state)
        for _ in range(_MOST_STEPS):
            stop_if_abandoned()
            value = offset + self._value(state.x, residual)
            history.append(value)
            if not value > -scale:
                break
            equations = self._linearised(state, residual)
            slack = float(np.vdot(state.excess, state.room))
            complementarity = self._gap_scale.compute_gap(slack, value)
            distance = np.inf if self._has_far_rows else max(value, 0.0)
            if complementarity < certify_below:
                distance = min(distance, self._bound_distance(state, equations, residual))
            gap = min(self._gap_scale.compute_gap(distance, value), UNCERTIFIED_GAP)
            stalled = best[0] < _STALLS_BELOW and gap > best[0]
            if (gap, value) < best[:2]:
                best = (gap, value, state)
            if gap < _GOAL or stalled or not complementarity > _GOAL**2:
                break
            trial = self._step(state, equations, None)
            reach = state.reach(trial)
            left = np.vdot(state.excess + reach * trial.excess, state.room + reach * trial.room)
            centre = (left / slack) ** 3 * slack / state.excess.size
            step = self._step(state, equations, centre - trial.excess * trial.room)
            state = self._synchronize_slopes(state.moved(step, _TO_BOUNDARY * state.reach(step)))
            residual = self._times(state.x) - self._place
        gap, value, state = best
        coef = self._objective.coef(self._with_exact_zeros(state, value))
        slopes = state.slope[: self._n_rows]
        return Solution(coef, value, gap, NAME, history, row_slopes=slopes)

    @lazy
    def _term_scales(self) -> Array:
        return estimate_term_scales(self._objective.problem.matrix, self._objective.problem.free)

    def _synchronize_slopes(self, state: _State) -> _State:
        """Near a bound of zero, `room` has the relative accuracy that an extreme row needs."""
        is_near_high = state.room[0] < state.room[1]
        nearest = np.where(is_near_high, self._high - state.room[0], self._low + state.room[1])
        return state._replace(slope=np.where(self._low * self._high == 0, nearest, state.slope))

    def _bound_distance(self, state: _State, equations: _Equations, residual: Array) -> float:
        """Return the duality gap once the slopes are projected onto the dual constraints.

        It is infinite if the projection leaves their bounds, or has more than rounding error.
        """
        zeros = np.zeros(len(state.slope))
        change = self._step(state, equations._replace(unmet=zeros), None)
        slope, room = state.slope + change.slope, state.room + change.room
        if not (room >= 0).all():
            return np.inf
        if not isinstance(self._system, QRSystem):
            ridge = self._l2 * (state.x + change.x)
            error = np.abs(self._transposed_times(slope) + self._pull + ridge)
            sums, squares = self._rows.column_sums(np.abs(slope[: self._n_rows]))
            size = self._objective.flat(np.sqrt(sums[0] * squares))
            # An extreme row's rounding error would hide all the other rows' imbalance.
            size = np.minimum(size, _MAX_SIZE_RATIO * sums[0] * self._term_scales)
            size += np.abs(self._pull)
            size[self._sparse] += self._high[self._n_rows :]
            if not (error <= _MAX_BACKWARD_ERROR * (size + np.abs(ridge))).all():
                return np.inf
        rounding_error = _ROUNDING * np.abs(self._place)
        if self._is_soft:
            # Take the residual, within its rounding error, that best agrees with the slope.
            residual = self._softness * slope + shrunk(
                residual - self._softness * slope, rounding_error
            )
            best = np.nan_to_num(residual / self._softness).clip(self._low, self._high)
            row_gaps = (best - slope) * (residual - 0.5 * self._softness * (best + slope))
        else:
            row_gaps = np.where(residual > 0, room[0], room[1]) * shrunk(residual, rounding_error)
        return float(np.abs(row_gaps).sum() + 0.5 * self._l2 @ change.x**2)

    def _build_start_state(
        self, x: Array, residual: Array, scale: float, slack_factor: float
    ) -> _State:
        """Every row starts equally far from its bounds, in terms of the objective."""
        width = self._high - self._low
        room = np.stack([width, width]) / 2
        slope = self._low + room[1]
        unmet = residual - self._softness * slope
        margin = max(float(np.abs(unmet) @ width), ROUGHLY_PERFECT * scale)
        margin *= slack_factor / room.size
        return _State(x, slope, np.maximum(_UP_DOWN * unmet, 0.0) + margin / room, room)

    def _linearised(self, state: _State, residual: Array) -> _Equations:
        imbalance = self._transposed_times(state.slope) + self._pull + self._l2 * state.x
        pressure = state.excess / state.room
        give = 1 / (self._softness + pressure[0] + pressure[1])
        unmet = residual - self._softness * state.slope
        stiffness = self._l2.copy()
        stiffness[self._sparse] += give[self._n_rows :]
        self._system.factor(give[: self._n_rows], stiffness)
        return _Equations(imbalance, unmet, pressure, give)

    def _step(self, state: _State, equations: _Equations, wanted: Array | None) -> _State:
        """Newton's step towards `excess * room == wanted`, or towards zero."""
        imbalance, push, pressure, give = equations
        excess = -state.excess
        if wanted is not None:
            goal = wanted / state.room
            push, excess = push - goal[0] + goal[1], excess + goal
        sparse, of_l1 = self._sparse, slice(self._n_rows, None)
        imbalance = imbalance.copy()
        imbalance[sparse] += give[of_l1] * push[of_l1]
        x, slope = self._system.solve(imbalance, push[: self._n_rows])
        if sparse.size:
            slope = np.concatenate([slope, give[of_l1] * (x[sparse] + push[of_l1])])
        room = -_UP_DOWN * slope
        return _State(x, slope, excess - pressure * room, room)

    def _value(self, x: Array, residual: Array) -> float:
        if self._is_soft:
            slope = np.nan_to_num(residual / self._softness).clip(self._low, self._high)
            losses = slope * (residual - 0.5 * self._softness * slope)
        else:
            losses = np.maximum(self._low * residual, self._high * residual)
        return float(losses.sum() + (self._pull + 0.5 * self._l2 * x) @ x)

    def _with_exact_zeros(self, state: _State, value: float) -> Array:
        """At the optimum each coefficient is zero or has its slope at a bound: the nearer holds.

        A coefficient too small to matter to the penalty may yet matter to a heavy row, so the
        bolder choices are checked.
        """
        x, sparse = state.x, self._sparse
        if not sparse.size:
            return x
        strength = self._high[self._n_rows :]
        inside = state.room[:, self._n_rows :].min(axis=0) / strength
        steepest = float((self._high - self._low)[: self._n_rows].sum())
        row_pull = steepest * np.sqrt(self._objective.variance[sparse])
        highest = self._value(x, self._times(x) - self._place) + _HARMLESS * value
        for caution in _CAUTIONS:
            size = np.abs(x[sparse]) * np.maximum(strength, caution * row_pull)
            zeroed = x.copy()
            zeroed[sparse[size < np.minimum(inside, _HARMLESS) * value]] = 0.0
            if self._value(zeroed, self._times(zeroed) - self._place) <= highest:
                return zeroed
        return x
