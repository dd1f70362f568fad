from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from downslope.formulas import losses
from downslope.formulas.double_double import DoubleDouble
from downslope.formulas.penalties import ElasticNet
from downslope.matrices.array_rows import ArrayRows
from downslope.matrices.basis import Basis
from downslope.matrices.kernel_rows import KernelRows
from downslope.matrices.storage import Storage

LOSSES = [
    losses.Squared(),
    losses.Huber(0.7),
    losses.Poisson(),
    losses.Logistic(),
    losses.SquaredHinge(),
    losses.Pinball(0.8, 0.2),
    losses.Hinge(),
    losses.Rounded(losses.Pinball(0.8, 0.2), 0.5),
    losses.Rounded(losses.Hinge(), 0.5),
]
EXTREMES = np.array([-1e30, -800, -40, -1e-30, 0, 1e-30, 40, 800, 1e30])
seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@given(seed=seeds)
def test_derivatives_match_finite_differences(loss, seed):
    rng, h = np.random.default_rng(seed), 1e-7
    score, target = rng.normal(0, 2, 40), rng.integers(0, 2, 40).astype(float)
    for function, derivative in (loss.value, loss.slope), (loss.slope, loss.curvature):
        difference = (function(score + h, target) - function(score - h, target)) / (2 * h)
        np.testing.assert_allclose(derivative(score, target), difference, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
@pytest.mark.parametrize("target", [0.0, 1.0])
def test_both_forms_agree_and_stay_finite_at_extremes(loss, target):
    for score in EXTREMES:
        storage, y = Storage(np.array([[score]])), np.array([target])
        in_arrays, in_kernels = (
            np.hstack(form(storage, Basis.plain(1)).loss_sums(loss, np.array([0.0, 1]), y, None))
            for form in (ArrayRows, KernelRows)
        )
        assert np.isfinite(in_arrays).all()
        assert in_arrays[0] >= 0
        np.testing.assert_allclose(in_kernels, in_arrays, rtol=1e-14, atol=1e-250)


@pytest.mark.parametrize("form", [ArrayRows, KernelRows])
def test_softmax_stays_finite_at_extremes(form):
    rows = form(Storage(EXTREMES[:, None].copy()), Basis.plain(1))
    coef = np.array([[0.0, 0, 0], [1, 0, -1]])
    value, gradient, shares = rows.loss_sums(losses.Softmax(), coef, np.zeros(9), None)
    assert value == pytest.approx(2e30)
    assert np.isfinite(gradient).all()
    np.testing.assert_allclose(shares.sum(axis=1), 1)


@given(coef=st.floats(-3, 3), l1=st.floats(0, 2), l2=st.floats(0, 2), step=st.floats(0.01, 2))
def test_the_proximal_step_meets_its_optimality_condition(coef, l1, l2, step):
    penalty = ElasticNet(l1, l2)
    found = penalty.proximal(np.array(coef), step)
    assert abs(penalty.steepest(found, (found - coef) / step)) < 1e-12
    assert (found == 0) == (abs(coef) <= step * l1) or abs(coef) < 1e-300


@given(seed=seeds)
def test_double_double_sums_of_products_keep_thirty_digits(seed):
    first, second = np.random.default_rng(seed).normal(size=(2, 200))
    found = (DoubleDouble(first) * second - 0.1).sum(axis=0)
    exact = sum(
        Fraction(a) * Fraction(b) - Fraction(0.1) for a, b in zip(first, second, strict=True)
    )
    assert abs(Fraction(float(found.high)) + Fraction(float(found.low)) - exact) < 1e-26
