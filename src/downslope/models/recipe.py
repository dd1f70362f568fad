"""Every choice that is left to us in training a network. `docs/training.md` gives the evidence."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from downslope.formulas.activations import ACTIVATIONS, Activation, ReLU, Swish
from downslope.formulas.optimizers import Adam, AdamW, Optimizer
from downslope.formulas.schedules import constant, one_cycle
from downslope.models.settings import Settings, is_number, is_word, with_floats
from downslope.solvers.descent.plan import Plan
from downslope.support.arrays import Array

_FEWEST_ROWS_TO_SPARE = 40
_MOST_HELD_OUT_ROWS = 20_000
_MOST_RAMPS, _RAMPS_IN_ALL, _ROWS_PER_RAMP = 12, 512, 40
_SMALL_TABLE_ROWS, _LARGE_TABLE_ROWS = 2000, 100_000
_FEWEST_EPOCHS, _FEWEST_STEPS = 5, 400
_BIAS_RATE = 0.1
_PLAIN_ACTIVATION, _PLAIN_OPTIMIZER = ReLU(), Adam(beta2=0.95)


@dataclass(frozen=True)
class Recipe:
    """The defaults here are a plain network's."""

    hidden: list[int]
    activation: Activation = _PLAIN_ACTIVATION
    optimizer: Optimizer = _PLAIN_OPTIMIZER
    rate: float = 0.07
    """The peak, for an adaptive optimizer, before each layer's share of it."""
    epochs: float = 60
    """For 10,000 rows."""
    n_ramps: int | None = None
    n_members: int = 1
    held_out_share: float = 0.0
    dropout: float = 0.0
    alpha: float = 0.0
    averaging: float = 0.0
    calibrates: bool = False

    @classmethod
    def _for_tables(cls, n_rows: int, n_numbers: int) -> Recipe:
        return cls(
            hidden=[128, 128],
            activation=Swish(),
            optimizer=AdamW(beta2=0.95, weight_decay=0.04),
            rate=0.13,
            epochs=32,
            n_ramps=min(_MOST_RAMPS, _RAMPS_IN_ALL // max(n_numbers, 1), n_rows // _ROWS_PER_RAMP),
            n_members=4 if n_rows <= _SMALL_TABLE_ROWS else 2,
            dropout=0.1,
            averaging=0.7,
            calibrates=True,
        )

    @classmethod
    def suiting(cls, settings: Settings, n_rows: int, n_numbers: int) -> Recipe:
        sizes, activation = settings.hidden_layer_sizes, settings.activation
        if is_word(sizes, "auto"):
            recipe = cls._for_tables(n_rows, n_numbers)
        else:
            recipe = cls(np.atleast_1d(sizes).tolist())
        if isinstance(activation, str):
            activation = recipe.activation if activation == "auto" else ACTIVATIONS[activation]()
        share = settings.validation_fraction
        if is_word(share, "auto"):
            share = min(0.1 if n_rows > 500 else 0.2, _MOST_HELD_OUT_ROWS / n_rows)
        return replace(
            recipe,
            activation=with_floats(activation),
            held_out_share=share * (n_rows >= _FEWEST_ROWS_TO_SPARE),
            dropout=float(settings.dropout) if is_number(settings.dropout) else recipe.dropout,
            alpha=float(settings.alpha) if is_number(settings.alpha) else recipe.alpha,
        )

    def plan(self, settings: Settings, n_rows: int) -> Plan:
        """More rows get larger batches, and more steps in fewer epochs."""
        wishes = settings.wishes()
        optimizer = self.optimizer if wishes.optimizer is None else wishes.optimizer
        largest = 128 if n_rows <= _LARGE_TABLE_ROWS else 256
        batch_size = min(wishes.batch_size or min(max(n_rows // 16, 32), largest), n_rows)
        epochs = wishes.epochs or max(
            round(self.epochs * (10_000 / n_rows) ** 0.2),
            _FEWEST_STEPS // -(-n_rows // batch_size),
            _FEWEST_EPOCHS,
        )
        rate = wishes.rate or (self.rate if optimizer.decays()[1] else 0.0)
        schedule = wishes.schedule or (constant if wishes.rate else one_cycle)
        return Plan(wishes, optimizer, rate, schedule, batch_size, epochs)

    def layer_rates(self, plan: Plan, input_length: float, has_biases: bool) -> Array:
        """An adaptive step moves every weight alike, so layers with many inputs need less."""
        rates = np.ones((len(self.hidden) + 1, 2))
        if plan.wishes.rate is None and plan.is_adaptive:
            rates[:, 0] = [1 / input_length, *np.power(self.hidden, -0.5)]
            rates[:, 1] = _BIAS_RATE
        rates[:, 1] *= has_biases
        return rates
