"""Reading a large file, or several, as a typed table in parts."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate

import polars as pl

from downslope.parts.base import Parts, Place
from downslope.parts.local import LocalParts
from downslope.support.errors import InputError
from downslope.tables.files.cell_parts import CellParts, Schema, columnar_cells, text_cells
from downslope.tables.files.cells import counted
from downslope.tables.files.columns import ColumnReader
from downslope.tables.files.contents import blaming
from downslope.tables.files.numbers import NumberStyle
from downslope.tables.files.options import ReadOptions
from downslope.tables.files.paths import matching_paths
from downslope.tables.files.questions import Answers, Replay, answers_for
from downslope.tables.files.reading import NO_ROWS, spare_columns
from downslope.tables.files.sources import (
    ColumnarFile,
    TextFile,
    check_alike,
    common_style,
    planned,
)
from downslope.tables.files.spool import Spool
from downslope.tables.files.whole import Whole
from downslope.tables.packing import MOST_LABELS, Codes, Packed, packed_column, unpacked
from downslope.tables.table_parts import TableParts

_MOST_FILE_NOTES = 20
_NOTHING_KNOWN = ReadOptions()


def scan_files(
    path: str | os.PathLike[str], options: ReadOptions = _NOTHING_KNOWN, place: Place = LocalParts
) -> TableParts:
    """The table that `read_file` would give, in parts. Text that repeats is `pl.Categorical`."""
    spool = Spool(is_shared=place is not LocalParts)
    files = [planned(name, options, spool.store) for name in matching_paths(path)]
    for file in files[1:]:
        check_alike(files[0], file)
    if text_files := [file for file in files if isinstance(file, TextFile)]:
        style, cells = common_style(text_files), text_cells(text_files, place)
    else:
        columnar_files = [file for file in files if isinstance(file, ColumnarFile)]
        style, cells = None, columnar_cells(columnar_files, place)
    notes = list(_notes_on(files))
    with blaming(files[0].name if len(files) == 1 else os.fspath(path)):
        parts, schema = _typed(cells, options, style, notes)
    if text_files:
        has_header = text_files[0].layout.header is not None
        spare = spare_columns(list(schema), partial(_is_empty, parts), has_header, options)
        schema = {name: dtype for name, dtype in schema.items() if name not in spare}
    schema |= _categories(parts, schema)
    frames, names = parts.changed(partial(unpacked, schema)), list(schema)
    as_typed = None if cells.as_text is None else cells.as_text.changed(lambda text: text[names])
    return TableParts(frames, cells.sizes, schema, tuple(dict.fromkeys(notes)), as_typed)


def _notes_on(files: Sequence[TextFile | ColumnarFile]) -> Iterator[str]:
    """Each file's notes. Among several files, each note says whose it is."""
    owners = defaultdict(list)
    for file in files:
        for note in dict.fromkeys(file.notes):
            owners[note].append(file.name)
    for note, (first, *others) in list(owners.items())[:_MOST_FILE_NOTES]:
        more = f" and {counted(len(others), 'other file')}" if others else ""
        yield f"{first}{more}: {note}" if len(files) > 1 else note
    if (rest := len(owners) - _MOST_FILE_NOTES) > 0:
        yield f"Left out {counted(rest, 'more note')} on single files."


def _typed(
    cells: CellParts, options: ReadOptions, style: NumberStyle | None, notes: list[str]
) -> tuple[Parts[Packed], Schema]:
    if not cells.sizes:
        raise InputError(NO_ROWS)

    def typed(column: pl.Series, whole: Whole) -> pl.Series:
        return ColumnReader(options, style, [], whole).typed(column)

    *starts, _ = accumulate(cells.sizes, initial=0)
    answers = answers_for(typed, cells.parts, starts, cells.schema)
    schema, changing = {}, {}
    for name, dtype in cells.schema.items():
        # With the answers in hand, no rows are needed for the notes, the errors and the type.
        blank = pl.Series(name, dtype=dtype)
        result = ColumnReader(options, style, notes, Replay(answers[name])).typed(blank)
        schema[name] = result.dtype
        if result is not blank:
            changing[name] = answers[name]
    if not changing:
        return cells.parts, schema
    convert = partial(_converted, typed, cells.schema, changing)
    return cells.parts.changed_each(convert, starts).kept(), schema


def _converted(
    typed: Callable[[pl.Series, Whole], pl.Series],
    schema: Mapping[str, pl.DataType],
    answers: Answers,
    columns: Packed,
    start: int,
) -> Packed:
    cells = unpacked({name: schema[name] for name in answers}, columns)
    return columns | {
        c.name: packed_column(typed(c, Replay(answers[c.name], start))) for c in cells
    }


def _is_empty(parts: Parts[Packed], name: str) -> bool:
    return not parts.total(lambda columns: columns[name].unpacked(columns[name].dtype).count())


def _categories(parts: Parts[Packed], schema: Schema) -> Schema:
    """The text columns whose labels are few enough for Polars' one shared dictionary."""
    text = [name for name, dtype in schema.items() if dtype == pl.String]

    def labels(columns: Packed) -> dict[str, set[str]]:
        return {name: set(own.labels) for name in text if isinstance(own := columns[name], Codes)}

    def joined(first: dict[str, set[str]], second: dict[str, set[str]]) -> dict[str, set[str]]:
        both = {name: first[name] | second[name] for name in first.keys() & second.keys()}
        return {name: found for name, found in both.items() if len(found) <= MOST_LABELS}

    return dict.fromkeys(parts.total(labels, joined) if text else (), pl.Categorical())
