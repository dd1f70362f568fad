"""What the user, or a saved model, knows about a file."""

from dataclasses import dataclass

from downslope.support.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    """Settings for reading a file. Whatever is left as None is worked out from the file."""

    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    header: bool | None = None
    missing: tuple[str, ...] = ()
    """More spellings or numbers that mean a gap."""
    text: tuple[str, ...] = ()
    """Columns to keep as text, such as the postcode 01234."""
    numbers: tuple[str, ...] = ()
    """Columns to read as numbers, however few numbers they hold."""

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
