"""Reading sparse data in svmlight (LIBSVM) form: `label index:value index:value ...`."""

import gzip
import os
import re
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from downslope.support.errors import InputError
from downslope.tables.files.contents import GZIP_SIGNATURE, beginning, blaming, load
from downslope.tables.files.decoding import lines_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SAMPLE_BYTES = 1 << 16
# Hashed features reach this far in a small file. Beyond it, the file's size must justify the index.
_ALWAYS_PLAUSIBLE_INDEX = 1 << 24
_is_label = re.compile(rb"[-+0-9.eE]+").fullmatch
_is_pair = re.compile(rb"(qid|[0-9]+):[-+0-9.eE]+").fullmatch


def looks_like_svmlight(path: str | os.PathLike[str]) -> bool:
    """Whether a file starts as svmlight data do. A pipe never does: looking would use it up."""
    file = Path(path)
    try:
        if os.fspath(path) == "-" or not file.is_file():
            return False
        is_gzip = beginning(file, 2) == GZIP_SIGNATURE
        with gzip.open(file) if is_gzip else file.open("rb") as stream:
            start = stream.read(_SAMPLE_BYTES).removeprefix(b"\xef\xbb\xbf")
    except (OSError, EOFError, zlib.error):
        return False
    for line in start.splitlines():
        label, *pairs = line.partition(b"#")[0].split(maxsplit=3)[:3] or [b"0"]
        if pairs or not _is_label(label):
            return bool(_is_label(label)) and all(map(_is_pair, pairs))
    return False


def read_svmlight(
    path: str | os.PathLike[str], *, first_index: int | None = None
) -> tuple["csr_array", NDArray[np.float64], int]:
    """The matrix, the labels, and the file's index of the matrix's first column.

    Unless given, that index is 0 if the file uses it, and otherwise 1.
    """
    from scipy.sparse import csr_array

    with blaming(os.fspath(path)):
        rows = _rows(lines_of(load(os.fspath(path))))
        labels = rows["label"].cast(pl.Float64, strict=False)
        _require(labels.is_finite(), rows, "label", "is not a number, as a label must be")
        entries = _entries(rows)
        if first_index is None:
            first_index = 0 if entries["index"].min() == 0 else 1
        columns = entries["index"] - first_index
        _require(columns >= 0, entries, "pair", f"has an index below {first_index}")
        plausible = columns <= max(_ALWAYS_PLAUSIBLE_INDEX, 10 * entries.height)
        _require(plausible, entries, "pair", "has an index too large to be a column")

        shape = rows.height, int(columns.to_numpy().max(initial=-1)) + 1
        places = entries["row"].to_numpy(), columns.to_numpy()
        matrix = csr_array((entries["value"].to_numpy(), places), shape=shape)
        if matrix.nnz < entries.height:
            distinct = entries.select(pl.struct("row", "index").is_first_distinct()).to_series()
            _require(distinct, entries, "pair", "repeats an index")
    return matrix, labels.to_numpy(writable=True), first_index


def _rows(lines: pl.Series) -> pl.DataFrame:
    words = lines.str.replace("#.*", "").str.extract_all(r"[^\s\u{feff}]+").alias("words")
    rows = words.to_frame().with_row_index("line", offset=1).filter(pl.col("words").list.len() > 0)
    if rows.is_empty():
        raise InputError("The file has no rows of data.")
    split = pl.col("words").list
    return rows.select("line", label=split.first(), pair=split.slice(1)).with_row_index("row")


def _entries(rows: pl.DataFrame) -> pl.DataFrame:
    pairs = rows.drop("label").explode("pair").filter(~pl.col("pair").str.starts_with("qid:"))
    halves = pl.col("pair").str.splitn(":", 2).struct
    entries = pairs.with_columns(
        index=halves[0].cast(pl.Int64, strict=False), value=halves[1].cast(pl.Float64, strict=False)
    )
    valid = entries["index"].is_not_null() & entries["value"].is_finite()
    _require(valid, entries, "pair", "is not an index and a number, as in 3:0.5")
    return entries


def _require(valid: pl.Series, table: pl.DataFrame, column: str, problem: str) -> None:
    if not valid.fill_null(False).all():
        first = table.filter(~valid.fill_null(False)).row(0, named=True)
        raise InputError(f"On line {first['line']}, {first[column][:40]!r} {problem}.")
