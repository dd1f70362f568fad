"""The errors and warnings that downslope raises, and the wording they share."""

import difflib
import sys
from collections.abc import Iterable

from downslope.support.escaping import printable


class _EscapedMessage(Exception):
    """Messages contain cells, column names and paths, and Python prints them to the terminal."""

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(_EscapedMessage, ValueError):
    """The data, a file or a setting cannot be used. The message says why and what to change."""


class FitError(_EscapedMessage, RuntimeError):
    """The input was usable, but the fit failed."""


class DivergenceError(FitError):
    """A given learning rate made the loss grow without bound.

    Attributes:
        learning_rate: A rate that works.
        losses: The loss at the start and after each epoch, until the run was given up.
    """

    def __init__(self, message: str, learning_rate: float = 0.0, losses: object = None) -> None:
        super().__init__(message)
        self.learning_rate, self.losses = learning_rate, losses


class FitWarning(_EscapedMessage, UserWarning):
    """A fit ended away from its optimum, or has none."""


class ReadWarning(_EscapedMessage, UserWarning):
    """Something about a file was assumed or changed in reading it."""


def get_memory_error_types() -> tuple[type[Exception], ...]:
    """PyTorch reports a full device with a `RuntimeError` of its own, not a `MemoryError`."""
    torch = sys.modules.get("torch")
    return (MemoryError,) if torch is None else (MemoryError, torch.OutOfMemoryError)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names for a message."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def unknown_column(name: str, columns: Iterable[str]) -> InputError:
    """The error for a column that is not there, with the nearest name if one is close."""
    by_folded_name = {column.casefold(): column for column in columns}
    near = difflib.get_close_matches(name.casefold(), by_folded_name, n=1)
    if near:
        return InputError(f"There is no column {name!r}. Did you mean {by_folded_name[near[0]]!r}?")
    known = listed(by_folded_name.values(), most=20)
    return InputError(f"There is no column {name!r}. The columns are {known}.")
