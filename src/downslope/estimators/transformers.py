"""Scaling and polynomial terms as steps of a pipeline. The estimators need neither."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from downslope.estimators.attributes import has_string_labels
from downslope.matrices.basis import Basis
from downslope.matrices.storage import Storage
from downslope.models.settings import check_boolean, check_choice, is_whole, require
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.tables.arrays import array_storage, is_sparse, row_weights
from downslope.tables.frames import Table
from downslope.tables.polynomial import HIGHEST_DEGREE, Expanded, Polynomial, check_terms
from downslope.tables.scaling import SCALES, Scaling

_MOST_TERMS = 1_000_000
_MOST_VALUES = 1 << 31  # 16 GiB


class _NumberTransformer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Takes finite numbers, and matches a table's columns by name."""

    def _learn_columns(self, X: Any) -> Storage:
        self.__dict__.pop("feature_names_in_", None)
        table = Table.of(X)
        self._column_names = None if table is None else table.names
        if table is not None and has_string_labels(X):
            self.feature_names_in_ = np.array(table.names, dtype=object)
        storage = self._numbers(X)
        self.n_features_in_ = storage.n_columns
        return storage

    def _known_columns(self, X: Any) -> Storage:
        check_is_fitted(self)
        storage = self._numbers(X)
        storage.check_width(self.n_features_in_, type(self).__name__)
        return storage

    def _numbers(self, X: Any) -> Storage:
        if is_sparse(X) and not self.__sklearn_tags__().input_tags.sparse:
            raise InputError(
                f"{type(self).__name__} would make sparse input dense. Give it straight to an "
                "estimator, whose `scale` and `degree` do not."
            )
        if table := Table.of(X):
            X = table.numbers(self._column_names)
        storage = array_storage(X)
        storage.check_finite()
        return storage


class Scaler(OneToOneFeatureMixin, _NumberTransformer):  # type: ignore[misc]
    """Gives `(x - center_) / scale_` for each column, as float64. A constant column becomes zero.

    >>> Scaler("minmax").fit_transform([[300], [600], [2000]]).round(3).ravel()
    array([0.   , 0.176, 1.   ])

    Args:
        method: "zscore" uses the mean and the deviation (dividing by n), "minmax" the minimum and
            the range, and "mean" the mean and the range.
        with_mean: If false, columns are only divided, so sparse input stays sparse.
    """

    def __init__(self, method: str = "zscore", *, with_mean: bool = True) -> None:
        self.method, self.with_mean = method, with_mean

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        check_choice("method", self.method, SCALES)
        check_boolean("with_mean", self.with_mean)
        storage, weights = self._learn_columns(X), None
        if sample_weight is not None:
            weights = row_weights(sample_weight, storage.n_rows)
            storage, weights = storage.take(np.flatnonzero(weights)), weights[weights > 0]
        with np.errstate(all="ignore"):
            scaling = Scaling.learn(storage, weights, self.method)
        self.center_, self.scale_ = scaling.centre * self.with_mean, scaling.width
        return self

    def transform(self, X: Any) -> Any:
        storage = self._known_columns(X)
        if storage.sparse is not None:
            return storage.sparse.tocsr().multiply(1 / self.scale_).tocsr()
        scaled = storage.dense_rows() - self.center_
        scaled /= self.scale_
        return scaled

    def inverse_transform(self, X: Any) -> Any:
        storage = self._known_columns(X)
        if storage.sparse is not None:
            return storage.sparse.tocsr().multiply(self.scale_).tocsr()
        return storage.dense_rows() * self.scale_ + self.center_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.with_mean
        return tags


class PolynomialFeatures(_NumberTransformer):
    """Gives all products of the columns up to `degree`, as float64 and with no column of ones.

    High powers of raw columns are nearly collinear. An estimator's own `degree` avoids that.

    >>> PolynomialFeatures(degree=2).fit_transform([[2, 3]])
    array([[2., 3., 4., 6., 9.]])
    """

    def __init__(self, degree: int = 2) -> None:
        self.degree = degree

    def fit(self, X: Any, y: Any = None) -> Self:
        usable = is_whole(self.degree) and 1 <= self.degree <= HIGHEST_DEGREE
        require(usable, "degree", self.degree, f"a whole number from 1 to {HIGHEST_DEGREE}")
        n_columns = self._learn_columns(X).n_columns
        check_terms(n_columns, self.degree, _MOST_TERMS)
        self._polynomial = Polynomial(self.degree, Basis.plain(n_columns))
        return self

    def transform(self, X: Any) -> Array:
        storage = self._known_columns(X)
        check_terms(storage.n_columns, self._polynomial.degree, _MOST_VALUES // storage.n_rows)
        return Storage(Expanded(storage.dense, self._polynomial)).written_out()

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        columns = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array(self._polynomial.names(columns), dtype=object)
