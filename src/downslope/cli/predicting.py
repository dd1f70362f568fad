"""`downslope predict`: from the file to its rows with predictions."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from downslope.cli.inputs import on_each_part, read_for
from downslope.cli.terminal import note
from downslope.models import model_file
from downslope.models.intervals import prediction_intervals
from downslope.models.model import Model
from downslope.support import progress
from downslope.support.arrays import Array
from downslope.tables.files.options import ReadOptions
from downslope.tables.files.writing import write_table
from downslope.tables.flags import row_flags
from downslope.tables.frames import label_of

_MOST_NOTED_FLAGS = 6


class _Scored(NamedTuple):
    """The columns to add to some rows, and how many of the rows each flag marks."""

    columns: pl.DataFrame
    flag_counts: Counter[str]


def predict_file(
    model_path: Path, path: str, reading: ReadOptions, out: Path | None, interval: float | None
) -> None:
    """Every row is scored before any is written: only then is it known whether any has a flag."""
    model = model_file.load(model_path)
    data, inputs_of = read_for(model, path, reading)

    def score(rows: pl.DataFrame) -> _Scored:
        return _scored(model, inputs_of(rows), interval)

    table = data.table
    scored: Iterable[_Scored]
    parsed: pl.DataFrame | Iterable[pl.DataFrame]
    if isinstance(table, pl.DataFrame):
        scored, parsed, n_parts = [score(table)], table, 1
    else:
        scored, parsed = on_each_part(table, score).kept(), table.with_strings().parts
        n_parts = len(table.sizes)
    flag_counts = sum((part.flag_counts for part in scored), Counter[str]())
    if flag_counts:
        _note_flags(flag_counts)
    added = [name for name in next(iter(scored)).columns.columns if name != "flags" or flag_counts]
    earlier = _earlier_names(data.columns, added)
    keeps_types = out is not None and out.suffix.lower() in (".parquet", ".arrow")
    rows = parsed if keeps_types else data.as_typed()

    def joined(advance: progress.Advance) -> Iterator[pl.DataFrame]:
        for own, part in zip(
            [rows] if isinstance(rows, pl.DataFrame) else rows, scored, strict=True
        ):
            yield own.rename(earlier).hstack(part.columns[added])
            advance()

    # A bar would be drawn among the rows if they went to the terminal too.
    shows_bar = out is not None or not sys.stdout.isatty()
    with progress.stage("Writing", n_parts) if shows_bar else nullcontext(lambda: None) as advance:
        write_table(joined(advance), out)
    if out is not None:
        note(f"Wrote {data.n_rows:,} scored rows to {out}.")


def _scored(model: Model, X: Any, interval: float | None) -> _Scored:
    inputs = model.terms.storage(X)
    scores = model.checked_scores(inputs)
    predictions = model.predictions(scores)
    added = {"prediction": predictions.tolist() if predictions.dtype == object else predictions}
    if model.classes is not None and model.settings.loss == "log":
        names = (f"probability_{label_of(label)}" for label in model.classes.tolist())
        added |= dict(zip(names, model.probabilities(scores).T, strict=True))
    if interval is not None:
        added["lower"], added["upper"] = prediction_intervals(model, inputs, interval).T
    flags = {} if model.terms.encoding is None else row_flags(model.terms.encoding, inputs)
    counts = Counter({reason: int(rows.sum()) for reason, rows in flags.items()})
    return _Scored(pl.DataFrame(added).with_columns(flags=_reasons(flags)), counts)


def _reasons(flags: dict[str, Array]) -> pl.Expr:
    """Each row's flags as text."""
    if not flags:
        return pl.lit(None, pl.String)
    reasons = [pl.when(pl.Series(rows)).then(pl.lit(reason)) for reason, rows in flags.items()]
    return pl.concat_str(reasons, separator="; ", ignore_nulls=True).replace("", None)


def _note_flags(counts: Counter[str]) -> None:
    commonest = sorted(((count, reason) for reason, count in counts.items()), reverse=True)
    shown = "; ".join(f"{reason} ({count:,})" for count, reason in commonest[:_MOST_NOTED_FLAGS])
    note(f"The 'flags' column marks rows to trust less: {shown}.")


def _earlier_names(own: list[str], added: list[str]) -> dict[str, str]:
    """New names for the file's columns that the added ones would hide."""
    names: dict[str, str] = {}
    for name in [name for name in added if name in own]:
        earlier = f"earlier_{name}"
        while earlier in own:
            earlier = f"earlier_{earlier}"
        note(f"The file's own {name!r} column is kept as {earlier!r}.")
        names[name] = earlier
    return names
