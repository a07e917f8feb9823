"""Labels: which level of a factor or grouping each row has, and which known level a new label is."""

import datetime
import decimal
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.errors import DataError
from betajax.io.cells import NUMBER
from betajax.messages.wording import folded, quoted

_EXACT_WHOLE_NUMBERS = 2**53
_LONGEST_NUMBER = 100
_BOOLEANS = {"true": True, "false": False}
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class Groups(NamedTuple):
    """Which level of a factor each row has."""

    levels: list[Any]
    codes: np.ndarray


def plain_level(level: Any) -> Any:
    """A level as JSON holds it. Whole numbers are ints, so that 2 and 2.0 are one level."""
    if isinstance(level, str):
        return str(level) if level.isascii() else unicodedata.normalize("NFC", level)
    if isinstance(level, bool | np.bool_):
        return bool(level)
    if isinstance(level, int | np.integer):
        return int(level)
    if isinstance(level, float | np.floating | decimal.Decimal):
        number = float(str(level))  # its own digits, so that 0.1 in float32 is 0.1
        return int(level) if number.is_integer() else number
    return str(level).removesuffix(" 00:00:00") if isinstance(level, datetime.datetime) else str(level)


def _plain_levels(distinct: Any) -> list[Any]:
    dtype = getattr(distinct.dtype, "numpy_dtype", distinct.dtype)
    if dtype.kind == "f":
        return list(map(plain_level, np.asarray(distinct, dtype)))
    levels = pd.Index(distinct).tolist() if dtype.kind in "mM" else distinct.tolist()
    return levels if dtype.kind in "biu" else [level if type(level) is int else plain_level(level) for level in levels]


def as_labels(values: Any, decimal_mark: str | None = None, keep_fractions: bool = False) -> pd.Categorical:
    """A column as labels. A categorical keeps its order, numbers are sorted by value, and other labels as text.

    A `decimal_mark` says that these are a file's cells. They become numbers if that loses nothing, so that 2 is the
    same level as in a data frame. With `keep_fractions`, 1.1 stays text, and a later 1.10 is another label.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        return pd.Categorical(values, copy=True)
    try:
        codes, distinct = pd.factorize(np.asarray(values) if isinstance(values.dtype, np.dtype) else values.array)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"A column holds lists or other values that are not labels ({error}). Flatten it.") from error
    levels = _plain_levels(distinct)
    kinds = set(map(type, levels))
    if decimal_mark is not None:
        levels = _unquoted(levels, decimal_mark, keep_fractions) or levels
    elif len(kinds) > 1 and str in kinds:
        levels = list(map(str, levels))
    ordered = _in_order(set(levels))
    places = {level: place for place, level in enumerate(ordered)}
    recoded = np.array([*map(places.__getitem__, levels), -1])[codes]
    return pd.Categorical.from_codes(recoded, pd.Index(ordered, object), validate=False)


def _number(text: str) -> int | float | None:
    if len(text) > _LONGEST_NUMBER or not NUMBER.fullmatch(text):
        return None
    whole, _, fraction = text.replace(",", ".").partition(".")
    if whole.lstrip("+-").isdecimal() and not fraction.strip("0"):
        return int(whole)
    return float(text.replace(",", "."))


def _unquoted(cells: list[str], decimal_mark: str, keep_fractions: bool) -> list[Any] | None:
    """The numbers or booleans that are written exactly as these cells, if there are such."""
    if set(cells) <= {"True", "False"}:
        return [cell == "True" for cell in cells]
    numbers = []
    for cell in cells:
        number = _number(cell)
        if number is None or (keep_fractions and isinstance(number, float)):
            return None
        if cell not in (str(number).replace(".", decimal_mark), f"{number}{decimal_mark}0"):
            return None
        numbers.append(number)
    return numbers if len(set(numbers)) == len(numbers) else None


def _in_order(levels: set[Any]) -> list[Any]:
    ordered = sorted(levels)
    if all(isinstance(level, str) and _number(level) is not None for level in ordered):
        ordered.sort(key=lambda level: _number(level) or 0)
    return ordered


def require_exact(values: Any, name: str) -> None:
    """Refuse long identifiers that were stored as floats, where different ones have become equal."""
    if values.dtype.kind == "f":
        numbers = values.to_numpy(float, na_value=np.nan)
        for number in np.unique(numbers[np.abs(numbers) > _EXACT_WHOLE_NUMBERS]):
            if float(f"{number:.15g}") != number:
                raise DataError(
                    f"Column '{name}' holds labels such as {number:.0f} as floats, which have lost their last digits. "
                    "Read that column as text or as whole numbers."
                )


def group_rows(values: Any) -> Groups:
    """The levels that occur, in the column's own order if it has one and sorted otherwise."""
    if not isinstance(values, pd.Categorical):
        codes, distinct = pd.factorize(np.asarray(values), sort=True, use_na_sentinel=False)
        return Groups(_plain_levels(distinct), codes)
    used = np.bincount(values.codes, minlength=len(values.categories)) > 0
    levels = list(itertools.compress(_plain_levels(values.categories), used))
    return Groups(levels, (np.cumsum(used) - 1)[values.codes])


