"""The files of a Parquet directory, with their Hive partition values."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from stream_psi.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# These formats keep removed and replaced files, and only their logs say which files are current.
_TABLE_FORMAT_MARKERS = {
    "_delta_log": "a Delta Lake",
    ".hoodie": "a Hudi",
    "metadata/*.metadata.json": "an Iceberg",
}


class ParquetPart(NamedTuple):
    """One file of a table.

    Args:
        path: The file.
        partition_values: The columns that its `key=value` directories give; None for null.
    """

    path: Path
    partition_values: Mapping[str, str | None]


def find_parts(directory: Path) -> list[ParquetPart]:
    """List the Parquet files under `directory`, with numbers in their paths in numeric order.

    As in Spark and pyarrow, a name that starts with "." or "_" is hidden.

    Raises:
        InputError: There is no file, or the files belong to a Delta, Hudi or Iceberg table.
    """
    parts = []
    for parent, directory_names, file_names in directory.walk(on_error=_raise_walk_error):
        _check_table_format(parent)
        directory_names[:] = [name for name in directory_names if "=" in name or _is_visible(name)]
        partition_values = _parse_partition_values(parent.relative_to(directory))
        parts += [
            ParquetPart(parent / name, partition_values)
            for name in file_names
            if _is_visible(name) and name.lower().endswith(PARQUET_SUFFIXES)
        ]
    # The directory may be one partition of such a table, or Iceberg's data directory.
    ancestor = directory.resolve()
    while "=" in ancestor.name or ancestor.name == "data":
        ancestor = ancestor.parent
        _check_table_format(ancestor)
    if not parts:
        raise InputError(f"{directory} is a directory with no .parquet file in it; name a file")
    return sorted(parts, key=lambda part: _get_natural_sort_key(part.path))


def _check_table_format(directory: Path) -> None:
    for pattern, table_format in _TABLE_FORMAT_MARKERS.items():
        if any(directory.glob(pattern)):
            raise InputError(
                f"{directory} is {table_format} table, whose directory also holds deleted rows; "
                "export its current rows as Parquet, or pass them as a data frame in Python"
            )


def _parse_partition_values(relative_path: Path) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in relative_path.parts if "=" in name)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "_"))


def _get_natural_sort_key(path: Path) -> list[str | int]:
    tokens = re.split(r"([0-9]+)", str(path))
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def _raise_walk_error(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}; check the directory")
