"""Numbers, dates, booleans, categories and gaps."""

from datetime import date, datetime

import polars as pl
import pytest

from downslope.support.errors import InputError


@pytest.fixture
def column(read):
    """Read cells as the column x of a file, giving their values and the notes as one string."""

    def read_column(cells, mark="\t", **options):
        rows = "".join(f'{7 * at % 5}{mark}"{cell}"\n' for at, cell in enumerate(cells))
        table = read(f"n{mark}x\n{rows}", **options)
        return table.frame["x"].to_list(), " ".join(table.notes)

    return read_column


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12", "1,000"], [1234.5, 12, 1000]),
        (["1.234,5", "12,5", "1.000"], [1234.5, 12.5, 1000]),
        (["1\u00a0234,5", "1'000", "-2,5e3"], [1234.5, 1000, -2500]),
        (["12,34,567", "1,000,000"], [1234567, 1000000]),
        (["$1,200.50", "-$3", "($4.00)", "$-5"], [1200.5, -3, -4, -5]),
        (["12,5 €", "7 €"], [12.5, 7]),
        (["4.5%", "12 %", "3"], [4.5, 12, 3]),
        (["80 m2", "95 m2", "70"], [80, 95, 70]),
        (["\uff11\uff12", "\u22123", " 4 "], [12, -3, 4]),
        (["1.5", "2.5", "3,5"], [1.5, 2.5, 3.5]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["1", "NA", "#DIV/0!", "-", "None", "nan", "", "2"], [1, *[None] * 6, 2]),
        (["TRUE", "false", "n/a"], [True, False, None]),
        (["None", "Gas", "?", " Gas "], ["None", "Gas", None, "Gas"]),
        (["FR", "NA", "DE"], ["FR", "NA", "DE"]),
        (["Lyon", "LYON", "Lyon", "Nice"], ["Lyon", "Lyon", "Lyon", "Nice"]),
        (["AA", "Aa", "aa"] * 2, ["AA", "Aa", "aa"] * 2),
        (["1", "2", "3", "4+"] * 3, ["1", "2", "3", "4+"] * 3),
        (["18.00.00", "19.00.00"], ["18.00.00", "19.00.00"]),
        (["1-2", "3-5"], ["1-2", "3-5"]),
    ],
)
def test_cells_are_read_as_they_were_meant(column, cells, values):
    assert column(cells)[0] == values


@pytest.mark.parametrize(
    ("cells", "named"),
    [
        (["1", "2", "about 3"], "'about 3'"),
        (["1.5", "2", "inf"], "infinite"),
        (["5 kg", "6 kg", "300 g"], "'300 g'"),
        (["10k", "12k", "9500"], "'9500'"),
        (["2024-01-05", "2024-01-06", "soon"], "'soon'"),
    ],
)
def test_an_odd_cell_becomes_a_gap_that_a_note_names(column, cells, named):
    values, notes = column(cells)
    assert [value is None for value in values] == [False, False, True]
    assert named in notes


@pytest.mark.parametrize(("late", "value"), [("1.5", 1.5), ("oops", None), ('"1,000"', 1000)])
def test_a_cell_far_below_the_sample_is_read_like_any_other(read, late, value):
    frame = read("a,b\n" + "1,2\n" * 3000 + f"3,{late}\n4,5\n").frame
    assert frame["b"].tail(3).to_list() == [2, value, 5]


@pytest.mark.parametrize(("cell", "mark"), [("1,234", "\t"), ("1.234", ";")])
def test_an_unclear_mark_asks_for_the_option_that_settles_it(column, cell, mark):
    with pytest.raises(InputError, match=f"'x'.*'{cell}'.*--decimal"):
        column([cell], mark)
    assert {column([cell], mark, decimal=decimal)[0][0] for decimal in ".,"} == {1.234, 1234}


def test_other_columns_settle_an_unclear_mark(read):
    assert read("a;b\n1.234;0,5\n").frame.rows() == [(1234, 0.5)]
    assert read("a;b\n1.234;0.5\n").frame.rows() == [(1.234, 0.5)]


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-01-31", "2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31-Jan-24"),
        *("31 January 2024", "Wed, Jan 31st, 2024", "2024年1月31日", "2024-01-31 00:00:00"),
    ],
)
def test_spellings_of_a_date(column, cell):
    assert column([cell, ""])[0] == [date(2024, 1, 31), None]


@pytest.mark.parametrize(
    "cell",
    ["2024-01-31 14:05:00", "2024-01-31T14:05Z", "1/31/2024 2:05 PM", "2024-01-31T10:35:00-03:30"],
)
def test_spellings_of_a_moment(column, cell):
    assert column([cell])[0] == [datetime(2024, 1, 31, 14, 5)]


def test_a_month_is_its_first_day(column):
    assert column(["2024-03", "Mar 2024"])[0] == [date(2024, 3, 1)] * 2


def test_an_unclear_date_asks_for_the_option_that_settles_it(column):
    with pytest.raises(InputError, match=r"'03/04/2024'.*--day-first"):
        column(["03/04/2024"])
    with pytest.raises(InputError, match=r"'13/04/2024'.*'04/13/2024'"):
        column(["13/04/2024", "04/13/2024"])
    assert column(["03/04/2024"], day_first=False)[0] == [date(2024, 3, 4)]
    assert column(["03/04/2024", "13/04/2024"])[0][0] == date(2024, 4, 3)


def test_more_spellings_of_missing(column):
    assert column(["-200,0", "1,5", "-200", "x"], missing=("-200", "X"))[0] == [
        None,
        1.5,
        None,
        None,
    ]
    assert column(["refused", "yes"], missing=("Refused",))[0] == [None, "yes"]


def test_columns_named_as_text_or_numbers(read):
    text = "Zip,size,rooms\n 01234,,many\n"
    frame = read(text, text=("zip", "absent"), numbers=("size", "rooms")).frame
    assert frame.rows() == [("01234", None, None)]
    assert frame.dtypes == [pl.String, pl.Float64, pl.Float64]


def test_cells_as_typed(read):
    table = read("id,x\n007,1.50\n\n008,oops\n009,2\n")
    assert table.frame.rows() == [(7, 1.5), (8, None), (9, 2)]
    assert table.as_typed().rows() == [("007", "1.50"), ("008", "oops"), ("009", "2")]


def test_a_stray_full_stop_makes_no_new_category(read):
    table = read("city,n\nLyon,1\nLyon,2\nLyon.,3\nSt. Malo,4\n")
    assert table.frame["city"].to_list() == ["Lyon", "Lyon", "Lyon", "St. Malo"]
