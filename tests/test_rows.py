"""One contract for the products of every storage, in every form."""

from dataclasses import replace

import numpy as np
import pytest
from libraries import device_for, enable_triton
from scipy import sparse
from scipy.special import expit, logsumexp, softmax
from threadpoolctl import threadpool_limits

from downslope.formulas.losses import Huber, Logistic, Softmax
from downslope.matrices.array_rows import ArrayRows
from downslope.matrices.basis import Basis
from downslope.matrices.device_rows import DeviceRows
from downslope.matrices.held import HeldMatrix
from downslope.matrices.hessian import Hessian
from downslope.matrices.kernel_rows import KernelRows
from downslope.matrices.moving import moved
from downslope.matrices.rows import rows_of
from downslope.matrices.storage import Codes, ColumnList, Storage

N = 203
TRITON = pytest.param("triton", marks=pytest.mark.triton)


def dense(rng, columns=11):
    return (rng.normal(size=(N, columns)) + 1e3).round(2)


def read_only(array):
    array.flags.writeable = False
    return array


def compressed(rng, index_type):
    X = sparse.random_array((N, 40), density=0.2, format="csr", rng=rng)
    X.indices, X.indptr = X.indices.astype(index_type), X.indptr.astype(index_type)
    return Storage(np.empty((N, 0)), X)


def table(rng):
    codes = np.column_stack([rng.integers(0, 3, N), rng.integers(3, 50, N)]).astype(np.uint32)
    return Storage(ColumnList(list(dense(rng, 3).T), N), Codes(codes, 50))


STORAGES = {
    "C order": lambda rng: Storage(dense(rng)),
    "near zero": lambda rng: Storage(rng.normal(1, 1, (N, 11))),
    "one column": lambda rng: Storage(dense(rng, 1)),
    "many columns": lambda rng: Storage(dense(rng, 95)),
    "F order": lambda rng: Storage(np.asfortranarray(dense(rng))),
    "float32": lambda rng: Storage(dense(rng).astype(np.float32)),
    "integers": lambda rng: Storage(dense(rng).astype(np.int16)),
    "strided": lambda rng: Storage(read_only(dense(rng, 22))[::-1, ::2]),
    "some rows": lambda rng: Storage(dense(rng)).take(np.arange(0, N, 3)),
    "sparse": lambda rng: compressed(rng, np.int32),
    "sparse, 64-bit": lambda rng: compressed(rng, np.int64),
    "table": table,
    "table in one array": lambda rng: Storage(ColumnList(dense(rng).T.copy(), N)),
    "some rows of a table": lambda rng: table(rng).take(np.arange(0, N, 3)),
}


@pytest.fixture(params=[ArrayRows, KernelRows, "strict", "torch", TRITON])
def form(request, short_runs, monkeypatch):
    if not isinstance(request.param, str):
        return request.param
    if request.param == "triton":
        enable_triton(monkeypatch)

    def device_rows(storage, basis):
        if isinstance(storage.sparse, Codes) and request.param == "strict":
            storage = replace(storage, sparse=storage.sparse.tocsr())  # Codes need PyTorch.
        there = moved(storage, device_for("strict" if request.param == "strict" else "torch"))
        shift = np.pad(basis.shift, (0, there.n_dense - storage.n_dense))
        create_rows = rows_of if request.param == "triton" else DeviceRows
        return create_rows(there, Basis(shift, np.ones(there.n_dense)))

    return device_rows


