"""Polars frames as NumPy arrays, which a cache can hand back without copying them."""

from __future__ import annotations

import io
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import polars as pl

from downslope.support.arrays import Array

MOST_LABELS = 60_000
_TRIAL_CELLS = 4096
_PLAIN_TYPES = (
    *(pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8),
    *(pl.UInt64, pl.UInt32, pl.UInt16, pl.UInt8, pl.Date, pl.Datetime, pl.Duration),
)


class Values(NamedTuple):
    """Numbers or dates, and the positions of the gaps among them."""

    dtype: pl.DataType
    values: Array
    gaps: Array

    def unpacked(self, dtype: pl.DataType) -> pl.Series:
        column = pl.Series(self.values)
        if len(self.gaps):
            column.scatter(self.gaps, None)
        return _as(_as(column, self.dtype), dtype)


class Codes(NamedTuple):
    """Text that repeats, as positions in a list of labels that is this part's own."""

    dtype: pl.DataType
    codes: Array
    labels: pl.Series

    def unpacked(self, dtype: pl.DataType) -> pl.Series:
        return _as(self.labels, dtype).gather(pl.Series(self.codes))


class Serialised(NamedTuple):
    """Anything else, in Arrow's file format."""

    dtype: pl.DataType
    data: Array

    def unpacked(self, dtype: pl.DataType) -> pl.Series:
        return _as(_as(pl.read_ipc(self.data.tobytes()).to_series(), self.dtype), dtype)


PackedColumn: TypeAlias = Values | Codes | Serialised
Packed: TypeAlias = dict[str, PackedColumn]


def packed(frame: pl.DataFrame) -> Packed:
    return {column.name: packed_column(column.alias("")) for column in frame}


def unpacked(schema: Mapping[str, pl.DataType], columns: Packed) -> pl.DataFrame:
    """The columns that the schema names, in its order and types."""
    return pl.DataFrame({name: columns[name].unpacked(dtype) for name, dtype in schema.items()})


def packed_column(column: pl.Series) -> PackedColumn:
    if column.dtype in _PLAIN_TYPES:
        values, gaps = column.to_physical(), np.empty(0, np.uint32)
        if column.has_nulls():
            values, gaps = values.fill_null(0), column.is_null().arg_true().to_numpy()
        return Values(column.dtype, values.to_numpy(), gaps)
    if column.dtype in (pl.String, pl.Categorical, pl.Enum) and (codes := _coded(column)):
        return codes
    # The older layout of text is the smaller, and the quicker to read.
    layout = pl.CompatLevel.oldest() if column.dtype == pl.String else None
    column.to_frame().write_ipc(stream := io.BytesIO(), compat_level=layout)
    return Serialised(column.dtype, np.frombuffer(stream.getbuffer(), np.uint8))


def _coded(column: pl.Series) -> Codes | None:
    if column.head(_TRIAL_CELLS).n_unique() > 0.97 * _TRIAL_CELLS:
        return None
    own = pl.Categories.random()
    coded = _as(column, pl.String()).cast(pl.Categorical(own))
    if len(labels := own.to_series()) > MOST_LABELS:
        return None
    codes = coded.to_physical().fill_null(len(labels)).cast(pl.UInt16)
    return Codes(
        column.dtype,
        codes.to_numpy(),
        labels.extend_constant(None, int(column.has_nulls())).rechunk(),
    )


def _as(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    return column if column.dtype == dtype else column.cast(dtype)
