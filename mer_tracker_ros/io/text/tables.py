"""Text tables with named columns, as people and spreadsheets save them."""

import csv
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain, islice, repeat
from pathlib import Path

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import NS_PER_S

_SEPARATORS = ",;\t| "
_MAX_LINES_ABOVE_HEADER = 50
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?", re.IGNORECASE | re.ASCII)
_MAYBE_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# Thousands separators are dropped only where a different decimal mark shows what they are.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*(?!\1)[.,]\d+", re.ASCII)
# Only the units that the tables are in: any other must not pass unnoticed.
_UNIT = re.compile(r"\s*[(\[](s|m|px)[)\]]$|^(s|m|px|-)$")
_COMMENT = re.compile(r"```|#(?!#|[A-Z/0]+[!?]|N/A)")  # but not a spreadsheet's #REF! or ####
_MAX_SECONDS = 9_000_000_000  # just under 2^63 nanoseconds


@dataclass(frozen=True, slots=True)
class Row:
    table: "Table"
    line: int
    cells: dict[str, str]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.table.path}, line {self.line}: {problem}")

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str) -> Decimal:
        if not _NUMBER.fullmatch(text := self.text(column)):
            text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
            if grouped := _GROUPED.fullmatch(text):
                text = text.replace(grouped[1], "")
            if not _NUMBER.fullmatch(text):
                raise self.error(f"{column} is {text!r}, not a plain number" if text else f"{column} is empty")
        for mark in ".,":
            if mark in text and self.table.first_fraction.setdefault(mark, text) and len(self.table.first_fraction) > 1:
                point, comma = (self.table.first_fraction[mark] for mark in ".,")
                raise self.error(f"both {point} and {comma} occur; use one decimal mark and no thousands separator")
        return Decimal(text.replace(",", "."))

    def integer(self, column: str) -> int:
        if _MAYBE_GROUPED.fullmatch(self.text(column)):
            raise self.error(f"{column} is {self.text(column)!r}; write a whole number without separators")
        value = self.number(column)
        if abs(value) >= 2**63 or value != int(value):
            raise self.error(f"{column} is {self.text(column)!r}, not a whole number of at most 63 bits")
        return int(value)

    def seconds_as_ns(self, column: str) -> int:
        """Exact: a float holds a Unix time only to about 200 ns."""
        seconds = self.number(column)
        if abs(seconds) > _MAX_SECONDS:
            raise self.error(f"{column} is {self.text(column)}, too large for a time in seconds")
        return round(seconds * NS_PER_S)


class Table:
    """The rows under the first line that names every column of one of `layouts`. Other columns are ignored."""

    def __init__(self, path: Path, layouts: Sequence[Sequence[str]]) -> None:
        self.path = path
        self.first_fraction: dict[str, str] = {}  # by decimal mark
        self._layouts = layouts

    def __iter__(self) -> Iterator[Row]:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            try:
                yield from self._rows(file)
            except csv.Error as error:
                raise InputError(f"{self.path} is not a text table: {error}") from None

    def has_header(self) -> bool:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file, suppress(csv.Error):
            return self._find_header(file) is not None
        return False

    def _rows(self, lines: Iterator[str]) -> Iterator[Row]:
        if (header := self._find_header(lines)) is None:
            wanted = " or ".join(",".join(layout) for layout in self._layouts)
            raise InputError(f"{self.path} must be UTF-8 text with a header line of {wanted}")
        header_line, separator, columns = header
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if not any(cells) or _COMMENT.match(cells[0]) or _is_heading(cells, columns):
                continue
            row = Row(self, header_line + reader.line_num, dict(zip(columns, chain(cells, repeat("")), strict=False)))
            if any(cells[len(columns) :]):
                hint = "; decimal commas need another separator, such as ;" if separator == "," else ""
                raise row.error(f"{len(cells)} cells under {len(columns)} columns{hint}")
            yield row

    def _find_header(self, lines: Iterator[str]) -> tuple[int, str, list[str]] | None:
        for number, line in enumerate(islice(lines, _MAX_LINES_ABOVE_HEADER), start=1):
            for separator in _SEPARATORS:
                cells = next(csv.reader([line.lstrip("# ")], delimiter=separator, skipinitialspace=True), [])
                columns = _column_names(cells)
                if any(set(layout) <= set(columns) for layout in self._layouts):
                    for column in {column for layout in self._layouts for column in layout}:
                        if columns.count(column) > 1:
                            raise InputError(f"{self.path}, line {number}: there are two columns named {column}")
                    return number, separator, columns
        return None


def _column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", _UNIT.sub("", cell.strip().lower())) for cell in cells]


def _is_heading(cells: list[str], columns: list[str]) -> bool:
    """A row of units, or the header again, as joined files have it."""
    if cells[0][:1].isdigit():
        return False
    names = _column_names(cells)
    return names == columns or not any(names)


def seconds_text(t_ns: int) -> str:
    """The exact inverse of `Row.seconds_as_ns`."""
    return f"{Decimal(int(t_ns)) / NS_PER_S:.9f}"
