"""Column names from a header row."""

import re
import unicodedata

from downslope.support.errors import listed
from downslope.tables.files.cells import Row

# What pandas calls its own index after reading it back.
_is_placeholder = re.compile(r"Unnamed: [0-9]+|__index_level_[0-9]+__|").fullmatch


def column_names(header: Row | None, width: int, notes: list[str]) -> list[str]:
    """Distinct, trimmed names. A column without one is named by its position."""
    if header is None:
        return [f"column_{position}" for position in range(1, width + 1)]
    typed = [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in header]
    wanted = [
        f"unnamed_{position}" if _is_placeholder(name) else name
        for position, name in enumerate(typed, start=1)
    ]
    reserved, copies = set(wanted), dict.fromkeys(wanted, 0)
    names, renamed = [], []
    for name in wanted:
        copies[name] += 1
        if copies[name] > 1:
            while f"{name}_{copies[name]}" in reserved:
                copies[name] += 1
            name = f"{name}_{copies[name]}"
            renamed.append(name)
        names.append(name)
    if renamed:
        notes.append(f"Some columns share a name; the later ones are now {listed(renamed)}.")
    return names
