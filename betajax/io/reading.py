"""Tables from files as people save them: delimited text, Parquet and Excel."""

import csv
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from betajax.errors import DataError
from betajax.io.files import PathLike, import_extra, reading
from betajax.messages.wording import folded

PARQUET_SUFFIXES = (".parquet", ".pq")
EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
HEAD_LINES = 200
MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>")
# These mean "missing" among numbers, but among words they can be levels.
_MISSING_AMONG_NUMBERS = {"na", "n/a", "n.a.", "nan", "null", "none", "missing", ".", "-", "--", "–", "—", "?"}
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits; any bytes fit the last
_SEPARATORS = ("\t", ";", "|", ",", " ")  # a tie goes to the earlier one
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def _is_among(name: str, names: Collection[str]) -> bool:
    return any(folded(name) == folded(other) for other in names)


class Dialect(NamedTuple):
    separator: str
    decimal: str
    names: list[str]
    header_rows: int  # the header and everything above it

    def options(self, text_columns: Collection[str] = ()) -> dict[str, Any]:
        """Arguments for pandas.read_csv. Columns are numbered, since pandas would rename repeated names."""
        return {
            "sep": self.separator,
            "decimal": self.decimal,
            "skiprows": self.header_rows,
            "header": None,
            "names": range(len(self.names)),
            "index_col": False,
            "dtype": {index: str for index, name in enumerate(self.names) if _is_among(name, text_columns)},
            "na_values": MISSING,
            "keep_default_na": False,
            "skipinitialspace": True,
            "low_memory": False,
        }


