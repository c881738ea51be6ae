"""What a stream takes over from the stream that it replaces, as after a refit.

A feature whose reference is equivalent in both baselines keeps its alert level, and its earlier
rows remain valid. Any other feature starts at level 0, and its earlier rows count as missing.
"""

from typing import Any

import numpy as np
from msgspec import structs

from stream_psi.baselines.diff import BaselineDiff
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.data.batch import IntArray
from stream_psi.drift.result import NO_TIMESTAMP
from stream_psi.streaming.alerts.state import AlertState, WindowAlertState
from stream_psi.streaming.arrivals import MAX_PUBLISH_DELAY_MS
from stream_psi.streaming.state import StreamState
from stream_psi.streaming.watermark import END_OF_TIME, TriggerContext

_MAX_ACTIVATION_TIMES = 100


def replace_stream(
    state: StreamState, previous_state: StreamState, diff: BaselineDiff, now_ms: int
) -> None:
    """Record in `state` that its stream replaces that of `previous_state`.

    Args:
        state: Modified in place.
        previous_state: The state of the stream that was in force.
        diff: From that stream's baseline to this one's.
        now_ms: The processing time.
    """
    activation_times_ms = dict.fromkeys([*list_activation_times(state), now_ms])
    state.activation_times_ms = list(activation_times_ms)[-_MAX_ACTIVATION_TIMES:]
    state.replaced_ms = now_ms
    state.last_row_arrival_ms = previous_state.last_row_arrival_ms
    state.inherited_references = {
        name: previous_state.inherited_references.get(name, previous_state.replaced_ms)
        for name in (*diff.unchanged, *diff.similar)
    }


def list_activation_times(state: StreamState) -> list[int]:
    """Return the processing times at which the stream came into force, oldest first."""
    return state.activation_times_ms or [state.created_ms]


def get_reference_start_ms(state: StreamState, baseline: FrozenBaseline) -> IntArray:
    """Return, by feature, the event time from which its reference applies, or -END_OF_TIME."""
    times_ms = (
        state.inherited_references.get(name, state.replaced_ms) for name in baseline.feature_names
    )
    return np.array([-END_OF_TIME if time_ms is None else time_ms for time_ms in times_ms])


def align_with_replay(state: StreamState, context: TriggerContext) -> None:
    """Where event times are old, let the baseline apply from the newest event, not the clock.

    Args:
        state: Modified in place.
        context: Tells whether the backfill has been read.
    """
    if state.replaced_ms is None or state.max_event_time_ms is None:
        return
    is_replay = state.max_event_time_ms <= state.replaced_ms - MAX_PUBLISH_DELAY_MS
    is_drained = not any(partition.catch_up_target for partition in state.partitions.values())
    if is_replay and is_drained and context.is_backfill_complete:
        state.replaced_ms = state.max_event_time_ms + 1
        state.inherited_references = {
            name: time_ms and min(time_ms, state.replaced_ms)
            for name, time_ms in state.inherited_references.items()
        }


def carry_over_alerts(
    previous: WindowAlertState,
    own: WindowAlertState,
    baseline: FrozenBaseline,
    diff: BaselineDiff,
) -> WindowAlertState:
    """Return a window's alert state in the replacing stream.

    Args:
        previous: The window's state in the replaced stream.
        own: Its state in the replacing stream, which has crossings of its own after a rollback.
        baseline: The replacing stream's baseline.
        diff: From the replaced baseline to `baseline`.
    """
    current = AlertState(
        level=diff.carry_over(previous.current.level, 0),
        streak=diff.carry_over(previous.current.streak, 0),
        since_ms=diff.carry_over(previous.current.since_ms, NO_TIMESTAMP),
    )
    fields: dict[str, Any] = structs.asdict(own) | {"current": current, "previous": current}
    for name in fields.keys() - {"current", "previous"}:
        carried = np.stack([diff.carry_over(values, 0) for values in getattr(previous, name)])
        fields[name] = np.where(diff.equivalent_mask, carried, fields[name])
    # A similar reference may have fewer bins. The next window sets the exact one.
    fields["cause_bin"] = np.minimum(fields["cause_bin"], baseline.layout.bin_counts - 1)
    return WindowAlertState(**fields)
