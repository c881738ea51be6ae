"""Readers that turn files and data frames into `RowBatch`. pyarrow is imported on first use."""

from pathlib import Path

from stream_psi.errors import InputError
from stream_psi.tables.base import Table
from stream_psi.tables.dataframe import open_dataframe
lazy from stream_psi.tables.csv.reader import CsvTable
lazy from stream_psi.tables.files import InputFile
lazy from stream_psi.tables.json_lines import JsonLinesTable
lazy from stream_psi.tables.parquet import ParquetTable
lazy from stream_psi.tables.parquet_directory import PARQUET_SUFFIXES, ParquetPart, find_parts

__all__ = ["Table", "open_dataframe", "open_table"]

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_UNSUPPORTED_SUFFIXES = (
    *(".xlsx", ".xlsm", ".xls", ".ods"),
    *(".feather", ".arrow", ".avro", ".orc", ".pkl"),
)


def open_table(path: Path | str) -> Table:
    """Open a table for reading.

    Args:
        path: A CSV, TSV or JSON Lines file, which may be compressed or a pipe; a Parquet file;
            or a directory of Parquet files.

    Raises:
        InputError: The path cannot be read as a table.
    """
    path = Path(path)
    if path.is_dir():
        return ParquetTable(str(path), find_parts(path))
    file = InputFile(path)
    prefix = file.read_prefix(64)
    if prefix.startswith(b"PAR1") or file.suffix in PARQUET_SUFFIXES:
        return ParquetTable(file.name, [ParquetPart(file.path, {})], file)
    if file.suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"{path}: {file.suffix} files are not supported; save it as CSV, Parquet or JSON Lines"
        )
    is_json = prefix.decode("utf-8-sig", "ignore").lstrip().startswith('{"')
    return JsonLinesTable(file) if is_json or file.suffix in _JSON_SUFFIXES else CsvTable(file)
