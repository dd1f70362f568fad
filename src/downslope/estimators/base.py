"""What the estimators share: from their parameters to a model, and from it to their attributes."""

from __future__ import annotations

import os
import warnings
from dataclasses import fields
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning, NotFittedError

from downslope.estimators.attributes import FittedAttribute, has_string_labels, make_read_only_view
from downslope.estimators.callbacks import CallbackSupportMixin
from downslope.models import model_file
from downslope.models.answers import Question, answered, predictions
from downslope.models.data import Data
from downslope.models.history import History
from downslope.models.model import Model
from downslope.models.settings import Family, Settings, Task, check_boolean
from downslope.models.sources import load_rows, prepare
from downslope.models.training import Series
from downslope.solvers.result import Result
from downslope.support.arrays import Array

if TYPE_CHECKING:
    from downslope.views.summary import Summary

Fitted = TypeVar("Fitted", bound=Model)

_SETTINGS = frozenset(field.name for field in fields(Settings))


def _note_column_vector(y: Any) -> None:
    if getattr(y, "shape", ())[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected; it is flattened."
        warnings.warn(message, DataConversionWarning, stacklevel=4)


class Estimator(CallbackSupportMixin, BaseEstimator, Generic[Fitted]):  # type: ignore[misc]
    _task: ClassVar[Task]
    _family: ClassVar[Family]
    _has_feature_names = True

    def predict(self, X: Any) -> Any:
        """Predict for each row. A table's columns are matched by name.

        A tensor gives a tensor, and a Dask array or dataframe gives a lazy Dask array.
        """
        return self._answered(predictions, X)

    def summary(self, robust: bool = False) -> Summary:
        """What the model has learned, and how the fit went.

        With `robust`, standard errors allow the noise to differ from row to row.
        """
        from downslope.views.summary import Summary

        check_boolean("robust", robust)
        return Summary(self._fitted(), robust)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `downslope.load` and the command line read."""
        model_file.save(self._fitted(), path)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the model, encoding included, as an ONNX file. Needs the `onnx` extra."""
        from downslope.export.onnx_file import write_onnx

        write_onnx(self._fitted(), path)

    @FittedAttribute
    def alpha_(self) -> float:
        return self._fitted().alpha

    @FittedAttribute
    def degree_(self) -> int:
        return self._fitted().degree

    @FittedAttribute
    def result_(self) -> Result:
        return self._fitted().result

    @FittedAttribute
    def history_(self) -> History:
        return self._fitted().history

    @FittedAttribute
    def n_iter_(self) -> int:
        return len(self._fitted().history)

    @FittedAttribute
    def n_features_in_(self) -> int:
        terms = self._fitted().terms
        return terms.n_inputs - (0 if terms.encoding is None else len(terms.encoding.added))

    @FittedAttribute
    def feature_names_in_(self) -> Array:
        encoding = self._fitted().terms.encoding
        if encoding is None or not self._has_feature_names:
            raise AttributeError("feature_names_in_ needs a fit on a table with string labels.")
        return make_read_only_view(np.array(encoding.inputs[: self.n_features_in_], dtype=object))

    @classmethod
    def _from_model(cls, model: Fitted) -> Self:
        given = {name: getattr(model.settings, name) for name in cls._get_param_names()}
        if isinstance(own := model.settings.own_loss, tuple):
            given["loss"] = own
        return cls(**given)._adopt(model)

    def _keep(self, parameters: dict[str, Any]) -> None:
        """Store a constructor's arguments unchanged, as scikit-learn's protocol asks."""
        self.__dict__.update({name: parameters[name] for name in parameters if name in _SETTINGS})

    def _settings(self) -> Settings:
        given = {name: value for name, value in vars(self).items() if name in _SETTINGS}
        return Settings(self._task, family=self._family, **given)

    def _prepared(self, X: Any, y: Any, weight: Any) -> tuple[Settings, Data]:
        _note_column_vector(y)
        settings = self._settings()
        return settings, prepare(settings, X, y, weight)

    def _learn_batch(self, X: Any, y: Any, weight: Any, classes: Any = None) -> Self:
        from downslope.models.streaming.batches import StreamState, learn_batch

        settings = self._settings()
        settings.check_for_batches()
        model = self._model if self.__sklearn_is_fitted__() else None
        series = Series.after(model, classes, type(self).__name__)
        _note_column_vector(y)
        X, y, weight = load_rows(X, y, weight, like=model)
        state = StreamState() if model is None else self._stream or StreamState()
        updated, state = learn_batch(settings, X, y, weight, series, model, state)
        if model is None:
            self._has_feature_names = has_string_labels(X)
        return self._adopt(cast(Fitted, updated), state)

    def _store_fit(self, model: Fitted, X: Any, data: Data) -> Self:
        model.record_mean_weight(data.compute_mean_weight())
        self._has_feature_names = has_string_labels(X)
        return self._adopt(model)

    def _adopt(self, model: Fitted, stream: Any = None) -> Self:
        self._model, self._stream = model, stream
        return self

    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self._model

    def _answered(self, question: Question, X: Any) -> Any:
        return answered(self._fitted(), question, X, type(self).__name__)

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
