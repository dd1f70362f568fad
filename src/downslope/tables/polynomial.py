"""Products of columns up to a degree, and the way back to the raw columns' powers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, groupby
from typing import Any

import numpy as np

from downslope.devices.base import Device
from downslope.formulas.double_double import DoubleDouble
from downslope.matrices.basis import Basis
from downslope.matrices.storage import Numbers
from downslope.support.arrays import Array, DeviceArray, Index
from downslope.support.errors import InputError
from downslope.support.lazy import lazy

HIGHEST_DEGREE = 30


def count_terms(n_columns: int, degree: int) -> int:
    return math.comb(n_columns + degree, degree) - 1


def check_terms(n_columns: int, degree: int, most: int) -> None:
    if (count := count_terms(n_columns, degree)) > most:
        raise InputError(
            f"degree={degree} on {n_columns:,} columns makes {count:,} terms, too many for memory "
            f"(the limit here is {most:,}). Use a lower degree or fewer columns."
        )


@dataclass(frozen=True)
class Polynomial:
    """The monomials of the columns in `basis`, by degree and then by column, with no constant."""

    degree: int
    basis: Basis

    @lazy
    def _monomials(self) -> dict[tuple[int, ...], int]:
        """Each monomial's columns, and its place counting the constant as 0."""
        columns = range(len(self.basis.shift))
        by_degree = (combinations_with_replacement(columns, d) for d in range(self.degree + 1))
        return {m: place for place, m in enumerate(m for level in by_degree for m in level)}

    @lazy
    def _recipe(self) -> list[tuple[slice, Index, Index]]:
        """For each degree above 1: its terms, and the lower term and the column that make each."""
        places, recipe = self._monomials, []
        for degree, group in groupby(places, key=len):
            if degree > 1:
                level = list(group)
                made = slice(places[level[0]] - 1, places[level[-1]])
                lower, column = np.array([(places[m[:-1]] - 1, m[-1]) for m in level]).T
                recipe.append((made, lower, column))
        return recipe

    @property
    def n_terms(self) -> int:
        return len(self._monomials) - 1

    def names(self, columns: Sequence[str]) -> list[str]:
        def name(monomial: tuple[int, ...]) -> str:
            powers = Counter(monomial).items()
            return "*".join(columns[j] + (f"^{power}" if power > 1 else "") for j, power in powers)

        return [name(monomial) for monomial in self._monomials if monomial]

    def highest_of(self, per_column: Array) -> Array:
        """For each term, the highest value among its columns."""
        return np.array([per_column[list(m)].max() for m in self._monomials if m])

    def sum_by_column(self, per_term: Array) -> Array:
        """For each column, the sum of `per_term` over the terms that contain it."""
        totals = np.zeros(len(self.basis.shift))
        for monomial, value in zip(filter(None, self._monomials), per_term, strict=True):
            totals[list(set(monomial))] += value
        return totals

    def multiply_out(self, columns: Any, out: Any) -> Any:
        """Fill `out` (terms by rows) from `columns` (columns by rows)."""
        out[: len(self.basis.shift)] = columns
        for made, lower, column in self._recipe:
            out[made] = out[lower] * out[column]
        return out

    def to_raw(self, coef: Any) -> Any:
        """Restate `coef` (terms by anything, the intercept first) for powers of the raw columns."""
        units = self.basis.unit[:, None]
        powers = np.empty((self.n_terms, 1))
        if isinstance(coef, DoubleDouble):
            powers = self.multiply_out(DoubleDouble(units), DoubleDouble(powers))
        else:
            powers = self.multiply_out(units, powers)
        raw, terms = coef.copy(), slice(1, 1 + self.n_terms)
        raw[terms] = coef[terms] * powers
        # Horner's scheme for moving a polynomial's origin, one column at a time.
        for shift, by_power in zip(self.basis.shift.tolist(), self._lowerings, strict=True):
            for lowest in range(self.degree if shift else 0):
                for higher, lower in reversed(by_power[lowest:]):
                    raw[lower] = raw[lower] - raw[higher] * shift
        return raw

    @lazy
    def _lowerings(self) -> list[list[tuple[list[int], list[int]]]]:
        """By column and by its power: the monomials, and each with one factor of it taken out."""
        table: list[list[tuple[list[int], list[int]]]] = [
            [([], []) for _ in range(self.degree)] for _ in self.basis.shift
        ]
        for monomial, place in self._monomials.items():
            for column, power in Counter(monomial).items():
                at = monomial.index(column)
                higher, lower = table[column][power - 1]
                higher.append(place)
                lower.append(self._monomials[monomial[:at] + monomial[at + 1 :]])
        return table


class Expanded:
    """A polynomial's terms as dense columns, made a few rows at a time."""

    def __init__(self, columns: Numbers, polynomial: Polynomial) -> None:
        self._columns, self._polynomial = columns, polynomial
        self.shape = (columns.shape[0], polynomial.n_terms)

    def __getitem__(self, rows: slice | Index) -> Array:
        columns = self._polynomial.basis.apply(self._columns[rows]).T
        out = np.empty((self.shape[1], columns.shape[1]))
        self._polynomial.multiply_out(columns, out)
        return out.T

    def maker_on(self, device: Device) -> Callable[[DeviceArray], DeviceArray]:
        basis = device.put_all(self._polynomial.basis)
        factors = [device.put_all(places) for _, *places in self._polynomial._recipe]

        def make(values: DeviceArray) -> DeviceArray:
            terms = basis.apply(values)
            for places in factors:
                lower, column = (device.take(terms, at, axis=1) for at in places)
                terms = device.xp.concat([terms, lower * column], axis=1)
            return terms

        return make

    def precisely(self, rows: slice | Index) -> DoubleDouble:
        columns = self._polynomial.basis.apply(DoubleDouble(self._columns[rows])).transposed()
        out = DoubleDouble(np.empty((self.shape[1], columns.high.shape[1])))
        self._polynomial.multiply_out(columns, out)
        return out.transposed()
