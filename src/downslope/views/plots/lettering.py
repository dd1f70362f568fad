"""Users' text in a picture: as typed, wrapped to fit, and in fonts that have its characters."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from matplotlib import font_manager, ft2font
from matplotlib.text import Text
from rich.cells import cell_len

from downslope.views.text import printable

MOST_LINES = 3
_PREFERRED = ("Noto Sans CJK", "PingFang", "Microsoft YaHei", "Hiragino Sans", "Noto Sans")
_NOT_FOR_TEXT = ("Last Resort", "STIX", "cm", ".")
_REGULAR = 400
# From the best place to the worst: around a level's brackets, at a space, in a name, anywhere.
_BREAKS = (r"(?<=\S)(?=\[)|(?<= )(?![^\[]*\])", r"(?<= )", r"(?<=[-_/])|(?=[(\uff08])", "")


def breadth(text: str) -> float:
    """Of its longest line, in small Latin letters."""
    return max(cell_len(line) + sum(map(str.isupper, line)) / 4 for line in text.split("\n"))


def fitted(text: object, width: int, most_lines: int = MOST_LINES) -> str:
    """In even lines of up to `width` letters. Only the middle of a very long text is left out."""
    text = printable(text)
    if breadth(text) <= width:
        return text
    if len(text) > 2 * (room := width * most_lines):
        text = text[:room] + text[-room:]
    if most_lines == 1:
        return f"{_lines(list(text), width // 2)[0]}…{_ending(list(text), width // 2 - 1)}"
    pieces = list(_pieces(text, width, _BREAKS))
    if len(lines := _lines(pieces, width)) > most_lines:
        return "\n".join([*lines[: most_lines - 1], f"…{_ending(pieces, width - 1)}"])
    while width and len(evener := _lines(pieces, width := width - 1)) == len(lines):
        lines = evener
    return "\n".join(lines)


def _pieces(text: str, width: int, breaks: Sequence[str]) -> Iterator[str]:
    for piece in filter(None, re.split(breaks[0], text)):
        is_whole = breadth(piece.rstrip()) <= width or len(breaks) == 1
        yield from [piece] if is_whole else _pieces(piece, width, breaks[1:])


def _lines(pieces: Sequence[str], width: int) -> list[str]:
    lines = [pieces[0]]
    for piece in pieces[1:]:
        if breadth((lines[-1] + piece).rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    return [line.rstrip() for line in lines]


def _ending(pieces: Sequence[str], width: int) -> str:
    return _lines([piece[::-1] for piece in reversed(pieces)], width)[0][::-1]


def set_as_typed(texts: Iterable[Text]) -> None:
    """Stop dollar signs from starting mathematics, and add fonts for any missing characters."""
    for text in texts:
        text.set_parse_math(False)
        text.set_usetex(False)
        if not text.get_text().isascii():
            own = font_manager.findfont(text.get_fontproperties())
            lacking = _lacking(own, frozenset(text.get_text()) - {"\n"})
            text.set_fontfamily([*text.get_fontfamily(), *_families_with(lacking)])


def _lacking(font_file: str, characters: frozenset[str]) -> frozenset[str]:
    known = _characters_in(font_file)
    return frozenset(character for character in characters if ord(character) not in known)


@functools.cache
def _characters_in(font_file: str) -> frozenset[int]:
    try:
        return frozenset(ft2font.FT2Font(font_file).get_charmap())
    except (OSError, RuntimeError):  # Removed since it was listed, or not scalable.
        return frozenset()


@functools.lru_cache(maxsize=1024)
def _families_with(characters: frozenset[str]) -> tuple[str, ...]:
    families, fonts = [], _installed_fonts()
    while characters and (font := next(fonts, None)) is not None:
        if (left := _lacking(font.fname, characters)) != characters:
            families.append(font.name)
            characters = left
    return tuple(families)


def _installed_fonts() -> Iterator[font_manager.FontEntry]:
    yield from _listed_fonts()
    _list_new_fonts()
    yield from _listed_fonts()


def _listed_fonts() -> list[font_manager.FontEntry]:
    def rank(font: font_manager.FontEntry) -> tuple[list[bool], str]:
        return [not font.name.startswith(name) for name in _PREFERRED], font.name

    plain = (
        font
        for font in font_manager.fontManager.ttflist
        if font.style == "normal" and font.weight in (_REGULAR, "normal")
    )
    return sorted((font for font in plain if not font.name.startswith(_NOT_FOR_TEXT)), key=rank)


@functools.cache
def _list_new_fonts() -> None:
    """Matplotlib lists the system's fonts once, and so misses any that are installed later."""
    listed = {font.fname for font in font_manager.fontManager.ttflist}
    for font_file in sorted(set(font_manager.findSystemFonts()) - listed):
        with suppress(OSError, RuntimeError, ValueError):
            font_manager.fontManager.addfont(font_file)
