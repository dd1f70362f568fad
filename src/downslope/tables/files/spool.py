"""A temporary file for text that had to be unpacked or converted before it could be cut up."""

import os
import secrets
import tempfile
import weakref
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from downslope.parts.cache import full_disk
from downslope.support.temporary_files import register_temporary_file
from downslope.tables.files.contents import Span


class Spool:
    """Unless other processes must read it, it has no name, so no ending can leave it behind."""

    def __init__(self, is_shared: bool) -> None:
        self._own_files = Path(f"/proc/{os.getpid()}/fd")
        self._is_named = is_shared or not self._own_files.is_dir()

    def store(self, blocks: Iterable[bytes]) -> Span:
        path = self._path
        start = stop = path.stat().st_size
        for block in blocks:
            try:
                with path.open("ab") as stream:
                    stop += stream.write(block)
            except OSError as problem:
                raise full_disk(problem) from None
        return Span(path, start, stop, None if self._is_named else self)

    @cached_property
    def _path(self) -> Path:
        if self._is_named:
            # A worker that takes over from a lost one may read it again at any time.
            path = Path(tempfile.gettempdir(), f"downslope-{secrets.token_hex(8)}")
            register_temporary_file(path)
            path.touch(mode=0o600, exist_ok=False)
            return path
        file = tempfile.TemporaryFile(prefix="downslope-")  # noqa: SIM115
        weakref.finalize(self, file.close)
        return self._own_files / str(file.fileno())