def read_table(
    path: PathLike, *, encoding: str | None = None, decimal: str | None = None, text_columns: Collection[str] = ()
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or Excel file. Titles above the header and empty rows are passed over.

    `text_columns` stay text even if they look like numbers.
    """
    with reading(path) as file:
        if file.suffix.lower() in PARQUET_SUFFIXES:
            return _read_parquet(file)
        if file.suffix.lower() in EXCEL_SUFFIXES:
            return _read_excel(file, text_columns)
        content = file.read_bytes()
    text = decode(content, encoding, path)
    dialect = sniff(text, path, decimal)
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(io.StringIO(text, newline=None), **dialect.options(text_columns))
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise uneven_rows(path, dialect, error) from error
    return tidy(frame, dialect.names, dialect.decimal, text_columns)


def uneven_rows(path: PathLike, dialect: Dialect, error: Exception | str) -> DataError:
    return DataError(
        f"{path} does not split into {len(dialect.names)} columns at {dialect.separator!r}: {str(error).strip()} "
        "Put quotes around values that contain the separator."
    )


def encoding_of(content: bytes, path: PathLike) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1.0)
    for name in _ENCODINGS:
        if any(name in match.could_be_from_charset and "\0" not in str(match) for match in matches):
            return name
    raise DataError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with --encoding.")


def decode(content: bytes, encoding: str | None, path: PathLike) -> str:
    try:
        return content.decode(encoding or encoding_of(content, path)).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise DataError(f"Cannot read {path} as {encoding}: {error}.") from error


def sniff(text: str, path: PathLike, decimal: str | None = None) -> Dialect:
    """Find the separator, the header and the decimal mark from the first lines."""
    if decimal not in (None, ".", ","):
        raise DataError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    lines = list(itertools.islice(io.StringIO(text, newline=None), HEAD_LINES))

    def split_at(separator: str) -> list[list[str]]:
        try:
            return [
                [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
            ]
        except csv.Error:
            return []

    def agreement(separator: str) -> int:
        return max(Counter(len(row) for row in split_at(separator) if len(row) > 1).values(), default=0)

    filled_lines = sum(bool(line.strip()) for line in lines)
    separator = max(_SEPARATORS[:-1], key=agreement)
    if 2 * agreement(separator) <= filled_lines < 2 * agreement(" "):
        separator = " "
    elif not agreement(separator):
        separator = ","
    rows = split_at(separator)
    header = _find_header(rows, path)
    body = [row for row in rows[header + 1 :] if any(row)]
    names = rows[header]
    if all(map(NUMBER.fullmatch, names)) and header and len(rows[header - 1]) > 1:
        raise uneven_rows(path, Dialect(separator, ".", rows[header - 1], header), f"Its rows have {len(names)}.")
    if body and all(len(row) == len(names) + 1 and row[-1] for row in body) and separator != ",":
        names = ["", *names]  # R's write.table leaves the row names without a heading
    return Dialect(separator, decimal or _decimal_mark(body, separator), names, header + 1)


def _find_header(rows: list[list[str]], path: PathLike) -> int:
    """The first row that fills most of the table's width, unless a row of words follows it."""
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise DataError(f"{path} is empty.")
    usual = Counter(count for count in filled if count).most_common(1)[0][0]
    wide = [index for index, count in enumerate(filled) if 2 * count > usual]

    def has_values(index: int) -> bool:
        return any(NUMBER.fullmatch(cell) for cell in rows[index])

    for index, following in itertools.pairwise(wide):
        is_wider_heading = filled[following] >= max(filled[index], usual) and not has_values(following)
        if not (is_wider_heading and any(map(has_values, wide)) and not set(rows[following]) & set(MISSING[1:])):
            return index
    return wide[-1]


def _decimal_mark(body: list[list[str]], separator: str) -> str:
    """A comma only on evidence. Numbers that the chosen mark cannot read stay text, and are refused when used."""
    numbers = [cell for row in body for cell in row if NUMBER.fullmatch(cell)]
    commas, points = ([cell for cell in numbers if mark in cell] for mark in ",.")
    certain = any(not _COULD_BE_THOUSANDS.fullmatch(cell) for cell in commas)
    return "," if (certain and len(commas) > len(points)) or (commas and not points and separator == ";") else "."


def tidy(frame: pd.DataFrame, names: list[str], decimal: str, text_columns: Collection[str]) -> pd.DataFrame:
    """Name the columns, trim text, and drop rows and unnamed columns that are wholly empty."""
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            frame.isetitem(index, trim_or_convert(frame.iloc[:, index], decimal, _is_among(names[index], text_columns)))
    frame.columns = pd.Index(names)
    present = frame.notna().to_numpy()
    keep_rows, keep_columns = present.any(axis=1), present.any(axis=0) | (frame.columns != "")
    if not (keep_rows.all() and keep_columns.all()):
        frame = frame.loc[keep_rows, keep_columns].reset_index(drop=True)
    refuse_summary_row(frame)
    return frame


def names_a_summary(label: Any) -> bool:
    return str(label).casefold().strip(": ") in _SUMMARIES


def refuse_summary_row(frame: pd.DataFrame) -> None:
    """A last row of means would pass every other check."""
    labels = list(filter(names_a_summary, frame.iloc[-1] if len(frame) > 3 else ()))
    if labels and not frame.iloc[:-1].isin(labels).any(axis=None):
        numbers = frame.select_dtypes("number")
        last, above = numbers.iloc[-1].to_numpy(float), numbers.iloc[:-1]
        if np.isclose(last, [above.sum(), above.mean()], rtol=0.01, atol=0).any():
            raise DataError(f"The last row, '{labels[0]}', sums up the rows above it, and is not data. Delete it.")


def trim_or_convert(column: pd.Series, decimal: str, keep_text: bool) -> Any:
    codes, distinct = pd.factorize(column)
    texts = [None if (text := str(value).strip()) in MISSING else text for value in distinct]
    other_mark = "." if decimal == "," else ","

    def as_number(text: str | None) -> float:
        if text is None or text.casefold() in _MISSING_AMONG_NUMBERS:
            return np.nan
        text = text.replace("\N{MINUS SIGN}", "-")
        if text.casefold() in ("true", "false"):
            return float(text.casefold() == "true")
        if other_mark in text or not NUMBER.fullmatch(text):
            raise ValueError(text)
        return float(text.replace(",", "."))

    try:
        numbers = np.array([*map(as_number, texts), np.nan])
        if not keep_text and not np.isnan(numbers).all():
            return numbers[codes]
    except ValueError:
        pass
    return np.array([*texts, None], dtype=object)[codes]


def _read_parquet(file: Path) -> pd.DataFrame:
    pyarrow = import_extra("pyarrow", "parquet", "Reading Parquet")
    try:
        frame = pd.read_parquet(file)
    except pyarrow.ArrowException as error:
        raise DataError(f"{file} is not a readable Parquet file: {error}") from error
    return frame.reset_index(drop=frame.index.names == [None])


def _read_excel(file: Path, text_columns: Collection[str]) -> pd.DataFrame:
    calamine = import_extra("python_calamine", "excel", "Reading Excel files")
    try:
        sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    except calamine.CalamineError as error:
        raise DataError(f"{file} is not a readable Excel file: {error}") from error
    filled = {name: sheet for name, sheet in sheets.items() if len(sheet) > 1}
    if not filled:
        raise DataError(f"{file} is empty.")
    sheet = max(filled.values(), key=lambda sheet: sheet.size)
    if sum(other.shape[1] == sheet.shape[1] for other in filled.values()) > 1:
        raise DataError(f"{file} has tables on several sheets ({', '.join(filled)}). Save the one to use by itself.")
    rows = [[str(cell).strip() for cell in row] for row in sheet.head(HEAD_LINES).to_numpy()]
    header = _find_header(rows, file)
    return tidy(sheet.iloc[header + 1 :].reset_index(drop=True), rows[header], ".", text_columns)
