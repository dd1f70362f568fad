"""Which files a name or a pattern stands for, and whether they are too large to read whole."""

import glob
import os
import re
from pathlib import Path

from downslope.support.errors import InputError
from downslope.tables.files.columnar import decoded_size
from downslope.tables.files.contents import GZIP_SIGNATURE, beginning, blaming, format_of

LARGE_BYTES = 128 << 20
"""Of text, or of decoded values."""

_USUAL_COMPRESSION = 4


def matching_paths(name: str | os.PathLike[str]) -> list[str]:
    """A pattern's files, with `part-2` before `part-10`. A name that exists is no pattern."""
    name = os.fspath(name)
    if os.path.lexists(name) or not re.search(r"[*?]|\[.+\]", name):
        return [name]
    matches = glob.glob(name, recursive=True)  # noqa: PTH207 (pathlib takes no absolute pattern)
    if not (files := [match for match in matches if not Path(match).is_dir()]):
        raise InputError(f"{name}: No such file, and none matches it as a pattern.")
    return sorted(sorted(files), key=_in_natural_order)


def is_large(name: str | os.PathLike[str]) -> bool:
    """Whether to read in parts. Several files always are; a pipe or a workbook never is."""
    first, *others = matching_paths(name)
    if others or first == "-" or not Path(first).is_file():
        return bool(others)
    with blaming(first):
        return _decoded_size(Path(first)) > LARGE_BYTES


def _in_natural_order(path: str) -> list[str | int]:
    pieces = re.split("([0-9]+)", path)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def _decoded_size(file: Path) -> int:
    size, format = file.stat().st_size, format_of(file)
    if beginning(file, 2) == GZIP_SIGNATURE:
        with file.open("rb") as stream:
            stream.seek(max(0, size - 4))
            # The size that gzip records is that of its last member, modulo 4 GiB.
            return max(int.from_bytes(stream.read(), "little"), _USUAL_COMPRESSION * size)
    if format in ("parquet", "arrow"):
        return decoded_size(file, format)
    return size if format == "text" else 0
