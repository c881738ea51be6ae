"""JSON Lines. Values keep the types that they have in a message, so one value affects no other."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import chain, islice, repeat
from operator import iadd
from typing import Any

import msgspec
from pydantic_core import from_json

from stream_psi import limits
from stream_psi.data.batch import ColumnType
from stream_psi.errors import InputError
from stream_psi.tables.base import Chunk, Table, normalize_column_name
from stream_psi.tables.files import InputFile, split_lines

type Records = list[dict[str, Any]]
type KeyPath = tuple[str, ...]

_NON_OBJECT = float | str | bool | list[Any] | None
_INVALID_PREFIXES = {
    "[": "a JSON array",
    "//": "a comment",
    "#": "a comment",
    "```": "a code fence",
}


class JsonLinesTable(Table):
    """A nested key is a column with a dotted name. A key may first appear on any line.

    Args:
        file: One JSON object per line.
    """

    def __init__(self, file: InputFile) -> None:
        super().__init__(file.name)
        self._file = file
        # A name may have several paths: {"a.b": 1} and {"a": {"b": 1}} are one column.
        self._paths: dict[str, dict[KeyPath, None]] = {}
        blocks = file.iter_text_blocks()
        first_records = next(filter(None, (self._parse_records(block) for block, _ in blocks)), [])
        if (
            file.suffix == ".json"
            and len(first_records) == 1
            and {dict, list} & set(map(type, first_records[0].values()))
        ):
            raise InputError(
                f"{self.name} is one JSON document; write one row per line "
                "(in pandas, orient='records', lines=True)"
            )
        self._add_paths(first_records)
        if not self._paths:
            raise InputError(f"{self.name} is empty; check the export")

    def format_row_location(self, row: int) -> str:
        lines = enumerate(self._file.iter_lines(), 1)
        line_numbers = (number for number, line in lines if line.strip())
        line_number = next(islice(line_numbers, row, None), None)
        return f"line {line_number}" if line_number else super().format_row_location(row)

    def _read_header(self, required_names: Iterable[str] | None) -> Sequence[str]:
        is_complete = required_names is not None and self._paths.keys() >= set(required_names)
        if self.row_count is None and not is_complete:
            row_count = 0
            # A block that decodes as closed structs has no new keys.
            known_paths = [*paths for paths in self._paths.values()]
            for rows, _ in self._read_rows(known_paths, is_closed=True):
                if type(rows[0]) is dict:
                    self._add_paths(rows)
                row_count += len(rows)
            self.row_count = row_count
        return list(self._paths)

    def _read_chunks(
        self, indices: Sequence[int], column_types: Sequence[ColumnType]
    ) -> Iterator[Chunk]:
        all_paths = list(self._paths.values())
        keys = list(dict.fromkeys(path[0] for index in indices for path in all_paths[index]))
        for rows, share_read in self._read_rows([(key,) for key in keys], is_closed=False):
            if type(rows[0]) is dict:
                values_by_key = {key: _extract_values(rows, (key,)) for key in keys}
            else:
                values: list[Any] = reduce(iadd, map(msgspec.structs.astuple, rows), [])
                values_by_key = {key: values[index :: len(keys)] for index, key in enumerate(keys)}
            columns = [_extract_first_present(values_by_key, all_paths[index]) for index in indices]
            yield len(rows), columns, share_read

    def _add_paths(self, records: Records) -> None:
        for path in self._find_paths(records):
            self._paths.setdefault(normalize_column_name(".".join(path)), {})[path] = None

    def _find_paths(self, records: Records) -> Iterator[KeyPath]:
        """Yield the path of each value that is not an object."""
        keys = dict.fromkeys(chain.from_iterable(records))
        if len(keys) > 2 * limits.MAX_FEATURES:
            raise InputError(
                f"{self.name} has more than {2 * limits.MAX_FEATURES:,} different keys in one "
                "object; remove objects whose keys are data, such as ids"
            )
        for key in keys:
            values = list(map(dict.get, records, repeat(key)))
            value_types = set(map(type, values))
            if dict in value_types:
                objects = [value for value in values if type(value) is dict]
                yield from ((key, *path) for path in self._find_paths(objects))
            if dict not in value_types or value_types - {dict, type(None)}:
                yield (key,)

    def _read_rows(
        self, paths: list[KeyPath], *, is_closed: bool
    ) -> Iterator[tuple[list[Any], float]]:
        """Yield each block's rows as structs from `_define_struct`, or else, slower, as dicts."""
        try:
            decoder = msgspec.json.Decoder(_define_struct(paths, is_closed=is_closed))
        except ValueError, RecursionError:  # A struct's key cannot have a quote or a backslash.
            decoder = msgspec.json.Decoder(dict[str, Any])
        for block, share_read in self._file.iter_text_blocks():
            try:
                rows = decoder.decode_lines(block)
            except ValueError, RecursionError:
                rows = self._parse_records(block)
            if rows:
                yield rows, share_read

    def _parse_records(self, block: str) -> Records:
        with suppress(ValueError):  # Unlike msgspec, this parser accepts a bare NaN.
            records = list(map(from_json, filter(str.strip, split_lines(block))))
            if set(map(type, records)) <= {dict}:
                return records
        line_number, cause = next(
            (number, cause)
            for number, line in enumerate(self._file.iter_lines(), 1)
            if (cause := _diagnose_line(line))
        )
        raise InputError(
            f"{self.name}, line {line_number}: {cause}; JSON Lines has one whole object per line"
        )


def _define_struct(paths: list[KeyPath], *, is_closed: bool) -> Any:
    """Define the type of an object with the keys of `paths`.

    Args:
        paths: The paths of its values.
        is_closed: If true, any other path fails validation. Otherwise other keys are skipped.
    """
    suffixes_by_key: dict[str, list[KeyPath]] = {}
    for key, *suffix in paths:
        suffixes_by_key.setdefault(key, []).append(tuple(suffix))
    fields = []
    for index, (key, suffixes) in enumerate(suffixes_by_key.items()):
        value_type: Any = _NON_OBJECT if () in suffixes else None
        if nested_paths := list(filter(None, suffixes)):
            value_type = _define_struct(nested_paths, is_closed=True) | value_type
        field = msgspec.field(default=None, name=key)
        fields.append((f"field_{index}", value_type if is_closed else Any, field))
    return msgspec.defstruct("Row", fields, forbid_unknown_fields=is_closed, gc=False)


def _diagnose_line(line: str) -> str | None:
    """Return why `line` is neither blank nor a JSON object, or None."""
    text = line.strip()
    for prefix, description in _INVALID_PREFIXES.items():
        if text.startswith(prefix):
            return f"{description} starts here"
    try:
        return None if not text or isinstance(from_json(line), dict) else "not a JSON object"
    except ValueError as error:
        return f"not valid JSON ({str(error).replace(' line 1', '')})"


def _extract_first_present(
    values_by_key: dict[str, list[Any]], paths: Iterable[KeyPath]
) -> list[Any]:
    column, *alternatives = (_extract_values(values_by_key[path[0]], path[1:]) for path in paths)
    for alternative in alternatives:
        pairs = zip(column, alternative, strict=True)
        column = [second if first is None else first for first, second in pairs]
    return column


def _extract_values(values: list[Any], path: KeyPath) -> list[Any]:
    for key in path:
        try:
            values = list(map(dict.get, values, repeat(key)))
        except TypeError:  # Some row lacks the enclosing object.
            values = [value.get(key) if type(value) is dict else None for value in values]
    return values
