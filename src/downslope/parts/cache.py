"""A temporary file of values whose arrays are read back in place."""

import mmap
import os
import pickle
import tempfile
import threading
import weakref
from itertools import pairwise
from typing import Any, NamedTuple

_ALIGNMENT = 64


class Slot(NamedTuple):
    """Where a value is: its pickle, then each of its arrays."""

    cache: "Cache"
    start: int
    spans: list[tuple[int, int]]

    def load(self) -> Any:
        """The pages count as our memory only for as long as the arrays live."""
        length, file = self.spans[-1][1], self.cache.file.fileno()
        pages = memoryview(mmap.mmap(file, length, access=mmap.ACCESS_READ, offset=self.start))
        outline, *arrays = (pages[start:stop] for start, stop in self.spans)
        return pickle.loads(outline, buffers=arrays)


class Cache:
    """The file has no name. So no other program can open it, and no ending can leave it behind."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0, prefix="downslope-")  # noqa: SIM115
        self._end, self._lock = 0, threading.Lock()
        weakref.finalize(self, self.file.close)

    def store(self, value: Any) -> Slot:
        arrays: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
        pieces, starts = [memoryview(outline), *(array.raw() for array in arrays)], [0]
        for piece in pieces:
            starts.append(_rounded_up(starts[-1] + piece.nbytes, _ALIGNMENT))
        with self._lock:
            start = self._end
            self._end += _rounded_up(starts[-1], mmap.ALLOCATIONGRANULARITY)
            for piece, (begin, end) in zip(pieces, pairwise(starts), strict=True):
                self._write(piece, start + begin, end - begin)
        return Slot(
            self, start, [(at, at + p.nbytes) for at, p in zip(starts, pieces, strict=False)]
        )

    def _write(self, piece: memoryview, at: int, room: int) -> None:
        try:
            self.file.seek(at)
            for rest in piece, memoryview(bytes(room - piece.nbytes)):
                while rest:
                    rest = rest[self.file.write(rest) :]
        except OSError as problem:
            raise full_disk(problem) from None


def full_disk(problem: OSError) -> OSError:
    """A failure to write a temporary file, with what to do about it."""
    advice = f"{os.strerror(problem.errno or 0)} for the cache; TMPDIR names its folder"
    return OSError(problem.errno, advice, tempfile.gettempdir())


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
