"""Conversion of a delimited file's text cells to columns, including localized numbers."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_psi.data.arrow import convert_arrow_array
from stream_psi.data.batch import (
    Column,
    ColumnType,
    DictionaryColumn,
    dictionary_encode,
)
from stream_psi.data.value_parser import MISSING_TOKENS

# The patterns are in RE2 syntax, for Arrow.
_GROUP_SPACE = r"[ '\x{a0}\x{202f}\x{2009}\x{2019}]"
_SIGN = r"^[-\x{2212}]?"
_EXPONENT = r"([eE][-+]?\d+)?"
_PERCENT = rf"({_GROUP_SPACE}?%)?"
_LEADING_GROUP = r"[1-9]\d{0,2}"
_SPACED_GROUPS = rf"({_GROUP_SPACE}\d{{3}})+"
# Text that is the same level as the number itself, which 01 and 12E4 are not.
_CANONICAL_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+([eE][-+]?\d+)?|[eE][-+]\d+)?$"
_NUMBER_LIKE = rf"^\s*[-+(\x{{2212}}]?[.,]?\d([\d.,]|{_GROUP_SPACE})*{_EXPONENT}{_PERCENT}[-)]?\s*$"
_AMBIGUOUS_NUMBER = rf"{_SIGN}{_LEADING_GROUP}[.,]\d{{3}}$"
_DECIMAL_POINT_NUMBER = (
    rf"{_SIGN}(\d+|{_LEADING_GROUP}((,\d{{2,3}})*,\d{{3}}|{_SPACED_GROUPS}))(\.\d+)?{_EXPONENT}$"
)
_DECIMAL_COMMA_NUMBER = (
    rf"{_SIGN}(\d+|{_LEADING_GROUP}((\.\d{{3}})+|{_SPACED_GROUPS})),\d+{_EXPONENT}{_PERCENT}$"
)
_POINT_GROUPED_INTEGER = rf"{_SIGN}{_LEADING_GROUP}(\.\d{{3}}){{2,}}$"
_ACCOUNTING_NEGATIVE = r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$"

_PLAIN_DECIMAL_PATTERN = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))", re.ASCII)
_MISSING_TOKENS = pa.array(MISSING_TOKENS)
_PROBE_SIZE = 64  # A cast that fails is slow, so it is tried on this many cells first.
_MAX_BOOLEAN_SPELLINGS = 8


class CellParser:
    """Parses the cells of one pass over a file.

    An ambiguous cell such as 1,234 follows the decimal mark of the other cells in its column, or
    else of the other columns.

    Args:
        sample: The first rows, as an Arrow record batch of strings.
        delimiter: The file's delimiter.
        build_ambiguity_error: Builds the error for a column index, a row and its cell.
    """

    def __init__(
        self,
        sample: Any,
        delimiter: str,
        build_ambiguity_error: Callable[[int, int, str], Exception],
    ) -> None:
        self._sample = sample
        self._delimiter = delimiter
        self._build_ambiguity_error = build_ambiguity_error
        # Each of these is keyed by column index.
        self._decimal_marks: dict[int, str | None] = {}
        self._is_text: dict[int, bool] = {}
        self._needs_cleaning: set[int] = set()

    def parse(self, cells: Any, index: int, column_type: ColumnType, first_row: int) -> Column:
        """Convert `cells`, the part of column `index` that starts at `first_row`."""
        if column_type == "time":
            return _parse_times(cells)
        if column_type in ("text", "vector"):
            return list(cells.to_numpy(zero_copy_only=False).tolist())
        if self._is_text_column(index) and not _may_have_numbers(cells):
            return _parse_texts(cells)
        if (numbers := self._parse_simple_numbers(cells, index, column_type)) is not None:
            return numbers
        cells = _nullify_missing(cells)
        decimal_mark = self._get_decimal_mark(index)
        if decimal_mark == ".":  # Most cells are then canonical already.
            is_localized = pc.invert(_match(cells, _CANONICAL_NUMBER)).fill_null(False)
            normalized = self._normalize_numbers(cells.filter(is_localized), index, first_row)
            cells = pc.replace_with_mask(cells, is_localized, normalized)
        elif decimal_mark or _get_number_share(cells) > 0.5:
            cells = self._normalize_numbers(cells, index, first_row)
        return _parse_mixed(cells)

    def _is_text_column(self, index: int) -> bool:
        if index not in self._is_text:
            has_numbers = _may_have_numbers(self._sample.column(index))
            self._is_text[index] = not has_numbers and not self._get_decimal_mark(index)
        return self._is_text[index]

    def _parse_simple_numbers(
        self, cells: Any, index: int, column_type: ColumnType
    ) -> Column | None:
        """The fast path, for numbers with at most a sign and the expected decimal mark."""
        if not self._uses_decimal_point(index):
            if pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            if (self._get_decimal_mark(index) or self._file_decimal_mark) == ",":
                cells = pc.replace_substring(cells, ",", ".")
        if index not in self._needs_cleaning:
            if (numbers := _cast_numbers(cells, column_type)) is not None:
                return numbers
            self._needs_cleaning.add(index)  # The next chunk will probably have NA too.
        return _cast_numbers(_nullify_missing(cells), column_type)

    def _get_decimal_mark(self, index: int) -> str | None:
        if index not in self._decimal_marks:
            self._decimal_marks[index] = _detect_decimal_mark(self._sample.column(index))
        return self._decimal_marks[index]

    @cached_property
    def _file_decimal_mark(self) -> str | None:
        marks = set(map(self._get_decimal_mark, range(self._sample.num_columns))) - {None}
        return marks.pop() if len(marks) == 1 else None

    def _uses_decimal_point(self, index: int) -> bool:
        """With comma delimiters, a point is a decimal point unless the column shows otherwise."""
        if mark := self._get_decimal_mark(index):
            return mark == "."
        return (
            self._delimiter == ","
            or self._file_decimal_mark == "."
            or (self._delimiter != ";" and not self._file_decimal_mark)
        )

    def _normalize_numbers(self, cells: Any, index: int, first_row: int) -> Any:
        """Rewrite localized numbers in `cells` with a decimal point and no digit grouping."""
        signed = pc.replace_substring_regex(cells, _ACCOUNTING_NEGATIVE, r"-\1\2")
        self._decimal_marks[index] = self._get_decimal_mark(index) or _detect_decimal_mark(signed)
        mark = self._decimal_marks[index] or self._file_decimal_mark
        is_ambiguous = _match(signed, _AMBIGUOUS_NUMBER)
        is_ambiguous_comma = pc.and_(is_ambiguous, pc.match_substring(signed, ","))
        if mark is None:
            is_undecidable = is_ambiguous if self._delimiter == ";" else is_ambiguous_comma
            if (row := pc.index(is_undecidable, True).as_py()) >= 0:
                raise self._build_ambiguity_error(index, first_row + row, cells[row].as_py())
        has_decimal_comma = pc.and_not(_match(signed, _DECIMAL_COMMA_NUMBER), is_ambiguous)
        if mark == ",":
            follows_mark = is_ambiguous_comma if self._uses_decimal_point(index) else is_ambiguous
            follows_mark = pc.or_(follows_mark, _match(signed, _POINT_GROUPED_INTEGER))
            has_decimal_comma = pc.or_(has_decimal_comma, follows_mark)
        unspaced = pc.replace_substring_regex(signed, _GROUP_SPACE, "")
        unspaced = pc.replace_substring(unspaced, "\N{MINUS SIGN}", "-")
        from_comma = pc.replace_substring(pc.replace_substring(unspaced, ".", ""), ",", ".")
        from_point = pc.if_else(
            _match(signed, _DECIMAL_POINT_NUMBER), pc.replace_substring(unspaced, ",", ""), cells
        )
        return pc.if_else(has_decimal_comma, from_comma, from_point)


def _match(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, pattern)


def _get_number_share(cells: Any) -> float:
    return pc.mean(_match(cells.drop_null()[:1000], _NUMBER_LIKE)).as_py() or 0.0


def _may_have_numbers(cells: Any) -> bool:
    """Probe the first cells. If they are all missing, the column may still have numbers."""
    probe = _nullify_missing(cells.drop_null()[:_PROBE_SIZE]).drop_null()
    return not len(probe) or bool(pc.any(_match(probe, _NUMBER_LIKE)).as_py())


def _nullify_missing(cells: Any) -> Any:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, _MISSING_TOKENS), None, cells)


def _detect_decimal_mark(cells: Any) -> str | None:
    """Return the decimal mark of most of the unambiguous `cells`, or None."""
    cells = pc.utf8_trim_whitespace(cells.drop_null())
    # Arrow compiles a pattern for each call, which would dominate the time of a wide file.
    if any(map(_PLAIN_DECIMAL_PATTERN.fullmatch, cells[:_PROBE_SIZE].to_pylist())):
        with suppress(pa.ArrowInvalid):
            cells.cast(pa.float64())
            return "."
    cells = cells.filter(_match(cells, "[.,]"))
    if not len(cells):
        return None
    cells = cells.filter(pc.invert(_match(cells, _AMBIGUOUS_NUMBER)))
    patterns = (_DECIMAL_POINT_NUMBER, f"{_DECIMAL_COMMA_NUMBER}|{_POINT_GROUPED_INTEGER}")
    point_count, comma_count = (pc.sum(_match(cells, pattern)).as_py() or 0 for pattern in patterns)
    if point_count == comma_count:
        return None
    return "." if point_count > comma_count else ","


def _cast_numbers(cells: Any, column_type: ColumnType) -> Column | None:
    """Return None unless all `cells` are numbers; canonical ones, if they may be levels."""
    with suppress(pa.ArrowInvalid):
        cells[:_PROBE_SIZE].cast(pa.float64())
        numbers = cells.cast(pa.float64())
        if column_type == "number":
            return convert_arrow_array(numbers)
        if _are_canonical_numbers(cells, numbers):
            if not pc.any(pc.match_substring(cells[:_PROBE_SIZE], ".")).as_py():
                with suppress(pa.ArrowInvalid):
                    numbers = numbers.cast(pa.int64())
            return convert_arrow_array(numbers)
    return None


def _are_canonical_numbers(cells: Any, numbers: Any) -> bool:
    """Return whether all `cells`, which Arrow parsed as `numbers`, match `_CANONICAL_NUMBER`."""
    cells = cells.drop_null()
    if not len(cells):
        return True
    # Without exponents, a few bytes of each cell decide, several times faster than the pattern.
    _, offset_buffer, content_buffer = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    content = np.frombuffer(content_buffer, np.uint8)[offsets[0] : offsets[-1]]
    if content.min() < ord("-") or content.max() > ord("9"):
        return bool(pc.all(_match(cells, _CANONICAL_NUMBER)).as_py())
    starts = offsets[:-1] - offsets[0]
    ends = offsets[1:] - offsets[0]
    starts += content.take(starts) == ord("-")
    first_bytes = content.take(starts)
    is_padded = (first_bytes == ord("0")) & (content.take(starts + 1, mode="clip") != ord("."))
    has_bare_point = (first_bytes == ord(".")) | (content.take(ends - 1) == ord("."))
    is_too_long = pc.max(pc.abs(numbers)).as_py() >= 1e15
    return not (is_too_long or has_bare_point.any() or (is_padded & (ends - starts > 1)).any())


def _parse_texts(cells: Any) -> Column:
    column = dictionary_encode(convert_arrow_array(cells))
    if len(column.values) > _MAX_BOOLEAN_SPELLINGS:
        return column
    booleans = {"true": True, "false": False}
    values = [booleans.get(str(value).strip().lower(), value) for value in column.values]
    return DictionaryColumn(values, column.codes)


def _parse_mixed(cells: Any) -> Column:
    """Convert the canonical numbers, and keep the other cells as text."""
    is_number = _match(cells, _CANONICAL_NUMBER).fill_null(False)
    numbers = cells.filter(is_number).cast(pa.float64()).to_numpy()
    if (np.abs(numbers) < 2**53).all() and (numbers == np.floor(numbers)).all():
        numbers = numbers.astype(np.int64)
    if len(numbers) == len(cells):
        return np.asarray(numbers)
    encoded_numbers = dictionary_encode(numbers)
    encoded_texts = dictionary_encode(convert_arrow_array(cells.filter(pc.invert(is_number))))
    number_mask = is_number.to_numpy(zero_copy_only=False)
    codes = np.empty(len(cells), np.intp)
    codes[number_mask] = encoded_numbers.codes
    codes[~number_mask] = encoded_texts.codes + len(encoded_numbers.values)
    return DictionaryColumn([*encoded_numbers.values, *encoded_texts.values], codes)


def _parse_times(cells: Any) -> Column:
    """Convert numbers and ISO 8601 in Arrow, and leave other formats to `parse_timestamps`."""
    cells = _nullify_missing(cells)
    for data_type in (pa.int64(), pa.float64(), pa.timestamp("us", "UTC"), pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            cells.drop_null()[:_PROBE_SIZE].cast(data_type)
            return convert_arrow_array(cells.cast(data_type))
    return convert_arrow_array(cells)
