"""A stream's state, which every checkpoint reads and writes whole.

Each group of fields has one owner, named in a comment; no other module assigns them. The stored
keys are in `storage_format`. Times are event times unless a comment says processing time.
"""

from typing import NamedTuple

from msgspec import Struct, field

from stream_psi.storage_format import (
    DATA_LOSS_RECORD,
    DISCARD_RECORD,
    PARTITION_RECORD,
    STREAM_RECORD,
    WINDOW_RECORD,
)


class CatchUpTarget(NamedTuple):
    """A partition's end offset at one processing time. Stored by position."""

    offset: int
    fetched_ms: int


class ProgressSample(NamedTuple):
    """A partition's progress and the stream's greatest event time. Stored by position."""

    progress_ms: int
    max_event_time_ms: int
    processing_time_ms: int


class PartitionState(Struct, kw_only=True, rename=PARTITION_RECORD.keys):
    """The read position and the event time progress of one partition."""

    # Owners: `offsets`, and `backlog` for the comparison with the end offset.
    offset: int = 0  # The next offset to count.
    backfill_end_offset: int = 0  # Records below it existed before the monitor first ran.
    last_progress_ms: int = 0  # Processing time when `offset` last moved or was at the end.
    caught_up_ms: int | None = None  # All records written before this processing time are counted.
    catch_up_target: CatchUpTarget | None = None  # None while `offset` is at the end.
    backlog_start_offset: int | None = None  # `offset` when no partition last had unread records.

    # Owners: `arrivals` and `watermark`.
    recent_event_times_ms: list[int] = field(default_factory=list)
    events_since_idle: int = 0  # How many of those arrived since the partition was last idle.
    first_event_time_ms: int | None = None  # Where reading began, if that was mid-topic.
    last_arrival_ms: int = 0  # Processing time of its last row.
    progress_sample: ProgressSample | None = None  # When its progress last kept up with the clock.


class DataLossInterval(Struct, kw_only=True, rename=DATA_LOSS_RECORD.keys):
    """The event times between which records were lost before they were counted."""

    start_ms: int
    end_ms: int
    partitions: list[int]  # Partitions whose next row will determine `end_ms`.


class DiscardState(Struct, kw_only=True, rename=DISCARD_RECORD.keys):
    """Counts of skipped and rejected messages, by kind. Owner: `alerts.liveness`."""

    usual_counts: dict[str, float] = field(default_factory=dict)  # Decayed, up to the last row.
    pending_counts: dict[str, int] = field(default_factory=dict)  # Since the last row.
    first_ms: int = 0  # Processing time of the first pending message.
    last_ms: int = 0  # Processing time of the last pending message.


class WindowState(Struct, kw_only=True, rename=WINDOW_RECORD.keys):
    """The state of one configured window. Owner: its `Window` object."""

    # Less than the stream's `row_count` if rows were counted while the window was not configured.
    seen_row_count: int = 0
    last_missed_event_ms: int | None = None  # The greatest event time among those rows.

    latest_key: str | None = None  # The newest result, even an empty one.
    latest_index: int | None = None
    evaluated_key: str | None = None  # The result that the alert level follows.
    evaluated_index: int | None = None
    evaluated_end_ms: int | None = None
    evaluation_fingerprint: str = ""  # The policy and mutes that the level was computed with.
    alerting_enabled: bool = False  # True once the backfill has been scored.
    inherited_end_ms: int | None = None  # The previous stream's alerts cover results up to here.

    # The `Window` changes these through `alerts.liveness`.
    blocked_ms: int = 0  # For how long rows have arrived since a result could last page.
    blocked_cause: str | None = None  # Why the newest result since then could not.
    has_skipped_silence: bool = False  # Whether `blocked_ms` leaves out a long silence.

    recent_row_counts: list[int] = field(default_factory=list)
    recent_slice_counts: list[list[int]] = field(default_factory=list)  # See `traffic_profile`.
    last_sampled_index: int | None = None  # The newest window in those two lists.
    last_grown_index: int | None = None  # The newest of them to which a revision added many rows.
    out_of_order_index: int | None = None  # The last open pane with rows behind the watermark.

    # Windows made of panes.
    # By index, the processing time at which a late window's shortfall held back its result.
    unconfirmed_windows: dict[int, int] = field(default_factory=dict)
    last_summed_pane: int | None = None  # The pane of the last step.
    last_evicted_pane: int | None = None
    late_ms: int | None = None  # Processing time when late rows last changed the last step.

    # Batch windows.
    closed_batch_count: int = 0
    last_batch_duration_ms: int = 0
    open_row_count: int = 0  # Rows in the open batch of a `rows` window.
    unbatched_row_count: int = 0
    id_overflow_until_ms: int = 0  # Until this processing time, a single row opens no batch.


class StreamState(Struct, kw_only=True, rename=STREAM_RECORD.keys):
    """The state of one monitor under one stream id."""

    created_ms: int = 0  # Processing time.

    # Owner: `replacement`.
    activation_times_ms: list[int] = field(default_factory=list)  # When it replaced another stream.
    replaced_ms: int | None = None  # The event time from which its baseline applies.
    # For features whose reference the replacement kept: the earlier time from which it applies.
    inherited_references: dict[str, int | None] = field(default_factory=dict)

    # Owner: `offsets`.
    topic_id: str | None = None  # None before the first lookup; empty while the topic is absent.
    old_topic_ids: list[str] = field(default_factory=list)
    started_mid_topic: bool = False  # Reading began after the topic's first record.
    partitions: dict[int, PartitionState] = field(default_factory=dict)
    # By partition, of the record before `offset`. A truncated log reuses offsets in a later epoch.
    leader_epochs: dict[int, int] = field(default_factory=dict)
    lost_record_count: int = 0
    losses: list[DataLossInterval] = field(default_factory=list)

    # Owner: `window_operator`.
    windows: dict[str, WindowState] = field(default_factory=dict)  # By `MonitorSpec.get_window_id`.
    row_count: int = 0
    skipped_count: int = 0
    late_row_count: int = 0
    rejected_counts: dict[str, int] = field(default_factory=dict)  # By reason.
    invalid_counts: dict[str, int] = field(default_factory=dict)  # By feature name.
    last_row_arrival_ms: int | None = None  # Processing time.
    discards: DiscardState = field(default_factory=DiscardState)

    # Owners: `arrivals` and `watermark`.
    min_event_times_ms: list[int] = field(default_factory=list)
    first_event_time_ms: int | None = None  # Where most partitions began, if that was mid-topic.
    max_event_time_ms: int | None = None  # Outliers excluded.
    max_event_arrival_ms: int = 0  # Processing time of that event.
    watermark_ms: int | None = None  # Rows behind it are late. It falls only with the host clock.
    processing_time_ms: int = 0  # The greatest time that any worker's clock has shown.
    # The event times between which a stalled partition's rows are absent. Disjoint and ascending.
    stall_intervals_ms: list[tuple[int, int]] = field(default_factory=list)
    is_idle: bool = False  # All partitions were idle at the last checkpoint.
    active_since_ms: int = 0  # Processing time when `is_idle` last became false.

    # Owner: `backlog`.
    backlog_start_row_count: int = 0  # `row_count` when no partition last had unread records.

    # Owner: `store.retention`.
    pruned_ms: int = 0  # Processing time.
