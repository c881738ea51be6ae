"""The stored key of every record field, and every hash that identifies stored data.

Stores and baseline files outlive releases, so no string in this module may change. Python names
are free to change: each record class is declared with `rename=<its record>.keys`.

To add a field, give it a default and list it under `optional`. To drop one, delete its line;
unknown keys are ignored. A hash must not cover a new field while that field has its default, or
every monitor would get a new id and count again from `kafka.start`.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import msgspec


class MissingKeyError(ValueError):
    """A stored record lacks a required key."""


class RecordFormat:
    """The stored keys of one record type.

    Args:
        name: The record type's name in error messages.
        required: Stored key by field name, for the fields that every release has written.
        optional: Stored key by field name, for the fields that were added later.
    """

    def __init__(
        self, name: str, required: Mapping[str, str], optional: Mapping[str, str] = frozendict()
    ) -> None:
        self.name = name
        self.keys = {**required, **optional}
        self.required_keys = frozenset(required.values())

    def validate_keys(self, stored: Mapping[str, Any]) -> None:
        """Raise MissingKeyError unless `stored` has every required key."""
        if missing_keys := self.required_keys - stored.keys():
            raise MissingKeyError(f"a stored {self.name} lacks the key {min(missing_keys)!r}")


PARTITION_RECORD = RecordFormat(
    "partition state",
    required={
        "offset": "cursor",
        "backfill_end_offset": "history_end",
        "recent_event_times_ms": "recent",
        "events_since_idle": "fresh",
        "first_event_time_ms": "opened_ms",
        "last_arrival_ms": "arrived_ms",
        "last_progress_ms": "served_ms",
    },
    optional={
        "caught_up_ms": "caught_up_ms",
        "catch_up_target": "catch_up_target",
        "backlog_start_offset": "backlog_start_offset",
        "progress_sample": "progress_sample",
    },
)

DATA_LOSS_RECORD = RecordFormat(
    "data loss interval",
    required={"start_ms": "start_ms", "end_ms": "end_ms", "partitions": "partitions"},
)

DISCARD_RECORD = RecordFormat(
    "discard state",
    required={
        "usual_counts": "usual_counts",
        "pending_counts": "pending_counts",
        "first_ms": "first_ms",
        "last_ms": "last_ms",
    },
)

WINDOW_RECORD = RecordFormat(
    "window state",
    required={
        "seen_row_count": "rows_seen",
        "last_missed_event_ms": "since_ms",
        "latest_key": "newest",
        "latest_index": "newest_position",
        "evaluated_key": "judged",
        "evaluated_index": "judged_position",
        "evaluation_fingerprint": "judged_by",
        "alerting_enabled": "armed",
        "recent_row_counts": "usual_rows",
        "last_summed_pane": "through",
        "last_evicted_pane": "dropped",
        "late_ms": "late_ms",
        "closed_batch_count": "batches",
        "open_row_count": "open_rows",
        "unbatched_row_count": "unbatched",
        "id_overflow_until_ms": "flooded_until_ms",
    },
    optional={
        "recent_slice_counts": "recent_slice_counts",
        "last_sampled_index": "last_sampled_index",
        "last_grown_index": "last_grown_index",
        "out_of_order_index": "out_of_order_index",
        "evaluated_end_ms": "evaluated_end_ms",
        "inherited_end_ms": "inherited_end_ms",
        "last_batch_duration_ms": "last_batch_duration_ms",
        "unconfirmed_windows": "unconfirmed_windows",
        "blocked_ms": "blocked_ms",
        "blocked_cause": "blocked_cause",
        "has_skipped_silence": "has_skipped_silence",
    },
)

STREAM_RECORD = RecordFormat(
    "stream state",
    required={
        "created_ms": "created_ms",
        "replaced_ms": "replaced_ms",
        "topic_id": "topic_id",
        "old_topic_ids": "old_topic_ids",
        "started_mid_topic": "truncated",
        "partitions": "partitions",
        "windows": "windows",
        "row_count": "rows",
        "skipped_count": "skipped",
        "late_row_count": "late_rows",
        "lost_record_count": "lost_records",
        "rejected_counts": "rejected",
        "invalid_counts": "invalid",
        "losses": "losses",
        "min_event_times_ms": "earliest",
        "first_event_time_ms": "opened_ms",
        "max_event_time_ms": "newest_ms",
        "max_event_arrival_ms": "newest_arrived_ms",
        "watermark_ms": "watermark_ms",
        "processing_time_ms": "clock_ms",
        "is_idle": "asleep",
        "active_since_ms": "woke_ms",
        "pruned_ms": "pruned_ms",
    },
    optional={
        "leader_epochs": "epochs",
        "activation_times_ms": "activation_times_ms",
        "inherited_references": "inherited_references",
        "last_row_arrival_ms": "last_row_arrival_ms",
        "discards": "discards",
        "stall_intervals_ms": "stall_intervals_ms",
        "backlog_start_row_count": "backlog_start_row_count",
    },
)

ALERT_RECORD = RecordFormat(
    "alert state", required={"level": "level", "streak": "streak", "since_ms": "since_ms"}
)

WINDOW_ALERT_RECORD = RecordFormat(
    "window alert state",
    required={
        "current": "now",
        "previous": "before",
        "crossings": "crossings",
        "crossed_ms": "crossed_ms",
        "cause_psi": "cause_psi",
        "cause_rows": "cause_rows",
        "cause_bin": "cause_bin",
        "cause_since_ms": "cause_since_ms",
    },
    optional={"cause_share": "cause_share", "cause_reference_share": "cause_reference_share"},
)

RESULT_RECORD = RecordFormat(
    "result",
    required={
        "period": "period",
        "window_index": "position",
        "start_ms": "start_ms",
        "end_ms": "end_ms",
        "revision": "revision",
        "flags": "flags",
        "row_count": "rows",
        "estimated_missing_rows": "absent_rows",
        "counts": "counts",
        "reference": "reference",
        "reference_name": "against",
        "policy_version": "policy_version",
        "status": "status",
        "alert_level": "level",
        "max_raised_level": "crossed",
        "drift_since_ms": "since_ms",
    },
    optional={"min_psi": "min_psi", "slice_counts": "slice_counts", "evidence": "evidence"},
)

# The column of `stream_psi_tallies` for each field of AccumulatorMetadata.
ACCUMULATOR_COLUMNS = frozendict(
    key="key",
    index="position",
    row_count="rows",
    first_ms="first_ms",
    last_ms="last_ms",
    flags="flags",
    arrived_ms="arrived_ms",
    is_late="late",
)

# The keys of a monitor's config that determine which rows it counts.
STREAM_ID_KEYS = frozenset(
    {"topic", "source", "format", "fields", "rows_at", "where", "columns", "message_type"}
)


def compute_baseline_id(document: Mapping[str, Any]) -> str:
    """Return the hash of a baseline's document, which is independent of the file's layout."""
    return _compute_digest(msgspec.msgpack.encode(document, order="sorted"), 12)


def compute_policy_version(content: Mapping[str, Any]) -> str:
    """Return the hash of `Policy.content`."""
    return _compute_digest(json.dumps(content, sort_keys=True).encode(), 8)


def compute_stream_id(
    monitor_name: str,
    baseline_id: str,
    time_field: str | None,
    timezone: str,
    settings: Mapping[str, Any],
) -> str:
    """Return the id under which a monitor's offsets and counts are stored.

    Args:
        monitor_name: The monitor's name in the config.
        baseline_id: The id of its baseline.
        time_field: Its `time.field`.
        timezone: Its `time.timezone`.
        settings: Its config as JSON values, without the keys that have their default. Keys that
            are not in `STREAM_ID_KEYS` are ignored.
    """
    hashed_settings = {key: value for key, value in settings.items() if key in STREAM_ID_KEYS}
    identity = [monitor_name, baseline_id, time_field, timezone, hashed_settings]
    return _compute_digest(json.dumps(identity, sort_keys=True).encode(), 12)


def format_window_id(
    name: str, kind: str, every: str | None, span: str | None, batch: str | None, rows: int | None
) -> str:
    """Return a window's key in `StreamState.windows`, from the settings that determine its counts.

    `every` and `span` are in canonical form, so that `24h` and `1d` give the same key.
    """
    return f"{name}: {kind} {every} {span} {batch} {rows}"


def compute_window_store_id(stream_id: str, window_id: str) -> str:
    """Return the id under which one window's accumulators, results and alert state are stored."""
    return _compute_digest(f"{stream_id} {window_id}".encode(), 16)


def _compute_digest(content: bytes, length: int) -> str:
    return hashlib.sha256(content).hexdigest()[:length]
