"""The one place that knows scikit-learn's callback protocol, which is still experimental."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from sklearn.callback import CallbackSupportMixin
from sklearn.callback._callback_support import callback_management_context

__all__ = ["CallbackSupportMixin", "observing"]


class _EpochHooks:
    """An `Observer` that makes each epoch a task of the fit."""

    keeps_best_if_interrupted = False

    def __init__(self, estimator: Any, context: Any, arguments: dict[str, Any]) -> None:
        self._estimator, self._context, self._arguments = estimator, context, arguments
        self._epoch: Any = None

    def before_epoch(self) -> None:
        self._epoch = self._context.subcontext(task_name="epoch")
        self._epoch.call_on_fit_task_begin(estimator=self._estimator, **self._arguments)

    def after_epoch(self, current: Callable[[], object]) -> bool:
        def attributes() -> dict[str, Any]:
            return dict(vars(copy.copy(self._estimator)._adopt(current())))

        stop = self._epoch.call_on_fit_task_end(
            estimator=self._estimator, reconstruction_attributes=attributes, **self._arguments
        )
        return bool(stop)


def observing(
    estimator: Any, X: Any, y: Any, weight: Any
) -> AbstractContextManager[_EpochHooks | None]:
    """Run a fit's callbacks. The block must leave the estimator fitted."""
    has_callbacks = hasattr(estimator, "_skl_callbacks")
    return _calling_back(estimator, X, y, weight) if has_callbacks else nullcontext()


@contextmanager
def _calling_back(estimator: Any, X: Any, y: Any, weight: Any) -> Iterator[_EpochHooks]:
    metadata = None if weight is None else {"sample_weight": weight}
    arguments = {"X": X, "y": y, "metadata": metadata}
    with callback_management_context(estimator):
        context = estimator._init_callback_context(max_subtasks=None)
        context.call_on_fit_task_begin(estimator=estimator, **arguments)
        yield _EpochHooks(estimator, context, arguments)
        context.call_on_fit_task_end(estimator=estimator, reconstruction_attributes={}, **arguments)
