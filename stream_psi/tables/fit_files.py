"""Reading the files of `fit --bins-file` and `fit --importance`: YAML, JSON or a CSV table."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from stream_psi import limits
from stream_psi.baselines.scorecard import BinSpec, parse_bin_mapping, parse_bin_rows
from stream_psi.config.yaml_file import read_yaml_mapping
from stream_psi.errors import InputError
from stream_psi.tables.csv.dialect import NUMBER_PATTERN, Record, detect_delimiter
from stream_psi.tables.csv.header import find_header
lazy from stream_psi.tables.files import InputFile

_MAPPING_SUFFIXES = (".yaml", ".yml", ".json")
_FEATURE_HEADINGS = ("feature", "characteristic", "variable", "name")
_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d{0,2},\d{3}")
_MISSING_FILE_HINT = "check the path"


def read_bins_file(path: Path | str) -> dict[str, BinSpec]:
    """Return each feature's bins. A CSV table has the columns feature, bin and optionally points.

    Raises:
        InputError: The file is unreadable or invalid.
    """
    path = Path(path)
    if path.suffix.lower() in _MAPPING_SUFFIXES:
        return parse_bin_mapping(
            read_yaml_mapping(path, _MISSING_FILE_HINT, as_text=True), str(path)
        )
    (_, header), *rows = _read_csv(path)
    feature_index = _find_heading(header, _FEATURE_HEADINGS)
    bin_index = _find_heading(header, ("bin",))
    points_index = _find_heading(header, ("points",))
    if feature_index is None or bin_index is None:
        raise InputError(f"{path} needs a header with the columns feature, bin and optional points")

    def iterate_bins() -> Iterator[tuple[str, str, float | None]]:
        name = ""
        for location, cells in rows:
            name = cells[feature_index] or name  # A spreadsheet saves merged cells as empty ones.
            if not (name and cells[bin_index]):
                raise InputError(f"{location}: each row needs a feature and a bin")
            points = "" if points_index is None else cells[points_index]
            yield name, cells[bin_index], _parse_number(points, location) if points else None

    return parse_bin_rows(iterate_bins(), str(path))


def read_importance_file(path: Path | str) -> dict[str, float]:
    """Return each feature's importance, from a mapping or from CSV rows of a name and a number.

    Raises:
        InputError: The file is unreadable or invalid.
    """
    path = Path(path)
    if path.suffix.lower() in _MAPPING_SUFFIXES:
        document = read_yaml_mapping(path, _MISSING_FILE_HINT, as_text=True)
        entries = [(f"{path}: {name}", str(name), str(value)) for name, value in document.items()]
    else:
        entries = _read_importance_rows(path)
    importance = {}
    for location, name, text in entries:
        if name in importance:
            raise InputError(f"{location}: {name!r} is listed twice; remove one")
        importance[name] = _parse_number(text, location)
    if not importance:
        raise InputError(f"{path} lists no feature; give each feature's name and its importance")
    return importance


def _read_importance_rows(path: Path) -> list[tuple[str, str, str]]:
    rows = _read_csv(path)
    header = rows[0][1]
    name_index = _find_heading(header, _FEATURE_HEADINGS)
    value_index = _find_heading(header, ("importance",))
    if name_index is None or value_index is None:
        # pandas writes an unnamed index column first.
        if len(header) != 2 and (len(header) != 3 or header[0]):
            raise InputError(f"{path} needs the two columns feature and importance")
        name_index = len(header) - 2
        value_index = len(header) - 1
    # pandas heads an unnamed series with ",0".
    has_header = not header[name_index] or header[value_index][:1].isalpha()
    return [
        (location, cells[name_index], cells[value_index]) for location, cells in rows[has_header:]
    ]


def _read_csv(path: Path) -> list[tuple[str, list[str]]]:
    """Return the location and the stripped cells of each row, without blank rows, title or units.

    `CsvTable` needs a name above each column, which a saved pandas Series lacks, so only its
    detection of the delimiter and the header is used.
    """
    lines = []
    character_count = 0
    for line in InputFile(path).iter_lines():
        lines.append(line)
        character_count += len(line)
        if character_count > limits.MAX_CONFIG_BYTES:
            raise InputError(f"{path} is over {limits.MAX_CONFIG_BYTES} bytes; list fewer rows")
    delimiter, records = detect_delimiter(lines)
    first_line_number, preamble_line_count = _locate_first_record(records, path)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [
            (f"{path}, line {reader.line_num}", [cell.strip() for cell in cells])
            for cells in reader
            if any(map(str.strip, cells))
            and (reader.line_num == first_line_number or reader.line_num > preamble_line_count)
        ]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; check the quotes") from None
    number_index = _find_heading(rows[0][1], ("points", "importance")) if rows else None
    for location, cells in rows:
        if len(cells) != len(rows[0][1]):
            raise InputError(
                f"{location}: expected {len(rows[0][1])} cells, got {len(cells)}; "
                f"put a cell that holds {delimiter!r} in double quotes"
            )
        number = "" if number_index is None else cells[number_index]
        if delimiter != ";" and _AMBIGUOUS_NUMBER.fullmatch(number):
            raise InputError(
                f"{location}: the comma in {number!r} could mark decimals or thousands; "
                "write a decimal point and no digit grouping"
            )
    return rows


def _locate_first_record(records: list[Record], path: Path) -> tuple[int, int]:
    """Return the line number of the header or headerless first row, and of the last units row."""
    for index, record in enumerate(records):
        has_feature = _find_heading(record.cells, _FEATURE_HEADINGS) is not None
        if has_feature and _find_heading(record.cells, ("bin", "importance")) is not None:
            records = records[index:]  # A title can be as wide as a header of two columns.
            break
    if records and len(records[0].cells) > 1 and NUMBER_PATTERN.fullmatch(records[0].cells[-1]):
        return records[0].line_number, records[0].line_number
    header = find_header(records, str(path))
    return header.line_number, header.preamble_line_count


def _find_heading(header: Sequence[str], names: Collection[str]) -> int | None:
    return next((index for index, cell in enumerate(header) if cell.lower() in names), None)


def _parse_number(text: str, location: str) -> float:
    """Parse `text`, in which a comma is a decimal mark."""
    try:
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        raise InputError(
            f"{location}: {text[:40]!r} is not a number; write it as in -1250.5"
        ) from None
