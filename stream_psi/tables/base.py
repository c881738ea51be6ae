"""The base class of tables: named columns that can be read repeatedly, in bounded batches."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from stream_psi.data.batch import Column, ColumnType, RowBatch
from stream_psi.data.column_names import find_column, match_columns
from stream_psi.errors import InputError
from stream_psi.memory import raise_mmap_threshold
from stream_psi.tables.list_elements import extract_element, has_lists, split_element_name
from stream_psi.tables.time_columns import MultiColumnTimeReader, TimeColumnReader

# Receives the share of the table that has been read, from 0 to 1.
type ProgressCallback = Callable[[float], None]
# The row count, the columns, and the share of the table that has been read.
type Chunk = tuple[int, Sequence[Column], float]
# A column's index in the header, and the type to read it as.
type _Input = tuple[int, ColumnType]
# Builds one output column from its input columns and the index of their first row.
type _Converter = Callable[[Sequence[Column], int], Column]

_CHUNK_VALUES = 2**19
_MAX_CHUNK_ROWS = 2**17
_MIN_CHUNK_ROWS = 1024
_HEAD_ROWS = 1000


def normalize_column_name(name: object) -> str:
    """Return `name` as NFC text, without surrounding whitespace or a byte-order mark."""
    return unicodedata.normalize("NFC", str(name)).strip().lstrip("\ufeff")


def get_chunk_row_count(values_per_row: int) -> int:
    """Return the rows to read at once.

    Larger chunks are slower: each gets new pages from the kernel, while small ones reuse memory.
    """
    return min(max(_CHUNK_VALUES // max(values_per_row, 1), _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS)


class Table(ABC):
    """A subclass implements `_read_header` and `_read_chunks`.

    Args:
        name: Identifies the table in messages.

    Attributes:
        row_count: None if it is unknown without reading the table.
        notes: Messages for the user about what reading left out, by topic.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.row_count: int | None = None
        self.notes: dict[str, str] = {}

    @property
    def column_names(self) -> tuple[str, ...]:
        """The named columns. An unnamed one is an index, or the result of a trailing delimiter."""
        return tuple(name for name in self._read_header(None) if name)

    def read(
        self,
        schema: Mapping[str, ColumnType] | None = None,
        progress: ProgressCallback | None = None,
    ) -> Iterator[RowBatch]:
        """Read the table from its start.

        Args:
            schema: The columns to read, under these names. A name may select an element of a list
                column ("scores.0"). A "time" column may be several columns ("date,hour"). The
                default is every column in its natural type.
            progress: Called after each batch.

        Raises:
            InputError: A column is absent or ambiguous; or, while iterating, a row is malformed.
        """
        header = self._read_header(schema)
        if schema is None:
            schema = dict.fromkeys(self.column_names, "any")
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(header):
            if name:
                indices.setdefault(name, []).append(index)
        plans = {name: self._plan_column(name, schema[name], indices) for name in schema}
        return self._read_batches(plans, progress)

    def read_head(self, schema: Mapping[str, ColumnType]) -> RowBatch:
        """Return the first rows of the columns in `schema`, at most 1,000."""
        empty_batch = RowBatch(0, dict.fromkeys(schema, ()))
        return next(self.read(schema), empty_batch).slice(slice(_HEAD_ROWS))

    def split_time_field(self, time_field: str) -> list[str]:
        """Return the column names in `time_field`: one name, or several separated by commas."""
        if "," not in time_field or match_columns(time_field, self.column_names):
            return [time_field]
        return [name.strip() for name in time_field.split(",")]

    def format_row_location(self, row: int) -> str:
        """Return where a user finds the 0-based `row`. It may read the table again."""
        return f"row {row + 1}"

    @abstractmethod
    def _read_header(self, required_names: Iterable[str] | None, /) -> Sequence[str]:
        """Return the normalized column names, with "" for an unnamed column.

        Later columns may be omitted if the result has all of `required_names`.
        """

    @abstractmethod
    def _read_chunks(
        self, indices: Sequence[int], column_types: Sequence[ColumnType], /
    ) -> Iterator[Chunk]:
        """Yield the columns at `indices` of the header. An index may occur more than once."""

    def _plan_column(
        self, name: str, column_type: ColumnType, indices: Mapping[str, list[int]]
    ) -> tuple[list[_Input], _Converter | None]:
        """Return the inputs of the output column `name`, and the conversion that it needs."""
        if column_type == "time":
            names = self.split_time_field(name)
            inputs: list[_Input] = [(self._find_index(part, indices), "time") for part in names]
            readers = [
                TimeColumnReader(
                    f"{self.name}: column {part!r}",
                    partial(self._scan_time_column, index),
                    self.format_row_location,
                )
                for part, (index, _) in zip(names, inputs, strict=True)
            ]
            if len(names) == 1:
                return inputs, lambda columns, first_row: readers[0].read(columns[0], first_row)
            reader = MultiColumnTimeReader(self.name, names, readers, self.format_row_location)
            return inputs, reader.read
        if not match_columns(name, indices):
            for list_name, path in split_element_name(name):
                if match_columns(list_name, indices) and has_lists(
                    self.read_head({list_name: "vector"}).columns[list_name]
                ):
                    list_index = self._find_index(list_name, indices)
                    return [(list_index, "vector")], partial(_convert_element, path)
        return [(self._find_index(name, indices), column_type)], None

    def _find_index(self, name: str, indices: Mapping[str, list[int]]) -> int:
        column_name = find_column(name, indices, self.name)
        if len(indices[column_name]) > 1:
            raise InputError(
                f"{self.name} has two columns named {column_name!r}; rename or remove one"
            )
        return indices[column_name][0]

    def _scan_time_column(self, index: int) -> Iterator[Column]:
        return (columns[0] for _, columns, _ in self._read_chunks([index], ["time"]))

    def _read_batches(
        self,
        plans: Mapping[str, tuple[list[_Input], _Converter | None]],
        progress: ProgressCallback | None,
    ) -> Iterator[RowBatch]:
        all_inputs = dict.fromkeys([*inputs for inputs, _ in plans.values()])
        chunks = self._read_chunks(
            [index for index, _ in all_inputs], [column_type for _, column_type in all_inputs]
        )
        raise_mmap_threshold()
        first_row = 0
        for row_count, input_columns, share_read in chunks:
            if row_count:
                by_input = dict(zip(all_inputs, input_columns, strict=True))
                columns = {
                    name: convert([by_input[key] for key in inputs], first_row)
                    if convert
                    else by_input[inputs[0]]
                    for name, (inputs, convert) in plans.items()
                }
                yield RowBatch(row_count, columns)
            first_row += row_count
            if progress:
                progress(share_read)
        if progress:
            progress(1.0)


def _convert_element(path: list[str], columns: Sequence[Column], _first_row: int) -> Column:
    return extract_element(columns[0], path)
