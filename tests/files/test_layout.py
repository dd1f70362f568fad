"""Separators, headers, titles and footers."""

import pytest

from downslope.support.errors import InputError

HEADER = "city,area,price\n"
BODY = "Lyon,80.5,200\nParis,42.25,410\nNice,61.0,305\nLyon,120.75,290\n"
CLEAN = HEADER + BODY
ROWS = [("Lyon", 80.5, 200), ("Paris", 42.25, 410), ("Nice", 61.0, 305), ("Lyon", 120.75, 290)]

SAME_IN_SILENCE = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "one space": CLEAN.replace(",", " "),
    "aligned": CLEAN.replace(",", "    ").replace("\n", "\n  "),
    "numpy header": "# " + CLEAN.replace(",", " "),
    "padded": CLEAN.replace(",", " , "),
    "quoted": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "spare columns": CLEAN.replace("\n", ",,\n"),
    "spare separators on rows": HEADER + BODY.replace("\n", ",\n"),
    "blank end": CLEAN + "\n,,\n  \n",
}
SAME_WITH_A_NOTE = {
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "title": "Sales, by city\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-01-05\nRows,4\n" + CLEAN,
    "comments": "# made by a logger\n" * 70 + CLEAN,
    "group names": "where,what,what\n" + CLEAN,
    "units": HEADER + ",m2,EUR\n" + BODY,
    "one unit": HEADER + ",-,$\n" + BODY,
    "empty row": CLEAN.replace("Nice", ",,\nNice"),
    "repeated header": CLEAN.replace("Nice", HEADER + "Nice"),
    "total": CLEAN + "Total,304.5,1205\nAverage,76.1,301\n",
    "footer": CLEAN + "\nSource: a survey, a guess, a map, a friend\nPrinted on Monday\n",
    "code fence": "```csv\n" + CLEAN + "```\n",
}


@pytest.mark.parametrize("form", SAME_IN_SILENCE | SAME_WITH_A_NOTE)
def test_a_resaved_file_gives_the_clean_table(read, form):
    table = read((SAME_IN_SILENCE | SAME_WITH_A_NOTE)[form])
    assert table.frame.columns == table.as_typed().columns == ["city", "area", "price"]
    assert table.frame.rows() == ROWS
    assert table.as_typed().height == len(ROWS)
    assert bool(table.notes) == (form in SAME_WITH_A_NOTE)


@pytest.mark.parametrize(
    ("text", "names", "height"),
    [
        (BODY, ["column_1", "column_2", "column_3"], 4),
        ("A title\n" + BODY, ["column_1", "column_2", "column_3"], 4),
        ("1,2,3\n2,4,7\n3,6,8\n", ["column_1", "column_2", "column_3"], 3),
        ("1,5;2,5\n3,5;4,25\n", ["column_1", "column_2"], 2),
        ("5\n7\n9\n", ["column_1"], 3),
        ("a,x\nb,x\na,y\nb,y\na,x\na,x\n", ["column_1", "column_2"], 6),
        ("land,2019,2020\nA,5,3\nB,4,8\n", ["land", "2019", "2020"], 2),
        ("day,0,1,2\nMon,5,3,4\nTue,4,8,1\n", ["day", "0", "1", "2"], 2),
        ("day,08:00,09:00\nMon,5,3\nTue,4,8\n", ["day", "08:00", "09:00"], 2),
        ("地区,2024年,2023年\n北京,5,3\n天津,4,8\n", ["地区", "2024年", "2023年"], 2),
        (",0,1\n0,5.5,3.5\n1,4.5,8.5\n", ["unnamed_1", "0", "1"], 2),
        ("Unnamed: 0,x\n0,5\n1,4\n", ["unnamed_1", "x"], 2),
        ('"x" "y"\n"1" 5 3\n"2" 4 8\n', ["unnamed_1", "x", "y"], 2),
        ("mpg,cyl\nMazda,21.5,6\nFiat,32,4\n", ["unnamed_1", "mpg", "cyl"], 2),
        ("x,x,x_2\n1,5,2\n", ["x", "x_3", "x_2"], 1),
        ("x^2,^y.*$\n1,5\n", ["x^2", "^y.*$"], 1),
        ("name,colour\nAnn,red\n", ["name", "colour"], 1),
        ("city\nNew York\nSan Jose\n", ["city"], 2),
        ("when\n2024-01-05 10:00\n2024-01-06 11:00\n", ["when"], 2),
        ("price\n1,5\n2,25\n3\n", ["price"], 3),
        ("Author,Ann\nRows,2\n\nx,y\n1,5\n2,3\n4,4\n", ["x", "y"], 3),
        ("city       list price\nNew York   5\nLyon       7\n", ["city", "list price"], 2),
        ('"two\nlines",y\n1,5\n', ["two lines", "y"], 1),
    ],
)
def test_the_header_is_found(read, text, names, height):
    frame = read(text).frame
    assert (frame.columns, frame.height) == (names, height)


def test_options_settle_the_header_and_the_separator(read):
    assert read("7,3\n1,5\n", header=True).frame.to_dicts() == [{"7": 1, "3": 5}]
    assert read("2019,2020\n1,5\n9,2\n", header=False).frame.height == 3
    assert read("a:b\n1:5\n", separator=":").frame.rows() == [(1, 5)]


@pytest.mark.parametrize(
    "text",
    [
        "a,b\nx,oops\ny,2\nz,3\n",
        "a,b\nx,1\ny,2\nz,oops\n",
        "a,b,c\nx,1,2\ny,2,5\nz,,\n",
        "a,b\n1,5\nNA,NA\n2,3\n",
        "a,b\nTotal,1\nPartial,2\nTotal,3\n",
        "a,b\nGood,1\nPoor,2\nAverage,3\n",
        'a,b\n5" nail,1\nscrew,2\n6" nail,3\n',
        'a,b\n"two\nlines",1\nx,2\ny,3\n',
    ],
)
def test_an_unusual_row_of_data_is_kept(read, text):
    assert read(text).frame.height == 3


def test_a_short_row_is_kept_and_pointed_out(read):
    table = read(CLEAN + "Metz,70.5\n")
    assert table.frame.row(-1) == ("Metz", 70.5, None)
    assert "'Metz, 70.5'" in table.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "Metz,70,5,150\n" + BODY, "Line 6, .* has 4 cells where the table has 3"),
        (CLEAN.replace(".", ","), "Line 2, .* has 4 cells"),
        (CLEAN + '"Metz,70,150\n' + BODY, "Line 6, .* quotation mark"),
        ((CLEAN + "Metz,150\n" + BODY).replace(",", " "), "'Metz, 150' has too few cells"),
        ('x,y\n1,2\n3,4\n5,"\n', "Line 4, .* quotation mark"),
        (HEADER, "no rows of data"),
        (" \n\n", "empty"),
    ],
)
def test_a_broken_table_is_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_huge_cell_hides_no_rows(read):
    assert read("n,essay\n1," + "x" * 200_000 + "\n2,b\n3,c\n").frame["n"].to_list() == [1, 2, 3]
