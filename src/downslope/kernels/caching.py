"""Numba's disk cache with a checksum on each file, so that damaged code is never executed."""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path

from numba.core.caching import FunctionCache, IndexDataCacheFile

from downslope.support.atomic import replacing

_DIGEST_SIZE = hashlib.sha256().digest_size


class ChecksummedCache(FunctionCache):  # type: ignore[misc]
    """A file that fails its checksum is a cache miss, and the recompiled kernel replaces it."""

    def __init__(self, function: object) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _ChecksummedFiles(
            self.cache_path, self._impl.filename_base, source_stamp
        )

    def save_overload(self, signature: object, compile_result: object) -> None:
        with suppress(OSError):  # The kernel is usable without a cache entry.
            super().save_overload(signature, compile_result)


class _ChecksummedFiles(IndexDataCacheFile):  # type: ignore[misc]
    def save(self, key: object, data: object) -> None:
        super().save(key, (key, data))

    def load(self, key: object) -> object:
        # A rebuilt index can assign a data file that still holds code for another processor.
        match super().load(key):
            case (saved_key, data) if saved_key == key:
                return data
        return None

    def _load_index(self) -> object:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: object) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> object:
        try:
            contents = Path(self._data_path(name)).read_bytes()
        except OSError:
            return None
        digest, payload = contents[:_DIGEST_SIZE], contents[_DIGEST_SIZE:]
        return pickle.loads(payload) if digest == self._compute_digest(name, payload) else None

    def _save_data(self, name: str, data: object) -> None:
        payload = self._dump(data)
        with replacing(self._data_path(name), "kernel cache") as stream:
            stream.write(self._compute_digest(name, payload) + payload)

    def _compute_digest(self, name: str, payload: bytes) -> bytes:
        """The prefix also rejects a file of another kernel, Numba version or source version."""
        prefix = repr((name, self._version, self._source_stamp)).encode()
        return hashlib.sha256(prefix + payload).digest()
