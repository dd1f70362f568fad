"""Coordinate descent on a quadratic with an L1 term."""

from downslope.formulas.penalties import ElasticNet
from downslope.formulas.primitives import maximum, where
from downslope.kernels.compiling import Kernel, helper, method
from downslope.kernels.primitives import proximal
from downslope.kernels.vectors import LANES, filled, largest, load_between
from downslope.support.arrays import Array

_steepest = method("steepest")


@helper
def _worst_violation(l1: Array, l2: Array, x: Array, gradient: Array) -> float:
    worst = filled(0.0)
    for j in range(0, x.size, LANES):
        left = x.size - j
        penalty = ElasticNet(load_between(l1, j, 0, left), load_between(l2, j, 0, left))
        off = _steepest(penalty, load_between(x, j, 0, left), load_between(gradient, j, 0, left))
        worst = maximum(worst, where(off == 0.0, off, abs(off) / penalty.l1))
    return largest(worst)  # type: ignore[no-any-return]


@Kernel
def sweep_coordinates(
    hessian: Array, l1: Array, l2: Array, x: Array, gradient: Array, tolerance: float, sweeps: int
) -> float:
    """Improve `x`, keeping `gradient` (without the penalty's part) in step with it.

    Stop once a whole sweep changes no gradient by more than `tolerance` of its L1 strength.
    Return the most that an optimality condition is then off by, as a share of that strength.
    """
    for _ in range(sweeps):
        settled = True
        for j in range(x.size):
            if x[j] == 0.0 and abs(gradient[j]) <= l1[j]:
                continue
            curvature = hessian[j, j]
            if curvature <= 0.0:
                continue
            step = 1.0 / curvature
            change = proximal(ElasticNet(l1[j], l2[j]), x[j] - step * gradient[j], step) - x[j]
            settled = settled and abs(change) * (curvature + l2[j]) <= tolerance * l1[j]
            x[j] += change
            row = hessian[j]
            for k in range(x.size):
                gradient[k] += change * row[k]
        if settled:
            break
    return _worst_violation(l1, l2, x, gradient)
