"""What a reload would do to alerts, if the baseline file is not the one in force."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from sqlalchemy import Connection, select

from stream_psi.baselines.diff import diff_baselines, format_names
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.baselines.serde import deserialize_baseline
from stream_psi.checks.result import CheckResult
from stream_psi.data.batch import BoolArray
from stream_psi.drift.scorer import Status
from stream_psi.store.schema import documents, streams, window_stores
from stream_psi.store.serde import deserialize_alert_state


@dataclass(frozen=True, slots=True)
class ActiveBaseline:
    """The baseline that a monitor last ran with.

    Attributes:
        baseline: As the store holds it.
        paging_masks: By window name, where it pages; of shape (segments, features).
    """

    baseline: FrozenBaseline
    paging_masks: dict[str, BoolArray]


def read_active_baselines(
    connection: Connection, monitors: Collection[str]
) -> dict[str, ActiveBaseline]:
    """Return the active baseline of each of `monitors` that has run. Any schema version works."""

    @cache
    def read_baseline(baseline_id: str) -> FrozenBaseline:
        query = select(documents.c.content).where(documents.c.id == baseline_id)
        return deserialize_baseline(connection.execute(query).scalar_one(), "the store")

    rows = connection.execute(
        select(streams.c.monitor, streams.c.id, streams.c.baseline_id)
        .where(streams.c.monitor.in_(monitors))
        .order_by(streams.c.claimed_ms)
    )
    latest_streams = {row.monitor: row for row in rows}
    return {
        name: ActiveBaseline(read_baseline(row.baseline_id), _read_paging(connection, row.id))
        for name, row in latest_streams.items()
    }


def check_baseline_change(
    active: ActiveBaseline, baseline: FrozenBaseline, windows: Collection[str]
) -> Iterator[CheckResult]:
    """Compare `baseline` with the `active` one. `windows` are the configured window names."""
    previous = active.baseline
    if previous.id == baseline.id:
        return
    diff = diff_baselines(previous, baseline)
    text = f"it replaces baseline {previous.id} at the next reload. {' '.join(diff.describe())}"
    yield CheckResult.warning(text) if diff.changed or diff.removed else CheckResult.ok(text)
    is_paging = np.zeros((len(previous.segments), len(previous.features)), np.bool_)
    for name in active.paging_masks.keys() & windows:
        is_paging |= active.paging_masks[name]
    paging = np.compress(is_paging.any(axis=0), previous.feature_names).tolist()
    stays_paging = diff.carry_over(is_paging, False).any(axis=0)
    kept = np.compress(stays_paging, baseline.feature_names).tolist()
    if resolved := [name for name in paging if name not in kept]:
        yield CheckResult.warning(f"the reload resolves the page on {format_names(resolved)}")
    if kept:
        yield CheckResult.ok(f"the page on {format_names(kept)} keeps firing after the reload")


def _read_paging(connection: Connection, stream_id: str) -> dict[str, BoolArray]:
    query = select(window_stores.c.name, window_stores.c.alerts).where(
        window_stores.c.stream_id == stream_id, window_stores.c.alerts.is_not(None)
    )
    return {
        name: deserialize_alert_state(content).current.level == Status.PAGE
        for name, content in connection.execute(query)
    }
