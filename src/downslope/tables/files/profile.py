"""What a table's ordinary rows look like, so that other lines can be told from them."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from downslope.tables.files.cells import Kind, Row, filled, kind_of, usual_kind


class Profile:
    """The usual shape of a sample's later rows, which lie clear of titles and headers."""

    def __init__(self, sample: Sequence[Row]) -> None:
        rows = [row for row in sample if filled(row)]
        # Notes below a short table must not outvote it.
        rows = [row for row in rows if len(filled(row)) > 1] or rows
        self.rows = rows[len(rows) // 2 :][:40]
        lengths = Counter(map(len, self.rows))
        self.width = max(lengths, key=lambda length: (lengths[length], length))
        self.columns = list(zip_longest(*self.rows, fillvalue=""))
        self.usual_filled = sorted(len(filled(row)) for row in self.rows)[len(self.rows) // 2]
        kinds = enumerate(map(usual_kind, self.columns))
        self.value_kinds = {at: kind for at, kind in kinds if kind not in (Kind.GAP, Kind.WORD)}

    def values_and_words(self, row: Row) -> tuple[int, int]:
        """In the columns of numbers, dates and booleans: how many cells fit, and how many don't."""
        cells = [(at, row[at]) for at in self.value_kinds if at < len(row)]
        fits = [self._fits(at, cell) for at, cell in cells if kind_of(cell) is not Kind.GAP]
        return sum(fits), len(fits) - sum(fits)

    def _fits(self, at: int, cell: str) -> bool:
        kind = kind_of(cell)
        if kind is not self.value_kinds[at]:
            return False
        # "2024年" or "9am" above bare numbers is a name, not a number with a unit.
        has_unit = kind is Kind.NUMBER and _ends_in_letter(cell)
        return not has_unit or any(map(_ends_in_letter, self.columns[at]))

    def is_sparse(self, row: Row) -> bool:
        return 2 * len(filled(row)) <= self.usual_filled


def _ends_in_letter(cell: str) -> bool:
    return cell.rstrip()[-1:].isalpha()
