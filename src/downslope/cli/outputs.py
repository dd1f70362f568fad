"""Validating a command's output paths before it does any work."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from downslope.support.errors import InputError

_STDIN_DESCRIPTOR = 0


def check_outputs(
    outputs: Sequence[Path | None], *, data: str | None = None, model: Path | None = None
) -> None:
    """Refuse an output that cannot be written, is an input, or has the path of another output.

    `data` is the command's FILE argument: a path, a glob, or `-` for standard input.
    """
    real_paths: set[Path] = set()
    for output in filter(None, outputs):
        real_path = Path(os.path.realpath(output))
        is_device = output.exists() and not output.is_file()
        if output.is_dir() or not (is_device or real_path.parent.is_dir()):
            raise InputError(
                f"Cannot write {output}: it is a folder, or its folder does not exist."
            )
        if not (is_device or output.is_symlink() or os.access(real_path.parent, os.W_OK)):
            raise InputError(f"Cannot write {output}: {real_path.parent} is read-only.")
        if output.is_file():
            status = output.stat()
            if any(os.path.samestat(status, other) for other in _stat_inputs(data, model)):
                raise InputError(f"Writing {output} would overwrite an input. Choose another name.")
        if real_path in real_paths:
            raise InputError(f"Two outputs are both named {output}. Give each its own name.")
        real_paths.add(real_path)


def _stat_inputs(data: str | None, model: Path | None) -> Iterator[os.stat_result]:
    from downslope.tables.files.paths import matching_paths  # It imports Polars.

    data_paths = [] if data is None else matching_paths(data)
    for path in data_paths if model is None else [*data_paths, str(model.absolute())]:
        with suppress(OSError):  # The reader reports a missing input.
            yield os.fstat(_STDIN_DESCRIPTOR) if path == "-" else Path(path).stat()
