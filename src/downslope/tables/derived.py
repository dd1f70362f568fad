"""Columns computed from the others by SQL expressions, which Polars evaluates row by row."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from downslope.support.errors import InputError
from downslope.support.forks import check_polars_can_run
from downslope.tables.frames import Column, Kind, Table, loosely

_MOST_CHARACTERS = 2000
_MILLISECONDS_A_DAY = 86_400_000
# Comments, escapes and other quoting are left out, so that Polars sees the same tokens as we do.
_TOKEN = re.compile(r"""\s+|"[^"\\]*"|'[^'\\]*'|\w+|-(?!-)|/(?!\*)|[+*%^(),.<>=!|&~:]""")
_QUERY_STARTS = {"select", "with", "from", "table", "values"}


@dataclass(frozen=True)
class Derivation:
    formulas: dict[str, str]
    """Each may use those before it."""
    sources: dict[str, Kind]
    """The table's columns that they read."""

    @classmethod
    def learn(cls, formulas: Mapping[str, str], table: Table) -> Derivation:
        sources: dict[str, Kind] = {}
        made: list[str] = []
        for name, formula in formulas.items():
            if name in table.names or table.hides(name):
                raise InputError(f"Cannot derive {name!r}: there is such a column already.")
            for source in columns_in(name, formula):
                if source not in made:
                    source = spelling(source, [*table.names, *made])
                if table.hides(source):
                    raise InputError(
                        f"Cannot derive {name!r} from {source!r}, which is the target or the "
                        "weight: new rows will not have it."
                    )
                if source not in made:
                    sources[source] = table[source].kind
            made.append(name)
        return cls(dict(formulas), sources)

    def added_to(self, table: Table) -> Table:
        import polars as pl

        known = {name: _series(table[name], kind) for name, kind in self.sources.items()}
        for name, formula in self.formulas.items():
            used = {c: known[spelling(c, list(known))] for c in columns_in(name, formula)}
            frame, expression = pl.DataFrame(used), parsed(name, formula)
            with _blaming(name):
                if not expression.meta.is_row_separable(schema=frame.schema):
                    raise InputError(
                        f"Cannot derive {name!r}: a formula can use only values in the same row."
                    )
                values = frame.select(expression).to_series()
            if values.dtype.is_float():  # Such as ln(0), or a division by zero.
                values = values.set(values.is_infinite().fill_null(False), None).fill_nan(None)
            known[name] = values.alias(name)
        return table.with_columns({name: known[name] for name in self.formulas})


def columns_in(name: str, formula: str) -> list[str]:
    """The columns that a formula reads, as it spells them."""
    return list(dict.fromkeys(parsed(name, formula).meta.root_names()))


def spelling(name: str, names: list[str]) -> str:
    alike = (own for own in names if loosely(own) == loosely(name))
    return name if name in names else next(alike, name)


def parsed(name: str, formula: str) -> Any:
    import polars as pl

    check_polars_can_run()
    _refuse_queries(name, formula)
    with _blaming(name):
        expression = pl.sql_expr(formula)
    meta = expression.meta
    if not meta.root_names() or meta.has_multiple_outputs():
        raise InputError(f"Cannot derive {name!r}: a formula must name at least one column.")
    return expression


def _refuse_queries(name: str, formula: str) -> None:
    """Polars runs a subquery, and opens any file that it names, while it parses."""
    tokens = _TOKEN.findall(formula)
    if len(formula) > _MOST_CHARACTERS or "".join(tokens) != formula:
        raise InputError(
            f"Cannot derive {name!r}: a formula has up to {_MOST_CHARACTERS:,} characters, paired "
            'quotation marks, and no comments or escapes. Write an odd name as "lot size".'
        )
    words = [token.casefold() for token in tokens if not token.isspace()]
    for before, word in pairwise(["(", *words]):
        starts_query = word == "select" or (before == "(" and word in _QUERY_STARTS)
        if starts_query or (word == "(" and before.strip("\"'").startswith(("read_", "scan_"))):
            raise InputError(
                f"Cannot derive {name!r}: a formula can hold no query and read no file. Put a "
                "column whose name is an SQL word in double quotation marks."
            )


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    from polars.exceptions import PanicException, PolarsError

    try:
        yield
    except (PolarsError, PanicException) as problem:
        reason = str(problem).partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot derive {name!r}: {reason}.") from None


def _series(column: Column, kind: Kind) -> Any:
    """A column in the type that it had in training, whichever library holds it now."""
    import polars as pl

    if kind == "category":
        found = column.levels()
        places = np.where(found.codes < 0, len(found.labels), found.codes.astype(np.intp))
        return pl.Series([*found.labels, None], dtype=pl.String).gather(places)
    values = pl.Series(column.numbers().astype(np.float64), nan_to_null=True)
    if kind == "date":
        ticks = (values * _MILLISECONDS_A_DAY).round().cast(pl.Int64, strict=False)
        return ticks.cast(pl.Datetime("ms"))
    return values.cast(pl.Boolean) if kind == "flag" else values
