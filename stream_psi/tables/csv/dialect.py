"""Detection of the delimiter, from the first lines of a delimited file.

`csv.Sniffer` finds no delimiter in a file with a short row, which would then be read as one
column, so each candidate is tried with `csv.reader`.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

NO_DELIMITER = "\x1f"  # For a file of one column.
NUMBER_PATTERN = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+| ?%)?|-?[iI]nf")

_DELIMITERS = "\t;,|"  # The first wins a tie, because commas also occur in names and numbers.
_SAMPLE_RECORDS = 200
_IGNORED_PREFIXES = ("sep=", "```")  # Excel's delimiter hint, and a Markdown code fence.


class Record(NamedTuple):
    """The stripped cells of one row, and the 1-based number of its last line."""

    cells: list[str]
    line_number: int


def detect_delimiter(lines: Sequence[str]) -> tuple[str, list[Record]]:
    """Return the delimiter that gives the most records one width, and the first records.

    The delimiter " " stands for runs of spaces, and is considered only if no other fits.
    """
    candidates = [(delimiter, _parse_records(lines, delimiter)) for delimiter in _DELIMITERS]
    delimiter, records = max(candidates, key=lambda candidate: _count_consistent(candidate[1]))
    whole_lines = _parse_records(lines, NO_DELIMITER)
    # A title may contain a delimiter that the rows do not.
    spaced_records = _parse_records([line.strip() + "\n" for line in lines[:1000]], " ")
    if 2 * _count_consistent(records) < len(records) and _is_space_delimited(spaced_records):
        return " ", spaced_records
    if not _count_consistent(records) or _is_decimal_comma_column(whole_lines):
        return NO_DELIMITER, whole_lines
    return delimiter, records


def get_column_count(records: list[Record]) -> int:
    """Return the most frequent width of `records`."""
    width_counts = Counter(len(record.cells) for record in records)
    width = max(width_counts, key=lambda width: (width_counts[width], width), default=0)
    # A wider first record without empty cells is the header, and the short rows are the error.
    first = records[0].cells if records else []
    is_wider_header = len(first) > width > 1 and all(first) and width_counts[len(first)] > 1
    return len(first) if is_wider_header else width


def _parse_records(lines: Sequence[str], delimiter: str) -> list[Record]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    non_empty_rows = (cells for cells in reader if "".join(cells).strip())
    records = []
    with suppress(csv.Error):  # A cell is over the csv module's limit; the earlier records suffice.
        for cells in islice(non_empty_rows, _SAMPLE_RECORDS):
            if not cells[0].startswith(_IGNORED_PREFIXES):
                records.append(Record([cell.strip() for cell in cells], reader.line_num))
    return records


def _count_consistent(records: list[Record]) -> int:
    width = get_column_count(records)
    return sum(len(record.cells) == width for record in records) if width > 1 else 0


def _is_space_delimited(records: list[Record]) -> bool:
    """Return whether the records are columns, and not one column of names or of 1 234 567."""
    width = get_column_count(records)
    rows = [record.cells for record in records if len(record.cells) == width]
    return (
        width > 1
        and len(rows) >= max(0.75 * len(records), 2)
        and len(records[0].cells) > 1
        and 2 * sum(any(map(NUMBER_PATTERN.fullmatch, cells)) for cells in rows) >= len(rows)
    )


def _is_decimal_comma_column(whole_lines: list[Record]) -> bool:
    """Return whether the lines are one name above numbers with decimal commas."""
    texts = [record.cells[0] for record in whole_lines]
    number_count = sum(
        bool(NUMBER_PATTERN.fullmatch(text)) and text.count(",") < 2 for text in texts
    )
    return (
        number_count > len(texts) / 2
        and not any(delimiter in texts[0] for delimiter in _DELIMITERS)
        and (len(texts) < 2 or not any(map(str.isalpha, texts[1])))
    )
