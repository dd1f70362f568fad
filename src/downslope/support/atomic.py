"""Writing a file so that a crash or a full disk leaves the old one whole."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from downslope.support.errors import InputError
from downslope.support.input_files import check_not_input
from downslope.support.temporary_files import register_temporary_file, remove_temporary_file

STDOUT_NAME = "Standard output"
_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")


@contextmanager
def replacing(
    path: str | os.PathLike[str], kind: str, *, allow_terminal: bool = False
) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of `path` only if the block succeeds.

    Args:
        kind: What the file holds, such as "model". An input of another kind is not overwritten.
        allow_terminal: Whether `path` may be a terminal. The caller then escapes what it writes.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, not {type(path).__name__}.")
    check_not_input(path, kind)
    with attribute_os_errors(os.fspath(path)):
        stream = _open_in_place(Path(path))
        with stream or _open_replacement(path) as output:
            if output.isatty() and not allow_terminal:
                raise InputError(f"Cannot write the {kind} file to the terminal {path}.")
            yield output


@contextmanager
def attribute_os_errors(filename: str) -> Iterator[None]:
    """Set `filename` on system errors that have none, as those of `write` and `close` do."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = filename
        raise


def _open_in_place(path: Path) -> BinaryIO | None:
    """Open a device, a pipe or a redirected `/dev/stdout`, none of which may be replaced."""
    if path.exists() and not path.is_file():
        return path.open("wb")
    for descriptor in (1, 2) if path.is_symlink() else ():
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return os.fdopen(os.dup(descriptor), "wb")
    return None


@contextmanager
def _open_replacement(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".downslope-{secrets.token_hex(8)}.tmp")
    if (unnamed := _open_unnamed_file(target.parent)) is None:
        register_temporary_file(temporary_path)
    try:
        with unnamed or temporary_path.open("xb") as stream:
            with suppress(FileNotFoundError):
                mode = stat.S_IMODE(target.stat().st_mode)
                os.chmod(stream.fileno() if unnamed else temporary_path, mode)  # noqa: PTH101
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if unnamed:
                _link_unnamed_file(unnamed, temporary_path)
        temporary_path.replace(target)
    except OSError as error:
        if {str(error.filename), str(error.filename2)} & {str(temporary_path), str(target)}:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        remove_temporary_file(temporary_path)


def _open_unnamed_file(directory: Path) -> BinaryIO | None:
    """Open a file that not even SIGKILL can leave behind, if the file system has `O_TMPFILE`."""
    if hasattr(os, "O_TMPFILE") and _DESCRIPTOR_DIRECTORY.is_dir():
        with suppress(OSError):
            return os.fdopen(os.open(directory, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


def _link_unnamed_file(stream: BinaryIO, path: Path) -> None:
    # Passing src_dir_fd selects linkat, which follows the link. An absolute source ignores it.
    descriptor = stream.fileno()
    os.link(_DESCRIPTOR_DIRECTORY / str(descriptor), path, src_dir_fd=descriptor)
