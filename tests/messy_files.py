"""Seeded files with the faults that real ones have, often only in their last rows."""

import gzip
import random

CITIES = ["Lyon", "Nice", "New York", "Zürich"]
COLUMNS = {
    "whole": lambda r: str(r.randint(-50, 5000)),
    "code": lambda r: f"{r.randint(0, 30):05}",
    "few": lambda r: r.choice("123"),
    "float": lambda r: f"{r.gauss(0, 9):.2f}",
    "comma": lambda r: f"{r.gauss(0, 9):.2f}".replace(".", ","),
    "grouped": lambda r: f"{r.randint(1000, 9999):,}",
    "weight": lambda r: f"{r.randint(1, 90)} kg",
    "flag": lambda r: r.choice(["true", "FALSE"]),
    "city": lambda r: r.choice(CITIES),
    "country": lambda r: r.choice(["FR", "NA", "US"]),
    "id": lambda r: f"u{r.getrandbits(40):x}",
    "prose": lambda r: r.choice(["a, b; c", 'the "best"', "two\nlines", "ends\n", ",", '"\n"']),
    "iso": lambda r: f"2024-{r.randint(1, 12):02}-{r.randint(1, 28):02}",
    "slashed": lambda r: f"{r.randint(1, 12):02}/{r.randint(1, 12):02}/2024",
    "dotted": lambda r: f"{r.randint(1, 12):02}.{r.randint(1, 12):02}.2024",
    "empty": lambda r: "",
}
ODD_CELLS = [
    *("", " ", "NA", "NaN", "inf", "-", "?", "-999", "1.5", "1,5", "1.234,5", "1e3", "007", "4+"),
    *("oops", "300 g", "$5", "true", "lyon", " Nice ", "NICE.", "Paris", "Total", "é"),
    *("25/01/2024", "01/25/2024", "2024-03-04 10:00:00", "2024-03-04T10:00:00+02:00"),
]
FOOTERS = [["Total", "12"], ["Source: somewhere"], [], ["Mean", "3"], ["# the end"]]


def messy_file(seed):
    """The file's bytes, and options to read it with."""
    r = random.Random(seed)
    kinds = ["whole", *r.sample(sorted(COLUMNS), r.randint(1, 4))]
    r.shuffle(kinds)
    header = [f"{kind}{at}" for at, kind in enumerate(kinds)]
    # Some are longer than the sample from which the types are first guessed.
    rows = [[COLUMNS[kind](r) for kind in kinds] for _ in range(r.choice([12, 60, 240, 240]))]
    _spoil_cells(r, rows, kinds)
    _spoil_rows(r, rows, header)
    separator, ending = r.choice(",,;\t|"), r.choice(["\n", "\n", "\r\n"])
    above = r.choice([[header], [header], [["Sales in 2024"], [], header], []])
    lines = [separator.join(_quoted(cell, separator) for cell in row) for row in above + rows]
    text = ending.join(lines) + ending * r.choice([0, 1, 1, 3])
    encoding = r.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"])
    contents = text.encode(encoding)
    options = {
        "encoding": encoding,
        "missing": r.choice([(), (), ("-999", "oops")]),
        "text": r.choice([(), (), (header[0],)]),
        "numbers": r.choice([(), (), (header[1],)]),
        "day_first": r.choice([None, True]),
    }
    return gzip.compress(contents) if r.random() < 0.2 else contents, options


def _late(r, rows):
    return len(rows) - 1 - int(r.random() ** 3 * len(rows))


def _spoil_cells(r, rows, kinds):
    for _ in range(r.randint(0, 5)):
        at, first = r.randrange(len(kinds)), _late(r, rows)
        other = COLUMNS[r.choice(sorted(COLUMNS))]
        for row in rows[first : first + r.choice([1, 1, 1, 8])]:
            row[at] = r.choice(ODD_CELLS) if r.random() < 0.8 else other(r)
    if r.random() < 0.2:
        at = r.randrange(len(kinds))
        for row in rows[: len(rows) * 9 // 10]:
            row[at] = ""
    if r.random() < 0.2:
        rows.sort()


def _spoil_rows(r, rows, header):
    for _ in range(r.choice([0, 0, 1, 3])):
        strays = r.choice([[[]], [[]] * 40, [[""] * len(header)], [header], [rows[0][:-1]]])
        at = _late(r, rows)
        rows[at:at] = strays
    if r.random() < 0.05:
        rows.insert(_late(r, rows), [*rows[0], "9", "9"])
    rows += r.sample(FOOTERS, r.choice([0, 0, 1, 3]))


def _quoted(cell, separator):
    needs_quotes = any(mark in cell for mark in (separator, '"', "\n"))
    return '"{}"'.format(cell.replace('"', '""')) if needs_quotes else cell
