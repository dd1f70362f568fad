"""The user's X as named columns, some of which can be set to other values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from downslope.models.model import Model
from downslope.support.arrays import Array, Index
from downslope.tables.arrays import array_storage, is_sparse
from downslope.tables.frames import Computed, Kind, Table

_MILLISECONDS_A_DAY = 86_400_000


class Columns(ABC):
    """`X` is what the model predicts from. Dates are days since 1970, and gaps NaN or `None`.

    An array that is on a device stays there until `take` fetches some of its rows.
    """

    def __init__(self, X: Any, n_rows: int, kinds: dict[str, Kind]) -> None:
        self.X, self.n_rows, self.kinds = X, n_rows, kinds

    @property
    def values_per_row(self) -> int:
        """The number of stored values, on average."""
        return max(self.X.nnz // self.n_rows, 1) if is_sparse(self.X) else len(self.kinds)

    @staticmethod
    def of(model: Model, X: Any) -> Columns:
        table, encoding = Table.of(X), model.terms.encoding
        if table is not None and encoding is not None:
            return _TableColumns(table, table.n_rows, encoding.needed)
        storage = array_storage(X if table is None else table.numbers())
        model.terms.storage(storage.take(np.arange(1)))  # It refuses what the model cannot read.
        values = storage.dense if storage.sparse is None else storage.sparse
        names = [f"x{column}" for column in range(storage.n_columns)]
        kinds: dict[str, Kind] = dict.fromkeys(names, "number")
        return _ArrayColumns(values, storage.n_rows, kinds if encoding is None else encoding.needed)

    def is_continuous(self, name: str) -> bool:
        return self.kinds[name] in ("number", "date")

    def has_values(self, name: str) -> bool:
        values = self.values(name)
        return bool(commonest(values, 1) if values.dtype == object else np.isfinite(values).any())

    def on_axis(self, name: str, values: Array) -> Array:
        """In the type that Matplotlib expects of this column."""
        if self.kinds[name] != "date":
            return values
        return np.asarray((values * _MILLISECONDS_A_DAY).round().astype("datetime64[ms]"))

    def repeated(self, count: int) -> Columns:
        """All the rows, `count` times over."""
        return self.take(np.tile(np.arange(self.n_rows), count))

    @abstractmethod
    def values(self, name: str) -> Array: ...

    @abstractmethod
    def take(self, rows: Index) -> Columns: ...

    @abstractmethod
    def with_values(self, changes: Mapping[str, Array]) -> Columns: ...

    @abstractmethod
    def typical(self) -> Columns:
        """One row, of each number's median and the commonest levels that occur together."""


class _TableColumns(Columns):
    def values(self, name: str) -> Array:
        if self.kinds[name] != "category":
            return np.asarray(self.X[name].numbers(), dtype=np.float64)
        found = self.X[name].levels()
        return np.asarray(np.array([*found.labels, None], dtype=object)[found.codes])

    def take(self, rows: Index) -> Columns:
        return _TableColumns(self.X.take(rows), len(rows), self.kinds)

    def with_values(self, changes: Mapping[str, Array]) -> Columns:
        added = {
            name: _encode_levels(values) if values.dtype == object else Computed(values, None)
            for name, values in changes.items()
        }
        return _TableColumns(self.X.with_columns(added), self.n_rows, self.kinds)

    def typical(self) -> Columns:
        commonness, medians = np.zeros(self.n_rows), {}
        for name, kind in self.kinds.items():
            if kind == "category":
                codes = self.X[name].levels().codes.astype(np.intp) + 1
                commonness += np.bincount(codes)[codes]
            elif (known := np.sort((values := self.values(name))[~np.isnan(values)])).size:
                medians[name] = known[[len(known) // 2]]
        return self.take(np.array([commonness.argmax()])).with_values(medians)


class _ArrayColumns(Columns):
    @property
    def _is_dense(self) -> bool:
        return isinstance(self.X, np.ndarray)

    def values(self, name: str) -> Array:
        column = self.X[:, [list(self.kinds).index(name)]]
        return np.asarray(column if self._is_dense else column.toarray(), dtype=np.float64)[:, 0]

    def take(self, rows: Index) -> Columns:
        return _ArrayColumns(self.X[rows], len(rows), self.kinds)

    def with_values(self, changes: Mapping[str, Array]) -> Columns:
        places = list(map(list(self.kinds).index, changes))
        new, X = np.column_stack(list(changes.values())), self.X.astype(np.float64)
        if self._is_dense:
            X[:, places] = new
        else:
            X.data[np.isin(X.indices, places)] = 0.0
            where = np.repeat(np.arange(self.n_rows), len(places)), np.tile(places, self.n_rows)
            X = X + type(X)((new.ravel(), where), shape=X.shape)
        return _ArrayColumns(X, self.n_rows, self.kinds)

    def typical(self) -> Columns:
        if self._is_dense:
            return _ArrayColumns(np.median(self.X, axis=0, keepdims=True), 1, self.kinds)
        # The median of any other column is zero.
        is_full = 2 * np.bincount(self.X.indices, minlength=self.X.shape[1]) >= self.n_rows
        row = np.zeros((1, self.X.shape[1]))
        row[0, is_full] = np.median(self.X[:, np.flatnonzero(is_full)].toarray(), axis=0)
        return _ArrayColumns(type(self.X)(row), 1, self.kinds)


def commonest(levels: Array, count: int) -> list[str]:
    """Gaps aside."""
    counts = Counter(level for level in levels.tolist() if level is not None)
    return sorted(counts, key=lambda level: (-counts[level], level))[:count]


def _encode_levels(levels: Array) -> Computed:
    labels = [level for level in dict.fromkeys(levels.tolist()) if level is not None]
    codes = {None: np.nan} | {label: float(index) for index, label in enumerate(labels)}
    return Computed(np.array([codes[level] for level in levels.tolist()]), labels)
