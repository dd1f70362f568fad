"""Kinked losses on data too large to factor: coordinate ascent on the rows' slopes.

An L2 term makes the coefficients a function of the slopes. Terms with too little of it are also
tied to an anchor, which follows them after each sweep: the proximal-point method.
"""

import math

import numpy as np

from downslope.formulas.losses import is_kinked
from downslope.formulas.penalties import ElasticNet, shrunk
from downslope.matrices.conditioning import estimate_weight_ratio
from downslope.solvers.gap_scale import GapScale
from downslope.solvers.problem import (
    DIRECT_UP_TO,
    ROUGHLY_PERFECT,
    UNCERTIFIED_GAP,
    Problem,
    Solution,
)
from downslope.solvers.step_check import MIN_ITERATIVE_PIVOT, has_independent_terms
from downslope.support.arrays import Array, Index

_TIE = 0.2
"""At 1, moving a slope across its range would move its own row's score by a typical error."""
_TIE_BESIDE_L2 = 0.02
_UNPENALISED_RESPONSE = 0.02
_MARGIN = 3.0
_NEAR_ENTRY = 0.8
_PASSES_PER_CHECK = 2.0, 20.0
_CHECK_SPACING = 0.15
_ROW_OVERHEAD = 8
_MAX_WEIGHT_RATIO = 1e3


