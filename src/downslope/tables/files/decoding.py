"""Turning a text file into the UTF-8 lines that Polars reads."""

import codecs
import io
import re
from collections.abc import Iterator

import polars as pl

from downslope.support.errors import InputError
from downslope.tables.files.contents import Contents, Store, beginning, for_polars, opened, whole

_BLOCK = 1 << 17
# Polars does not end a line at a lone carriage return, and takes a leading "x^" for zlib.
_LONE_RETURN = re.compile(rb"\r[^\n]")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_ZLIB_SIGNATURES = (b"x\x01", b"x^", b"x\xda")


def as_utf8(contents: Contents, encoding: str | None, notes: list[str], store: Store) -> Contents:
    """The contents in UTF-8; untouched where Polars can read them as they are."""
    encoding = encoding or _detected_encoding(contents, notes)
    start = beginning(contents, _BLOCK)
    misleading = _LONE_RETURN.search(start) or start.startswith(_ZLIB_SIGNATURES)
    if encoding in ("utf-8", "utf-8-sig") and not misleading:
        return contents
    return store(_converted(contents, encoding, start))


def _converted(contents: Contents, encoding: str, start: bytes) -> Iterator[bytes]:
    try:
        codec = codecs.lookup(encoding).name
        # Read block by block, these insist on a byte order mark.
        if codec in ("utf-16", "utf-32") and not start.startswith(_BYTE_ORDER_MARKS):
            codec += "-le"
        with opened(contents) as raw, io.TextIOWrapper(raw, codec) as stream:
            block = "\ufeff" + stream.read(_BLOCK).removeprefix("\ufeff")
            while block:
                yield block.encode(errors="replace")
                block = stream.read(_BLOCK)
    except LookupError as problem:
        raise InputError(f"--encoding {encoding!r} is not a known text encoding.") from problem
    except UnicodeError as problem:
        raise _not_valid(encoding) from problem


def decoded(contents: Contents) -> str:
    try:
        return whole(contents).decode("utf-8-sig")
    except UnicodeError as problem:
        raise _not_valid("utf-8") from problem


def lines_of(contents: Contents) -> pl.Series:
    """The lines of UTF-8 contents."""
    try:
        return pl.read_lines(for_polars(contents), glob=False).to_series()
    except pl.exceptions.PolarsError as problem:
        raise _not_valid("utf-8") from problem


def _not_valid(encoding: str) -> InputError:
    return InputError(f"The text is not valid {encoding}. Name its encoding with --encoding.")


def _detected_encoding(contents: Contents, notes: list[str]) -> str:
    block = _first_block_to_decode(contents)
    if not block:
        return "utf-8"

    import chardet

    encoding = chardet.detect(
        block, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True, compat_names=False
    )["encoding"]
    if encoding is None:
        raise InputError(
            "This is not a table in text, xlsx, Parquet or Arrow form. "
            "If it is text, name its encoding with --encoding."
        )
    if not encoding.startswith("utf"):
        notes.append(f"Read the text as {encoding}; if letters look wrong, give --encoding.")
    return encoding


def _first_block_to_decode(contents: Contents) -> bytes:
    """Plain ASCII needs no decoding, and would tell chardet nothing about what follows it."""
    with opened(contents) as stream:
        while block := stream.read(_BLOCK):
            if not block.isascii() or b"\0" in block:
                return block + stream.readline(_BLOCK)
    return b""
