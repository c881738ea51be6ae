"""A table's rows as messages in time order, sorted through a temporary file to bound memory."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from stream_psi.config import MonitorConfig
from stream_psi.data.batch import ColumnType, IntArray, RowBatch
from stream_psi.data.column_names import find_column
from stream_psi.data.timestamps import INVALID_TIMESTAMP, parse_timestamps
from stream_psi.errors import InputError
from stream_psi.formats import EncodedMessage, create_encoder
from stream_psi.tables.base import ProgressCallback, Table


@contextmanager
def encode_in_time_order(
    table: Table,
    monitor: MonitorConfig,
    required_columns: Iterable[str],
    time_field: str | None,
    progress: ProgressCallback | None = None,
) -> Iterator[tuple[IntArray, Iterator[EncodedMessage]]]:
    """Yield the sorted times of the rows, and their messages. Every row is checked beforehand.

    Args:
        table: The rows.
        monitor: Gives the format and the fields of the messages.
        required_columns: Must be in the table. They are sent under these names, however the
            header spells them.
        time_field: The column to sort by. With None, the times are zero and the order stays.
        progress: Called with the share of the table that has been read.
    """
    time_fields = [name for name in (time_field, monitor.time.field) if name]
    names_by_header = {
        find_column(name, table.column_names, table.name): name
        for name in (*required_columns, *time_fields[:1])
    }
    schema: dict[str, ColumnType] = {
        names_by_header.get(name, name): "any" for name in table.column_names
    }
    schema |= dict.fromkeys(time_fields[:1], "time")
    encode_rows = create_encoder(monitor, list(dict.fromkeys([*schema, *time_fields])))
    time_chunks: list[IntArray] = [np.zeros(0, np.int64)]
    size_chunks: list[IntArray] = [np.zeros(1, np.int64)]
    row_count = 0
    with tempfile.TemporaryFile() as file:
        for rows in table.read(schema, progress):
            times_ms = np.zeros(rows.row_count, np.int64)
            if time_field:
                times_ms = parse_timestamps(rows.columns[time_field], monitor.time.zone)
                if (is_invalid := times_ms == INVALID_TIMESTAMP).any():
                    location = table.format_row_location(row_count + int(is_invalid.argmax()))
                    raise InputError(
                        f"{table.name}, {location}: {time_field!r} holds no time; "
                        "use ISO 8601 or an epoch"
                    )
                texts = np.datetime_as_string(times_ms.astype("datetime64[ms]"), timezone="UTC")
                time_columns = dict.fromkeys(time_fields, texts.tolist())
                rows = RowBatch(rows.row_count, {**rows.columns, **time_columns})
            sizes = map(file.write, map(pickle.dumps, encode_rows(rows)))
            size_chunks.append(np.fromiter(sizes, np.int64, rows.row_count))
            time_chunks.append(times_ms)
            row_count += rows.row_count
        all_times_ms = np.concatenate(time_chunks)
        file_offsets = np.cumsum(np.concatenate(size_chunks))
        order = np.argsort(all_times_ms, kind="stable")

        def read_messages() -> Iterator[EncodedMessage]:
            for file_offset in file_offsets[order]:
                file.seek(file_offset)
                yield pickle.load(file)

        yield all_times_ms[order], read_messages()
