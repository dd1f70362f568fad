"""The bytes behind a path, and which kind of file they are."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

from downslope.support.errors import InputError
from downslope.support.forks import check_polars_can_run
from downslope.support.input_files import record_input


class Span(NamedTuple):
    """Some of a file's bytes."""

    path: Path
    start: int
    stop: int
    owner: object = None
    """What keeps a temporary file in being."""

    @classmethod
    def of(cls, contents: "Path | Span") -> "Span":
        return cls(contents, 0, contents.stat().st_size) if isinstance(contents, Path) else contents


# An ordinary file stays a path, so that Polars can map it and nothing is copied.
Contents = Path | Span | bytes
Store = Callable[[Iterable[bytes]], Contents]
"""Puts converted contents somewhere: in memory, or in a temporary file."""
Format = Literal["text", "workbook", "parquet", "arrow", "arrow stream"]

DATA_KIND = "data"
IN_MEMORY: Store = b"".join
CHANGED = "The file changed while it was being read."
_BLOCK = 1 << 22
GZIP_SIGNATURE = b"\x1f\x8b"
_SIGNATURES: dict[bytes, Format] = {
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"PAR1\x15": "parquet",
    b"ARROW1\x00": "arrow",
    b"\xff\xff\xff\xff": "arrow stream",
}


def load(path: str, store: Store = IN_MEMORY) -> Contents:
    """The uncompressed contents of a file, a pipe or, for "-", standard input."""
    file = Path(path)
    if file.is_dir():
        raise InputError("This is a folder, not a file.")
    contents: Contents
    if path == "-":
        contents = sys.stdin.buffer.read()
    else:
        record_input(file, DATA_KIND)
        contents = file.absolute() if file.is_file() else file.read_bytes()
    return store(_unzipped(contents)) if beginning(contents, 2) == GZIP_SIGNATURE else contents


def _unzipped(contents: Contents) -> Iterator[bytes]:
    try:
        with opened(contents) as packed, gzip.open(packed) as stream:
            while block := stream.read(_BLOCK):
                yield block
    except (OSError, EOFError, zlib.error) as problem:
        raise InputError("The gzip file is damaged or cut short.") from problem


def format_of(contents: Contents) -> Format:
    """Tell the format from the first bytes, since names often mislead."""
    start = beginning(contents, 8)
    return next((name for mark, name in _SIGNATURES.items() if start.startswith(mark)), "text")


class _SpanReader(io.RawIOBase):
    def __init__(self, span: Span) -> None:
        self._file, self._left = span.path.open("rb", buffering=0), span.stop - span.start
        self._file.seek(span.start)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[: self._left])
        self._left -= count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


def opened(contents: Contents) -> BinaryIO:
    if isinstance(contents, Span):
        return io.BufferedReader(_SpanReader(contents))
    return contents.open("rb") if isinstance(contents, Path) else io.BytesIO(contents)


def beginning(contents: Contents, size: int) -> bytes:
    with opened(contents) as stream:
        return stream.read(size)


def whole(contents: Contents) -> bytes:
    if not isinstance(contents, Span):
        return beginning(contents, -1)
    size = contents.stop - contents.start
    if len(data := beginning(contents, size)) < size:
        raise InputError(CHANGED)
    return data


def for_polars(contents: Contents) -> Path | bytes:
    return whole(contents) if isinstance(contents, Span) else contents


def blocks_of_lines(contents: Contents) -> Iterator[bytes]:
    with opened(contents) as stream:
        while block := stream.read(_BLOCK):
            yield block + stream.readline()


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading into an InputError that starts with the file's name."""
    check_polars_can_run()
    name = "Standard input" if path == "-" else path
    try:
        yield
    except InputError as problem:
        problem.args = (f"{name}: {problem}",)
        raise
    except OSError as problem:
        raise InputError(f"{name}: {problem.strerror or problem}.") from problem
