"""Where each term moves when a table's encoding gains levels or columns."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from downslope.matrices.basis import Basis
from downslope.matrices.storage import Codes, Storage
from downslope.models.design import MOST_POLYNOMIAL_TERMS
from downslope.models.settings import Settings
from downslope.support.arrays import Array, Index
from downslope.support.indexing import find_indices, take_or_fill
from downslope.support.lazy import lazy
from downslope.tables.encoding import Encoding
from downslope.tables.polynomial import Polynomial, check_terms
from downslope.tables.terms import Terms


@dataclass(frozen=True)
class LayoutChange:
    """Earlier rows have a new number column's mean, and a new category's last (missing) level.

    Each array of indices has an entry for every new item: its old index, or -1.
    """

    settings: Settings
    old_terms: Terms
    encoding: Encoding

    @property
    def old_encoding(self) -> Encoding:
        assert self.old_terms.encoding is not None
        return self.old_terms.encoding

    @property
    def adds_terms(self) -> bool:
        old, new = self.old_encoding, self.encoding
        return (len(old.numbers), old.level_starts) != (len(new.numbers), new.level_starts)

    @lazy
    def terms(self) -> Terms:
        """The model's new terms. Their basis is left to the caller."""
        is_centred = self.settings.fit_intercept and self.settings.scale is not None
        return self.extend_terms(self.old_terms, is_centred)

    @lazy
    def column_indices(self) -> Index:
        return find_indices(self.encoding.number_names, self.old_encoding.number_names)

    @lazy
    def category_indices(self) -> Index:
        new, old = ([c.name for c in e.categories] for e in (self.encoding, self.old_encoding))
        return find_indices(new, old)

    @lazy
    def term_indices(self) -> Index:
        return find_indices(_list_term_keys(self.terms), _list_term_keys(self.old_terms))

    @lazy
    def number_indices(self) -> Index:
        """For the number terms alone, counted from the first of them."""
        return (self.term_indices[1 : 1 + self.terms.n_numbers] - 1).clip(-1)

    @lazy
    def earlier_values(self) -> Array:
        """Each new term's value in the earlier rows, before any shift."""
        values = np.zeros(len(self.term_indices))
        if self.terms.polynomial is None:
            values[1 : 1 + self.terms.n_numbers] = self._column_means
        for (_, levels), index in zip(self.terms.categories, self.category_indices, strict=True):
            values[levels.stop - 1] = index < 0
        return values

    @lazy
    def _column_means(self) -> Array:
        return np.array([column.mean for column in self.encoding.numbers])

    @lazy
    def _column_units(self) -> Array:
        deviations = np.array([column.typical_deviation for column in self.encoding.numbers])
        is_scaled = (deviations > 0) & (self.settings.scale is not None)
        return np.asarray(1 / np.where(is_scaled, deviations, 1.0))

    def extend_terms(self, terms: Terms, is_centred: bool) -> Terms:
        """Return `terms` with the new encoding and polynomial, and the old basis."""
        polynomial, degree = terms.polynomial, self.settings.degree
        if not self.old_encoding.numbers and self.encoding.numbers and degree > 1:
            polynomial = Polynomial(degree, Basis.plain(0))
        if polynomial is not None and (self.column_indices < 0).any():
            check_terms(len(self.column_indices), polynomial.degree, MOST_POLYNOMIAL_TERMS)
            shift, unit = self._column_means * is_centred, self._column_units
            basis = _extend_basis(polynomial.basis, self.column_indices, shift, unit)
            polynomial = Polynomial(polynomial.degree, basis)
        return Terms(len(self.encoding.inputs), self.encoding, polynomial, terms.basis)

    def extend_basis(self, basis: Basis, is_centred: bool, is_scaled: bool = False) -> Basis:
        """Extend a basis of the number terms."""
        shift = self.earlier_values[1 : 1 + self.terms.n_numbers] * is_centred
        unit = self._column_units if is_scaled and self.terms.polynomial is None else 1.0
        return _extend_basis(basis, self.number_indices, shift, unit)

    def remap_level_weights(self, weights: Array) -> Array:
        """Remap a row for each level, followed by one for each category's unseen levels.

        A new level starts from its category's unseen level, so predictions do not change.
        """
        level_count = self.old_encoding.level_starts[-1]
        unseen = take_or_fill(weights[level_count:], self.category_indices)
        initial = np.repeat(unseen, np.diff(self.encoding.level_starts), axis=0)
        return np.concatenate([take_or_fill(weights, self.level_indices, initial), unseen])

    def remap_storage(self, storage: Storage) -> Storage:
        """Re-encode training rows."""
        columns = storage.dense_rows().T.astype(np.float64)
        dense = take_or_fill(columns, self.column_indices, self._column_means[:, None]).T
        starts, codes = self.encoding.level_starts, storage.sparse_rows()
        if not self.encoding.categories:
            return Storage(dense)
        new_codes = np.tile(np.array(starts[1:], np.uint32) - 1, (len(dense), 1))
        if isinstance(codes, Codes):
            is_known, code_map = self.level_indices >= 0, np.zeros(codes.width, np.uint32)
            code_map[self.level_indices[is_known]] = np.flatnonzero(is_known)
            new_codes[:, self.category_indices >= 0] = code_map[codes.columns]
        return Storage(dense, Codes(new_codes, starts[-1]))

    @lazy
    def level_indices(self) -> Index:
        indices = self.term_indices[1 + self.terms.n_numbers :]
        return np.asarray((indices - 1 - self.old_terms.n_numbers).clip(-1))


def _extend_basis(basis: Basis, indices: Index, shift: Array, unit: Array | float) -> Basis:
    return Basis(take_or_fill(basis.shift, indices, shift), take_or_fill(basis.unit, indices, unit))


def _list_term_keys(terms: Terms) -> list[Hashable]:
    """Keys use column positions, since a column's name may look like a term's."""
    assert terms.encoding is not None
    numbers = [str(column.position) for column in terms.encoding.numbers]
    if terms.polynomial is not None:
        numbers = terms.polynomial.names(numbers)
    levels = [(column.position, level) for column, _ in terms.categories for level in column.levels]
    return ["intercept", *numbers, *levels]
