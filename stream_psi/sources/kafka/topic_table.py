"""A topic's rows between two event times, as a table. Each pass reads the topic again."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from stream_psi.config import MonitorConfig
from stream_psi.data import timezones
from stream_psi.data.batch import BoolArray, Column, ColumnType, IntArray, to_list
from stream_psi.data.timestamps import INVALID_TIMESTAMP
from stream_psi.errors import InputError
from stream_psi.formats import DecodedRecords, RecordDecoder, discover_fields
from stream_psi.formats.field_path import format_path, parse_field_reference
from stream_psi.sources.kafka.bounded_consumer import BoundedConsumer, OffsetRanges
from stream_psi.sources.kafka.message_batch import MessageBatch
from stream_psi.tables.base import Chunk, ProgressCallback, Table

KAFKA_TIME = "(Kafka timestamp)"  # The time column of a monitor with no time field.

_FETCH_TIMEOUT_S = 75  # By default a producer's transaction may stay open for a minute.
# Field names are collected from this many messages, and after that from one in each stride.
DISCOVERY_MESSAGE_COUNT = 5000
_DISCOVERY_STRIDE = 100


@dataclass(slots=True)
class _ScanStatistics:
    """What a scan has left out."""

    skipped_count: int = 0
    rejected_count: int = 0
    first_rejection_cause: str = ""
    missing_time_count: int = 0
    time_bounds_ms: list[int] = field(default_factory=list)  # Of all rows, in the range or not.

    def update(self, records: DecodedRecords) -> None:
        valid_times_ms = records.times_ms[records.times_ms != INVALID_TIMESTAMP]
        self.skipped_count += records.skipped_count
        if records.rejections and not self.rejected_count:
            self.first_rejection_cause = records.rejections[0].cause
        self.rejected_count += len(records.rejections)
        self.missing_time_count += records.rows.row_count - len(valid_times_ms)
        self.time_bounds_ms = _extend_bounds(self.time_bounds_ms, valid_times_ms)


class TopicTable(Table):
    """Call `scan` first. Partitions are read one after another, so every pass has the same order.

    Args:
        consumer: The topic.
        monitor: How its messages are decoded.
        times_ms: The event times of the rows to include.

    Attributes:
        time_field: The name of the column of event times.
        time_bounds_ms: The first and the last event time of the included rows.
    """

    def __init__(
        self,
        consumer: BoundedConsumer,
        monitor: MonitorConfig,
        times_ms: range,
    ) -> None:
        super().__init__(f"topic {monitor.topic}")
        self._consumer = consumer
        self._monitor = monitor
        self._times_ms = times_ms
        self.time_field = monitor.time.field or KAFKA_TIME
        self.time_bounds_ms: list[int] = []
        self._offset_ranges: dict[int, range] = {}
        self._column_names: dict[str, None] = {}
        self._message_count = 0

    def scan(self, expected_columns: Iterable[str], progress: ProgressCallback) -> None:
        """Find the offsets and the fields of the included rows.

        It reads the whole topic, because Kafka's timestamps need not follow the event times.

        Args:
            expected_columns: Names to look for in every row, and not only in the sample.
            progress: Called with the share of the topic that has been read.
        """
        unseen_columns = dict.fromkeys([*expected_columns, *self._monitor.fields])
        unseen_columns.pop(KAFKA_TIME, None)
        # As extra fields, so that a mistyped name does not make every message featureless.
        batches = self._decode(self._consumer.fetch_offset_ranges(), {}, list(unseen_columns))
        seen_columns = []
        statistics = _ScanStatistics()
        self.row_count = 0
        for batch, records, ratio in batches:
            statistics.update(records)
            if (is_included := self._select_rows(records)).any():
                self.row_count += int(is_included.sum())
                included_times_ms = records.times_ms[is_included]
                self.time_bounds_ms = _extend_bounds(self.time_bounds_ms, included_times_ms)
                self._record_messages(batch, np.unique(records.message_indices[is_included]))
                for name in list(unseen_columns):
                    if _has_values(records.extra_columns[name]):
                        seen_columns.append(name)
                        del unseen_columns[name]
            progress(ratio)
        self._set_column_names(seen_columns)
        self._add_notes(statistics)
        if not self.row_count:
            raise InputError(self._describe_empty_scan(statistics))

    def format_row_location(self, row: int) -> str:
        return f"row {row + 1} of the range"

    def _read_header(self, names: Iterable[str] | None) -> Sequence[str]:
        return list(self._column_names)

    def _read_chunks(
        self, indices: Sequence[int], column_types: Sequence[ColumnType]
    ) -> Iterator[Chunk]:
        header = list(self._column_names)
        names = [header[index] for index in indices]
        schema = dict(zip(names, column_types, strict=True))
        schema.pop(self.time_field, None)
        for _, records, ratio in self._decode(self._offset_ranges, schema):
            is_included = self._select_rows(records)
            rows = records.rows if is_included.all() else records.rows.filter(is_included)
            times = records.times_ms[is_included].astype("datetime64[ms]")
            columns = {**rows.columns, self.time_field: times}
            yield rows.row_count, [columns[name] for name in names], ratio

    def _decode(
        self,
        ranges: OffsetRanges,
        schema: Mapping[str, ColumnType],
        extra_fields: Sequence[str] = (),
    ) -> Iterator[tuple[MessageBatch, DecodedRecords, float]]:
        """Yield each batch in `ranges`, its rows, and the share of `ranges` that has been read."""
        if self._monitor.time.field:
            schema = {**schema, self.time_field: "time"}
        decoder = RecordDecoder(self._monitor, schema, extra_fields=extra_fields)
        total_count = sum(map(len, ranges.values()))
        previous_count = 0
        for partition, offsets in ranges.items():
            for batch in self._consumer.read_ranges({partition: offsets}, _FETCH_TIMEOUT_S):
                for part in batch.split(decoder.split(batch.get_payloads())):
                    read_count = (
                        previous_count + part.get_partition_offset(-1)[1] + 1 - offsets.start
                    )
                    yield part, part.decode(decoder), read_count / total_count
            previous_count += len(offsets)

    def _select_rows(self, records: DecodedRecords) -> BoolArray:
        return (records.times_ms >= self._times_ms.start) & (records.times_ms < self._times_ms.stop)

    def _record_messages(self, batch: MessageBatch, indices: IntArray) -> None:
        """Add the messages of `batch` at `indices` to the ranges, and sample their fields."""
        partition, first_offset = batch.get_partition_offset(int(indices[0]))
        _, last_offset = batch.get_partition_offset(int(indices[-1]))
        if partition in self._offset_ranges:
            first_offset = self._offset_ranges[partition].start
        self._offset_ranges[partition] = range(first_offset, last_offset + 1)
        # By position in the topic, because the batch boundaries differ from run to run.
        positions = self._message_count + np.arange(len(indices))
        self._message_count += len(indices)
        is_sampled = (positions < DISCOVERY_MESSAGE_COUNT) | (positions % _DISCOVERY_STRIDE == 0)
        mask = np.zeros(len(batch.messages), np.bool_)
        mask[indices[is_sampled]] = True
        sample = batch.filter(mask)
        names = discover_fields(self._monitor, sample.get_payloads(), sample.get_headers())
        self._column_names |= dict.fromkeys(names)

    def _set_column_names(self, seen_columns: list[str]) -> None:
        """List a path under the name that the monitor's `fields` gives it, if there is one."""
        references = {
            name: parse_field_reference(text) for name, text in self._monitor.fields.items()
        }
        names_by_path = {
            format_path(reference.path): name
            for name, reference in references.items()
            if reference.scope != "header"
        }
        names = [names_by_path.get(name, name) for name in self._column_names]
        self._column_names = dict.fromkeys([*names, *seen_columns, self.time_field])

    def _add_notes(self, statistics: _ScanStatistics) -> None:
        if statistics.rejected_count:
            self.notes["rejected"] = (
                f"{statistics.rejected_count:,} of the topic's messages were rejected; "
                f"the first {statistics.first_rejection_cause}"
            )
        if statistics.missing_time_count:
            self.notes["missing_time"] = (
                f"{statistics.missing_time_count:,} of the topic's rows have no readable time, "
                "and were left out"
            )

    def _describe_empty_scan(self, statistics: _ScanStatistics) -> str:
        if statistics.time_bounds_ms:
            first, last = (
                timezones.format_timestamp(time_ms, self._monitor.time.zone)
                for time_ms in statistics.time_bounds_ms
            )
            return f"{self.name} has no rows in that range; its rows are from {first} to {last}"
        causes = list(self.notes.values())
        if statistics.skipped_count:
            causes.append(f"{statistics.skipped_count:,} messages were skipped; check where")
        cause = "; ".join(causes) or "it is empty"
        return f"{self.name} gave no rows: {cause}; `stream-psi check` shows how it is read"


def _has_values(column: Column) -> bool:
    return any(value is not None and value == value for value in to_list(column))


def _extend_bounds(bounds_ms: list[int], times_ms: IntArray) -> list[int]:
    if not len(times_ms):
        return bounds_ms
    candidates = [*bounds_ms, int(times_ms.min()), int(times_ms.max())]
    return [min(candidates), max(candidates)]
