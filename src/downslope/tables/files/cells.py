"""What one cell looks like. The patterns here mean the same to Python and to Polars."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache

Row = Sequence[str]

GAPS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "?", "<na>", "nat", "\\n", "#n/a", "#na"}
    | {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!"}
)
# Among words these may be categories; among numbers or dates they cannot be.
GAPS_AMONG_VALUES = GAPS | {
    *("none", "nil", "missing", "unknown", "n.d.", "nd", "-nan"),
    *("-", "--", "---", "\u2013", "\u2014", ".", "..", "...", "\u2026", "無", "无"),
}

CURRENCY = r"(?:[A-Z]{0,3}[$€£¥₹₩₽₺₪฿]|USD|EUR|GBP|CHF|JPY|CNY|RMB|TWD|INR|CAD|AUD)"
QUANTITY = (
    rf"^(?P<sign>[-+(]?) ?(?P<currency>{CURRENCY})? ?(?P<late_sign>[-(]?)"
    r"(?P<digits>(?:[0-9]{1,3}(?:[ '\u2019][0-9]{3})+|[.,]?[0-9]+)(?:[.,][0-9]+)*\.?)"
    r"(?P<exponent>(?:[eE][-+]?[0-9]+)?) ?(?P<unit>[^-+0-9 .,:/()][^0-9()]{0,11}[23]?)?\)?$"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_PART = rf"[0-9]{{1,4}}|{_MONTH}"
DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<first>{_DATE_PART})(?:st|nd|rd|th)?(?P<mark>[-/. 年]) ?"
    rf"(?P<second>{_DATE_PART})(?:st|nd|rd|th)?(?:[-/., 月] ?(?P<third>[0-9]{{1,4}})日?|月)?"
    r"(?:(?:T|,? )(?P<hour>[01]?[0-9]|2[0-3]):(?P<minute>[0-5][0-9])"
    r"(?::(?P<seconds>[0-5][0-9](?:\.[0-9]+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:Z|UTC|GMT)?(?:(?P<zone_hours>[-+][0-9]{2}):?(?P<zone_minutes>[0-9]{2})?)?)?$"
)

_is_quantity = re.compile(QUANTITY).match
_date_parts = re.compile(DATE).match


class Kind(Enum):
    GAP = auto()
    NUMBER = auto()
    DATE = auto()
    BOOLEAN = auto()
    WORD = auto()


def folded(text: str) -> str:
    """The form in which spellings that differ in case, width or spacing are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


@lru_cache(maxsize=4096)
def kind_of(cell: str) -> Kind:
    text = unicodedata.normalize("NFKC", cell).strip().strip('\0"').replace("\u2212", "-")
    if text.lower() in GAPS_AMONG_VALUES:
        return Kind.GAP
    if text.lower() in ("true", "false"):
        return Kind.BOOLEAN
    if text.replace(".", "", 1).isdecimal():
        return Kind.NUMBER
    if (parts := _date_parts(text)) and (parts["third"] or parts["mark"] != "."):
        return Kind.DATE if parts["third"] or re.search("[0-9]{4}", text) else _plain_kind(text)
    return _plain_kind(text)


def _plain_kind(text: str) -> Kind:
    return Kind.NUMBER if _is_quantity(text) else Kind.WORD


def usual_kind(cells: Sequence[str]) -> Kind:
    """The commonest kind, gaps apart. A tie goes against words, which may be a header."""
    counts = Counter(kind for kind in map(kind_of, cells) if kind is not Kind.GAP)
    return max(counts, key=lambda kind: (counts[kind], kind is not Kind.WORD), default=Kind.GAP)


def filled(row: Row) -> list[str]:
    return [text for cell in row if (text := cell.strip())]


def shown(row: Row) -> str:
    """A row, quoted briefly for a message."""
    text = ", ".join(filled(row))
    return repr(text if len(text) <= 40 else text[:37] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
