"""Whether the sample's event times and batch ids are plausible."""

import re
from collections.abc import Iterator

import numpy as np

from stream_psi import limits
from stream_psi.checks.field_suggestions import explain_empty_column
from stream_psi.checks.result import CheckResult
from stream_psi.checks.topic_sample import TopicSample, format_pattern
from stream_psi.data import timezones
from stream_psi.data.durations import format_duration
from stream_psi.data.timestamps import INVALID_TIMESTAMP
from stream_psi.streaming.local_aggregator import MAX_FUTURE_MS

_YEAR_1980_MS = 315_532_800_000  # A count or a duration, parsed as an epoch, is earlier.
_MIN_SAMPLE_ROWS = 20
_ZONE_OFFSET_STEP_MS = 30 * timezones.MINUTE_MS
_MAX_ZONE_OFFSET_MS = 14 * timezones.HOUR_MS


def check_times(sample: TopicSample, retention_ms: int, now_ms: int) -> Iterator[CheckResult]:
    """Report event times that are unreadable, out of range, or in the wrong time zone."""
    time = sample.monitor.time
    row_count = sample.row_count
    subject = f"time.field {time.field!r}" if time.field else "the Kafka timestamp"
    times_ms = np.sort(sample.times_ms[sample.times_ms != INVALID_TIMESTAMP])
    if invalid_count := row_count - len(times_ms):
        yield _report_invalid_times(sample, subject, invalid_count)
    if not len(times_ms):
        return
    median_ms = int(times_ms[len(times_ms) // 2])
    if median_ms < _YEAR_1980_MS:
        yield CheckResult.error(
            f"{subject} reads as times such as {timezones.format_timestamp(median_ms, time.zone)}, "
            "so it is likely a count or a duration; name another field"
        )
        return
    first = timezones.format_timestamp(int(times_ms[0]), time.zone)
    last = timezones.format_timestamp(int(times_ms[-1]), time.zone)
    yield CheckResult.ok(f"event times, by {subject}: {first} to {last}")
    if future_count := int(np.count_nonzero(times_ms > now_ms + MAX_FUTURE_MS)):
        yield CheckResult.from_share(
            future_count,
            row_count,
            f"{future_count:,} of {row_count:,} rows are over an hour ahead of the clock, "
            "and would be rejected; check time.timezone and the producer's clock",
        )
    if expired_count := int(np.count_nonzero(times_ms < min(median_ms, now_ms) - retention_ms)):
        yield CheckResult.warning(
            f"{expired_count:,} of {row_count:,} rows are older than store.retention allows, "
            "and would be rejected; check the producer's clock"
        )
    if time.field:
        yield from _compare_with_kafka(sample, subject)


def _report_invalid_times(sample: TopicSample, subject: str, invalid_count: int) -> CheckResult:
    time_field = sample.monitor.time.field
    pattern = sample.invalid_patterns.get(time_field or "")
    if time_field and not pattern and invalid_count == sample.row_count:
        cause = explain_empty_column(sample, time_field, "time.field")
        return CheckResult.error(f"{subject} {cause}")
    first_value = f"of the form {pattern}" if pattern else "absent"
    fix = "set time.field"
    if time_field:
        fix = "publish ISO 8601, as in 2013-02-09T05:00:00Z, or an epoch"
    return CheckResult.from_share(
        invalid_count,
        sample.row_count,
        f"{subject} is not a valid time in {invalid_count:,} of {sample.row_count:,} rows: "
        f"the first is {first_value}; {fix}",
    )


def _compare_with_kafka(sample: TopicSample, subject: str) -> Iterator[CheckResult]:
    is_valid = (sample.times_ms != INVALID_TIMESTAMP) & (sample.kafka_times_ms != INVALID_TIMESTAMP)
    if is_valid.sum() < _MIN_SAMPLE_ROWS:
        return
    times_ms = sample.times_ms[is_valid]
    kafka_times_ms = sample.kafka_times_ms[is_valid]
    deciles_ms = np.percentile(times_ms - kafka_times_ms, [10, 90])
    offset_ms = round(deciles_ms[0] / _ZONE_OFFSET_STEP_MS) * _ZONE_OFFSET_STEP_MS
    is_steady = np.abs(deciles_ms - offset_ms).max() < timezones.MINUTE_MS
    if is_steady and 0 < abs(offset_ms) <= _MAX_ZONE_OFFSET_MS:
        direction = "ahead of" if offset_ms > 0 else "behind"
        yield CheckResult.warning(
            f"{subject} is steadily {format_duration(abs(offset_ms))} {direction} Kafka's "
            f"timestamps; is time.timezone ({sample.monitor.time.timezone}) the producer's zone?"
        )
    elif np.ptp(times_ms) == 0 and np.ptp(kafka_times_ms) > timezones.DAY_MS:
        yield CheckResult.warning(
            f"{subject} is the same in rows that were published days apart; "
            "is it the time of the event?"
        )


def check_batch_ids(sample: TopicSample) -> Iterator[CheckResult]:
    """Report batch ids that are absent, unique to each row, or unlike the window's `pattern`."""
    row_count = sample.row_count
    for name, window in sample.monitor.windows.items():
        if not window.batch:
            continue
        subject = f"windows.{name}.batch {window.batch!r}"
        row_counts = sample.batch_row_counts[window.batch]
        batch_ids = [
            batch_id
            for batch_id in row_counts
            if isinstance(batch_id, str) and 0 < len(batch_id) <= limits.MAX_BATCH_ID_CHARACTERS
        ]
        batched_count = sum(row_counts[batch_id] for batch_id in batch_ids)
        if row_counts[None] == row_count:
            cause = explain_empty_column(sample, window.batch, "batch")
            yield CheckResult.error(f"{subject} {cause}")
        elif unbatched_count := row_count - batched_count:
            yield CheckResult.from_share(
                unbatched_count,
                row_count,
                f"{subject} is absent or too long in {unbatched_count:,} of {row_count:,} rows",
            )
        if len(batch_ids) >= _MIN_SAMPLE_ROWS and 2 * len(batch_ids) > batched_count:
            yield CheckResult.error(
                f"{subject} differs from row to row, like a request id; "
                "name a field that a whole batch shares"
            )
        pattern = window.pattern
        if pattern and (mismatches := [id_ for id_ in batch_ids if not re.fullmatch(pattern, id_)]):
            yield CheckResult.from_share(
                len(mismatches),
                len(batch_ids),
                f"{subject}: {len(mismatches):,} of {len(batch_ids):,} ids do not match the "
                "pattern, so their scores would be withheld; "
                f"the first is of the form {format_pattern(mismatches[0])}",
            )
