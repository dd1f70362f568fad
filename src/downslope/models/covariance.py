"""The coefficients' covariance where it takes another pass over the rows.

With H the mean loss's Hessian and M the mean outer product of the rows' gradients, the classical
covariance is inv(H) / n and the sandwich is inv(H) M inv(H) / n.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import TypeAlias

import numpy as np

from downslope.formulas.losses import Logistic, Loss, Pinball, Poisson, Softmax, Squared
from downslope.matrices.array_rows import weighted
from downslope.matrices.held import HeldMatrix
from downslope.matrices.storage import Storage
from downslope.models.design import matrix_on
from downslope.models.inference import PendingUncertainty, Uncertainty
from downslope.models.strength import Fit
from downslope.models.training import Training
from downslope.solvers.factor import Cholesky
from downslope.support.arrays import Array
from downslope.tables.gaps import whole_rows

GapVariance: TypeAlias = Callable[[Storage], Array]

_ROWS_FOR_BANDWIDTH = 20_000
_FLATTEST = 1e-14
_FEWEST_WHOLE_SHARE = 0.25
_NORMAL_QUARTILE_RANGE = 1.349


def measured_uncertainty(
    fit: Fit, sums: PendingUncertainty, gap_variance: GapVariance | None, with_robust: bool
) -> Uncertainty | None:
    """`gap_variance` gives what each row's gaps add to its noise, if there are any."""
    if (plain := sums.resolve()) is None:
        return None
    matrix, loss, coef = fit.design.matrix, fit.design.loss, fit.solution.coef
    if isinstance(loss, Squared):
        return _of_least_squares(fit, sums, plain, gap_variance, with_robust)
    white, n_rows, total = sums.whitening(), matrix.n_rows, matrix.total_weight
    if isinstance(loss, Pinball):
        if (hessian := _pinball_hessian(fit, loss)) is None:
            return None
    else:
        hessian = matrix.tangent(loss, coef).hessian.explicit()
    if coef.ndim == 2:  # Only differences between classes count, so their sum stays at zero.
        white = np.kron(white, np.linalg.eigh(np.eye(coef.shape[1]) - 1 / coef.shape[1])[1][:, 1:])
    half = white @ _root(white.T @ hessian @ white, -0.5)
    is_likelihood = isinstance(loss, Logistic | Softmax | Poisson)
    is_classical = is_likelihood and fit.design.settings.class_weight is None
    classical = half.reshape(*coef.shape, -1) / n_rows**0.5
    if is_classical and not with_robust:
        return Uncertainty(classical, None, inflation=plain.inflation)
    outer = matrix.total(partial(_outer_products, loss, coef)) / total**2
    # Fitted rows' errors are smaller than the truth's.
    robust = _sandwich(half, outer * (1.0 if is_likelihood else n_rows / sums.degrees_of_freedom))
    robust = robust.reshape(classical.shape)
    degrees = None if is_likelihood else sums.degrees_of_freedom
    if is_classical:
        return Uncertainty(classical, degrees, "classical", robust, plain.inflation)
    return Uncertainty(robust, degrees, "sandwich", None, plain.inflation)


