"""A file read in parts gives the table, the notes and the errors that it gives in memory."""

import gzip
import pickle
import re
import tempfile
from datetime import date

import numpy as np
import polars as pl
import pytest
from messy_files import messy_file
from polars.testing import assert_frame_equal

import downslope as ds
from downslope.parts.local import LocalParts
from downslope.support.errors import InputError
from downslope.tables import packing, table_parts
from downslope.tables.files import paths, scanning
from downslope.tables.files.options import ReadOptions
from downslope.tables.files.reading import read_file
from downslope.tables.files.scanning import scan_files
from downslope.tables.files.writing import write_table
from downslope.tables.frames import Table
from downslope.tables.table_parts import TableParts

N = 200  # More rows than the types are first guessed from.
FRAME = pl.DataFrame(
    {
        "x": [None, *np.arange(N - 2) / 4, float("inf")],
        "city": [*["Lyon", "Nice"] * (N // 2 - 1), None, "lyon"],
        "day": [date(2024, 1, 1 + row % 28) for row in range(N)],
        "new": [True, None] * (N // 2),
    }
)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(table_parts, "PART_BYTES", 1500)


def in_memory(table):
    frames = list(table.parts)
    assert [len(frame) for frame in frames] == table.sizes
    assert all(table.sizes)
    assert all(dict(frame.schema) == table.schema for frame in frames)
    return table.with_strings().gathered()


def scanned_like_read(path, place=LocalParts, **options):
    """The parts, or the error, after checking either against what `read_file` gives."""
    try:
        expected = read_file(path, ReadOptions(**options))
    except InputError as problem:
        with pytest.raises(InputError, match=f"^{re.escape(str(problem))}$"):
            scan_files(path, ReadOptions(**options), place)
        return str(problem)
    table = scan_files(path, ReadOptions(**options), place)
    assert table.notes == expected.notes
    assert_frame_equal(in_memory(table), expected.frame, check_exact=True)
    typed = pl.concat(table.as_typed()).cast({pl.Categorical: pl.String})
    assert typed.fill_null("").equals(expected.as_typed().fill_null(""))
    return table


def with_column(cells, last_lines=""):
    return "n,x\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells)) + last_lines


@pytest.mark.parametrize("seed", range(30))
def test_messy_files(saved, seed):
    contents, options = messy_file(seed)
    scanned_like_read(saved(contents), **options)


@pytest.mark.parametrize(
    ("early", "last", "dtype", "note"),
    [
        ("7", "1.5", pl.Float64, None),
        ("7", "oops", pl.Int64, "made a gap of 1 cell"),
        ("1.50", "inf", pl.Float64, "1 infinite value"),
        ("Lyon", "Nice", pl.Categorical, None),
        ("Lyon", "LYON.", pl.Categorical, "merged 1 spelling"),
        ("01/02/2024", "25/02/2024", pl.Date, None),
        ("2024-01-02", "2024-01-02 10:30:00", pl.Datetime, None),
        ('"1,234"', '"1,5"', pl.Float64, "decimal marks"),
        ("", "12 kg", pl.Int64, "without the 'kg'"),
        ("true", "maybe", pl.Boolean, "not true or false"),
    ],
)
def test_the_last_row_counts_as_much_as_the_first(saved, early, last, dtype, note):
    table = scanned_like_read(saved(with_column([early] * N + [last])))
    assert len(table.sizes) > 1
    assert table.schema["x"] == dtype
    assert note in table.notes[0] if note else not table.notes


def test_numbers_that_turn_out_to_be_categories_keep_their_spelling(saved):
    table = scanned_like_read(saved(with_column(["01", "02"] * N + ["4+"] * 20)))
    assert set(table.gathered()["x"]) == {"01", "02", "4+"}


def test_a_footer_may_span_parts(saved, monkeypatch):
    monkeypatch.setattr(table_parts, "PART_BYTES", 25)
    table = scanned_like_read(saved(with_column(range(9), "Total,36\n\n" + "# a remark\n" * 6)))
    assert table.n_rows == 9
    assert table.schema["n"] == pl.Int64


@pytest.mark.parametrize("fault", ["1,2,3\n", '1,"a"b\n', '1,"a\n'])
def test_the_first_faulty_line_is_named_by_its_place_in_the_file(saved, fault):
    contents = with_column(["a"] * 2 * N, fault + "1,a\n" * 2 * N + "1,2,3\n")
    assert f"Line {2 * N + 2}," in scanned_like_read(saved(contents))


def test_cuts_avoid_quoted_line_ends_in_spite_of_inch_marks(saved, monkeypatch):
    monkeypatch.setattr(table_parts, "PART_BYTES", 40)
    cells = ['5" pipe', '"a\n1,b\n2,c\n"', '"""\n"""', '",\n"', "plain"] * 6
    assert len(scanned_like_read(saved(with_column(cells))).sizes) > 5


@pytest.mark.parametrize("ending", ["\n", "\r"])
def test_space_aligned_text(saved, ending):
    rows = [f"{row:4}   {row / 8:7}   New York" for row in range(N)]
    table = scanned_like_read(saved(ending.join(["   n         x   city", *rows])))
    assert len(table.sizes) > 1
    assert table.columns == ["n", "x", "city"]


def test_a_lone_quotation_mark_gives_one_message(saved, capfd):
    assert "quotation mark" in scanned_like_read(saved(with_column(range(N), '1,"')))
    assert not capfd.readouterr().err


@pytest.mark.parametrize("suffix", [".parquet", ".arrow", ".csv.gz", ".tsv"])
def test_a_table_written_in_parts_is_read_in_parts(tmp_path, suffix):
    write_table(FRAME.iter_slices(7), path := tmp_path / f"data [1]{suffix}")
    table = scanned_like_read(path)
    assert len(table.sizes) > 1
    assert table.n_rows == N
    assert table.columns == FRAME.columns


@pytest.mark.parametrize("suffix", [".parquet", ".arrow", ".csv"])
def test_a_failure_part_way_leaves_the_old_file(saved, suffix):
    def frames():
        yield from FRAME.iter_slices(50)
        raise InputError("late")

    path = saved("old", f"out{suffix}")
    with pytest.raises(InputError, match=r"^late$"):
        write_table(frames(), path)
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_work_can_be_sent_to_other_processes(saved):
    cloudpickle = pytest.importorskip("cloudpickle")

    def sent(value):
        data = cloudpickle.dumps(value)
        assert len(data) < 20_000
        return pickle.loads(data)

    class Sent(LocalParts):
        def total(self, work, *combine):
            return super().total(lambda part: sent(sent(work)(part)), *map(sent, combine))

        def kept(self):
            return Sent(list(self))

        def _alike(self, sources, changes):
            return Sent(sources, [sent(own) for own in changes])

    cells = ["1 kg", "2 kg"] * 10 * N + ["oops"]
    path = saved(gzip.compress(with_column(cells, "Total,\n").encode()))
    assert scanned_like_read(path, lambda values: Sent(list(map(sent, values)))).n_rows == len(
        cells
    )


def test_unpacked_text_leaves_no_file(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path = saved(gzip.compress(with_column(range(N)).encode()))
    table = scan_files(path)
    assert list(tmp_path.iterdir()) == [path]
    assert len(pl.concat(table.as_typed())) == N


def test_a_visit_copies_no_numbers():
    columns = packing.packed(FRAME.drop_nulls())
    name = FRAME.columns[0]
    frame = packing.unpacked(FRAME.schema, columns)
    assert np.shares_memory(frame[name].to_numpy(), columns[name].values)


def test_identifiers_stay_out_of_the_shared_dictionary(saved, monkeypatch):
    for module in packing, scanning:
        monkeypatch.setattr(module, "MOST_LABELS", N - 1)
    table = scanned_like_read(saved(with_column(f"id{row}" for row in range(N))))
    assert table.schema["x"] == pl.String


def test_levels_of_a_categorical_are_its_own():
    frame = pl.DataFrame({"a": ["p", "q", "p"], "b": ["r", None, "q"]}).cast(pl.Categorical)
    codes, labels, is_ordered = Table(frame)["b"].levels()
    assert sorted(labels) == ["q", "r"]
    assert not is_ordered
    assert [labels[code] if code >= 0 else None for code in codes] == ["r", None, "q"]


def test_a_glob_is_one_table_in_natural_order(saved, tmp_path):
    saved("Sales\n\nx,city\n1,Lyon\n2,Lyon\n", "part-2.csv")
    saved(gzip.compress(b"city;x\nlyon;3.5\nNice;4.5\nTotal;8\n"), "part-10.csv.gz")
    saved("x,city\n", "part-11.csv")
    with pytest.warns(match=r"part-2.csv: Skipped 1 line above.*gz: Skipped 1 line below.*merged"):
        frame = ds.read_table(tmp_path / "part-*")
    assert frame.rows() == [(1, "Lyon"), (2, "Lyon"), (3.5, "Lyon"), (4.5, "Nice")]


def test_columnar_files_may_differ_in_order_and_width(tmp_path):
    pl.DataFrame({"x": [1], "y": ["a"]}).write_parquet(tmp_path / "1")
    pl.DataFrame({"y": ["b"], "x": [2.5]}).write_ipc_stream(tmp_path / "2")
    assert ds.read_table(tmp_path / "?").rows() == [(1, "a"), (2.5, "b")]
    pl.DataFrame({"y": ["b"], "x": ["c"]}).write_ipc(tmp_path / "3")
    with pytest.raises(InputError, match="3: Column 'x' holds String"):
        scan_files(tmp_path / "?")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("x,z\n1,2\n", "b.csv: .* lacks 'y' and adds 'z'"),
        ("x;y\n1,5;2,5\n", "b.csv: Its decimal mark is ','"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "b.csv: Line 4,"),
    ],
)
def test_a_file_that_disagrees_is_named(saved, tmp_path, other, message):
    saved("x,y\n1.5,2\n", "a.csv")
    saved(other, "b.csv")
    with pytest.raises(InputError, match=message):
        scan_files(tmp_path / "*.csv")


def test_what_is_large(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "LARGE_BYTES", 5000)
    text = with_column(["a" * 30] * N).encode()
    pl.DataFrame({"x": [0.0] * 1000}).write_parquet(tmp_path / "zeros")
    assert paths.is_large(saved(text, "long"))
    assert paths.is_large(tmp_path / "zeros")
    assert paths.is_large(saved(gzip.compress(text), "packed"))
    saved("x\n1\n", "a1"), saved("x\n1\n", "a2")
    assert paths.is_large(tmp_path / "a[12]")
    assert not paths.is_large(tmp_path / "a[1]")
    assert not paths.is_large(saved("x\n1\n", "a[12]"))
    assert not paths.is_large("-")
    with pytest.raises(InputError, match="none matches"):
        paths.is_large(tmp_path / "*.tsv")


def test_a_lazy_frame_is_run_once_and_keeps_its_types():
    frame = FRAME.with_columns(
        pl.Series("nan", [float("nan"), None] * (N // 2)),
        pl.Series("size", ["S", "L"] * (N // 2), pl.Enum(["S", "M", "L"])),
        pl.col("day").cast(pl.Datetime("ms", "Asia/Tokyo")).alias("moment"),
    )
    seen = []
    query = frame.lazy().map_batches(lambda rows: seen.append(len(rows)) or rows, streamable=True)
    table = TableParts.of_lazy(query)
    assert_frame_equal(in_memory(table), frame)
    assert sum(seen) == N
    assert len(table.sizes) > 5
    assert TableParts.of_lazy(frame.lazy().head(3)).sizes == [3]
    assert TableParts.of_lazy(frame.lazy().head(0)).sizes == [0]