def rows_and_terms(form, storage):
    basis, picked = Basis.suiting(storage, centre=True), storage.locate(slice(None))
    parts = [np.ones((storage.n_rows, 1)), storage.dense[picked] - basis.shift]
    parts += [] if storage.sparse is None else [storage.sparse[picked].toarray()]
    return form(storage, basis), np.hstack(parts)


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("kind", STORAGES)
def test_products_for_one_score(form, kind, rng):
    rows, Z = rows_and_terms(form, STORAGES[kind](rng))
    coef, y = rng.normal(size=Z.shape[1]), rng.integers(0, 2, len(Z)).astype(float)
    close(rows.times(coef), Z @ coef)
    close(rows.transposed_times(y), Z.T @ y)
    for weights, w in (None, np.ones(len(Z))), (rng.random(len(Z)),) * 2:
        both = np.column_stack([Z, y - 0.5])
        close(rows.gram(weights, y, 0.5), both.T * w @ both)
        close(rows.gram(weights), Z.T * w @ Z)
        close(rows.column_sums(weights), [w @ Z, w @ Z**2])
        value, gradient, curvature = rows.loss_sums(Logistic(), coef, y, weights)
        p = expit(Z @ coef)
        close(value, w @ (np.logaddexp(0, Z @ coef) - y * (Z @ coef)))
        close(gradient, Z.T @ (w * (p - y)))
        close(rows.hessian_times(curvature, weights, coef), Z.T @ (w * p * (1 - p) * (Z @ coef)))


@pytest.mark.parametrize("kind", ["C order", "near zero", "many columns", "sparse", "table"])
@pytest.mark.parametrize("classes", [3, 8, 27])
def test_products_for_softmax(form, kind, classes, rng, monkeypatch):
    rows, Z = rows_and_terms(form, STORAGES[kind](rng))
    coef, direction = rng.normal(size=(2, Z.shape[1], classes))
    y, w = rng.integers(0, classes, N), rng.random(N)
    close(rows.times(coef), Z @ coef)
    p = softmax(Z @ coef, axis=1)
    close(rows.transposed_times(p), Z.T @ p)
    value, gradient, curvature = rows.loss_sums(Softmax(), coef, y.astype(float), w)
    close(value, w @ (logsumexp(Z @ coef, axis=1) - (Z @ coef)[np.arange(N), y]))
    close(gradient, Z.T * w @ (p - np.eye(classes)[y]))
    moved = p * (Z @ direction)
    expected = Z.T * w @ (moved - p * moved.sum(axis=1, keepdims=True))
    close(rows.hessian_times(curvature, w, direction), expected)
    monkeypatch.setattr("downslope.devices.base.MOST_VALUES_AT_ONCE", 120 * coef.size)  # Two runs.
    close(Hessian(rows, curvature, w, 1.0).explicit() @ direction.ravel(), expected.ravel())


@pytest.mark.parametrize("kind", ["C order", "some rows of a table"])
@pytest.mark.parametrize("curved_share", [0, 0.3, 1])
def test_a_hessian_skips_the_rows_that_are_not_curved(form, kind, curved_share, rng):
    rows, Z = rows_and_terms(form, STORAGES[kind](rng))
    is_curved, w = rng.random(len(Z)) < curved_share, rng.random(len(Z))
    curvature = rows.loss_sums(Huber(1.0), np.zeros(Z.shape[1]), 2.0 * ~is_curved, w)[2]
    hessian, expected = Hessian(rows, curvature, w, 2.0), Z.T * (w * is_curved / 2) @ Z
    close(hessian.explicit(), expected)
    close(hessian.times(np.ones(Z.shape[1])), expected.sum(axis=1))
    close(hessian.edge_and_diagonal(), [expected[0], expected.diagonal()])


def test_sums_are_the_same_to_the_bit_on_any_number_of_threads(rng):
    storage = Storage(rng.normal(size=(300_000, 11)))
    rows = KernelRows(storage, Basis.suiting(storage, centre=True))
    with threadpool_limits(1):
        alone = rows.gram(None)
    assert np.array_equal(rows.gram(None), alone)


@pytest.mark.parametrize("kind", ["C order", "F order", "some rows", "table"])
@pytest.mark.parametrize("score_shape", [(), (3,)])
def test_max_score_is_exact_and_within_its_bound(form, kind, score_shape, rng):
    rows, Z = rows_and_terms(form, STORAGES[kind](rng))
    matrix, coef = HeldMatrix(rows, np.zeros(len(Z))), rng.normal(size=(Z.shape[1], *score_shape))
    rows.column_sums(None)
    close(matrix.compute_max_score(coef), np.abs(Z @ coef).max())
    bound, expected = matrix.bound_max_score(coef), np.max(np.abs(Z).max(axis=0) @ np.abs(coef))
    has_bound = form is KernelRows and kind != "table"
    assert bound == (pytest.approx(expected) if has_bound else np.inf)
