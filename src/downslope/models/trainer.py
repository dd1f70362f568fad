"""Who runs the epochs of one fit: the engine alone, or the engine with a checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from downslope.models.settings import Settings
from downslope.solvers.descent.engine import Observer, Run, train

if TYPE_CHECKING:
    from downslope.models.design import Design
    from downslope.models.network_design import NetworkDesign


class Trainer:
    """A context around the whole fit, which may descend more than once."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        pass

    def train(
        self,
        design: Design | NetworkDesign,
        runs: Sequence[Run[Any]],
        observer: Observer | None,
        current: Callable[[], object],
    ) -> str | None:
        return train(runs, observer, current)


def trainer_for(settings: Settings) -> Trainer:
    if settings.checkpoint is None:
        return Trainer()
    from downslope.models.checkpoint import CheckpointingTrainer

    return CheckpointingTrainer(settings)
