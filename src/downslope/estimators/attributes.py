"""Fitted attributes: read-only views of the model, so that they cannot disagree with it."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

from downslope.support.arrays import Array


class FittedAttribute(property):
    """A read-only property whose error names the attribute."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: object, value: object) -> NoReturn:
        raise AttributeError(
            f"{type(instance).__name__}.{self._name} is read-only: it reports the fitted model, "
            "and predictions, summaries and saved files would not use an assigned value."
        )


def make_read_only_view(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view


def has_string_labels(X: Any) -> bool:
    """False for a frame with other column labels, which scikit-learn does not take as names."""
    labels = X.columns if hasattr(type(X), "iloc") and X.ndim == 2 else ()
    return all(isinstance(label, str) for label in labels)


def is_read_by_feature_selector() -> bool:
    """Whether the property that calls this is being read by `SelectFromModel`, `RFE` or `RFECV`.

    They prefer `coef_` to any other attribute, take it to have one value per input column, and
    offer estimators no hook. The calling module is the only way to tell them from other readers.
    """
    return bool(sys._getframe(2).f_globals.get("__name__") == "sklearn.feature_selection._base")