def _meaning(level: Any) -> Any:
    """The number or the moment that a level stands for, whatever its type. None if it is only text."""
    if isinstance(level, float) and not level.is_integer() and abs(level) < 1e7 and float(np.float32(level)) == level:
        return plain_level(np.float32(level))
    if not isinstance(level, str):
        return level
    if _DATE.match(level):
        try:
            return datetime.datetime.fromisoformat(level)
        except ValueError:
            return None
    number = _number(level)
    return _BOOLEANS.get(level.casefold()) if number is None else _meaning(number)


def find_levels(found: Sequence[Any], known: Sequence[Any]) -> np.ndarray:
    """Each found level's place among the known ones, or -1.

    A level is the same whatever its type, so 7 is "007". Two numbers that are both text must be written alike.
    """
    by_text = {str(level): place for place, level in enumerate(known)}
    places = np.array([by_text.get(str(level), -1) for level in found], int)
    if (places >= 0).all():
        return places
    by_meaning: dict[Any, list[int]] = {}
    for place, level in enumerate(known):
        if (meaning := _meaning(level)) is not None:
            by_meaning.setdefault(meaning, []).append(place)
    # Models in the first two formats hold long whole numbers as the nearest float.
    is_rounded = all(type(level) is int and abs(level) < 1e300 and float(level) == level for level in known)
    for index in np.flatnonzero(places < 0).tolist():
        level = found[index]
        meaning = _meaning(level)
        if is_rounded and isinstance(meaning, int) and abs(meaning) < 1e300:
            meaning = float(meaning)
        alike = by_meaning.get(meaning, [])
        if isinstance(level, str) and _number(level) is not None:
            alike = [place for place in alike if not isinstance(known[place], str)]
        if len(alike) > 1:
            raise DataError(
                f"The label {level} could be any of {quoted(known[place] for place in alike)}. Give it as that text."
            )
        places[index] = alike[0] if alike else -1
    return places


def match_levels(found: Groups, levels: list[Any]) -> np.ndarray:
    """Each row's place in `levels`, or -1."""
    return find_levels(found.levels, levels)[found.codes]


def without_slips(label: str) -> str:
    """What a label has in common with its likely misspellings: another case, stray spaces or a full stop.

    Short labels such as the genotype Aa, and codes such as aB3x, have their case on purpose.
    """
    text = " ".join(label.split())
    is_plain_case = all(word.islower() or word.isupper() or word.istitle() for word in re.findall(r"[^\W\d_]+", text))
    is_code = re.search(r"\d[^\W\d_]", text) and not (text.islower() or text.isupper())
    return folded(text).rstrip(".") if len(text) > 2 and is_plain_case and not is_code else text
