"""Where the table lies in delimited text: its separator, its header and its decimal mark."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from betajax.errors import DataError
from betajax.io.cells import MISSING, NUMBER, Notation, as_written, is_word
from betajax.io.options import FileOptions
from betajax.io.text import not_text

_HEAD_LINES = 200
_HEAD_CHARACTERS = 100_000
_LEAST_HEAD_LINES = 8
_SEPARATORS = ("\t", ";", "|", ",")  # a tie goes to the earlier one
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GEO_METADATA = ("!Series_", "!Sample_", "!series_matrix_table_begin")
GEO_END = "!series_matrix_table_end"

Row = list[str]


class Wanted(NamedTuple):
    """The names that a job needs, by which the header and the sheet are found."""

    names: Collection[str] = ()
    least: int = 1  # a header holds at least this many of them
    in_matrix: bool = False  # a matrix may have labelled rows and no header

    def count_in(self, rows: Iterable[Iterable[str]]) -> list[int]:
        names = {name.casefold() for name in self.names}
        return [len(names.intersection(map(str.casefold, row))) for row in rows]


class Layout(NamedTuple):
    separator: str
    notation: Notation
    names: list[str]
    has_header: bool
    lines_above: int  # the titles, the header and any further headings
    first_rows: list[Row]


def read_head(lines: Iterable[str], header_row: int | None) -> list[str]:
    """The first lines, which show the layout. Lines that cannot be the header are left blank."""
    head: list[str] = []
    count = 0
    size = 0
    for line in lines:
        line = line if head else line.removeprefix("\ufeff")
        if len(head) + 1 < (header_row or 0) or line.startswith((*_GEO_METADATA, GEO_END)):
            head.append("\n")
            continue
        head.append(line)
        count += 1
        size += len(line)
        if count >= _HEAD_LINES or (size > _HEAD_CHARACTERS and count >= _LEAST_HEAD_LINES):
            break
    return head


def find_layout(
    head: list[str], path: Path, options: FileOptions, wanted: Wanted, separator: str | None = None
) -> Layout:
    if any("\0" in line for line in head):
        raise not_text(path)
    separator, rows, ends = _split(head, separator)
    if not any(map(any, rows)):
        below = f" from row {options.header_row} on" if options.header_row else ""
        raise DataError(f"{path} is empty{below}.")
    if options.header_row is None:
        header, has_header = _find_header(rows, wanted, path, separator)
    else:
        header = next(index for index, row in enumerate(rows) if any(row))
        has_header = options.header_row > 0

    if has_header:
        names = list(map(as_written, rows[header]))
        start = header + 1 + _count_headings(names, rows[header + 1 :])
    else:
        names = [f"V{place + 1}" for place in range(len(rows[header]))]
        start = header
    body = [row for row in rows[start:] if any(row)]
    if separator != "," and all(len(row) == len(names) + 1 for row in body) and any(row[-1] for row in body):
        names = ["", *names]  # R's write.table leaves the row names without a heading
    notation = Notation(options.decimal, True) if options.decimal else Notation(_decimal_mark(body, separator))
    return Layout(separator, notation, names, has_header, ends[start - 1] if start else 0, body)


def uneven_rows(path: Path, width: int, separator: str, detail: object) -> DataError:
    return DataError(
        f"{path} does not split into {width:,} columns at {separator!r}: {str(detail).strip()} Put quotes around "
        "values that contain the separator, or name the header's row with header_row (--header-row)."
    )


class _Split(NamedTuple):
    separator: str
    rows: list[Row]
    ends: list[int]  # the line on which each row ends

    @classmethod
    def of(cls, head: list[str], separator: str) -> "_Split":
        split = cls(separator, [], [])
        reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
        try:
            for row in reader:
                split.rows.append(list(map(str.strip, row)))
                split.ends.append(reader.line_num)
        except csv.Error:  # a cell is too long to be one, so the rows so far must do
            pass
        return split

    def agreement(self) -> int:
        """How many rows have the commonest number of cells."""
        return max(Counter(len(row) for row in self.rows if len(row) > 1).values(), default=0)


def _split(head: list[str], separator: str | None) -> _Split:
    """Split at the separator that gives the most rows of one width. Spaces are the last resort."""
    if separator is not None:
        return _Split.of(head, separator)
    text = "".join(head)
    splits = [_Split.of(head, mark) for mark in _SEPARATORS if mark in text or mark == ","]
    best = max(splits, key=_Split.agreement)
    half = sum(bool(line.strip()) for line in head) / 2
    if best.agreement() <= half and (spaced := _Split.of(head, " ")).agreement() > half:
        return spaced
    return best if best.agreement() else splits[-1]


def _find_header(rows: list[Row], wanted: Wanted, path: Path, separator: str) -> tuple[int, bool]:
    """The table's first row, and whether that is a header. The wanted names decide, or else the rows' shapes."""
    filled = [len(row) - row.count("") for row in rows]
    usual = Counter(filter(None, filled)).most_common(1)[0][0]
    is_wide = [2 * count > usual for count in filled]
    held = wanted.count_in(rows)
    if max(held) >= wanted.least:
        return max(range(len(rows)), key=lambda index: (held[index], is_wide[index])), True

    wide = list(itertools.compress(range(len(rows)), is_wide))
    headings = list(itertools.takewhile(lambda index: not _has_values(rows[index]), wide))
    if len(headings) == len(wide):
        return wide[0], True
    if headings:  # a title is set apart by an empty row, and a heading above the header has gaps
        together = [index for index in headings if all(filled[index : headings[-1]])]
        return max(together, key=lambda index: sum(map(bool, rows[index][1:]))), True

    first, *others = rows[wide[0]]
    if any(map(is_word, others)) or not first or held[wide[0]] or (is_word(first) and not wanted.in_matrix):
        return wide[0], True
    if wide[0] and len(above := rows[wide[0] - 1]) > 1 and all(above) and not wanted.in_matrix:
        raise uneven_rows(path, len(above), separator, f"Its rows have {len(others) + 1}.")
    return wide[0], _numbers_are_names(others, [rows[index] for index in wide[1:]], path)


def _has_values(row: Row) -> bool:
    return any(cell and not is_word(cell) for cell in row)


def _numbers_are_names(cells: Row, below: list[Row], path: Path) -> bool:
    """Numbers can name columns if they are whole and distinct. Above other whole numbers, that is in doubt."""
    if not cells or not all(map(str.isdecimal, cells)) or len(set(cells)) < len(cells):
        return False
    counts_up = all(int(second) == int(first) + 1 for first, second in itertools.pairwise(cells))
    if not counts_up and all(cell.isdecimal() or cell in MISSING for row in below for cell in row[1:]):
        raise DataError(
            f"The first row of {path} could be its header or its first values. Give the header's row as header_row "
            "(--header-row), or 0 if there is none."
        )
    return True


def _count_headings(names: Row, rows: list[Row]) -> int:
    """How many rows below the header are further headings, such as a survey's questions or a row of units."""
    count = next((index for index, row in enumerate(rows) if any(map(NUMBER.fullmatch, row))), 0)
    columns = list(itertools.zip_longest(*rows[count:], fillvalue="")) if count else []
    for index, row in enumerate(rows[:count]):
        if not _is_heading(row, names, columns):
            return index
    return count


