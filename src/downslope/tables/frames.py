"""One way to read the columns of a pandas, Polars or Arrow table."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import compress, count
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from downslope.matrices.storage import is_worth_stacking
from downslope.support.arrays import Array, Index
from downslope.support.errors import InputError, listed, unknown_column
from downslope.support.forks import check_polars_can_run
from downslope.support.lazy import lazy

Kind: TypeAlias = Literal["number", "flag", "date", "category"]

_NANOSECONDS_A_DAY = 86_400e9
_ROWS_WORTH_A_LABEL = 64  # Looking up a label that no row has costs as much as recoding so many.


class Levels(NamedTuple):
    """A column as positions in `labels`, with -1 for a gap. Not every label need occur."""

    codes: Array
    labels: list[str]
    is_ordered: bool
    """Whether the table declared the labels' order."""


class Column(Protocol):
    @property
    def kind(self) -> Kind: ...

    def numbers(self) -> Array:
        """With NaN for a gap. Dates are days since 1970."""

    def levels(self) -> Levels: ...

    def values(self) -> Array:
        """The values as they are, for use as class labels."""

    def gaps(self) -> Array:
        """Whether each value is missing."""


def label_of(value: object) -> str:
    """The same text for 3 and 3.0, and for either library's booleans."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def loosely(label: str) -> str:
    """What a name or a label has in common with its other spellings in case and spacing."""
    return " ".join(label.split()).casefold()


def bytes_a_row(schema: Mapping[str, Any]) -> int:
    """A guess at the memory that a row of a Polars frame takes."""
    return max(1, sum(8 if t.is_numeric() or t.is_temporal() else 24 for t in schema.values()))


def _unusable(name: object, dtype: object) -> InputError:
    return InputError(f"Column {str(name)!r} holds {dtype}, which is no number, date or category.")


def _not_numbers(name: object, example: object) -> InputError:
    return InputError(f"Column {str(name)!r} should hold numbers, but has {example!r}.")


class Computed(NamedTuple):
    """A column worked out in NumPy: numbers, or positions in `labels`. NaN is a gap."""

    found: Array
    labels: list[str] | None

    @property
    def kind(self) -> Kind:
        return "number" if self.labels is None else "category"

    def numbers(self) -> Array:
        return self.found

    def values(self) -> Array:
        return self.found

    def levels(self) -> Levels:
        return Levels(np.nan_to_num(self.found, nan=-1).astype(np.int32), self.labels or [], True)

    def gaps(self) -> Array:
        return np.asarray(np.isnan(self.found))

    def gather(self, rows: Index) -> Computed:
        return Computed(self.found[rows], self.labels)


class _PandasColumn:
    def __init__(self, series: Any) -> None:
        self._series = series.infer_objects() if series.dtype == object else series

    @lazy
    def kind(self) -> Kind:
        series = self._series
        if series.dtype.name == "category":
            return "category"
        code = series.dtype.kind
        if code == "c":
            raise _unusable(series.name, series.dtype)
        if code in "iufm":
            return "number"
        if code in "bM":
            return "flag" if code == "b" else "date"
        held = sys.modules["pandas"].api.types.infer_dtype(series, skipna=True)
        if held == "boolean":
            return "flag"
        if held in ("date", "datetime"):
            return "date"
        is_number = held in ("integer", "floating", "mixed-integer-float", "decimal", "empty")
        return "number" if is_number or str(series.dtype).startswith("decimal") else "category"

    def numbers(self) -> Array:
        series, pandas = self._series, sys.modules["pandas"]
        if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iufb":
            return np.asarray(series.to_numpy())
        if self.kind == "date":
            series = pandas.to_datetime(series, utc=True) - pandas.Timestamp(0, tz="UTC")
        if series.dtype.kind == "m":
            series = series / pandas.Timedelta(days=1)
        elif series.dtype.kind not in "iufb":
            parsed = pandas.to_numeric(series.astype(object), errors="coerce")
            for example in series[parsed.isna() & series.notna()][:1]:
                raise _not_numbers(series.name, example)
            series = parsed
        return np.asarray(series.to_numpy(dtype=np.float64, na_value=np.nan))

    def levels(self) -> Levels:
        series = self._series
        if is_declared := series.dtype.name == "category":
            codes, labels = series.array.codes, series.dtype.categories
        else:
            try:
                codes, labels = series.array.factorize()
            except TypeError:
                raise _unusable(series.name, "lists or dicts") from None
        return Levels(codes, [label_of(label) for label in labels.tolist()], is_declared)

    def values(self) -> Array:
        return np.asarray(self._series)

    def gaps(self) -> Array:
        return np.asarray(self._series.isna())


class _PolarsColumn:
    def __init__(self, series: Any) -> None:
        self._series = series

    @lazy
    def kind(self) -> Kind:
        import polars as pl

        dtype = self._series.dtype
        if dtype.is_numeric() or dtype in (pl.Null, pl.Duration, pl.Time):
            return "number"
        if dtype in (pl.String, pl.Categorical, pl.Enum):
            return "category"
        if dtype in (pl.Boolean, pl.Date, pl.Datetime):
            return "flag" if dtype == pl.Boolean else "date"
        raise _unusable(self._series.name, dtype)

    def numbers(self) -> Array:
        import polars as pl

        series, kind = self._series, self.kind
        if kind == "category":
            parsed = series.cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)
            for example in series.filter(parsed.is_null()).drop_nulls()[:1]:
                raise _not_numbers(series.name, example)
            series = parsed
        elif series.dtype.is_temporal():
            ticks = {"ms": 1e6, "us": 1e3, "ns": 1.0}[getattr(series.dtype, "time_unit", "ns")]
            per_day = 1.0 if series.dtype == pl.Date else _NANOSECONDS_A_DAY / ticks
            series = series.to_physical() / per_day
        elif series.dtype not in (pl.Float32, pl.Float64):
            series = series.cast(pl.Float64)
        return np.asarray(series.to_numpy())

    def levels(self) -> Levels:
        import polars as pl

        series = self._series
        if series.dtype == pl.Categorical:
            return self._categorical_levels()
        if is_declared := series.dtype == pl.Enum:
            labels = series.dtype.categories
        else:
            series = series.fill_nan(None) if series.dtype.is_float() else series
            labels = series.drop_nulls().unique()
            series = series.cast(pl.String).cast(pl.Enum(labels.cast(pl.String)))
        codes = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return Levels(codes, [label_of(label) for label in labels.to_list()], is_declared)

    def _categorical_levels(self) -> Levels:
        """The column's codes point into a dictionary that other columns share."""
        import polars as pl

        shared = self._series.to_physical()
        codes = shared.cast(pl.Int32).fill_null(-1).to_numpy()
        used = np.arange(codes.max(initial=-1) + 1)
        if len(used) * _ROWS_WORTH_A_LABEL > len(codes):
            used = np.flatnonzero(np.bincount(codes + 1)[1:])
            own = np.full(used.max(initial=-1) + 2, -1, np.int32)
            own[used] = np.arange(len(used))
            codes = own.take(codes)
        labels = pl.Series(used).cast(shared.dtype).cat.to(self._series.dtype)
        return Levels(codes, labels.to_list(), False)

    def values(self) -> Array:
        return np.asarray(self._series.to_numpy())

    def gaps(self) -> Array:
        series = self._series.fill_nan(None) if self._series.dtype.is_float() else self._series
        return series.is_null().to_numpy() if series.has_nulls() else np.zeros(len(series), bool)


