"""The cells of one or more files, parsed once and kept in parts, before their meaning is known."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

import polars as pl

from downslope.parts.base import Answer, Parts, Place
from downslope.support.errors import InputError
from downslope.tables.files.contents import blaming
from downslope.tables.files.grid import Grid
from downslope.tables.files.rows import Survey, data_ends, occurrences_in, surveyed
from downslope.tables.files.sources import ColumnarFile, TextFile, common_schema
from downslope.tables.packing import Packed, packed

Schema: TypeAlias = dict[str, pl.DataType]

# Polars shares each part among the cores by itself, so more at once would only take more memory.
_PARSING = threading.BoundedSemaphore(2)


@dataclass(frozen=True)
class CellParts:
    parts: Parts[Packed]
    sizes: list[int]
    schema: Schema
    """The types in which to unpack every part."""
    as_text: Parts[pl.DataFrame] | None = None


def columnar_cells(files: Sequence[ColumnarFile], place: Place) -> CellParts:
    schema = common_schema(files)
    pieces = [partial(_packed_slice, file.name, read) for file in files for read in file.pieces]
    parts, sizes = _kept(place(pieces))
    numbers = [number for number, size in enumerate(sizes) if size]
    return CellParts(parts.only(numbers), [sizes[number] for number in numbers], schema)


def _packed_slice(name: str, read: Callable[[], pl.DataFrame]) -> tuple[Packed, int]:
    with blaming(name):
        frame = read()
    return packed(frame), frame.height


class _Run(NamedTuple):
    """Some of a text file's rows, and how to read their data again."""

    name: str
    grid: Callable[..., Grid]
    survey: Survey
    end: int

    @property
    def size(self) -> int:
        return self.survey.n_data_rows(self.end)

    @property
    def loses_rows(self) -> bool:
        return self.size < self.survey.n_data_rows(self.survey.height)

    def as_text(self) -> pl.DataFrame:
        with _PARSING, blaming(self.name):
            return self.survey.data_rows(self.grid(as_text=True).cells, self.end)

    def data_cells(self) -> Packed:
        with _PARSING, blaming(self.name):
            grid = self.grid()
            return packed(grid.narrowed(self.survey.data_rows(grid.cells, self.end)))


def text_cells(files: Sequence[TextFile], place: Place) -> CellParts:
    """Each part is parsed by itself. The few that turn out to disagree are parsed again."""
    pieces = [partial(_parsed, file.name, read) for file in files for read in file.pieces]
    parts, surveys = _kept(place(pieces))
    every_run = list(_runs(files, parts, surveys))
    numbers = [number for number, run in enumerate(every_run) if run.size]
    if not numbers:
        return CellParts(parts, [], {})
    runs = [every_run[number] for number in numbers]
    footed = [run if run.loses_rows else None for run in runs]
    parts = parts.only(numbers).changed_each(_without_footer, footed)
    found = parts.map(lambda columns: {name: column.dtype for name, column in columns.items()})
    schema = {name: _common_type({own[name] for own in found}) for name in files[0].names}
    text = [name for name, dtype in schema.items() if dtype == pl.String]
    must_reread = any(own[name] != pl.String for own in found for name in text)
    if must_reread or any(footed):
        parts = parts.changed_each(partial(_with_text, text), runs).kept()
    as_text = place(runs).changed(_Run.as_text)
    return CellParts(parts, [run.size for run in runs], schema, as_text)


def _kept(
    pieces: Parts[Callable[[], tuple[Packed, Answer]]],
) -> tuple[Parts[Packed], list[Answer]]:
    """Each piece's cells, left where they were read, and what it says about them."""
    parsed = pieces.changed(lambda parse: parse())
    try:
        kept = parsed.kept()
        return kept.changed(lambda part: part[0]), kept.map(lambda part: part[1])
    except InputError:
        # Parts that are read side by side fail in any order. The first fault is the one to name.
        for _ in parsed.changed(len):
            pass
        raise


def _parsed(name: str, read: Callable[[], Grid]) -> tuple[Packed, Survey]:
    with _PARSING, blaming(name):
        grid = read()
        survey = surveyed(grid)
        return packed(grid.narrowed(survey.data_rows(grid.cells))), survey


def _runs(files: Sequence[TextFile], parts: Parts[Packed], surveys: list[Survey]) -> Iterator[_Run]:
    bounds = pairwise(accumulate((len(file.pieces) for file in files), initial=0))
    for file, (first, stop) in zip(files, bounds, strict=True):
        own = surveys[first:stop]
        occurrences = partial(_occurrences, parts.only(range(first, stop)), file.names)
        profile, as_text = file.layout.profile, partial(_piece_as_text, file)
        with blaming(file.name):
            ends = data_ends(own, profile, file.aligned, occurrences, as_text, file.notes)
        yield from map(partial(_Run, file.name), file.pieces, own, ends)


def _piece_as_text(file: TextFile, number: int) -> pl.DataFrame:
    return file.pieces[number](as_text=True).cells


def _occurrences(parts: Parts[Packed], names: Sequence[str], at: int, label: str) -> int:
    column = parts.changed(lambda columns: columns[names[at]])
    return column.total(lambda cells: occurrences_in(cells.unpacked(cells.dtype), label))


def _without_footer(columns: Packed, run: _Run | None) -> Packed:
    """A footer's words may have kept columns of numbers from being parsed as such."""
    return columns if run is None else run.data_cells()


def _common_type(dtypes: set[pl.DataType]) -> pl.DataType:
    if len(dtypes) == 1:
        return dtypes.pop()
    return pl.Float64() if dtypes == {pl.Int64(), pl.Float64()} else pl.String()


def _with_text(names: Sequence[str], columns: Packed, run: _Run) -> Packed:
    """A number does not show how it was typed, which matters in a column that is text elsewhere."""
    if not (parsed := [name for name in names if columns[name].dtype != pl.String]):
        return columns
    return columns | packed(run.as_text()[parsed])
