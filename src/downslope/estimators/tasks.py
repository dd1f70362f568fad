"""What makes an estimator a regressor or a classifier, whatever its model."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from downslope.estimators.attributes import FittedAttribute, make_read_only_view
from downslope.estimators.base import Estimator, Fitted
from downslope.matrices.storage import Storage
from downslope.models.answers import usual_score
from downslope.models.intervals import prediction_intervals
from downslope.models.model import Model, class_log_probabilities
from downslope.support.arrays import Array
from downslope.support.errors import InputError


def _probabilities(model: Model, inputs: Storage) -> Array:
    return model.probabilities(model.checked_scores(inputs))


def _log_probabilities(model: Model, inputs: Storage) -> Array:
    return class_log_probabilities(model.checked_scores(inputs))


def _can_learn_batches(estimator: Any) -> bool:
    """`partial_fit` is absent under settings that need all the rows. The cause says which."""
    try:
        settings = estimator._settings()
    except InputError:
        return True  # Calling it reports the bad setting.
    settings.check_for_batches()
    return True


class Regressor(RegressorMixin, Estimator[Fitted]):  # type: ignore[misc]
    _task = "regression"

    @FittedAttribute
    def delta_(self) -> float | None:
        return self._fitted().delta

    @available_if(_can_learn_batches)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn these rows too: exactly for linear squared loss, else by an epoch of descent."""
        return self._learn_batch(X, y, sample_weight)

    def predict_interval(self, X: Any, level: float = 0.9) -> Any:
        """A lower and an upper end for each row, between which `level` of new targets fall."""
        return self._answered(partial(prediction_intervals, level=level), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the target's variance that the predictions explain."""
        return usual_score(self._fitted(), X, y, sample_weight, type(self).__name__)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson" or bool(self.log_target)
        return tags


def _has_probabilities(classifier: Any) -> bool:
    return bool(classifier.loss == "log")


class Classifier(ClassifierMixin, Estimator[Fitted]):  # type: ignore[misc]
    _task = "classification"

    @FittedAttribute
    def classes_(self) -> Array:
        classes = self._fitted().classes
        assert classes is not None
        return make_read_only_view(classes)

    @available_if(_can_learn_batches)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one epoch of descent on these rows. The first call must list all the `classes`."""
        return self._learn_batch(X, y, sample_weight, classes)

    def decision_function(self, X: Any) -> Any:
        """Each row's score for the second of two classes, or else for every class."""
        return self._answered(Model.checked_scores, X)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of each of `classes_`."""
        return self._answered(_probabilities, X)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Any:
        return self._answered(_log_probabilities, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class is predicted."""
        return usual_score(self._fitted(), X, y, sample_weight, type(self).__name__)
