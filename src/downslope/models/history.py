"""The record of a fit's progress."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from downslope.support.arrays import Array, Index


@dataclass(frozen=True)
class History:
    """One entry for each epoch or iteration. Fields can be read as `history["loss"]` too.

    Attributes:
        loss: The objective, penalty included, in the target's own units.
        validation_loss: The mean loss on held-out rows, if there were any.
        learning_rate: The rate at the start of each epoch of a descent.
        coef, intercept: A small linear model's parameters after each epoch, in the user's units.
        start: Where a linear model's descent stood before its first step, as one entry.
    """

    loss: Array
    validation_loss: Array | None = None
    learning_rate: Array | None = None
    coef: Array | None = None
    intercept: Array | None = None
    start: History | None = None

    def __len__(self) -> int:
        return len(self.loss)

    def __getitem__(self, name: str) -> Array | None:
        if name not in self:
            raise KeyError(name)
        return getattr(self, name)  # type: ignore[no-any-return]

    def __contains__(self, name: object) -> bool:
        return name in self.keys()

    def keys(self) -> list[str]:
        return [field.name for field in fields(self) if field.name != "start"]

    def followed_by(self, later: History) -> History:
        pairs = {name: (self[name], later[name]) for name in self.keys()}
        joined: dict[str, Any] = {
            name: None if a is None or b is None else np.concatenate([a, b])
            for name, (a, b) in pairs.items()
        }
        return History(**joined, start=self.start)

    def from_start(self) -> tuple[Index, History]:
        """Each entry's epoch, and the entries. The start, if it is known, is epoch 0."""
        whole = self if self.start is None else self.start.followed_by(self)
        return np.arange(len(self) + 1 - len(whole), len(self) + 1), whole
