"""A table in parts, each of which is a Polars frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import polars as pl

from downslope.parts.base import Parts
from downslope.parts.cache import Cache, Slot
from downslope.parts.local import LocalParts
from downslope.support import progress
from downslope.tables.frames import bytes_a_row
from downslope.tables.packing import packed, unpacked

PART_BYTES = 30 << 20
"""Roughly the most that one part takes, as text or in memory."""

_BATCHES_A_PART = 4
_MOST_OPEN_PARTS = 64


@dataclass(frozen=True, eq=False)
class TableParts:
    """Rows in order. Visiting `parts` is cheap: nothing is parsed or computed again."""

    parts: Parts[pl.DataFrame]
    sizes: list[int]
    """The rows in each part. None is empty, unless it is the only one."""
    schema: dict[str, pl.DataType]
    notes: tuple[str, ...] = ()
    """A sentence on each thing that was assumed or changed in reading it."""
    typed_parts: Parts[pl.DataFrame] | None = field(default=None, repr=False)

    @classmethod
    def of_lazy(cls, query: pl.LazyFrame) -> TableParts:
        """Run a query once, and keep its rows. A small result is a single part."""
        schema, cache = dict(query.collect_schema()), Cache()
        batches = query.collect_batches(chunk_size=rows_a_part(schema) // _BATCHES_A_PART + 1)
        slots, sizes = [], []
        with progress.stage("Reading"):
            for frame in _joined(batches, pl.DataFrame(schema=schema)):
                slots.append(cache.store(packed(frame)))
                sizes.append(frame.height)
        parts = LocalParts[Slot](slots).changed(Slot.load).changed(partial(unpacked, schema))
        return cls(parts, sizes, schema)

    @property
    def columns(self) -> list[str]:
        return list(self.schema)

    @property
    def n_rows(self) -> int:
        return sum(self.sizes)

    def as_typed(self) -> Parts[pl.DataFrame]:
        """The same rows and columns, with each cell as it was typed. May read the files again."""
        return self.parts if self.typed_parts is None else self.typed_parts

    def changed(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> TableParts:
        """With other columns for the same rows. `as_typed` stays as it was."""
        schema = dict(change(pl.DataFrame(schema=self.schema)).schema)
        parts = self.parts.changed(change)
        return replace(self, parts=parts, schema=schema, typed_parts=self.as_typed())

    def with_strings(self) -> TableParts:
        """With categories as plain text, which is how a file read whole has them."""
        return self.changed(
            lambda rows: pl.DataFrame(
                [c.cast(pl.String) if c.dtype == pl.Categorical else c for c in rows]
            )
        )

    def gathered(self) -> pl.DataFrame:
        """The whole table, in memory."""
        # Each part holds a file open until it has been copied.
        frames, groups = iter(self.parts), []
        while group := list(islice(frames, _MOST_OPEN_PARTS)):
            groups.append(pl.concat(group, rechunk=True))
        return pl.concat(groups, rechunk=True)


def rows_a_part(schema: Mapping[str, pl.DataType]) -> int:
    return max(1, PART_BYTES // bytes_a_row(schema))


def _joined(batches: Iterable[pl.DataFrame], empty: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """The batches joined into at least one part, and cut where their cells are long."""
    waiting, most = empty, rows_a_part(empty.schema)
    for batch in batches:
        waiting = waiting.vstack(batch)
        rows = min(most, int(PART_BYTES * waiting.height / (waiting.estimated_size() + 1)) + 1)
        while waiting.height > rows:
            yield waiting.head(rows)
            waiting = waiting.slice(rows)
    yield waiting
