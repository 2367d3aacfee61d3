"""Makes rows of the lines of a CSV file or of JSON lines, as they arrive."""

import csv
import json
import re
from typing import Any

from gpuladder.agent.metrics.series import Series, as_number, is_a_step

_MOST_LINES_OF_A_CELL = 100
_GROUPED = re.compile(r"\s*[-+]?\d{1,3}([,. \xa0\u202f]\d{3})+([.,]\d+)?\s*|\s*[-+]?\d+,\d+\s*")
# Beside a column `value`, these say whose value it is.
_NAMING_COLUMNS = ("metric", "tag", "key", "name")


class Rows:
    """Adds to the series, and keeps what is wrong with the first line that it could not read."""

    def __init__(self, series: Series, *, is_csv: bool) -> None:
        self._series, self._add = series, self._add_csv if is_csv else self._add_json
        self._line_number, self._bad_lines, self._first_fault = 0, 0, ""
        self._header, self._delimiter, self._has_data = list[str](), ",", False
        # The lines so far of a row that has a line end inside quotes.
        self._begun = list[str]()

    def problem(self) -> str:
        if self._bad_lines:
            return f"{self._bad_lines:,} of its lines could not be read, first {self._first_fault}"
        if len(self._begun) > 1:
            return f"line {self._line_number - len(self._begun) + 1:,} has a quote that is not closed"
        return ""

    def add(self, line: str, *, is_whole: bool) -> None:
        """A last line that has no line end may be torn, which is no fault."""
        self._line_number += 1
        is_a_remark = line.startswith("#") and (self._has_data or not line.startswith(("#,", "#;", "#\t")))
        if (self._begun or (line.strip() and not is_a_remark)) and (fault := self._add(line)) and is_whole:
            self._first_fault = self._first_fault if self._bad_lines else f"line {self._line_number:,}, which {fault}"
            self._bad_lines += 1

    def _add_json(self, line: str) -> str:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            return "is not one JSON object"
        self._series.add_row(row)
        return ""

    def _add_csv(self, line: str) -> str:
        lines, self._begun = [*self._begun, line], []
        is_known = len(self._header) > 1 and self._delimiter in lines[0]
        delimiter = self._delimiter if is_known else max(",;\t", key=lines[0].count)
        try:
            cells = _cells(lines, delimiter)
        except csv.Error as error:
            if "unexpected end" not in str(error) or len(lines) > _MOST_LINES_OF_A_CELL:
                return "has a quote that is out of place"
            self._begun = lines
            return ""
        if not any(cells) or self._take_as_header(cells, delimiter):
            return ""
        if len(cells) != len(self._header):
            return f"does not have {len(self._header)} cells" if self._header else "has no names above it"
        return self._add_cells(cells)

    def _take_as_header(self, cells: list[str], delimiter: str) -> bool:
        """A title or notes may come before it, and a restart may write it again, with more names."""
        if cells == self._header:
            return True
        if not self._header:
            is_header = any(it and not _is_a_number(it) for it in cells)
        elif self._has_data and len(cells) <= len(self._header):
            return False
        else:
            has_more = len({*cells} - {""}) > len({*self._header} - {""})
            is_header = (has_more or any(map(is_a_step, cells))) and not any(map(_is_a_number, cells))
        if is_header:
            if not set(self._header) <= set(cells):
                self._series.clear()
                self._bad_lines, self._has_data = 0, False
            self._header, self._delimiter = cells, delimiter
        return is_header

    def _add_cells(self, cells: list[str]) -> str:
        row, fault, self._has_data = dict[str, Any](), "", True
        for name, cell in zip(self._header, cells, strict=True):
            # A spreadsheet that separates by semicolons has commas for decimal points.
            number = as_number(cell.replace(",", ".") if self._delimiter == ";" else cell) if cell else None
            if name and cell:
                row[name] = cell if number is None else number
            if number is None and cell and _GROUPED.fullmatch(cell):
                fault = f"has a number with separators for {name[:40]}. Write 1234.5"
                if is_a_step(name):
                    return fault
        names = {name.lower(): name for name in row}
        naming = next((names[it] for it in _NAMING_COLUMNS if it in names), None) if "value" in names else None
        if naming and isinstance(row[naming], str):
            value = row.pop(names["value"])
            row[row.pop(naming)] = value
        self._series.add_row(row)
        return fault


def _cells(lines: list[str], delimiter: str) -> list[str]:
    (cells,) = csv.reader(["\n".join(lines).rstrip(" ")], delimiter=delimiter, skipinitialspace=True, strict=True)
    return [it.strip() for it in cells]


def _is_a_number(cell: str) -> bool:
    return as_number(cell) is not None or bool(_GROUPED.fullmatch(cell))
