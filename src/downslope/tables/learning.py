"""Working out a table's encoding, whether the table is in memory or in parts."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from downslope.matrices.hessian import spread_rows
from downslope.matrices.joining import joined_values
from downslope.matrices.storage import Storage
from downslope.parts.rows import RowParts
from downslope.support.arrays import Array
from downslope.support.errors import InputError
from downslope.support.threads import own_threads, parallel_map
from downslope.tables import seasons
from downslope.tables.derived import Derivation
from downslope.tables.encoding import MISSING_LEVEL, CategoryColumn, Encoding, NumberColumn
from downslope.tables.frames import Column, Table
from downslope.tables.gaps import GapFiller
from downslope.tables.identifiers import is_free_text, is_row_number
from downslope.tables.profiles import MOST_LEVELS, NumberProfile, Profile, merged, profiled

EMPTY_REASON = "is empty"
_THREADS_ABOVE_ROWS = 100_000
_WAKES_BLAS = 10_000  # Values. Its threads would then spin on, beside those of the fit.
_FILLING_VALUES = {False: 50_000, True: 4_000_000}  # Learning matters more if training has gaps.


@dataclass(frozen=True)
class Request:
    """What the user has said about a table's columns."""

    wanted: Collection[str] = ()
    """Used whatever they hold."""
    unused: Collection[str] = ()
    """There only for formulas to read."""
    formulas: Mapping[str, str] | None = None
    with_season: bool = True
    expects_more: bool = False
    """Whether more rows will come, so that declared levels are kept even where unused."""


def learn(table: Table, weights: Array | None, request: Request) -> tuple[Encoding, Storage]:
    """The encoding and the encoded table."""
    derivation = Derivation.learn(request.formulas, table) if request.formulas else None
    table = _derived(table, derivation, request)
    date_parts = seasons.supported_parts(table, request.with_season)
    table = seasons.with_date_parts(table, date_parts)
    profiles, found = _studied(table)
    encoding = replace(_decided(profiles, request), derivation=derivation, date_parts=date_parts)

    values = encoding.numbers_of(table, found)
    codes = [column.codes(found[column.name]) for column in encoding.categories]
    if (rows := _filling_rows(encoding, table.n_rows)) is not None:
        sample = encoding.filling_values(values, codes, rows)
        with own_threads() if sample.size > _WAKES_BLAS else nullcontext():
            filler = GapFiller.learn(sample, None if weights is None else weights[rows])
        encoding = replace(encoding, filler=filler)
    return encoding, encoding.training_storage(values, codes, table.n_rows)


def learn_in_parts(rows: RowParts[Any], specimen: Table, request: Request) -> Encoding:
    """The very encoding that `learn` would find. Each part has a `source` table and `weights`."""
    derivation = Derivation.learn(request.formulas, specimen) if request.formulas else None
    table = _derived(specimen, derivation, request)
    if table.dates:
        dated = rows.take(spread_rows(rows.n_rows, min(rows.n_rows, seasons.SAMPLED_ROWS)))
        table = _derived(dated.gathered().source, derivation, request)
    date_parts = seasons.supported_parts(table, request.with_season)

    def profile(part: Any) -> dict[str, Profile]:
        whole = seasons.with_date_parts(_derived(part.source, derivation, request), date_parts)
        with part.renumbering():
            return _studied(whole)[0]

    profiles = rows.parts.total(profile, lambda a, b: {n: merged(n, a[n], b[n]) for n in a})
    encoding = replace(_decided(profiles, request), derivation=derivation, date_parts=date_parts)
    if (sampled := _filling_rows(encoding, rows.n_rows)) is None:
        return encoding

    def filling_values(part: Any) -> tuple[Array, Array | None]:
        values, codes = encoding.columns_of(part.source)
        return encoding.filling_values(values, codes, np.arange(part.n_rows)), part.weights

    samples = zip(*rows.take(sampled).parts.map(filling_values), strict=True)
    return replace(encoding, filler=GapFiller.learn(*map(joined_values, samples)))


def learn_column(
    name: str, position: int, column: Column, is_wanted: bool
) -> NumberColumn | CategoryColumn | str:
    """Return the encoding of one column of a stream's batch, or why it is left out."""
    return _column(name, position, profiled(name, column)[0], is_wanted, expects_more=True)


def _derived(table: Table, derivation: Derivation | None, request: Request) -> Table:
    return table if derivation is None else derivation.added_to(table).without(request.unused)


def _studied(table: Table) -> tuple[dict[str, Profile], dict[str, Any]]:
    """Each column's profile, and the values or levels of those that were read one by one."""
    is_tall, plain = table.n_rows > _THREADS_ABOVE_ROWS, list(table.plain)
    profiles: dict[str, Any] = dict.fromkeys(table.names)
    if not is_tall and (stacked := table.stacked(plain)) is not None:
        profiles.update(zip(plain, NumberProfile.of_each(plain, stacked), strict=True))
    others, found = [name for name in profiles if profiles[name] is None], {}
    studied = (parallel_map if is_tall else map)(lambda name: profiled(name, table[name]), others)
    for name, pair in zip(others, studied, strict=True):
        profiles[name], found[name] = pair
    return profiles, found


def _decided(profiles: Mapping[str, Profile], request: Request) -> Encoding:
    wanted = {*request.wanted, *(request.formulas or ())}
    columns = [
        _column(name, position, profile, name in wanted, request.expects_more)
        for position, (name, profile) in enumerate(profiles.items())
    ]
    left_out = {n: why for n, why in zip(profiles, columns, strict=True) if isinstance(why, str)}
    if len(left_out) == len(columns):
        reason = "".join(f" {name!r} {why}." for name, why in left_out.items())
        raise InputError(f"There is no column to predict from.{reason}")
    numbers = [column for column in columns if isinstance(column, NumberColumn)]
    categories = [column for column in columns if isinstance(column, CategoryColumn)]
    return Encoding(list(profiles), numbers, categories, left_out)


def _column(
    name: str, position: int, profile: Profile, is_wanted: bool, expects_more: bool
) -> NumberColumn | CategoryColumn | str:
    """What a column is, or why it is left out."""
    if isinstance(profile, NumberProfile):
        if not profile.n_values:
            return EMPTY_REASON
        if not is_wanted and is_row_number(name, profile.lowest, profile.n_values, profile.n_gaps):
            return "numbers the rows"
        facts = profile.kind, profile.mean, profile.n_gaps, profile.low, profile.high
        return NumberColumn(name, position, *facts)
    if not (is_wanted or profile.is_ordered) and is_free_text(profile.n_alone, profile.n_values):
        return "differs in most rows, like an identifier or free text"
    if profile.counts is None:
        raise InputError(
            f"Column {name!r} has over {MOST_LEVELS:,} levels, which is the limit. Leave it out, "
            "or group its rare levels."
        )
    keeps_unused = expects_more and profile.is_ordered
    labels = [label for label, count in profile.counts.items() if count or keeps_unused]
    if not labels:
        return EMPTY_REASON
    labels = labels if profile.is_ordered else sorted(labels)
    levels = dict.fromkeys(labels + [MISSING_LEVEL] * bool(profile.n_gaps))
    return CategoryColumn(name, position, list(levels))


def _filling_rows(encoding: Encoding, n_rows: int) -> Array | None:
    """The rows from which to learn how to fill gaps."""
    if not (width := encoding.filling_width):
        return None
    has_gaps = any(column.n_gaps for column in encoding.numbers)
    return spread_rows(n_rows, min(max(_FILLING_VALUES[has_gaps] // width, 10 * width), n_rows))
