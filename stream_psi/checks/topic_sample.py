"""The newest messages of every partition, decoded as the service decodes them."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from stream_psi.baselines.binner import Binner
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.config import MonitorConfig
from stream_psi.data.batch import (
    Column,
    ColumnType,
    IntArray,
    RowBatch,
    parse_levels,
    parse_numbers,
    to_list,
)
from stream_psi.data.timestamps import INVALID_TIMESTAMP
from stream_psi.data.value_parser import ValueParser
from stream_psi.formats import DecodedRecords, RecordDecoder, discover_fields
from stream_psi.sources.kafka.bounded_consumer import (
    BoundedConsumer,
    FetchTimeoutError,
    OffsetRanges,
)
from stream_psi.sources.kafka.message_batch import MessageBatch
from stream_psi.streaming import timestamp_outliers

MAX_ROWS = 1_000_000
_MAX_BYTES = 256 * 2**20
_FETCH_TIMEOUT_S = 4
_MIN_PARTITION_MESSAGES = 5
_MAX_DISCOVERY_MESSAGES = 100  # Of each batch, searched for field names.


@dataclass(slots=True)
class RejectedMessages:
    """The messages that were rejected for one cause, and the location of the first."""

    partition: int
    offset: int
    count: int = 0


class TopicSample:
    """Counts, times and field names of sampled messages. No value is kept but batch ids.

    Args:
        monitor: The monitor's config.
        baseline: Its baseline. Without one, the sample still shows times and batch ids.

    Attributes:
        rejections: By cause.
        field_names: The paths of the fields and headers that the messages hold.
        counts: The histograms of the rows, in the baseline's layout.
        invalid_counts: By feature.
        invalid_patterns: By column, the pattern of its first value that could not be parsed.
        batch_row_counts: By batch column, the rows of each id.
        times_ms: The event time of each row.
        kafka_times_ms: The Kafka timestamp of each row.
        oldest_times_ms: The least event times at the start of the topic.
        topic_message_count: The offsets in the whole topic.
        timeout: Set if the sample is incomplete.

    Raises:
        InputError: The monitor's decoder cannot be built.
    """

    def __init__(self, monitor: MonitorConfig, baseline: FrozenBaseline | None) -> None:
        self.monitor = monitor
        self.baseline = baseline
        self.message_count = 0
        self.row_count = 0
        self.skipped_count = 0
        self.featureless_count = 0
        self.unsegmented_count = 0
        self.topic_message_count = 0
        self.rejections: dict[str, RejectedMessages] = {}
        self.field_names: dict[str, None] = {}
        self.counts = baseline.layout.create_counts() if baseline else np.zeros((1, 0), np.int64)
        self.invalid_counts = np.zeros(len(baseline.features) if baseline else 0, np.int64)
        self.invalid_patterns: dict[str, str] = {}
        self.batch_row_counts: dict[str, Counter[object]] = {
            window.batch: Counter() for window in monitor.windows.values() if window.batch
        }
        self.times_ms = self.kafka_times_ms = self.oldest_times_ms = np.zeros(0, np.int64)
        self.timeout: FetchTimeoutError | None = None
        columns: list[tuple[str, ColumnType]] = [(name, "level") for name in self.batch_row_counts]
        if monitor.time.field:
            columns.append((monitor.time.field, "time"))
        self._schema = baseline.get_input_schema(columns) if baseline else dict(columns)
        segmentation = baseline and baseline.segmentation
        self._decoder = RecordDecoder(
            monitor, self._schema, segment_column=segmentation.column if segmentation else None
        )
        self._binner = baseline and Binner(baseline)
        self._parser = baseline.value_parser if baseline else ValueParser()

    def read_topic(self, consumer: BoundedConsumer, ranges: OffsetRanges, max_count: int) -> None:
        """Sample about `max_count` messages, in equal shares from the ends of `ranges`.

        Raises:
            BrokerError: The broker fails.
            DecoderUnavailableError: The Schema Registry does not answer.
        """
        self.topic_message_count = sum(map(len, ranges.values()))
        partition_count = max(sum(map(bool, ranges.values())), 1)
        max_count = min(max_count, self._read_oldest(consumer, ranges))
        share = max(-(-max_count // partition_count), _MIN_PARTITION_MESSAGES)
        newest = {partition: offsets[-share:] for partition, offsets in ranges.items()}
        try:
            for batch in consumer.read_ranges(newest, _FETCH_TIMEOUT_S):
                for part in self._split_batch(batch):
                    self._add_messages(part)
                    if self.row_count > 2 * MAX_ROWS:
                        return
        except FetchTimeoutError as error:
            self.timeout = error

    def _read_oldest(self, consumer: BoundedConsumer, ranges: OffsetRanges) -> int:
        """Set `oldest_times_ms`, and return how many messages of this size a sample may hold."""
        message_count = row_count = byte_count = 1
        oldest = {
            partition: offsets[:_MIN_PARTITION_MESSAGES] for partition, offsets in ranges.items()
        }
        with suppress(FetchTimeoutError):
            for batch in consumer.read_ranges(oldest, _FETCH_TIMEOUT_S):
                message_count += len(batch.messages)
                byte_count += sum(map(len, batch.messages))
                for part in self._split_batch(batch):
                    times_ms = part.decode(self._decoder).times_ms
                    row_count += len(times_ms)
                    times_ms = np.append(
                        self.oldest_times_ms, times_ms[times_ms != INVALID_TIMESTAMP]
                    )
                    self.oldest_times_ms = np.sort(times_ms)[: timestamp_outliers.SAMPLE_SIZE]
        return min(message_count * MAX_ROWS // row_count, message_count * _MAX_BYTES // byte_count)

    def _split_batch(self, batch: MessageBatch) -> list[MessageBatch]:
        return batch.split(self._decoder.split(batch.get_payloads()))

    def _add_messages(self, batch: MessageBatch) -> None:
        records = batch.decode(self._decoder)
        self.message_count += len(batch.messages)
        self.skipped_count += records.skipped_count
        self.featureless_count += records.featureless_count
        for rejection in records.rejections:
            location = batch.get_partition_offset(rejection.message_index)
            self.rejections.setdefault(rejection.cause, RejectedMessages(*location)).count += 1
        self._record_field_names(batch)
        if records.rows.row_count:
            self._add_rows(records, batch.get_timestamps_ms()[records.message_indices])

    def _record_field_names(self, batch: MessageBatch) -> None:
        subset = slice(None, None, len(batch.messages) // _MAX_DISCOVERY_MESSAGES + 1)
        headers = batch.get_headers()[subset]
        names = discover_fields(self.monitor, batch.get_payloads()[subset], headers)
        names += [f"header:{key}" for pairs in headers for key, _ in pairs or ()]
        self.field_names |= dict.fromkeys(names)

    def _add_rows(self, records: DecodedRecords, kafka_times_ms: IntArray) -> None:
        rows = records.rows
        self.row_count += rows.row_count
        self.times_ms = np.append(self.times_ms, records.times_ms)
        self.kafka_times_ms = np.append(self.kafka_times_ms, kafka_times_ms)
        if time_field := self.monitor.time.field:
            invalid_indices = np.flatnonzero(records.times_ms == INVALID_TIMESTAMP)
            self._record_pattern(time_field, rows.columns[time_field], invalid_indices)
        for name, row_counts in self.batch_row_counts.items():
            row_counts.update(to_list(parse_levels(rows.columns[name], self._parser)[0]))
        if self.baseline and self._binner:
            binned = self._binner.bin_rows(rows)
            self.counts += self._binner.count_rows(binned)
            self.invalid_counts += binned.invalid_counts
            if binned.segment_indices is not None:
                self.unsegmented_count += int(np.count_nonzero(binned.segment_indices == 0))
            if binned.invalid_counts.any():
                self._record_invalid_values(self.baseline, rows, binned.invalid_counts)

    def _record_invalid_values(
        self, baseline: FrozenBaseline, rows: RowBatch, invalid_counts: IntArray
    ) -> None:
        columns = baseline.pipeline.transform(rows).columns
        for index in np.flatnonzero(invalid_counts).tolist():
            feature = baseline.features[index]
            parse_column = parse_numbers if feature.kind == "numeric" else parse_levels
            _, is_invalid = parse_column(columns[feature.name], baseline.get_value_parser(index))
            source = baseline.source_columns.get(feature.name, feature.name)
            if is_invalid is not None and source in rows.columns:
                self._record_pattern(source, rows.columns[source], np.flatnonzero(is_invalid))

    def _record_pattern(self, name: str, column: Column, invalid_indices: IntArray) -> None:
        if name in self.invalid_patterns or not len(invalid_indices):
            return
        values = to_list(column)
        for index in invalid_indices.tolist():
            value = values[index]
            if value is not None and value == value:
                self.invalid_patterns[name] = format_pattern(value)
                return


def format_pattern(value: object) -> str:
    """Return the form of `value` without its content, since the output gets pasted into tickets.

    >>> format_pattern("9 Feb 2013"), format_pattern([1])
    ("'9 aaa 9999'", 'a list of length 1')
    """
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, list | tuple):
        return f"a list of length {len(value)}"
    if not isinstance(value, str | int | float):
        return "an object"
    return repr(re.sub(r"\d", "9", re.sub(r"[^\W\d]", "a", str(value)[:40])))