class DualAscent:
    """Solves one problem at alpha after alpha, each time from the slopes that it last had."""

    def __init__(self, problem: Problem, start: Array) -> None:
        from downslope.matrices.sweeps import Sweeps

        assert is_kinked(problem.loss)
        self._problem, self._coef = problem, start
        self._matrix = matrix = problem.matrix.gathered()
        self._place, below, above = problem.loss.kink(matrix.target)
        self._low, self._high = matrix.shares * below, matrix.shares * above
        self._sweeps = Sweeps(matrix.rows, np.column_stack([self._place, self._low, self._high]))
        self._slopes, self._gradient = np.zeros(matrix.n_rows), problem.zeros()
        self._is_free = np.zeros(matrix.n_terms, dtype=bool)
        self._is_free[problem.free] = True
        self._size = np.where(matrix.spread.mean_square > 0, matrix.spread.mean_square, 1.0)
        self._error = float(matrix.mean(np.abs(matrix.rows.times(start) - self._place)))
        self._gap_scale = GapScale(problem, ROUGHLY_PERFECT, self._error)
        self._random = np.random.default_rng(0)

    def solve(self, alpha: float, goal: float, most_passes: int) -> Solution:
        """Stop at a gap of `goal`, or after the work of `most_passes` over all the rows."""
        matrix = self._matrix
        penalty = ElasticNet(*(alpha * strength for strength in self._problem.penalty))
        give = self._give(penalty, self._is_free)
        rows, passes = np.arange(matrix.n_rows), 0.0
        history: list[float] = []
        while True:
            passes += self._sweep(rows, penalty, give, _CHECK_SPACING * passes)
            self._gradient = matrix.rows.transposed_times(self._slopes) * self._is_free
            residual = matrix.rows.times(self._coef) - self._place
            loss = float(np.maximum(self._low * residual, self._high * residual).sum())
            value = loss + float(penalty.value(self._coef).sum())
            slack = loss - float(self._slopes @ residual) + self._term_slack(penalty, value)
            gap = self._gap_scale.compute_gap(abs(slack), value)
            history.append(value)
            if not gap > goal or passes >= most_passes:
                gap = gap if self._is_gap_reliable(alpha) else UNCERTIFIED_GAP
                name, slopes = "dual coordinate ascent", self._slopes.copy()
                return Solution(self._coef, value, gap, name, history, row_slopes=slopes)
            rows = self._unsettled(residual)
            if penalty.l1.any():
                # Terms that are far from entering would only shorten the slopes' steps.
                is_near = (self._coef != 0) | (np.abs(self._gradient) >= _NEAR_ENTRY * penalty.l1)
                give = self._give(penalty, self._is_free & is_near)

    def _is_gap_reliable(self, alpha: float) -> bool:
        """`_term_slack` assumes that the unpenalized terms are well conditioned."""
        terms, weights = self._problem.unpenalised(alpha), np.abs(self._slopes)
        if not terms.any() or not weights.any():
            return True
        can_factor = self._problem.size <= DIRECT_UP_TO
        if can_factor and estimate_weight_ratio(self._matrix) > _MAX_WEIGHT_RATIO:
            return False
        sums, squares = self._matrix.rows.column_sums(weights)
        # An extreme row with a slope of zero inflates a term's size but not its gradient.
        is_inflated = (squares > 0) & (squares < MIN_ITERATIVE_PIVOT * sums[0] * self._size)
        if (
            is_inflated
            & (np.abs(self._gradient) > MIN_ITERATIVE_PIVOT * np.sqrt(sums[0] * squares))
        )[terms].any():
            return False
        return len(terms) > DIRECT_UP_TO or has_independent_terms(self._matrix, terms)

    def _give(self, penalty: ElasticNet, may_move: Array) -> Array:
        """How far each coefficient moves for a unit of gradient, under its L2 term and its tie."""
        slope_range = float((self._high - self._low).mean())
        scale = max(int(may_move.sum()), 1) * slope_range / (self._error or 1.0)
        tie = np.where(penalty.l2 > 0, _TIE_BESIDE_L2, _TIE) * scale * self._size
        give: Array = may_move / np.maximum(penalty.l2, tie)
        # An intercept that moves far less easily than the other terms would lag behind them.
        loose = may_move & (penalty.l1 == 0) & (penalty.l2 == 0)
        share = _UNPENALISED_RESPONSE * float(give @ self._size) / max(int(loose.sum()), 1)
        give[loose] = np.maximum(give[loose], share / self._size[loose])
        return give

    def _sweep(self, rows: Index, penalty: ElasticNet, give: Array, passes: float) -> float:
        """Sweep `rows` for about the work of `passes` over all rows, and return the work done."""
        matrix = self._matrix
        per_row = matrix.values_per_row + _ROW_OVERHEAD
        cost = (len(rows) * per_row + 2 * matrix.n_terms) / (matrix.n_rows * per_row)
        count = math.ceil(np.clip(passes, *_PASSES_PER_CHECK) / cost)
        tied, reach = 1 - give * penalty.l2, give * penalty.l1
        has_l1, pushed = reach.any(), give * self._gradient
        self._sweeps.respond_with(give, reach)
        for _ in range(count):
            anchor, order = tied * self._coef, self._random.permutation(rows)
            unshrunk = self._sweeps.sweep(order, self._slopes, anchor - pushed)
            pushed = anchor - unshrunk
            self._coef = shrunk(unshrunk, reach) if has_l1 else unshrunk
        return float(count * cost)

    def _unsettled(self, residual: Array) -> Index:
        """The rows whose slope is between its bounds, or might soon be."""
        pressed = np.where(self._slopes >= self._high, residual, -np.abs(residual))
        pressed = np.where(self._slopes <= self._low, -residual, pressed)
        unmet = pressed[pressed <= 0]
        margin = _MARGIN * float(np.sqrt(np.mean(unmet**2))) if unmet.size else np.inf
        return np.flatnonzero(pressed <= margin)

    def _term_slack(self, penalty: ElasticNet, value: float) -> float:
        """The coefficients' part of the duality gap.

        Unpenalised terms have no such bound. They are charged for their gradient as if the scores
        were still a whole typical error from their best.
        """
        coef, gradient = self._coef, self._gradient
        excess = np.maximum(np.abs(gradient) - penalty.l1, 0.0)
        has_l2 = penalty.l2 > 0
        only_l1 = (penalty.l1 > 0) & ~has_l2
        loose = ~(has_l2 | only_l1)
        slack = float((gradient * coef + penalty.value(coef)) @ ~loose)
        slack += 0.5 * float((excess[has_l2] ** 2 / penalty.l2[has_l2]).sum())
        slack += value * float((excess[only_l1] / penalty.l1[only_l1]).max(initial=0.0))
        return slack + self._error * float(np.sqrt((excess[loose] ** 2 / self._size[loose]).sum()))
