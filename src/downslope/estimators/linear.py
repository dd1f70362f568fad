"""The linear estimators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from downslope.estimators.attributes import (
    FittedAttribute,
    is_read_by_feature_selector,
    make_read_only_view,
)
from downslope.estimators.base import Estimator
from downslope.estimators.callbacks import observing
from downslope.estimators.plottable import Path
from downslope.estimators.tasks import Classifier, Regressor
from downslope.models.column_effects import compute_column_effects, has_one_term_per_column
from downslope.models.fitting import fit_linear
from downslope.models.linear import LinearModel
from downslope.models.paths import fit_path
from downslope.support.arrays import Array


class LinearEstimator(Estimator[LinearModel]):
    _family = "linear"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Args:
            X: An array, a sparse matrix or a tensor; a pandas, Polars or Arrow table; a file's
                path, a glob or a Polars query; or a Dask array or dataframe. It is never changed.
            y: The target, or the name of a table's column. Rows where that column is empty
                are left out.
            sample_weight: Relative row weights, or the name of a table's column.
        """
        settings, data = self._prepared(X, y, sample_weight)
        with observing(self, X, y, sample_weight) as observer:
            return self._store_fit(fit_linear(settings, data, observer), X, data)

    def path(self, X: Any, y: Any, alphas: Any = None, sample_weight: Any = None) -> Path:
        """Fit exactly at each of `alphas` (a list, or a count), leaving this estimator unfitted."""
        return Path(**vars(fit_path(*self._prepared(X, y, sample_weight), alphas)))

    @FittedAttribute
    def terms_(self) -> list[str]:
        """The name of each coefficient."""
        model = self._fitted()
        return [model.terms.names[term] for term in model.shown]

    @FittedAttribute
    def coef_(self) -> Array:
        """The coefficients in the user's units, named by `terms_`."""
        model = self._fitted()
        if is_read_by_feature_selector() and not has_one_term_per_column(model.terms):
            return compute_column_effects(model)
        coef = make_read_only_view(model.shown_coef)
        return coef if model.classes is None else np.atleast_2d(coef.T)

    @FittedAttribute
    def intercept_(self) -> float | Array:
        model = self._fitted()
        if model.classes is None:
            return float(model.raw_coef[0])
        return make_read_only_view(np.atleast_1d(model.raw_coef[0]))

    @FittedAttribute
    def cv_alphas_(self) -> Array | None:
        selection = self._fitted().selection
        return None if selection is None else make_read_only_view(selection.alphas)

    @FittedAttribute
    def cv_losses_(self) -> Array | None:
        selection = self._fitted().selection
        return None if selection is None else make_read_only_view(selection.losses)


