"""CSV and TSV. Arrow reads every cell as text, so that no type is inferred from the first rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import batched, chain, islice, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.csv

from stream_psi.data.batch import ColumnType, FloatArray, parse_numbers
from stream_psi.data.value_parser import ValueParser
from stream_psi.errors import InputError
from stream_psi.tables.base import Chunk, Table
from stream_psi.tables.csv import layout_rows
from stream_psi.tables.csv.cell_parser import CellParser
from stream_psi.tables.csv.dialect import detect_delimiter
from stream_psi.tables.csv.header import find_header
from stream_psi.tables.files import InputFile, split_lines, translate_read_errors
from stream_psi.tables.prefetch import prefetch

# An Arrow record batch of strings, and the share of the file that has been read.
type _Block = tuple[Any, float]

_BLOCK_BYTES = 2**21  # Also the longest row. Arrow reads up to 32 blocks ahead.
_MIN_BATCH_ROWS = 2_000
_MAX_BATCH_BLOCKS = 12
_SAMPLE_ROWS = 2_000
_BLANK_LINE_PATTERN = re.compile(r"[\s,;|]*|```\s*")


class CsvTable(Table):
    """A delimited text file with a header.

    Args:
        file: UTF-8 text.
    """

    def __init__(self, file: InputFile) -> None:
        super().__init__(file.name)
        self._file = file
        text_blocks = file.iter_text_blocks()
        lines = split_lines(next(text_blocks, ("", 1.0))[0])
        self._delimiter, records = detect_delimiter(lines)
        self._header = find_header(records, self.name)
        body = lines[self._header.preamble_line_count :]
        self._has_rows = any(map(str.strip, body)) or next(text_blocks, None) is not None
        self._keeps_empty_rows = False
        self._is_validated = False
        if self._delimiter == " " or _has_space_before_quote(lines, self._delimiter):
            file.replace_content(self._remove_padding(self._delimiter))
            self._delimiter = self._delimiter.replace(" ", "\t")
        if self._header.has_skipped_text:
            self.notes["header"] = (
                f"{self.name}: the header is line {self._header.line_number}, and the rows start "
                f"after line {self._header.preamble_line_count}; titles and units are left out"
            )

    def format_row_location(self, row: int) -> str:
        line_numbers = (
            line_number
            for line_number, cells in self._iter_records()
            if (self._keeps_empty_rows or any(cells)) and cells != self._header.names
        )
        line_number = next(islice(line_numbers, row, None), None)
        return f"line {line_number}" if line_number else super().format_row_location(row)

    def _read_header(self, required_names: Iterable[str] | None) -> Sequence[str]:
        return self._header.names

    def _read_chunks(
        self, indices: Sequence[int], column_types: Sequence[ColumnType]
    ) -> Iterator[Chunk]:
        if not self._has_rows:
            return
        parser = None
        first_row = 0
        blocks = self._remove_layout_rows(prefetch(_merge_blocks(self._read_blocks())))
        for (batch, share_read), next_block in pairwise(chain(blocks, [None])):  # type: ignore[misc]
            parser = parser or CellParser(
                batch[:_SAMPLE_ROWS], self._delimiter, self._build_ambiguity_error
            )
            parse_column = partial(_parse_numbers, parser, batch, first_row)
            if next_block is None and layout_rows.ends_in_total(batch, parse_column):
                batch = batch[:-1]
                self.notes["total"] = f"{self.name}: the last row is a total, and is left out"
            columns = [
                parser.parse(batch.column(index), index, column_type, first_row)
                for index, column_type in zip(indices, column_types, strict=True)
            ]
            yield batch.num_rows, columns, share_read
            first_row += batch.num_rows

    def _remove_layout_rows(self, blocks: Iterable[_Block]) -> Iterator[_Block]:
        """Remove empty rows and repeated headers, and note how many there were."""
        keeps_empty_rows = False
        removed_counts = Counter[str]()
        for batch, share_read in blocks:
            if not self._is_validated and any(map(self._may_contain_rows, batch.columns)):
                self._validate_records()
            if (is_header := layout_rows.find_header_rows(batch, self._header.names)) is not None:
                batch = batch.filter(~is_header)
                removed_counts["repeated headers"] += int(is_header.sum())
            if (is_empty := layout_rows.find_empty_rows(batch)) is not None:
                keeps_empty_rows |= layout_rows.are_missing_values(batch, is_empty)
                self._keeps_empty_rows = keeps_empty_rows
                if not keeps_empty_rows:
                    batch = batch.filter(~is_empty)
                    removed_counts["empty rows"] += int(is_empty.sum())
                elif batch.num_columns > 1:
                    self.notes["gaps"] = (
                        f"{self.name}: rows in which every cell is empty count as missing values"
                    )
            for kind, count in removed_counts.items():
                self.notes[kind] = f"{self.name}: {kind} are left out ({count:,})"
            if batch.num_rows:
                yield batch, share_read

    def _may_contain_rows(self, cells: Any) -> bool:
        """Arrow lets an unclosed quote absorb all rows up to the next quote or the file's end."""
        content = bytes(cells.buffers()[2] or b"")
        if b"\n" not in content and b"\r" not in content:
            return False
        return content.count(self._delimiter.encode()) >= len(self._header.names) - 1

    def _read_blocks(self) -> Iterator[_Block]:
        names = [str(index) for index in range(len(self._header.names))]
        read_options = pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=_BLOCK_BYTES,
            skip_rows=self._header.preamble_line_count,
            column_names=names,
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self._delimiter,
            newlines_in_values=True,
            ignore_empty_lines=len(names) > 1,  # With one column, it is a missing value.
            invalid_row_handler=_skip_blank_line,
        )
        convert_options = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        with translate_read_errors(self.name):
            stream, raw_file = self._file.open_streams()
            try:
                for batch in pyarrow.csv.open_csv(
                    stream, read_options, parse_options, convert_options
                ):
                    if batch.num_rows:
                        yield batch, raw_file.tell() / self._file.size
            except pa.ArrowInvalid:
                self._validate_records()
                raise

    def _remove_padding(self, delimiter: str) -> Iterator[bytes]:
        """Yield the file without the spaces before its cells, which Arrow cannot skip."""
        lines = self._file.iter_lines()
        if delimiter == " ":
            lines = (line.strip() + "\n" for line in lines)
        yield b"\n" * self._header.preamble_line_count
        body = islice(lines, self._header.preamble_line_count, None)
        reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True)
        with self._translate_csv_errors(lambda: self._header.preamble_line_count + reader.line_num):
            for rows in batched(reader, 100, strict=False):
                text = io.StringIO()
                csv.writer(text, delimiter=delimiter.replace(" ", "\t")).writerows(rows)
                yield text.getvalue().encode()

    def _iter_records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with its first line number, which Arrow does not report. It is slow."""
        skipped_count = self._header.preamble_line_count
        body = islice(self._file.iter_lines(), skipped_count, None)
        reader = csv.reader(body, delimiter=self._delimiter, strict=strict)
        line_number = skipped_count + 1
        with self._translate_csv_errors(lambda: line_number):
            for cells in reader:
                is_row = len(self._header.names) in (1, len(cells))
                if is_row or not _BLANK_LINE_PATTERN.fullmatch("".join(cells)):
                    yield line_number, cells
                line_number = skipped_count + reader.line_num + 1

    @contextmanager
    def _translate_csv_errors(self, get_line_number: Callable[[], int]) -> Iterator[None]:
        previous_limit = csv.field_size_limit(_BLOCK_BYTES)
        try:
            yield
        except csv.Error:
            raise InputError(
                f"{self.name}, line {get_line_number()}: a quote is not closed at the end of its "
                "cell, or the cell is over 2 MiB; close the quote, and write one inside a cell "
                'as "" (in Spark, set escape to a quote)'
            ) from None
        finally:
            csv.field_size_limit(previous_limit)

    def _validate_records(self) -> None:
        width = len(self._header.names)
        for line_number, cells in self._iter_records(strict=True):
            if cells and len(cells) != width:
                raise InputError(
                    f"{self.name}, line {line_number}: the header has {width} cells and this row "
                    f"has {len(cells)}; complete or remove the row, and quote cells that contain "
                    "the delimiter"
                )
        self._is_validated = True

    def _build_ambiguity_error(self, index: int, row: int, cell: str) -> InputError:
        return InputError(
            f"{self.name}: column {self._header.names[index]!r}, {self.format_row_location(row)}: "
            f"{cell!r} is ambiguous, as no other number shows whether that mark is for decimals "
            "or thousands; save it with comma delimiters, decimal points and no digit grouping"
        )


def _skip_blank_line(row: Any) -> str:
    return "skip" if _BLANK_LINE_PATTERN.fullmatch(row.text) else "error"


def _has_space_before_quote(lines: list[str], delimiter: str) -> bool:
    """Return whether a quoted cell follows a delimiter and a space, as in `1, "a, b"`."""
    padded_lines = [line[:10_000] for line in lines if f'{delimiter} "' in line][:20]
    return any(
        cell.startswith(' "')
        for line in padded_lines
        for cell in next(csv.reader([line], delimiter=delimiter))
    )


def _parse_numbers(parser: CellParser, batch: Any, first_row: int, index: int) -> FloatArray:
    try:
        column = parser.parse(batch.column(index), index, "number", first_row)
    except InputError:  # An ambiguous column is an error only if the caller reads it.
        column = [None] * batch.num_rows
    return parse_numbers(column, ValueParser())[0]


def _merge_blocks(blocks: Iterable[_Block]) -> Iterator[_Block]:
    """Merge short blocks: a wide file has few rows in each, and Arrow has a cost per column.

    The last block joins the one before it, so that a total has enough rows to be compared with.
    """
    pending: list[Any] = []
    pending_share = 0.0
    for (batch, share_read), next_block in pairwise(chain(blocks, [None])):  # type: ignore[misc]
        is_full = sum(map(len, pending)) >= _MIN_BATCH_ROWS or len(pending) >= _MAX_BATCH_BLOCKS
        if is_full and next_block is not None:
            yield _concatenate(pending), pending_share
            pending = []
        pending.append(batch)
        pending_share = share_read
    if pending:
        yield _concatenate(pending), 1.0


def _concatenate(batches: list[Any]) -> Any:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
