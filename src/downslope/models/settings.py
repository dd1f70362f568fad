"""Everything that a user can ask of a fit, checked once for the library and the command line."""

from __future__ import annotations

import difflib
import math
import os
import sys
from collections.abc import Collection, Mapping, Set, Sized
from dataclasses import dataclass
from itertools import islice
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias

import numpy as np

from downslope.devices.finding import device_named
from downslope.formulas.activations import ACTIVATIONS
from downslope.formulas.losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES, is_kinked
from downslope.formulas.optimizers import OPTIMIZERS
from downslope.formulas.schedules import SCHEDULES
from downslope.solvers.descent.plan import Wishes
from downslope.solvers.own_losses import is_own
from downslope.support.errors import InputError
from downslope.tables.polynomial import HIGHEST_DEGREE
from downslope.tables.scaling import SCALES

Task: TypeAlias = Literal["regression", "classification"]
Family: TypeAlias = Literal["linear", "mlp"]
MAX_ALPHA_COUNT = 100_000
NOT_FOR: dict[str, dict[str, Any]] = {
    "linear": dict.fromkeys(
        ["hidden_layer_sizes", "activation", "dropout", "validation_fraction"], "auto"
    ),
    "mlp": {"solver": "auto", "penalty_factor": None},
}
_OF_A_LOSS = ("_fields", "value", "slope", "curvature")
MOST_LAYERS = 60
DESCENT_SETTINGS = ("optimizer", "learning_rate", "schedule", "batch_size", "max_epochs")


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    if (value is None or isinstance(value, str)) and value in choices:
        return
    near = difflib.get_close_matches(str(value).lower(), [c for c in choices if c], n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.{hint}")


def is_number(value: object) -> bool:
    if type(value) not in (float, int) and (not isinstance(value, Real) or isinstance(value, bool)):
        return False
    return math.isfinite(value)  # type: ignore[arg-type]


def is_whole(value: object) -> bool:
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def is_word(value: object, *words: str) -> bool:
    """A comparison that is safe for arrays too."""
    return isinstance(value, str) and value in words


def require(holds: bool, name: str, value: object, wanted: str) -> None:
    if not holds:
        raise InputError(f"{name} must be {wanted}, not {value!r}.")


def check_boolean(name: str, value: object, *, allow_none: bool = False) -> None:
    """Reject values such as "HC3", "False" and 0, whose truth value is not what was meant."""
    is_valid = isinstance(value, bool | np.bool_) or (allow_none and value is None)
    require(is_valid, name, value, "True, False or None" if allow_none else "True or False")


def with_floats(formula: Any) -> Any:
    """Kernels are compiled for formulas whose parameters are floats."""
    return type(formula)(*map(float, formula))


def missing_code(loss: str) -> InputError:
    return InputError(
        f"Only the name of the loss {loss} is known here, as a model file holds no code. "
        "Give the object as `loss`."
    )


def count_values(values: Any) -> int:
    """Count the values of an array or a sequence without reading them. A scalar counts as one."""
    if isinstance(values, range):  # Its length may exceed what `len` can return.
        return (values[-1] - values[0]) // values.step + 1 if values else 0
    if all(map(is_whole, shape := getattr(values, "shape", [math.nan]))):
        return math.prod(map(int, shape))
    return len(values) if isinstance(values, Sized) else 1


def are_strengths(values: Any) -> bool:
    """Whether `values` is a sequence of finite numbers, none negative."""
    if not isinstance(values, Collection) or isinstance(values, str | bytes | Mapping | Set):
        return False
    return getattr(values, "ndim", 1) == 1 and all(is_number(v) and v >= 0 for v in values)


@dataclass
class Settings:
    """The estimators' parameters. Their docstrings describe them."""

    task: Task
    loss: str
    family: Family = "linear"
    alpha: Any = "auto"
    l1_ratio: float = 0.0
    cv: Any = "auto"
    penalty_factor: Any = None
    scale: str | None = "zscore"
    degree: Any = 1
    derive: Any = None
    log_target: bool = False
    fit_intercept: bool = True
    quantile: float = 0.5
    delta: float | None = None
    class_weight: Any = None
    solver: str = "auto"
    optimizer: Any = "auto"
    learning_rate: Any = "auto"
    schedule: str = "auto"
    batch_size: Any = "auto"
    max_epochs: Any = "auto"
    tol: Any = "auto"
    hidden_layer_sizes: Any = "auto"
    activation: Any = "auto"
    dropout: Any = "auto"
    validation_fraction: Any = "auto"
    inference: Any = "auto"
    random_state: Any = 0
    device: Any = None
    checkpoint: Any = None
    own_loss: Any = None
    """A loss that was given as an object, which `loss` then names. From a model file, `True`."""

    def __post_init__(self) -> None:
        self._check_loss()
        check_choice("scale", self.scale, (*SCALES, None))
        self._check_penalty()
        self._check_loss_parameters()
        self._check_descent()
        if self.derive is not None or self.log_target is not False:
            self._check_transforms()
        if self.checkpoint is not None:
            self._check_checkpoint()
        check_choice("model", self.family, ("linear", "mlp"))
        if self.family == "mlp":
            self._check_network()
        for name, usual in NOT_FOR[self.family].items():
            if getattr(self, name) is not usual and not is_word(getattr(self, name), "auto"):
                raise InputError(f"{name} has no effect with model={self.family!r}.")
        degree, seed = self.degree, self.random_state
        usable = is_word(degree, "cv") or (is_whole(degree) and 1 <= degree <= HIGHEST_DEGREE)
        require(usable, "degree", degree, f"a whole number from 1 to {HIGHEST_DEGREE}, or 'cv'")
        check_boolean("fit_intercept", self.fit_intercept)
        usable = is_word(self.inference, "auto") or isinstance(self.inference, bool | np.bool_)
        require(usable, "inference", self.inference, "'auto', True or False")
        usable = seed is None or (is_whole(seed) and seed >= 0) or hasattr(seed, "bytes")
        require(usable, "random_state", seed, "a whole number from 0 up, a generator or None")
        if self.device is not None:
            device_named(self.device)  # Refuses one that is absent, before any work.

    def _check_loss(self) -> None:
        loss: Any = self.loss
        if not isinstance(loss, str | None):
            usable = isinstance(loss, tuple) and all(hasattr(loss, name) for name in _OF_A_LOSS)
            wanted = "a name, or an instance of a NamedTuple with value, slope and curvature"
            require(usable and is_own(loss), "loss", loss, wanted)
            require(all(map(is_number, loss)), "loss", loss, "given finite numbers")
            self.loss, self.own_loss = repr(loss), loss
        elif self.own_loss is None:
            if str(loss).endswith(")"):
                raise missing_code(str(loss))
            is_regression = self.task == "regression"
            check_choice(
                "loss", loss, REGRESSION_LOSSES if is_regression else CLASSIFICATION_LOSSES
            )

    def _check_transforms(self) -> None:
        derive = {} if self.derive is None else self.derive
        usable = isinstance(derive, Mapping) and all(
            isinstance(text, str) and text.strip() for pair in derive.items() for text in pair
        )
        require(usable, "derive", derive, "formulas by name, like {'area': 'frontage * depth'}")
        check_boolean("log_target", self.log_target)
        if self.log_target and self.task != "regression":
            raise InputError("log_target is for regression, and this is a classification.")
        if self.log_target and self.loss == "poisson":
            raise InputError("Poisson loss models the logarithm already: leave log_target out.")

    def _check_penalty(self) -> None:
        alpha, ratio, cv, factors = self.alpha, self.l1_ratio, self.cv, self.penalty_factor
        usable = is_word(alpha, "auto", "cv") or (is_number(alpha) and alpha >= 0)
        if not usable and (alpha_count := count_values(alpha)) > MAX_ALPHA_COUNT:
            raise InputError(f"alpha has {alpha_count:,} values; the limit is {MAX_ALPHA_COUNT:,}.")
        usable = usable or (are_strengths(alpha) and len(alpha) > 0)
        require(usable, "alpha", alpha, "'auto', 'cv', a number from 0 up, or a list of them")
        require(is_number(ratio) and 0 <= ratio <= 1, "l1_ratio", ratio, "between 0 and 1")
        usable = is_word(cv, "auto") or (is_whole(cv) and cv >= 2)
        usable = usable or (not isinstance(cv, str) and (hasattr(cv, "split") or np.iterable(cv)))
        require(usable, "cv", cv, "'auto', 2 or more folds, a splitter or a list of splits")
        if factors is not None:
            values = list(factors.values()) if isinstance(factors, Mapping) else factors
            wanted = "a number from 0 up for each column, in order or by name"
            require(are_strengths(values), "penalty_factor", factors, wanted)

    def _check_loss_parameters(self) -> None:
        quantile, delta, weights = self.quantile, self.delta, self.class_weight
        usable = is_number(quantile) and 0 < quantile < 1
        require(usable, "quantile", quantile, "between 0 and 1, both excluded")
        require(delta is None or (is_number(delta) and delta > 0), "delta", delta, "above 0")
        for name, is_given, loss in (
            ("quantile", quantile != 0.5, "quantile"),
            ("delta", delta, "huber"),
        ):
            if is_given and self.loss != loss:
                raise InputError(
                    f"{name} has no effect with loss={self.loss!r}: use loss={loss!r}."
                )
        usable = weights is None or is_word(weights, "balanced")
        usable = usable or (isinstance(weights, Mapping) and are_strengths(list(weights.values())))
        require(usable, "class_weight", weights, "'balanced', or a weight from 0 up by class")

    def _check_descent(self) -> None:
        check_choice("solver", self.solver, ("auto", "exact", "descent"))
        tol = self.tol
        require(
            is_word(tol, "auto") or (is_number(tol) and tol >= 0), "tol", tol, "'auto' or from 0 up"
        )
        if not (given := self._descent_settings()):
            return
        if self.solver == "exact":
            raise InputError(
                f"{' and '.join(given)} would have no effect with solver='exact'. "
                "Use solver='descent', or leave the solver out."
            )
        if hasattr(self.optimizer, "_fields") and hasattr(self.optimizer, "step"):
            usable = all(is_number(value) and value >= 0 for value in self.optimizer)
            usable = usable and all(decay < 1 for decay in self.optimizer.decays())
            require(
                usable, "optimizer", self.optimizer, "given numbers from 0 up, and decays below 1"
            )
        else:
            check_choice("optimizer", self.optimizer, ("auto", *OPTIMIZERS))
        check_choice("schedule", self.schedule, ("auto", *SCHEDULES))
        rate, size, epochs = self.learning_rate, self.batch_size, self.max_epochs
        usable = is_word(rate, "auto") or (is_number(rate) and rate > 0)
        require(usable, "learning_rate", rate, "'auto' or a number above 0")
        usable = is_word(size, "auto", "full") or (is_whole(size) and size > 0)
        require(usable, "batch_size", size, "'auto', 'full' or a whole number above 0")
        usable = is_word(epochs, "auto") or (is_whole(epochs) and epochs > 0)
        require(usable, "max_epochs", epochs, "'auto' or a whole number above 0")

    def _check_checkpoint(self) -> None:
        path, seed = self.checkpoint, self.random_state
        require(isinstance(path, str | os.PathLike), "checkpoint", path, "a file's path or None")
        require(is_whole(seed), "random_state", seed, "a whole number for a checkpoint to resume")
        if self.family == "linear" and not self.descends:
            raise InputError(
                "checkpoint would have no effect with an exact solver, which has no epochs. "
                "Use solver='descent', or leave the checkpoint out."
            )

    def _check_network(self) -> None:
        sizes, alpha = self.hidden_layer_sizes, self.alpha
        is_single = isinstance(sizes, str) or not np.iterable(sizes)
        layers: list[Any] = [sizes] if is_single else list(islice(sizes, MOST_LAYERS + 1))
        usable = is_word(sizes, "auto") or all(is_whole(size) and size > 0 for size in layers)
        usable = usable and 0 < len(layers) <= MOST_LAYERS
        require(usable, "hidden_layer_sizes", sizes, f"'auto', or 1 to {MOST_LAYERS} sizes above 0")
        if hasattr(self.activation, "_fields") and hasattr(self.activation, "apply"):
            usable = all(is_number(value) and value > 0 for value in self.activation)
            require(usable, "activation", self.activation, "given numbers above 0")
        else:
            check_choice("activation", self.activation, ("auto", *ACTIVATIONS))
        for name in "dropout", "validation_fraction":
            share = getattr(self, name)
            usable = is_word(share, "auto") or (is_number(share) and 0 <= share < 1)
            require(usable, name, share, "'auto', or from 0 to below 1")
        require(
            is_word(alpha, "auto") or is_number(alpha), "alpha", alpha, "a number for a network"
        )
        require(is_whole(self.degree), "degree", self.degree, "a number for a network")

    @property
    def loss_gives_errors(self) -> bool:
        """A loss of the user's own gets the sandwich, which needs its curvature and one score."""
        if self.task == "classification":
            return self.loss == "log"
        return not is_kinked(self.own_loss)

    def wants_inference(self, has_table: bool) -> bool:
        return has_table if is_word(self.inference, "auto") else bool(self.inference)

    def _descent_settings(self) -> list[str]:
        values = vars(self)
        return [n for n in DESCENT_SETTINGS if type(values[n]) is not str or values[n] != "auto"]

    def check_for_batches(self) -> None:
        """Refuse what `partial_fit` cannot honour, since it never sees all the rows."""
        needs_all_rows = {
            "solver": self.solver == "exact" and self.loss != "squared",
            "alpha": not (is_number(self.alpha) or is_word(self.alpha, "auto")),
            "degree": is_word(self.degree, "cv"),
            "log_target": self.log_target,
            "checkpoint": self.checkpoint is not None,
            "class_weight": is_word(self.class_weight, "balanced"),
            "schedule": self.schedule not in ("auto", "constant"),
        }
        for name in (name for name, needs in needs_all_rows.items() if needs):
            raise InputError(
                f"{name}={getattr(self, name)!r} needs all the rows: use fit, not partial_fit."
            )

    @property
    def descends(self) -> bool:
        return self.solver == "descent" or bool(self._descent_settings())

    def wishes(self) -> Wishes:
        optimizer = self.optimizer
        if isinstance(optimizer, str):
            optimizer = None if optimizer == "auto" else OPTIMIZERS[optimizer]()
        else:
            optimizer = with_floats(optimizer)
        size = sys.maxsize if is_word(self.batch_size, "full") else self.batch_size
        return Wishes(
            optimizer,
            None if is_word(self.learning_rate, "auto") else float(self.learning_rate),
            SCHEDULES.get(self.schedule),
            None if is_word(size, "auto") else int(size),
            None if is_word(self.max_epochs, "auto") else int(self.max_epochs),
            None if is_word(self.tol, "auto") else float(self.tol),
            owns_optimizer=not isinstance(self.optimizer, str),
        )

    def generator(self) -> np.random.Generator:
        seed = self.random_state
        return np.random.default_rng(list(seed.bytes(16)) if hasattr(seed, "bytes") else seed)
