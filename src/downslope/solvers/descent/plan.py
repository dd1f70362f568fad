"""What the user asked of a descent, and what it became once every choice was made."""

from __future__ import annotations

from dataclasses import dataclass

from downslope.formulas.optimizers import Optimizer
from downslope.formulas.schedules import Schedule


@dataclass(frozen=True)
class Wishes:
    """`None` leaves a choice to us."""

    optimizer: Optimizer | None = None
    rate: float | None = None
    schedule: Schedule | None = None
    batch_size: int | None = None
    epochs: int | None = None
    tolerance: float | None = None
    owns_optimizer: bool = False
    """Whether the user chose the optimizer's parameters, and not just its name."""


@dataclass(frozen=True)
class Plan:
    wishes: Wishes
    optimizer: Optimizer
    rate: float
    schedule: Schedule | None
    """`None` lowers the rate whenever the loss stops falling."""
    batch_size: int
    epochs: int
    headroom: float = 1.0
    """How far above `rate` a run with no schedule may go while the loss keeps falling."""

    @property
    def is_adaptive(self) -> bool:
        return self.optimizer.decays()[1] > 0

    @property
    def may_stop_early(self) -> bool:
        return self.wishes.tolerance != 0

    def describe(self, n_rows: int) -> str:
        sizes = {1: "single rows", n_rows: "the full batch"}
        batches = sizes.get(self.batch_size, f"batches of {self.batch_size:,}")
        return f"{type(self.optimizer).__name__} on {batches}"
