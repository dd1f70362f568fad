"""Files of JSON and plain arrays in a zip archive. `docs/model-file.md` describes the format.

Reading builds only the record types that it is given, so it runs no code from the file.
"""

import io
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from downslope import __version__
from downslope.support.arrays import Array
from downslope.support.atomic import replacing
from downslope.support.errors import InputError
from downslope.support.input_files import record_input

Content = TypeVar("Content")

_HEADER_BYTES = 30  # A zip member's name follows this many.
_WRAPPING_BYTES = 512  # More than the headers of a member and of its array.


class _Members:
    """Reads no more in all than the file holds, however often its description names a member."""

    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive, self._bytes_left = archive, size

    def read(self, name: str) -> bytes:
        """Reading a member whole checks its CRC."""
        member = self._archive.getinfo(name)
        self._bytes_left -= member.compress_size
        if member.compress_type != zipfile.ZIP_STORED or self._bytes_left < 0:
            raise ValueError("a part is compressed or repeated")
        return self._archive.read(member)


class Archive:
    """One kind of file. Its first member, `description`, holds the content under the key `kind`."""

    def __init__(
        self,
        kind: str,
        description: str,
        version: int,
        records: Iterable[type],
        most_bytes: float = math.inf,
    ) -> None:
        self._kind, self._description, self._version = kind, description, version
        self._most_bytes = most_bytes
        self._records = {record.__name__: record for record in records}

    def write(self, content: Any, path: str | os.PathLike[str]) -> None:
        arrays: list[Array] = []
        description = {
            "format": self._version,
            "writer": __version__,
            self._kind: self._written(content, arrays),
        }
        text = json.dumps(description)
        self._check_size(path, len(text) + sum(_WRAPPING_BYTES + one.nbytes for one in arrays))
        with replacing(path, self._kind) as stream, zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(zipfile.ZipInfo(self._description), text)
            for number, array in enumerate(arrays):
                with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as part:
                    np.save(part, array, allow_pickle=False)

    def read(self, path: str | os.PathLike[str], checked: Callable[[Any], Content]) -> Content:
        """Whatever `checked` raises about the content is reported as damage."""
        with Path(path).open("rb") as stream:
            name = self._description.encode()
            if name not in stream.read(_HEADER_BYTES + len(name)):
                raise InputError(f"{path} is not a downslope {self._kind} file.")
            record_input(path, self._kind)
            self._check_size(path, size := os.fstat(stream.fileno()).st_size)
            try:
                members = _Members(zipfile.ZipFile(stream), size)
                description = json.loads(members.read(self._description))
                if description["format"] <= self._version:
                    return checked(self._read(description[self._kind], members))
            except Exception as problem:  # Any part of a damaged file can be anything.
                raise InputError(f"{path} is damaged or cut short ({problem}).") from None
        raise InputError(
            f"{path} was saved by a newer downslope, in format {description['format']}; this one "
            f"({__version__}) reads up to format {self._version}. Upgrade downslope to open it."
        )

    def _check_size(self, path: str | os.PathLike[str], size: int) -> None:
        if size > self._most_bytes:
            raise InputError(
                f"{path} takes {size:,} bytes; the limit for a {self._kind} file is "
                f"{self._most_bytes:,}."
            )

    def _written(self, value: Any, arrays: list[Array]) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, str | int | float):
            return value
        if is_dataclass(value):
            names = [field.name for field in fields(value) if field.metadata.get("is_saved", True)]
            parts = {name: self._written(getattr(value, name), arrays) for name in names}
            return {"record": type(value).__name__, "fields": parts}
        if type(value) in self._records.values():  # An optimizer or an activation.
            return {
                "record": type(value).__name__,
                "fields": dict(zip(value._fields, value, strict=True)),
            }
        if hasattr(value, "_fields"):
            raise InputError(
                f"A model file holds no code, so it cannot hold {value!r}. Use pickle."
            )
        if isinstance(value, Mapping):
            return {"pairs": self._written(list(value.items()), arrays)}
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return {"objects": self._written(value.tolist(), arrays)}
            arrays.append(value)
            return {"array": len(arrays) - 1}
        if isinstance(value, tuple):
            return {"tuple": self._written(list(value), arrays)}
        if np.iterable(value) and not isinstance(value, bytes):
            return [self._written(item, arrays) for item in value]
        raise InputError(
            f"A model file cannot hold {value!r}. Give class labels as text or numbers."
        )

    def _read(self, value: Any, members: _Members) -> Any:
        match value:
            case list():
                return [self._read(item, members) for item in value]
            case {"record": name, "fields": parts}:
                return self._records[name](
                    **{key: self._read(part, members) for key, part in parts.items()}
                )
            case {"pairs": pairs}:
                return dict(self._read(pairs, members))
            case {"tuple": items}:
                return tuple(self._read(items, members))
            case {"objects": items}:
                return np.array(self._read(items, members), dtype=object)
            case {"array": number}:
                return np.load(io.BytesIO(members.read(f"{number}.npy")), allow_pickle=False)
        return value
