"""Encodings, containers, and files that are no table."""

import gzip
import io
import subprocess
import sys
from datetime import date
from decimal import Decimal

import polars as pl
import pytest
import xlsxwriter

from downslope.support.errors import InputError
from downslope.tables.files.reading import read_file

CHINESE = "城市,房屋面積\n臺北市文山區,23.5\n新北市板橋區,41.5\n高雄市三民區,35.5\n"


def workbook(**sheets):
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"default_date_format": "d/m/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return stream.getvalue()


def written(write, frame):
    stream = io.BytesIO()
    write(frame, stream)
    return stream.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "big5", "gbk"])
def test_encodings(read, encoding):
    assert read(CHINESE.encode(encoding)).frame["城市"][0] == "臺北市文山區"


def test_the_first_accent_may_come_late(read):
    text = "city,x\n" + "Lyon,1\n" * 40_000 + "Orléans,2\n"
    assert read(text).frame["city"][-1] == "Orléans"


def test_a_given_encoding_is_used_or_refused(read):
    contents = "city,x\nŁódź,1\n".encode("cp1250")
    assert read(contents, encoding="cp1250").frame["city"][0] == "Łódź"
    for wrong in ("utf-8", "ascii", "klingon"):
        with pytest.raises(InputError, match="--encoding"):
            read(contents, encoding=wrong)


def test_gzip_on_standard_input(monkeypatch):
    piped = io.BytesIO(gzip.compress(b"id,y\n01,2\n"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    table = read_file("-")
    assert (table.frame.rows(), table.as_typed().rows()) == ([(1, 2)], [("01", "2")])


def test_a_workbook_keeps_every_digit(read):
    rows = [["007", 1 / 3, date(2024, 3, 4), True], ["008", 1e-12, date(2024, 4, 3), False]]
    data = [["Sales"], [], ["id", "x", "sold", "new"], *rows]
    contents = workbook(cover=[["Read me"]], data=data, other=[["a", "b"], [1, 2]])
    table = read(contents, text=("id",))
    assert table.frame.rows() == list(map(tuple, rows))
    assert "--sheet" in table.notes[0]
    assert read(contents, sheet="Other").frame.rows() == [(1, 2)]
    with pytest.raises(InputError, match="'cover', 'data', 'other'"):
        read(contents, sheet="absent")


@pytest.mark.parametrize(
    "write", [pl.DataFrame.write_parquet, pl.DataFrame.write_ipc, pl.DataFrame.write_ipc_stream]
)
def test_columnar_files_keep_their_types(read, write):
    frame = pl.DataFrame(
        {
            "zip": ["01234", "75001"],
            "x": [float("nan"), 1.5],
            "money": [Decimal("2.5"), Decimal(-200)],
            "city": pl.Series(["Lyon", "Nice"], dtype=pl.Categorical),
        }
    )
    contents = written(write, frame)
    rows = read(contents, missing=("-200",)).frame.rows()
    assert rows == [("01234", None, 2.5, "Lyon"), ("75001", 1.5, None, "Nice")]
    with pytest.raises(InputError, match="damaged"):
        read(contents[:100])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a table"),
        (gzip.compress(b"a,b\n1,2\n")[:-6], "gzip file is damaged"),
        (b"PK\x03\x04 and no more", "not a workbook"),
    ],
    ids=["empty", "picture", "gzip", "zip"],
)
def test_what_is_no_table_is_refused(read, contents, message):
    with pytest.raises(InputError, match=message):
        read(contents)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read_file(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="folder"):
        read_file(tmp_path)


def test_a_clean_file_imports_nothing_it_does_not_need(saved):
    script = (
        "import sys; from downslope.tables.files.reading import read_file; read_file(sys.argv[1]);"
        "assert not {'chardet', 'fastexcel', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, saved("a,b\n1,x\n")], check=True)


def test_typed_thousands_points_in_a_workbook_with_decimal_commas(read):
    rows = [["area", "price", "share"], ["77,8", "340.200", 1.125], ["101,9", "421.234", 2.375]]
    assert read(workbook(data=rows)).frame.rows() == [(77.8, 340200, 1.125), (101.9, 421234, 2.375)]
