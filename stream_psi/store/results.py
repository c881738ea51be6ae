"""Queries for stored results, across all of a monitor's baselines."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain, islice
from zoneinfo import ZoneInfo

from sqlalchemy import select

from stream_psi.baselines.model import ALL_SEGMENT
from stream_psi.data import timezones
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.result import NO_TIMESTAMP
from stream_psi.drift.scorer import Status
from stream_psi.errors import InputError, suggest_name
from stream_psi.store import serde
from stream_psi.store.result_pagination import (
    MAX_PAGE_SIZE,
    list_window_stores,
    read_baseline,
    read_window_store,
)
from stream_psi.store.schema import results, streams
from stream_psi.store.sql_window_store import SqlWindowStore, get_window_store_id
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.alerts.state import WindowAlertState
from stream_psi.streaming.monitor_spec import MonitorSpec

_MAX_SCANNED_RESULTS = 2_000


@dataclass(frozen=True, slots=True)
class ResultRange:
    """Consecutive results, oldest first, and whether the store has more on either side."""

    results: list[MonitorResult]
    has_earlier: bool = False
    has_later: bool = False


def validate_filters(
    store: StateStore, monitor: str | None, window: str | None, segment: str | None
) -> None:
    """Raise InputError for an unknown name, which would otherwise look like an empty history.

    Args:
        store: The store to read.
        monitor: A monitor's name, or None for all.
        window: A window's name, or None for all.
        segment: A segment's name, or None for all.
    """

    def validate_name(kind: str, name: str | None, known_names: set[str]) -> None:
        if name is not None and name not in known_names:
            hint = suggest_name(name, sorted(known_names))
            raise InputError(f"there is no {kind} {name!r}; {hint}")

    validate_name("monitor", monitor, set(read_monitor_timezones(store)))
    validate_name("window", window, {row.name for row in list_window_stores(store, monitor)})
    if segment not in (None, ALL_SEGMENT):
        rows = list_window_stores(store, monitor, window)
        validate_name("segment", segment, {*read_baseline(store, row).segments for row in rows})


def read_monitor_timezones(store: StateStore) -> dict[str, ZoneInfo]:
    """Return the latest time zone of every monitor in the store, including retired ones."""
    rows = reversed(list_window_stores(store))
    return {row.monitor: timezones.get_timezone(row.timezone) for row in rows}


def read_window_kinds(store: StateStore, monitor: str) -> dict[str, str]:
    """Return the kind of each window that `monitor` has had, by window name."""
    query = select(streams.c.state).where(streams.c.monitor == monitor)
    with store.database.begin_read() as connection:
        states = connection.execute(query.order_by(streams.c.claimed_ms)).scalars().all()
    # A key of `windows` is from `storage_format.format_window_id`: "NAME: KIND ...".
    window_ids = (*serde.deserialize_state(state).windows for state in states)
    pairs = (window_id.partition(": ") for window_id in window_ids)
    return {name: identity.split()[0] for name, _, identity in pairs}


def read_results(
    store: StateStore,
    monitor: str | None = None,
    window: str | None = None,
    *,
    window_store_id: str | None = None,
    segment: str | None = None,
    after_ms: int | None = None,
    through_ms: int | None = None,
    oldest_first: bool = False,
) -> Iterator[MonitorResult]:
    """Yield results in order of their end time, reading one page at a time.

    Args:
        store: The store to read.
        monitor: A monitor's name, or None for all.
        window: A window's name, or None for all.
        window_store_id: If given, only this window store is read.
        segment: If given, only baselines that have this segment are read.
        after_ms: Exclusive lower bound on the end time.
        through_ms: Inclusive upper bound on the end time.
        oldest_first: Whether to reverse the default order, which is newest first.
    """
    iterators = [
        read_window_store(store, row, results.c.end_ms, after_ms, through_ms, oldest_first)
        for row in list_window_stores(store, monitor, window)
        if window_store_id in (None, row.id)
        and (segment in (None, ALL_SEGMENT) or segment in read_baseline(store, row).segments)
    ]
    return heapq.merge(*iterators, key=_get_end_ms, reverse=not oldest_first)


class ResultQuery:
    """Bounded searches in one window's results.

    Args:
        store: The store to read.
        spec: The monitor as it is configured now.
        window: The window's name.
        segment: Only baselines that have this segment are searched.
    """

    def __init__(self, store: StateStore, spec: MonitorSpec, window: str, segment: str) -> None:
        self._store = store
        self._spec = spec
        self._window = window
        self._window_store_id = get_window_store_id(spec, window)
        self._segment = segment
        self._read = partial(read_results, store, spec.name, window, segment=segment)

    def find_period(self, period: str, end_ms: int | None = None) -> list[MonitorResult]:
        """Return a period's result under each baseline that scored it, the one in force first.

        Args:
            period: The `period` of a report.
            end_ms: The period's end, if known. It finds an old period without a scan.
        """
        candidates = chain(
            *(
                islice(self._read(after_ms=time_ms - 1, oldest_first=True), MAX_PAGE_SIZE)
                for time_ms in (end_ms, self._estimate_end_ms(period))
                if time_ms is not None
            ),
            islice(self._read(), _MAX_SCANNED_RESULTS),
        )
        match = next((result for result in candidates if result.result.period == period), None)
        if not match:
            return []
        end_ms = _get_end_ms(match)
        matches = {match.scorer.baseline.id: match} | {
            result.scorer.baseline.id: result
            for result in islice(self._read(after_ms=end_ms - 1, through_ms=end_ms), MAX_PAGE_SIZE)
            if result.result.period == period
        }
        return sorted(matches.values(), key=lambda result: not result.in_force)

    def read_around(self, anchor: MonitorResult | None, max_count: int) -> ResultRange:
        """Return up to `max_count` results that were in force, around `anchor` or the latest."""
        is_current = not anchor or anchor.scorer.baseline.id == self._spec.baseline.id
        if self._spec.windows[self._window].rows and is_current:
            # Batches of a fixed row count follow the order of arrival, and their times need not.
            bound = anchor.result.window_index if anchor else None
            earlier = self._read_by_index(None, bound, oldest_first=False)
            later = self._read_by_index(bound, None, oldest_first=True)
        else:
            bound = _get_end_ms(anchor) if anchor else None
            earlier = (result for result in self._read(through_ms=bound) if result.in_force)
            later = self._read(after_ms=bound, oldest_first=True)
            later = (result for result in later if result.in_force)
        later = later if anchor else iter(())
        later_results = list(islice(later, max_count // 2))
        earlier_results = list(islice(earlier, max_count - len(later_results)))
        later_results += islice(later, max_count - len(later_results) - len(earlier_results))
        return ResultRange(
            earlier_results[::-1] + later_results,
            has_earlier=next(earlier, None) is not None,
            has_later=next(later, None) is not None,
        )

    def find_alert_cause(
        self, alerts: WindowAlertState, feature_index: int, level: Status
    ) -> MonitorResult | None:
        """Return the result whose figures a feature's last alert at `level` quotes.

        If a later step or revision has replaced that result, return the last one that crossed.

        Args:
            alerts: The window's alert state.
            feature_index: The feature's index in the current baseline.
            level: WARN or PAGE.
        """
        cell = (self._spec.baseline.segments.index(self._segment), feature_index)
        psi = alerts.cause_psi[level - 1][cell]
        row_count = alerts.cause_rows[level - 1][cell]
        since_ms = int(alerts.cause_since_ms[level - 1][cell])
        if math.isnan(psi):
            return None
        after_ms = None if since_ms == NO_TIMESTAMP else since_ms - 1
        read = partial(self._read, window_store_id=self._window_store_id, after_ms=after_ms)
        last_crossing = None
        for result in chain(
            islice(read(), MAX_PAGE_SIZE), islice(read(oldest_first=True), _MAX_SCANNED_RESULTS)
        ):
            stored = result.result
            if (
                Status.WARN <= stored.status[cell] <= Status.PAGE
                and result.scorer.layout.count_rows(stored.counts[cell[0]]) == row_count
                and math.isclose(result.scores.psi[cell], psi)
            ):
                return result
            has_crossed = (
                stored.max_raised_level is not None and stored.max_raised_level[cell] >= level
            )
            if has_crossed and (
                not last_crossing or stored.window_index > last_crossing.result.window_index
            ):
                last_crossing = result
        return last_crossing

    def _read_by_index(
        self, after: int | None, through: int | None, *, oldest_first: bool
    ) -> Iterator[MonitorResult]:
        for row in list_window_stores(self._store, self._spec.name, self._window):
            if row.id == self._window_store_id and self._segment in self._spec.baseline.segments:
                yield from read_window_store(
                    self._store, row, results.c.position, after, through, oldest_first
                )

    def _estimate_end_ms(self, period: str) -> int | None:
        """Return a time at which, or shortly after which, the window named `period` ends."""
        if self._spec.windows[self._window].every:
            try:
                start = datetime.fromisoformat(period)
            except ValueError:
                return None
            start = start.replace(tzinfo=start.tzinfo or self._spec.time.zone)
            return (start - timezones.EPOCH) // timezones.MILLISECOND
        if "\0" in period:  # No key contains NUL, and PostgreSQL rejects it.
            return None
        with self._store.database.begin_read() as connection:
            result = SqlWindowStore(connection, self._window_store_id).get_result(period)
        return result.end_ms if result else None


def _get_end_ms(result: MonitorResult) -> int:
    return result.result.end_ms or 0