def _is_heading(row: Row, names: Row, columns: Sequence[Sequence[str]]) -> bool:
    """A heading has words above the numbers, and shares no word with the rows below."""
    words = [(cell, name, column) for cell, name, column in zip(row, names, columns, strict=False) if is_word(cell)]
    if any(cell in column for cell, _, column in words):
        return False
    above_numbers = {cell for cell, _, column in words if any(column) and not any(map(is_word, column))}
    repeats_a_name = any(cell.replace(" ", "") == name.replace(" ", "") for cell, name, _ in words)
    is_qualtrics = any(cell.startswith('{"ImportId"') for cell in row)
    return len(above_numbers) > (0 if repeats_a_name or is_qualtrics else 1)


def _decimal_mark(body: list[Row], separator: str) -> str:
    """Numbers that the chosen mark cannot read stay text, and are refused when they are used as numbers."""
    cells = list(itertools.chain.from_iterable(body))
    commas = [cell for cell in cells if "," in cell and NUMBER.fullmatch(cell)]
    if not commas and separator != ";":
        return "."
    points = [cell for cell in cells if "." in cell and NUMBER.fullmatch(cell)]
    if separator == ";" and (commas or points) and all(map(_COULD_BE_THOUSANDS.fullmatch, points)):
        return ","
    return "," if len(commas) > len(points) and not all(map(_COULD_BE_THOUSANDS.fullmatch, commas)) else "."
