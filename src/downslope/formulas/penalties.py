"""The penalty: any mix of L1 and L2."""

from typing import NamedTuple

from downslope.formulas.primitives import Values, maximum, minimum, where


class ElasticNet(NamedTuple):
    """`l1 * |w| + l2 / 2 * w^2`. The strengths are numbers, or arrays with one for each term."""

    l1: Values
    l2: Values

    def value(self, coef: Values) -> Values:
        return self.l1 * abs(coef) + 0.5 * self.l2 * coef * coef

    def proximal(self, coef: Values, step: Values) -> Values:
        """The w that minimises `step * value(w) + (w - coef)^2 / 2`. Its zeros are exact."""
        return shrunk(coef, step * self.l1) / (1.0 + step * self.l2)

    def steepest(self, coef: Values, loss_gradient: Values) -> Values:
        """The smallest subgradient of loss plus penalty, which is zero only at the optimum."""
        smooth = loss_gradient + self.l2 * coef
        at_zero = shrunk(smooth, self.l1)
        return where(coef > 0.0, smooth + self.l1, where(coef < 0.0, smooth - self.l1, at_zero))


def shrunk(values: Values, reach: Values) -> Values:
    """Moved towards zero by `reach`, and exactly zero if that is enough to get there."""
    return values - minimum(maximum(values, -reach), reach)
