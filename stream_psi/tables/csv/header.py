"""Detection of the header among titles, group names and units."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from stream_psi.data.value_parser import MISSING_TOKENS
from stream_psi.errors import InputError
from stream_psi.tables.base import normalize_column_name
from stream_psi.tables.csv.dialect import NUMBER_PATTERN, Record, get_column_count

type _Columns = list[tuple[str, ...]]

_TITLE_PATTERN = re.compile(r"^#|:$|\d([-/.])\d\d?\1\d")  # A comment, a label or a date.
_UNIT_PATTERN = re.compile(r"[(\[].*[)\]]|-|")
_MISSING_TOKENS = frozenset(MISSING_TOKENS)
_MAX_HEADER_INDEX = 20
_MIN_LEVEL_ROWS = 5


@dataclass(frozen=True, slots=True)
class Header:
    """Where the rows start, and their column names.

    Args:
        names: One per cell of a row; "" for an unnamed column.
        line_number: The header's 1-based line.
        preamble_line_count: The lines before the first row, including the header.
        has_skipped_text: Whether those lines also hold a title or units.
    """

    names: list[str]
    line_number: int
    preamble_line_count: int
    has_skipped_text: bool


def find_header(records: list[Record], table_name: str) -> Header:
    """Find the header among the first `records` of the file `table_name`.

    Raises:
        InputError: The file is empty, has no header, or has two lines that could be the header.
    """
    if not records:
        raise InputError(f"{table_name} is empty; check the export")
    width = get_column_count(records)
    header = _choose_header(records, width, table_name)
    rows = [record for record in records if record.line_number > header.line_number]
    has_units = len(rows) > 2 and _is_units_row(rows[0].cells, _transpose(rows[1:], width))
    names = [normalize_column_name(cell) for cell in header.cells[:width]]
    if len(names) < width:
        # R writes no name above its row names; other programs end each row with a delimiter.
        has_row_names = any(row.cells[-1] for row in rows)
        names.insert(0 if has_row_names else len(names), "")
    return Header(
        names,
        header.line_number,
        preamble_line_count=rows[0].line_number if has_units else header.line_number,
        has_skipped_text=has_units or header is not records[0],
    )


def _choose_header(records: list[Record], width: int, table_name: str) -> Record:
    """Return the first record, unless a more complete one below it is clearly not a row."""
    # A spreadsheet may also save empty columns.
    used_width = max(_count_filled(record.cells[:width]) for record in records)
    records = [
        record
        for record in records
        if 2 * _count_filled(record.cells) >= used_width and _fits_width(record.cells, width)
    ] or records

    def get_columns_below(index: int) -> _Columns:
        return _transpose(records[index + 1 :], width)

    def could_be_header(index: int) -> bool:
        cells = records[index].cells
        columns = get_columns_below(index)
        return (
            not _has_numbers(cells, used_width)
            and not _recurs_below(cells, columns)
            and _count_name_like(cells, columns) > 0
        )

    if _is_data_row(records[0].cells, get_columns_below(0), used_width):
        raise InputError(
            f"{table_name}, line {records[0].line_number}: these are values; add a header that "
            "names the columns, with names that are neither numbers nor values of their column"
        )
    candidates = [0, *takewhile(could_be_header, range(1, min(len(records), _MAX_HEADER_INDEX)))]
    max_score = max(_score_names(records[index]) for index in candidates)
    best, *tied = (index for index in candidates if _score_names(records[index]) == max_score)
    if tied and _count_name_like(records[tied[0]].cells, get_columns_below(tied[0])) > 1:
        upper = records[best]
        lower = records[tied[0]]
        if lower.line_number > upper.line_number + 1 and tied[0] == best + 1:
            return lower  # A blank line separates a title from the table.
        if not _is_units_row(lower.cells, get_columns_below(tied[0])):
            raise InputError(
                f"{table_name}: lines {upper.line_number} and {lower.line_number} could each be "
                "the header; delete the other"
            )
    return records[best]


def _is_data_row(cells: list[str], columns: _Columns, used_width: int) -> bool:
    """Return whether the first record is a row, so that the file has no header."""
    if _has_numbers(cells, used_width):
        return not _are_numeric_names(cells, columns)
    return _recurs_below(cells, columns) and not _count_name_like(cells, columns)


def _are_numeric_names(cells: list[str], columns: _Columns) -> bool:
    """Return whether a record with numbers is a header: 0, 1, 2, years, or a 1.0 among names."""
    if _recurs_below(cells, columns):
        return False
    numbers = list(filter(NUMBER_PATTERN.fullmatch, cells))
    integers = [int(number) for number in numbers if number.isdecimal() and len(number) < 9]
    steps = {second - first for first, second in pairwise(integers)}
    are_years = (
        bool(steps)
        and (min(steps) > 0 or max(steps) < 0)
        and 1900 <= min(integers) <= max(integers) <= 2100
    )
    if len(integers) == len(numbers) and (integers == [0] or steps == {1} or are_years):
        return True
    is_above_index = (
        not cells[0]
        and bool(columns)
        and len(set(columns[0]) - _MISSING_TOKENS) == len(columns[0]) > 2
    )
    return is_above_index or _count_name_like(cells, columns) > 0


def _is_units_row(cells: list[str], columns: _Columns) -> bool:
    """Return whether there are words above numeric columns, and only brackets above the others."""
    word_count = 0
    for cell, column in zip(cells, columns, strict=False):
        if _is_word(cell) and cell not in column and _is_numeric_column(column):
            word_count += 1
        elif not _UNIT_PATTERN.fullmatch(cell):
            return False
    if word_count == 1 and len(cells) == 1:
        return bool(_UNIT_PATTERN.fullmatch(cells[0]))
    return word_count > 0


def _count_name_like(cells: list[str], columns: _Columns) -> int:
    """Count the words that are above numbers, or above a few levels of which they are not one."""
    return sum(
        _is_word(cell)
        and (
            _is_numeric_column(column)
            or (cell not in column and min(Counter(column).values()) >= _MIN_LEVEL_ROWS)
        )
        for cell, column in zip(cells, columns, strict=False)
    )


def _score_names(record: Record) -> float:
    """Count the distinct cells; half for a number, or for text that only a title would have."""
    return sum(
        0.5 if NUMBER_PATTERN.fullmatch(cell) or _TITLE_PATTERN.search(cell) else 1
        for cell in set(record.cells) - _MISSING_TOKENS
    )


def _recurs_below(cells: list[str], columns: _Columns) -> bool:
    return any(
        _is_word(cell) and cell in column for cell, column in zip(cells, columns, strict=False)
    )


def _transpose(records: list[Record], width: int) -> _Columns:
    rows = (record.cells for record in records if len(record.cells) == width)
    return list(zip(*rows, strict=True))


def _fits_width(cells: list[str], width: int) -> bool:
    return (
        len(cells) == width
        or (len(cells) == width - 1 and all(cells))
        or (len(cells) > width and not any(cells[width:]))
    )


def _count_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _has_numbers(cells: list[str], used_width: int) -> bool:
    return any(map(NUMBER_PATTERN.fullmatch, cells)) and _count_filled(cells) > used_width / 2


def _is_word(cell: str) -> bool:
    return cell not in _MISSING_TOKENS and not NUMBER_PATTERN.fullmatch(cell)


def _is_numeric_column(column: Sequence[str]) -> bool:
    return sum(bool(NUMBER_PATTERN.fullmatch(cell)) for cell in column) > len(column) / 2
