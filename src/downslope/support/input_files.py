"""The files that this process has read, which an output of another kind must not overwrite.

A call such as `model.save(path)` is not given the inputs, so the readers record them here.
"""

import os
from contextlib import suppress
from pathlib import Path

from downslope.support.errors import InputError

_kind_by_identity: dict[tuple[int, ...], str] = {}


def record_input(path: str | os.PathLike[str], kind: str) -> None:
    if Path(path).is_file():
        _kind_by_identity[_get_identity(path)] = kind


def check_not_input(path: str | os.PathLike[str], kind: str) -> None:
    """Allow only a file of the same `kind`, such as an updated model, to replace an input."""
    with suppress(OSError):
        if (input_kind := _kind_by_identity.get(_get_identity(path), kind)) != kind:
            raise InputError(
                f"Writing {path} would overwrite an input: it was read as a {input_kind} file. "
                "Choose another path."
            )


def _get_identity(path: str | os.PathLike[str]) -> tuple[int, ...]:
    """Equal for all links to a file, and different once its contents change."""
    status = Path(path).stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
