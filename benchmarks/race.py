"""What a workload and an entrant are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

OURS = "downslope"
TOLERANCES = (1e-1, 3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6, 1e-7, 1e-8)


@dataclass(frozen=True)
class Entrant:
    """`prepare(data, setting)` does the untimed set-up and returns the call to time.

    `read` turns what that call returns into the answer that the workload scores. The settings
    run from loosest to tightest, and the first that is accurate enough is the one timed.
    """

    name: str
    prepare: Callable[[Any, Any], Callable[[], Any]]
    settings: Sequence[Any] = (None,)
    environment: str | None = "linear"
    read: Callable[[Any], Any] = lambda model: (model.coef_, model.intercept_)


@dataclass(frozen=True)
class Workload:
    """`objective(data, answer)` is what entrants minimise: a number, or one for each alpha."""

    key: str
    title: str
    target: float
    make: Callable[[int], Any]
    objective: Callable[[Any, Any], Any]
    accuracy: float
    entrants: Sequence[Entrant] = field(default_factory=tuple)
    reference: Entrant | None = None
    """Gives the best objective. By default it is downslope's own."""


def ours(estimator: str, **parameters: Any) -> Entrant:
    """downslope's public `fit`, at its default tolerance, on `data.X` and `data.y`."""

    def prepare(data: Any, _: Any) -> Callable[[], Any]:
        import downslope

        return lambda: getattr(downslope, estimator)(**parameters).fit(data.X, data.y)

    return Entrant(OURS, prepare, environment=None)


def peer(name: str, path: str, tuned: bool = False, **parameters: Any) -> Entrant:
    """A scikit-learn-style estimator. If `tuned`, its `tol` is the loosest that is accurate."""

    def prepare(data: Any, tol: Any) -> Callable[[], Any]:
        from pydoc import locate

        estimator: Any = locate(path)
        given = parameters | ({"tol": tol} if tuned else {})
        return lambda: estimator(**given).fit(data.X, data.y)

    return Entrant(name, prepare, TOLERANCES if tuned else (None,))
