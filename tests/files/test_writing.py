import csv

import polars as pl
import pytest

from downslope.support.errors import InputError
from downslope.tables.files.reading import read_file
from downslope.tables.files.writing import write_table

FRAME = pl.DataFrame({"city": ["Lyon, FR", "臺北"], "prediction": [-1 / 3, None]})


@pytest.mark.parametrize("suffix", [".csv", ".TSV", ".csv.gz", ".tsv.gz", ".parquet", ".arrow"])
def test_a_written_table_reads_back(tmp_path, suffix):
    write_table(FRAME, tmp_path / f"out{suffix}")
    assert read_file(tmp_path / f"out{suffix}").frame.equals(FRAME)


def test_formulas_stay_text_and_numbers_stay_as_they_are(capsys):
    formulas = ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", " =A1", "\t=A1"]
    harmless = ["-122.23", "-1,5", "+3e-4", "-5%", "-", "a=b"]
    write_table(pl.DataFrame({"=name": [*formulas, None, *harmless], "x": -1}), None)
    cells = [row[0] for row in csv.reader(capsys.readouterr().out.splitlines())]
    assert cells == ["'=name", *(f"'{formula}" for formula in formulas), "", *harmless]


@pytest.mark.parametrize("name", ["out.xlsx", "out.parquet.gz"])
def test_other_formats_are_refused(tmp_path, name):
    with pytest.raises(InputError, match=r"\.csv"):
        write_table(FRAME, tmp_path / name)
    assert not list(tmp_path.iterdir())
