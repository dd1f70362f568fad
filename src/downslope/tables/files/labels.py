"""Tidying a column of text: gaps, stray spaces, and one category spelled several ways."""

import re
import unicodedata
from collections import Counter
from collections.abc import Set

import polars as pl

from downslope.tables.files.cells import GAPS, counted, folded
from downslope.tables.files.whole import Whole

_MOST_CATEGORIES = 5000
MOST_SPELLINGS = 30_000


def tidy_labels(
    text: pl.Series, missing: Set[str], merge: bool, notes: list[str], whole: Whole
) -> pl.Series:
    """Trimmed text with gaps as null. With `merge`, spellings of one category become one."""
    if (spellings := _spellings(text, whole)) is None:
        return without_gaps(text.str.strip_chars(), GAPS | missing)
    tidy = {spelling: _trimmed(spelling) for spelling in spellings}
    gaps = (GAPS - {"na"} if _are_country_codes(set(tidy.values())) else GAPS) | missing
    keys = {label: folded(label) for label in tidy.values()}
    labels: dict[str, str | None] = {label: None for label in keys if keys[label] in gaps}
    if merge and len(set(map(_category, keys))) < len(keys):
        labels = _merged(text.replace(tidy), notes, whole) | labels
    changes = {old: new for old, label in tidy.items() if (new := labels.get(label, label)) != old}
    return text.replace(changes) if changes else text


def _spellings(text: pl.Series, whole: Whole) -> list[str] | None:
    """None for identifiers and free text."""
    # The first test spares a long column of identifiers the cost of the second.
    first_rows = whole.among_first(2 * _MOST_CATEGORIES, text)
    if len(whole.distinct(first_rows, _MOST_CATEGORIES + 1)) > _MOST_CATEGORIES:
        return None
    found = whole.distinct(text, MOST_SPELLINGS + 1)
    return None if len(found) > MOST_SPELLINGS else [cell for cell in found if cell is not None]


def without_gaps(text: pl.Series, gaps: Set[str]) -> pl.Series:
    """Null in place of each cell of trimmed text that spells a gap."""
    short = (text.str.len_bytes() <= max(len(gap.encode()) for gap in gaps)).arg_true()
    is_gap = text.gather(short).str.to_lowercase().is_in(list(gaps))
    return text.clone().scatter(short.filter(is_gap), None) if is_gap.any() else text


def _trimmed(spelling: str) -> str:
    label = unicodedata.normalize("NFC", spelling).strip().strip("\0\u200b\ufeff")
    # Polars keeps the quotation marks of a cell that follows a separator and a space.
    return label[1:-1].strip() if re.fullmatch(r' +"[^"]*" *', spelling) else label


def _category(label: str) -> str:
    """What the spellings of one category share."""
    return folded(label).removesuffix(".") or label


def _are_country_codes(labels: Set[str]) -> bool:
    """Among these, NA is Namibia or North America."""
    return len(labels - {"", "NA"}) > 1 and all(re.fullmatch("[A-Z]{2}|", x) for x in labels)


def _merged(text: pl.Series, notes: list[str], whole: Whole) -> dict[str, str | None]:
    """Map each rarer spelling of a category to its commonest."""
    counts = whole.tally(text.drop_nulls(), MOST_SPELLINGS)
    commonest: dict[str, tuple[str, int]] = {}
    merged: dict[str, str | None] = {}
    for label, count in Counter(counts).most_common():
        key = _category(label)
        usual, usual_count = commonest.setdefault(key, (label, count))
        # In short codes such as the genotypes AA, Aa and aa, case carries meaning.
        is_code = len(key) <= 2 and key != "no" and count > max(1, usual_count / 10)
        if label != usual and not is_code and key not in GAPS:
            merged[label] = usual
    if merged:
        rare, meant = next(iter(merged.items()))
        notes.append(
            f"In {text.name!r}, merged {counted(len(merged), 'spelling')} with a commoner one, "
            f"such as {rare!r} with {meant!r}; --categorical keeps them apart."
        )
    return merged