class LinearRegressor(Regressor[LinearModel], LinearEstimator):
    """Predicts a number as a weighted sum of the columns.

    It minimises the weighted mean of the loss plus
    `alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|^2)`, where `w` is the coefficients of
    the columns as `scale` leaves them. The intercept is never penalised.

    >>> model = LinearRegressor().fit([[1], [2], [4]], [5, 7, 11])
    >>> model.coef_, model.intercept_
    (array([2.]), 3.0)

    Args:
        loss: "squared" (half the squared error), "absolute", "quantile", "huber", "poisson", or
            an object of your own.
        alpha: The penalty's strength: a number, "cv", or a list to cross-validate over. "auto"
            means none where the data determine the fit, and otherwise "cv".
        l1_ratio: The share of the penalty that is L1: 0 is ridge and 1 is the lasso.
        cv: A number of shuffled folds, a scikit-learn splitter, or a list of (training, held-out)
            row numbers. "auto" is five folds.
        penalty_factor: Multiplies each column's penalty: a list, or a dict by column name.
        scale: "zscore", "minmax", "mean", or `None` to penalise the raw coefficients.
        degree: Adds products of the number columns up to this degree. "cv" chooses it.
        derive: New columns of a table as SQL expressions, like `{"area": "frontage * depth"}`.
        fit_intercept: Whether the model has a constant term.
        log_target: Fit the target's logarithm. Predictions are still in its own units.
        quantile: The quantile that `loss="quantile"` predicts.
        delta: The error at which `loss="huber"` turns from squared to linear. By default, 1.345
            times a robust estimate of the noise.
        solver: "exact" or "descent". "auto" is exact unless one of the next five is given.
        optimizer: "sgd", "momentum", "nesterov", "rmsprop", "adam", "adamw", or an object from
            `downslope.optimizers`.
        learning_rate: A number gives the textbook's steps. "auto" finds a rate and never diverges.
        schedule: "constant", "cosine", "inverse" or "one_cycle". "auto" is constant for a given
            rate, and otherwise lowers the rate as needed and averages each epoch's steps.
        batch_size: A number of rows, or "full".
        max_epochs: The most passes over the rows.
        tol: The gap at which to stop. With 0, descent runs every epoch.
        inference: Whether to spend the extra pass that standard errors, prediction intervals and
            findings need. "auto": for tables.
        random_state: Seeds the folds and the order of the rows.
        device: Where to fit, such as "cuda". By default, where the data is.
        checkpoint: A file in which descent saves its progress, and from which it resumes.

    Attributes:
        coef_: The coefficients in the user's units, named by `terms_`.
        intercept_: The constant term.
        alpha_, degree_, delta_: The values used.
        cv_alphas_, cv_losses_: The alphas tried and their mean held-out losses, or `None`.
        result_: `converged`, `gap`, `solver` and `message`.
        history_: The objective after each of the `n_iter_` iterations.
    """

    def __init__(
        self,
        loss: Any = "squared",
        *,
        alpha: Any = "auto",
        l1_ratio: float = 0.0,
        cv: Any = "auto",
        penalty_factor: Any = None,
        scale: str | None = "zscore",
        degree: int | str = 1,
        derive: Mapping[str, str] | None = None,
        fit_intercept: bool = True,
        log_target: bool = False,
        quantile: float = 0.5,
        delta: float | None = None,
        solver: str = "auto",
        optimizer: Any = "auto",
        learning_rate: float | str = "auto",
        schedule: str = "auto",
        batch_size: int | str = "auto",
        max_epochs: int | str = "auto",
        tol: float | str = "auto",
        inference: bool | str = "auto",
        random_state: Any = 0,
        device: Any = None,
        checkpoint: Any = None,
    ) -> None:
        self._keep(locals())


class LinearClassifier(Classifier[LinearModel], LinearEstimator):
    """Predicts a class from weighted sums of the columns.

    The objective, the other parameters and the attributes are `LinearRegressor`'s. `coef_` has one
    row for two classes, and otherwise a row for each of `classes_`.

    >>> LinearClassifier().fit([[1], [2], [3], [4], [5]], list("aabab")).predict([[0], [9]])
    array(['a', 'b'], dtype='<U1')

    Args:
        loss: "log" (softmax above two classes), "hinge" or "squared_hinge" (each class against
            the rest above two). Only "log" gives probabilities. It may be an object of your own.
        alpha: As in `LinearRegressor`. "auto" also cross-validates for hinge loss and for classes
            that are completely separated.
        class_weight: "balanced", or a dict from class to weight. It multiplies the row weights.
    """

    def __init__(
        self,
        loss: Any = "log",
        *,
        alpha: Any = "auto",
        l1_ratio: float = 0.0,
        cv: Any = "auto",
        penalty_factor: Any = None,
        scale: str | None = "zscore",
        degree: int | str = 1,
        derive: Mapping[str, str] | None = None,
        fit_intercept: bool = True,
        class_weight: Any = None,
        solver: str = "auto",
        optimizer: Any = "auto",
        learning_rate: float | str = "auto",
        schedule: str = "auto",
        batch_size: int | str = "auto",
        max_epochs: int | str = "auto",
        tol: float | str = "auto",
        inference: bool | str = "auto",
        random_state: Any = 0,
        device: Any = None,
        checkpoint: Any = None,
    ) -> None:
        self._keep(locals())