def _labels(frame: Any) -> list[Any]:
    labels = frame.columns
    return labels if isinstance(labels, list) else list(labels.tolist())


def _own_array(frame: Any) -> Array | None:
    """A frame's floats, columns by rows, if it holds them just so."""
    if hasattr(frame, "iloc"):
        if not np.may_share_memory(frame[:1].to_numpy(), frame.iloc[:, 0].to_numpy()):
            return None
        values = frame.to_numpy().T
    else:
        try:
            values = frame.to_numpy(allow_copy=False).T
        except RuntimeError:
            return None
    return values if values.dtype == np.float64 and values.flags.c_contiguous else None


class Table:
    """Named columns of equal length."""

    def __init__(
        self, frame: Any, hidden: Iterable[str] = (), added: Mapping[str, Any] | None = None
    ) -> None:
        """`added` has Polars or `Computed` columns that stand after the frame's own."""
        self._frame, self._hidden, self._added = frame, frozenset(hidden), dict(added or {})
        self._is_pandas = hasattr(frame, "iloc")
        self._keys = {str(key): key for key in _labels(frame)}
        self._columns: dict[str, Column] = {}
        self.names = [name for name in self._keys | self._added if name not in self._hidden]
        self.n_rows = len(frame)

    @classmethod
    def of(cls, X: Any) -> Table | None:
        """`X` as a table, or `None` if it is not one."""
        if type(X).__module__.startswith(("polars", "pyarrow")):
            check_polars_can_run()
        if isinstance(X, np.ndarray | Table):
            return X if isinstance(X, Table) else None
        offers = partial(hasattr, type(X))  # Asked itself, pandas would search its columns.
        if offers("collect_schema") and offers("collect"):
            X = X.collect()
        elif offers("map_partitions"):  # Dask's, for a call that needs it in memory.
            X = X.compute()
        if is_arrow := offers("column_names"):
            names = X.column_names
        elif hasattr(type(X), "columns") and hasattr(type(X), "dtypes"):
            names = list(map(str, _labels(X)))
        else:
            return None
        if len(set(names)) < len(names):
            repeated = [name for name, uses in Counter(names).items() if uses > 1]
            raise InputError(f"More than one column is named {listed(repeated)}.")
        if is_arrow:
            import polars as pl

            X = pl.DataFrame(X)
        return cls(X)

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._column(name)
        return self._columns[name]

    def _column(self, name: str) -> Column:
        if name in self._added:
            added = self._added[name]
            return added if isinstance(added, Computed) else _PolarsColumn(added)
        if name not in self._keys or name in self._hidden:
            raise unknown_column(name, [own for own in self.names if own not in self._added])
        series = self._frame[self._keys[name]]
        return _PandasColumn(series) if self._is_pandas else _PolarsColumn(series)

    @lazy
    def plain(self) -> dict[str, int]:
        """The columns of ordinary numbers, known by type alone, and their places in the frame."""
        if self._is_pandas:
            dtypes = self._frame.dtypes.tolist()
            are_plain = [isinstance(t, np.dtype) and t.kind in "iuf" for t in dtypes]
        else:
            pl = sys.modules["polars"]
            are_plain = [type(t) in (pl.Float64, pl.Float32, pl.Int64) for t in self._frame.dtypes]
        places = compress(zip(self._keys, count()), are_plain)
        absent = self._hidden.union(self._added)
        return {name: place for name, place in places if name not in absent}

    @lazy
    def dates(self) -> list[str]:
        return [name for name in self.names if name not in self.plain and self[name].kind == "date"]

    def stacked(self, names: Sequence[str]) -> Array | None:
        """Plain columns as floats, columns by rows, unless that would take a large copy."""
        if not names or not self.plain.keys() >= set(names):
            return None
        frame, places = self._frame, [self.plain[name] for name in names]
        may_copy, start, stop = (
            is_worth_stacking(self.n_rows, len(names)),
            places[0],
            places[-1] + 1,
        )
        if not (may_copy or places == list(range(start, stop))):
            return None
        if not self._is_pandas:
            frame = frame if names == frame.columns else frame[list(names)]
        elif places != list(range(len(self._keys))):
            frame = frame.take(places, axis=1) if may_copy else frame.iloc[:, start:stop]
        return (
            np.ascontiguousarray(frame.to_numpy().T, np.float64) if may_copy else _own_array(frame)
        )

    def numbers(self, names: Iterable[str] | None = None) -> Array:
        """The named columns, or all of them, as one array."""
        names = list(self.names if names is None else names)
        if (stacked := self.stacked(names)) is not None:
            return stacked.T
        columns = [self[name].numbers() for name in names]
        return np.column_stack(columns) if columns else np.empty((self.n_rows, 0))

    def without(self, names: Iterable[str]) -> Table:
        return Table(self._frame, self._hidden.union(names), self._added)

    def hides(self, name: str) -> bool:
        return name in self._hidden

    def with_columns(self, columns: Mapping[str, Any]) -> Table:
        return Table(self._frame, self._hidden, {**self._added, **columns}) if columns else self

    def take(self, rows: Index) -> Table:
        frame = self._frame.iloc[rows] if self._is_pandas else self._frame[rows]
        added = {name: series.gather(rows) for name, series in self._added.items()}
        return Table(frame, self._hidden, added)

    @staticmethod
    def joined(tables: Sequence[Table]) -> Table:
        """The rows of tables that have the same columns, and none added."""
        first, frames = tables[0], [table._frame for table in tables]
        library = sys.modules["pandas" if first._is_pandas else "polars"]
        return Table(library.concat(frames), first._hidden)
