"""Sampling a file or a data frame, in one pass for each sample."""

from collections.abc import Mapping
from itertools import islice
from zoneinfo import ZoneInfo

import numpy as np

from stream_psi.data.batch import ColumnType
from stream_psi.data.timestamps import parse_timestamps
from stream_psi.explain.sample import MAX_FIELDS, NO_PARTITION, EventSample, SampleBuilder
from stream_psi.tables.base import Table


class TableSampler:
    """Samples a table's rows. Every other column is a candidate cause.

    Args:
        table: The events.
        schema: The columns that the baseline reads.
        time_field: The column of event times. With None, a row's index is its time.
        timezone: The zone of times that have no offset.
    """

    def __init__(
        self,
        table: Table,
        schema: Mapping[str, ColumnType],
        time_field: str | None,
        timezone: ZoneInfo,
    ) -> None:
        self._table = table
        self._time_field = time_field
        self._timezone = timezone
        excluded = {name for name, kind in schema.items() if kind in ("vector", "text")}
        excluded.update(table.split_time_field(time_field) if time_field else ())
        names = (name for name in table.column_names if name not in excluded)
        self._field_names = list(islice(names, MAX_FIELDS))
        # As text, so that a CSV's version 7.10 keeps its spelling.
        self._schema: dict[str, ColumnType] = dict.fromkeys(self._field_names, "text")
        self._schema.update(schema)
        if time_field:
            self._schema[time_field] = "time"

    def fill_sample(self, builder: SampleBuilder) -> EventSample:
        """Offer every row to `builder`, and build it."""
        row_count = 0
        for batch in self._table.read(self._schema):
            row_numbers = row_count + 1 + np.arange(batch.row_count)
            row_count += batch.row_count
            times_ms = row_numbers
            if self._time_field:
                times_ms = parse_timestamps(batch.columns[self._time_field], self._timezone)
            fields = {name: batch.columns[name] for name in self._field_names}
            partitions = np.full(batch.row_count, NO_PARTITION)
            builder.add_rows(batch, fields, times_ms, partitions, row_numbers)
        return builder.build(has_read_all=True)
