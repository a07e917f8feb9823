"""Small helpers that keep messages short and grammatical."""

import difflib
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral

from betajax.errors import DataError


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Collection[object], most: int = 6) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item, _ in zip(items, range(most), strict=False))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def quoted(items: Iterable[object], most: int = 6) -> str:
    return listed([f"'{item}'" for item in items], most)


def rows_named(positions: Collection[int]) -> str:
    """Rows as users count them: from 1, below the header."""
    return f"row{'' if len(positions) == 1 else 's'} {listed([position + 1 for position in positions])}"


def folded(text: str) -> str:
    """What two spellings of one name have in common, whatever their case, spaces or way of writing accents."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def suggestion(name: object, known: Iterable[object]) -> str:
    by_folded = {str(item).casefold(): item for item in known}
    close = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[close[0]]}'?" if close else ""


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise DataError(f"Unknown {what} {value!r}. Choose from {quoted(choices, 30)}.{suggestion(value, choices)}")


def require_whole(what: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise DataError(f"The {what} must be a whole number, {least} or more, not {value!r}.")


def printable(text: str) -> str:
    """Keep control characters in users' names from acting on the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines of a table with its first column to the left and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in cells]
