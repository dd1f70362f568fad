"""The whole way from a model's inputs to its terms, and from its coefficients back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from downslope.matrices.basis import Basis
from downslope.matrices.device_numbers import made_beside
from downslope.matrices.rows import Rows, rows_of, times_once
from downslope.matrices.storage import Codes, Numbers, Storage, WrittenOut
from downslope.support.arrays import Array, Index
from downslope.support.errors import InputError
from downslope.support.lazy import lazy
from downslope.tables.arrays import array_storage
from downslope.tables.encoding import CategoryColumn, Encoding
from downslope.tables.frames import Table
from downslope.tables.polynomial import HIGHEST_DEGREE, Expanded, Polynomial, count_terms


def number_columns(storage: Storage, encoding: Encoding | None) -> Numbers:
    """The columns that a polynomial is made of."""
    is_sparse_input = encoding is None and storage.sparse is not None
    return WrittenOut(storage.dense, storage.sparse) if is_sparse_input else storage.dense


def expanded(storage: Storage, encoding: Encoding | None, polynomial: Polynomial | None) -> Storage:
    """Categories stay as they are, beside the polynomial."""
    if polynomial is None:
        return storage
    columns = number_columns(storage, encoding)
    dense = made_beside(columns, Expanded(columns, polynomial))
    return Storage(dense, None if encoding is None else storage.sparse, storage.index)


@dataclass(frozen=True)
class Terms:
    """Term 0 is the intercept; then come the numbers or their polynomial, then the levels."""

    n_inputs: int
    encoding: Encoding | None
    polynomial: Polynomial | None
    basis: Basis

    @property
    def n_numbers(self) -> int:
        """The terms that are not the intercept or a level."""
        if self.polynomial is not None:
            return self.polynomial.n_terms
        return self.n_inputs if self.encoding is None else len(self.encoding.numbers)

    @lazy
    def categories(self) -> list[tuple[CategoryColumn, slice]]:
        """Each category with its terms."""
        if self.encoding is None:
            return []
        starts = [1 + self.n_numbers + start for start in self.encoding.level_starts]
        return list(zip(self.encoding.categories, map(slice, starts, starts[1:]), strict=False))

    @property
    def degree(self) -> int:
        return 1 if self.polynomial is None else self.polynomial.degree

    @property
    def number_names(self) -> list[str]:
        """Of the number columns, before any polynomial."""
        if self.encoding is None:
            return [f"x{column}" for column in range(self.n_inputs)]
        return self.encoding.number_names

    @lazy
    def names(self) -> list[str]:
        numbers = self.number_names
        numbers = numbers if self.polynomial is None else self.polynomial.names(numbers)
        levels = [f"{c.name}[{level}]" for c, _ in self.categories for level in c.levels]
        return ["intercept", *numbers, *levels]

    def per_term(self, per_input: Array) -> Array:
        """Give each term its column's value: a product its columns' highest, the intercept 0."""
        numbers = per_input
        if self.encoding is not None:
            numbers = per_input[[column.position for column in self.encoding.numbers]]
        if self.polynomial is not None:
            numbers = self.polynomial.highest_of(numbers)
        levels = [np.full(len(c.levels), per_input[c.position]) for c, _ in self.categories]
        return np.concatenate([[0], numbers, *levels])

    def shown(self, references: list[int]) -> Index:
        """The terms that have a coefficient of their own, in the order of the user's columns."""
        if not self.categories:
            return np.arange(1, 1 + self.n_numbers)
        terms = np.setdiff1d(np.arange(1, self.categories[-1][1].stop), references)
        if self.polynomial is not None:
            return terms
        return terms[np.argsort(self.per_term(np.arange(self.n_inputs))[terms], kind="stable")]

    def to_raw(self, coef: Any) -> Any:
        """Restate `coef` (terms by anything) in the user's units."""
        raw = self.basis.to_raw(coef)
        return raw if self.polynomial is None else self.polynomial.to_raw(raw)

    def storage(self, X: Any, owner: str = "the model") -> Storage:
        """New rows, encoded like the training rows. A table's columns are matched by name."""
        table, encoding = Table.of(X), self.encoding
        if table is not None and encoding is not None:
            return encoding.encode(table)
        if encoding is not None and (encoding.categories or encoding.left_out or encoding.added):
            raise InputError("This model was fitted on a table, and needs one to predict.")
        storage = (
            X if isinstance(X, Storage) else array_storage(X if table is None else table.numbers())
        )
        storage.check_width(self.n_inputs, owner)
        if encoding is not None and storage.sparse is not None:
            return Storage(WrittenOut(storage.dense, storage.sparse))
        return storage

    def blank_row(self) -> Storage:
        """An encoded row of zeros and first levels."""
        if (encoding := self.encoding) is None:
            return Storage(np.zeros((1, self.n_inputs)))
        *firsts, n_levels = encoding.level_starts
        codes = Codes(np.array([firsts], np.uint32), n_levels) if firsts else None
        return self.with_spare_levels(Storage(np.zeros((1, len(encoding.numbers))), codes))

    def rows(self, inputs: Storage) -> Rows:
        """The terms' values on more rows, in the very basis that the coefficients are in."""
        storage, basis = expanded(inputs, self.encoding, self.polynomial), self.basis
        if storage.n_dense < len(basis.shift) and basis.changes_nothing:
            basis = Basis.plain(0)
        elif storage.n_dense < len(basis.shift):
            storage = Storage(number_columns(storage, None), index=storage.index)
        return rows_of(storage, basis)

    def scores(self, inputs: Storage, coef: Array) -> Array:
        """`coef` has a row for each term, then one for each category's unseen levels."""
        storage, basis = expanded(inputs, self.encoding, self.polynomial), self.basis
        if storage.n_dense != len(basis.shift):  # Fitted dense and given sparse, or the reverse.
            coef = basis.to_raw(coef.reshape(len(coef), -1)).reshape(coef.shape)
            basis = Basis.plain(storage.n_dense)
        return times_once(storage, basis, coef)

    def with_spare_levels(self, storage: Storage) -> Storage:
        """Training rows in the form that `storage` gives."""
        if not isinstance(storage.sparse, Codes):
            return storage
        width = sum(len(column.levels) + 1 for column, _ in self.categories)
        return replace(storage, sparse=Codes(storage.sparse.columns, width))

    def checked_count(self) -> int:
        """The number of terms, for a loaded model whose parts may not agree."""
        polynomial, encoding = self.polynomial, self.encoding
        n_numbers = self.n_inputs if encoding is None else len(encoding.numbers)
        if polynomial is not None:
            if polynomial.basis.shift.shape != (n_numbers,) or polynomial.degree > HIGHEST_DEGREE:
                raise ValueError("its polynomial does not match its columns")
            n_numbers = count_terms(n_numbers, polynomial.degree)
        if (
            self.basis.shift.shape not in ((0,), (n_numbers,))
            or self.basis.unit.shape != self.basis.shift.shape
        ):
            raise ValueError("its scaling does not match its terms")
        return 1 + n_numbers + (0 if encoding is None else encoding.level_starts[-1])