def _of_least_squares(
    fit: Fit,
    sums: PendingUncertainty,
    plain: Uncertainty,
    gap_variance: GapVariance | None,
    with_robust: bool,
) -> Uncertainty:
    design, coef, white = fit.design, fit.solution.coef, sums.whitening()
    n_rows, total = design.matrix.n_rows, design.matrix.total_weight
    lost, whole_share = n_rows / sums.degrees_of_freedom, 1.0

    def whole_errors(data: Training, part: HeldMatrix) -> tuple[int, float]:
        squares = (part.row_weights * part.slopes(Squared(), coef) ** 2)[whole_rows(data.storage)]
        return len(squares), float(squares.sum())

    if gap_variance is not None:
        n_whole, squares = design.total(whole_errors)
        whole_share, noise = n_whole / n_rows, lost * squares * n_rows / total / (n_whole or 1)
    # The gaps' filler was itself estimated, from the whole rows.
    filling = 1 / max(whole_share, _FEWEST_WHOLE_SHARE) - 1
    allows_for_gaps = _FEWEST_WHOLE_SHARE <= whole_share < 1

    def outer_products(data: Training, part: HeldMatrix) -> list[Array]:
        shares = part.row_weights / total
        from_gaps = 0.0 if gap_variance is None else gap_variance(data.storage)
        variances = []
        if with_robust:
            variances.append(lost * part.slopes(Squared(), coef) ** 2 + filling * from_gaps)
        if allows_for_gaps:
            variances.append(noise / (shares * n_rows) + (1 + filling) * from_gaps)
        return [part.rows.gram(shares**2 * variance) for variance in variances]

    roots = [_sandwich(white, outer) for outer in design.total(outer_products)]
    plain = replace(plain, robust_root=roots[0]) if with_robust else plain
    if allows_for_gaps:
        return replace(plain, root=roots[-1], method="gaps", noise_variance=noise)
    return plain


def _sandwich(bread: Array, outer: Array) -> Array:
    return bread @ _root(bread.T @ outer @ bread, 0.5)


def _root(symmetric: Array, power: float) -> Array:
    """R such that R R' is `symmetric` to twice the power, which is 0.5 or -0.5."""
    if (factor := Cholesky.of(symmetric)) is not None:
        return factor.upper.T if power > 0 else factor.root
    values, vectors = np.linalg.eigh(symmetric)
    floor = 0.0 if power > 0 else _FLATTEST * (values.max(initial=0.0) or 1.0)
    return np.asarray(vectors * np.maximum(values, floor) ** power)


def _outer_products(loss: Loss, coef: Array, part: HeldMatrix) -> Array:
    """The sum of the outer products of the rows' gradients. Softmax's are by term, then class."""
    if isinstance(loss, Pinball):
        return part.rows.gram(part.row_weights**2 * (loss.under * loss.over))
    slopes = weighted(part.slopes(loss, coef), part.weights)
    if coef.ndim == 1:
        return part.rows.gram(slopes**2)
    storage, size = part.storage, coef.size
    total = np.zeros((size, size))
    for rows in storage.chunks(min(size, 512)):
        terms = part.rows.basis.terms(storage, rows)
        gradients = (terms[:, :, None] * slopes[rows, None, :]).reshape(-1, size)
        total += gradients.T @ gradients
    return total


def _pinball_hessian(fit: Fit, loss: Pinball) -> Array | None:
    """By Powell's kernel estimate of the errors' density, with Hall and Sheather's bandwidth."""
    design, coef = fit.design, fit.solution.coef
    sample = matrix_on(design.terms, design.data.at_most(_ROWS_FOR_BANDWIDTH))
    errors, n_rows = sample.target - sample.rows.times(coef), design.matrix.n_rows
    normal, share = NormalDist(), loss.under / (loss.under + loss.over)
    score = normal.inv_cdf(share)
    shape = 1.5 * normal.pdf(score) ** 2 / (2 * score**2 + 1)
    reach = (normal.inv_cdf(0.975) ** 2 * shape / n_rows) ** (1 / 3)
    reach = min(reach, 0.9 * share, 0.9 * (1 - share))
    quartile_range = float(np.ptp(np.quantile(errors, [0.25, 0.75])))
    deviation = min(float(errors.std()), quartile_range / _NORMAL_QUARTILE_RANGE)
    # A normal kernel with the variance of Powell's flat one gives rare levels some weight too.
    width = deviation * (normal.inv_cdf(share + reach) - normal.inv_cdf(share - reach)) / 3**0.5
    if width <= 1e-9 * np.abs(errors).mean():
        return None  # Most rows are fitted exactly, so the errors have no density.
    height = (loss.under + loss.over) / (width * np.sqrt(2 * np.pi) * design.matrix.total_weight)

    def densities(part: HeldMatrix) -> Array:
        distances = (part.target - part.rows.times(coef)) / width
        return weighted(height * np.exp(-0.5 * distances**2), part.weights)

    return design.matrix.gram_of(densities)
