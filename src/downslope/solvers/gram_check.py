"""Whether a least-squares solution from the Gram matrix holds on the rows."""

import numpy as np

from downslope.matrices.summed import SummedMatrix
from downslope.solvers.collinearity import verify_null_directions
from downslope.solvers.problem import STANDARD, Problem, Solution
from downslope.solvers.step_check import has_safe_pivots
from downslope.support.arrays import Array, Index
from downslope.support.lazy import lazy

_MAX_ERROR = STANDARD.gap / 10
_MAX_CONDITION = 1e12
_MIN_RELATIVE_PIVOT = 1e-8


class GramCheck:
    """Bounds the effect of the Gram matrix's rounding error. It seldom reads a row."""

    def __init__(self, problem: Problem) -> None:
        assert isinstance(problem.matrix, SummedMatrix)
        self._problem, self._moments = problem, problem.matrix.moments

    def is_reliable(self, solution: Solution, alpha: float) -> bool:
        problem = self._problem
        if solution.factor is not None:  # It was refined on the rows if that was necessary.
            if (null := solution.collinear) is not None:
                return verify_null_directions(problem, problem.free, null) is null
            return (
                self._cancellation < 1e3
                or self._cancellation * solution.factor.condition < _MAX_CONDITION
            )
        rounding_error = float(self._moments.rounding_error(solution.coef[:, None])[0])
        if not rounding_error <= _MAX_ERROR * solution.objective:
            return False
        # The gradient's rounding error must be negligible against each penalty.
        l1_bound, l2_bound = self._noise_bounds
        noise = rounding_error * float(np.finfo(np.float64).eps)
        is_l1_sufficient = noise * l1_bound <= (_MAX_ERROR * alpha) ** 2
        is_l2_sufficient = l2_bound < _MAX_CONDITION * alpha
        if (is_l1_sufficient or is_l2_sufficient) and self._has_determined_unpenalized_terms:
            return True
        return self._is_well_conditioned

    @lazy
    def _mean_squares(self) -> Array:
        return np.asarray(self._moments.sums.diagonal()[:-1] / self._moments.sums[0, 0])

    @lazy
    def _cancellation(self) -> float:
        """The factor by which centering the Gram matrix magnifies its rounding error."""
        problem = self._problem
        sizes = problem.matrix.spread.size(problem.has_intercept)[problem.slopes]
        return float((self._mean_squares[problem.slopes] / sizes).max(initial=1.0))

    @lazy
    def _noise_bounds(self) -> tuple[float, float]:
        """The largest ratios of a term's mean square to its squared L1 and to its L2 strength."""
        problem = self._problem
        terms = np.setdiff1d(problem.free, problem.unpenalised(1.0), assume_unique=True)
        squares, (l1, l2) = self._mean_squares[terms], problem.penalty_on(terms, 1.0)
        return float((squares / l1**2).max(initial=0.0)), float((squares / l2).max(initial=0.0))

    @lazy
    def _has_determined_unpenalized_terms(self) -> bool:
        terms = self._problem.unpenalised(1.0)
        return len(terms) < 2 or self._has_safe_pivots(terms)

    @lazy
    def _is_well_conditioned(self) -> bool:
        return self._has_safe_pivots(self._problem.free)

    def _has_safe_pivots(self, terms: Index) -> bool:
        gram = self._moments.sums[np.ix_(terms, terms)]
        return has_safe_pivots(gram, gram.diagonal(), _MIN_RELATIVE_PIVOT)
