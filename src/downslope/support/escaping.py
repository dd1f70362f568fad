"""Escaping user text so that a terminal does not interpret it."""

import unicodedata

_HIDDEN_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
_DIRECTION_OVERRIDES = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: object) -> str:
    """Users' text with its control characters spelt out, so that a terminal obeys none of them."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _HIDDEN_CATEGORIES
        or character in _DIRECTION_OVERRIDES
        else character
        for character in text
    )
