"""Which column of a matrix labels its rows, and which columns hold its values."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from betajax.batch.samples import Samples, find_samples
from betajax.io.cells import is_word

_NAMES_IDENTIFIERS = re.compile(r"(?i:(.*[\W_])?ids?([\W_].*)?)|.*[a-z](ID|Id)")
_COLUMNS_SEEN = 10
_LEAST_ROWS_COUNTED = 3
_MOST_COLUMNS_PER_SAMPLE = 10
_MOST_ANNOTATIONS = 100

Peek = Callable[[int], list[str]]  # gives the first cells of the column at a place, as text


class Columns(NamedTuple):
    """Places among a matrix's columns."""

    label: int | None
    values: Sequence[int]  # a range, if only a first column of labels is left out

    @classmethod
    def without(cls, label: int | None, left_out: set[int], width: int) -> "Columns":
        if not left_out and not label:
            return cls(label, range(0 if label is None else 1, width))
        return cls(label, [place for place in range(width) if place != label and place not in left_out])


def choose_columns(names: Sequence[Any], peek: Peek, samples: Samples, has_header: bool = True) -> Columns:
    """Where the header names every sample, the annotations and p-values beside them are left out."""
    own = _sample_columns(names, samples) if has_header else set()
    if own:
        others = [place for place in range(1, len(names)) if place not in own]
        companions = _companions(names, own, others)
        left_out = {place for place in others if place in companions or _holds_words(peek(place))}
        named = (place for place in sorted(left_out - companions) if any(peek(place)))
        return Columns.without(next(named, None) if 0 in own else 0, left_out, len(names))

    label = _design_column(names, samples) if has_header else None
    if label is None and names and _labels_rows(names, peek, samples, has_header):
        label = 0
    unnamed = (place for place, name in enumerate(names) if name == "")  # a separator may end every line
    return Columns.without(label, {place for place in unnamed if place and not any(peek(place))}, len(names))


def _sample_columns(names: Sequence[Any], samples: Samples) -> set[int]:
    """The columns that are the design's samples, if they all are there."""
    if not samples.count <= len(names) <= _MOST_COLUMNS_PER_SAMPLE * samples.count + _MOST_ANNOTATIONS:
        return set()
    texts = list(map(str, names))
    for identifiers in samples.identifiers:
        places = find_samples(identifiers, list(texts))
        if (places >= 0).all():
            found = {texts[place] for place in places}
            return {place for place, text in enumerate(texts) if text in found}
    return set()


def _companions(names: Sequence[Any], own: set[int], others: list[int]) -> set[int]:
    """The columns that come once with each sample, such as GSM1_pval, or a repeated "Detection Pval"."""
    sample_names = sorted((re.escape(str(names[place])) for place in own), key=len, reverse=True)
    sample = re.compile(rf"(?<![^\W_])({'|'.join(sample_names)})(?![^\W_])")
    kinds = {place: sample.sub("", re.sub(r"\.\d+$", "", str(names[place]))) for place in others}
    counts = Counter(kinds.values())
    return {place for place, kind in kinds.items() if counts[kind] == len(own) and kind}


def _holds_words(cells: list[str]) -> bool:
    """A column of words, or of nothing. A stray word among numbers is an error that comes later."""
    return 2 * sum(map(is_word, cells)) > sum(map(bool, cells)) or not any(cells)


def _design_column(names: Sequence[Any], samples: Samples) -> int | None:
    """The column that has the name of the design's identifiers, unless the matrix was cut from the design's table."""
    table = samples.table
    if table is None or (samples.id_column is None and all(str(name) in table for name in names)):
        return None
    wanted = {found.column.casefold() for found in samples.identifiers if found.certain and found.column}
    return next((place for place, name in enumerate(names) if str(name).casefold() in wanted), None) if wanted else None


def _labels_rows(names: Sequence[Any], peek: Peek, samples: Samples, has_header: bool) -> bool:
    """Whether the first column holds words, has no name, or holds whole numbers that identify the rows."""
    cells = peek(0)
    if names[0] == "" or (any(cells) and _holds_words(cells)):
        return True
    if len(names) == 1 or not all(map(str.isdecimal, cells)) or (not has_header and len(names) == samples.count):
        return False
    if _NAMES_IDENTIFIERS.fullmatch(str(names[0])):
        return True
    numbers = np.array(cells, float)
    if len(set(cells)) < len(cells) or len(cells) < 2:
        return False
    if any(set(cells) == set(map(str, found.labels)) for found in samples.identifiers if found.certain):
        return True
    if samples.largest_response is None:
        return False
    counts_up = len(cells) > _LEAST_ROWS_COUNTED and bool((np.diff(numbers) == 1).all())
    return counts_up or bool(np.median(numbers) > samples.largest_response and _has_fractions(names, peek))


def _has_fractions(names: Sequence[Any], peek: Peek) -> bool:
    beside = (cell for place in range(1, min(len(names), _COLUMNS_SEEN)) for cell in peek(place))
    return any(re.search(r"[.,]\d*[1-9]", cell) for cell in beside)
