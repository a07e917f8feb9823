"""The sheets of a workbook as tab-separated text, which is then read as any other."""

import datetime
import warnings
from pathlib import Path
from typing import Any

from betajax.errors import DataError
from betajax.io.cells import STARTS_A_FORMULA
from betajax.io.files import import_extra
from betajax.io.options import FileOptions
from betajax.messages.wording import require_choice

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_EXACT_WHOLE_NUMBERS = 2**53


def sheets_as_text(path: Path, options: FileOptions) -> dict[str, str]:
    """The sheet that the options name, or else each visible sheet that has more than one row."""
    calamine = import_extra("python_calamine", "excel", "Reading Excel files")
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about merged cells, unused here
            sheets = _read_sheets(calamine, path, options.sheet)
    except calamine.CalamineError as error:
        raise DataError(f"{path} is not a readable Excel file: {error}") from error
    decimal = options.decimal or "."
    return {
        name: "".join(["\t".join([_as_text(cell, decimal) for cell in row]) + "\n" for row in rows])
        for name, rows in sheets.items()
        if len(rows) > 1
    }


def _read_sheets(calamine: Any, path: Path, sheet: str | None) -> dict[str, list[list[Any]]]:
    with path.open("rb") as file:
        book = calamine.CalamineWorkbook.from_filelike(file)
    if sheet is None:
        shown = (calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet)
        names = [found.name for found in book.sheets_metadata if (found.visible, found.typ) == shown]
    else:
        require_choice("sheet", sheet, book.sheet_names)
        names = [sheet]
    return {name: _rows_of(book.get_sheet_by_name(name)) for name in names}


def _rows_of(sheet: Any) -> list[list[Any]]:
    """Empty columns on the left are dropped. Empty rows above stay, so that rows keep their numbers."""
    rows_above, _ = sheet.start or (0, 0)
    return [*([] for _ in range(rows_above)), *sheet.to_python(skip_empty_area=True)]


def _as_text(cell: Any, decimal: str) -> str:
    if isinstance(cell, float):
        is_whole = cell.is_integer() and abs(cell) <= _EXACT_WHOLE_NUMBERS
        return str(int(cell)) if is_whole else repr(cell).replace(".", decimal)
    if isinstance(cell, str):
        if cell.startswith("'") and STARTS_A_FORMULA.match(cell):  # the reader of text takes one apostrophe away
            cell = f"'{cell}"
        return '"' + cell.replace('"', '""') + '"' if cell else ""
    if isinstance(cell, datetime.datetime):
        return str(cell).removesuffix(" 00:00:00")
    return f'"{cell}"' if isinstance(cell, datetime.timedelta) else str(cell)
