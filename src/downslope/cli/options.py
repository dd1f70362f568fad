"""The arguments that several commands share, and how their text is understood."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from downslope.support.errors import InputError, listed
from downslope.tables.files.options import ReadOptions

Data = Annotated[
    str,
    Argument(
        metavar="FILE",
        help="CSV, TSV, xlsx, Parquet, Arrow or svmlight; a quoted glob; or - for standard input.",
    ),
]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file that `fit --out` wrote.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Report = Annotated[Path | None, Option(help="Write a report, with pictures, to this HTML file.")]
Robust = Annotated[
    bool, Option("--robust", help="Standard errors that allow the noise to differ between rows.")
]

Missing = Annotated[
    list[str] | None, Option(help="Another value that means a gap, such as -200. May be repeated.")
]
Encoding = Annotated[str | None, Option(help="The file's text encoding, if it is guessed wrong.")]
Sheet = Annotated[str | None, Option(help="The workbook's sheet to read.")]
Separator = Annotated[str | None, Option(help="The character between cells.")]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,")]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read a date like 03/04/2024.")
]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
]


def reading_in(flags: Mapping[str, Any]) -> ReadOptions:
    """From a command's flags, which include the seven above."""
    given = {field.name: flags[field.name] for field in fields(ReadOptions) if field.name in flags}
    given["missing"] = tuple(given["missing"] or ())
    return ReadOptions(**given)


def items(text: str | None) -> list[str]:
    """The parts of a list like `a, b,c`."""
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def word_or_number(text: str) -> Any:
    """`auto`, `5`, `0.1` or `0.1,1` as the value that Python would be given."""
    if "," in text:
        return [word_or_number(item) for item in items(text)]
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            pass
    return None if text.lower() == "none" else text.lower()


def by_name(text: str, flag: str) -> dict[str, Any]:
    """`a=1,b=2` as a dict."""
    pairs = [item.rpartition("=") for item in items(text)]
    if not all(name for name, _, _ in pairs):
        raise InputError(f"{flag} takes name=number pairs, like a=1,b=0.5, not {text!r}.")
    return {name.strip(): word_or_number(value) for name, _, value in pairs}


def derived(texts: list[str] | None) -> dict[str, str] | None:
    """Each `area = frontage * depth` as a name and its formula."""
    formulas = {}
    for text in texts or ():
        name, _, expression = (part.strip() for part in text.partition("="))
        if not (name := name.strip('"')) or not expression or name in formulas:
            raise InputError(
                f"--derive takes a new name and a formula, like 'area = frontage * depth', "
                f"not {text!r}."
            )
        formulas[name] = expression
    return formulas or None


def formula(text: str, kinds: Mapping[str, Any], flag: str) -> Any:
    """A name such as `adam`, or `adam:beta1=0.8,epsilon=1e-6` as the object."""
    name, _, parameters = text.lower().partition(":")
    name = name.replace("-", "_")
    if not parameters or name not in kinds:
        return name
    usual, given = kinds[name](), by_name(parameters, flag)
    if unknown := given.keys() - usual._fields:
        raise InputError(
            f"{name} has no {listed(unknown)}; it takes {listed(usual._fields) or 'nothing'}."
        )
    return usual._replace(**given)
