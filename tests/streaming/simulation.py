"""A topic and a worker on a simulated clock. The aggregator and the store are the real ones."""

from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from statistics import NormalDist

import numpy as np

from stream_psi.baselines.model import Feature, FrozenBaseline, Segmentation
from stream_psi.config import MonitorConfig
from stream_psi.config.monitor_spec import build_monitor_spec
from stream_psi.data.batch import RowBatch
from stream_psi.data.durations import parse_duration
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.scorer import Scorer
from stream_psi.store.checkpoint import commit_checkpoint
from stream_psi.store.results import read_results
from stream_psi.store.snapshot import read_snapshot
from stream_psi.store.state_store import StateStore
from stream_psi.streaming import offsets
from stream_psi.streaming.local_aggregator import LocalAggregator
from stream_psi.streaming.state import StreamState
from stream_psi.streaming.watermark import EndOffsets, TriggerContext
from stream_psi.streaming.window_operator import WindowOperator
from stream_psi.streaming.window_store import InMemoryWindowStore
from stream_psi.timeouts import Timeouts

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
EDGES = tuple(NormalDist().inv_cdf(decile / 10) for decile in range(1, 10))
SITES = ("a", "b")
DAILY = {"daily": {"every": "1d"}}
HOURLY = {"hourly": {"every": "1h"}}


def parse_time(text):
    """Return epoch milliseconds. The text is in UTC unless it has an offset."""
    time = datetime.fromisoformat(text)
    return int(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)


START = parse_time("2026-06-01")  # A Monday.


def make_baseline(**means):
    """Return a baseline of normal features with unit variance, by default `x` with mean 0."""
    features = [
        Feature(
            name=name,
            kind="numeric",
            edges=tuple(edge + mean for edge in EDGES),
            range=(-9.0, 9.0),
            counts=(10_000,) * 10 + (0,),
            segment_counts=((5_000,) * 10 + (0,),) * 2,
        )
        for name, mean in (means or {"x": 0}).items()
    ]
    return FrozenBaseline(features=tuple(features), segmentation=Segmentation("site", SITES))


@dataclass(frozen=True)
class Event:
    time_ms: int
    x: float = 0.0
    lot: str | None = None
    site: str = "a"
    y: float = 0.0
    is_heartbeat: bool = False


def make_events(start_ms, length_ms, row_count, shift=0.0, lot=None):
    """Return evenly spaced events. `x` and `y` are normal quantiles, so they have no noise."""
    quantiles = [NormalDist().inv_cdf((index + 0.5) / row_count) for index in range(row_count)]
    values = np.random.default_rng(start_ms % 997).permutation(quantiles).tolist()
    return [
        Event(
            start_ms + index * length_ms // row_count, value + shift, lot, SITES[index % 2], value
        )
        for index, value in enumerate(values)
    ]


def make_day(day_index, shift=0.0, row_count=400):
    return make_events(START + day_index * DAY, DAY, row_count, shift)


def make_days(day_indices, shift=0.0, row_count=400):
    return [*make_day(day_index, shift, row_count) for day_index in day_indices]


def make_cycle(start_ms, end_ms, step_ms=2 * MINUTE):
    """Return events whose `x` depends on the time of day alone, and is standard normal each day."""
    return [
        Event(
            time_ms,
            NormalDist().inv_cdf((time_ms % DAY + step_ms / 2) / DAY),
            site=SITES[time_ms // step_ms % 2],
        )
        for time_ms in range(start_ms, end_ms, step_ms)
    ]


def to_batch(events):
    """Return the rows and the event times of `events`."""
    columns = {
        name: [getattr(event, name) for event in events] for name in ("x", "y", "lot", "site")
    }
    return RowBatch(len(events), columns), np.array([event.time_ms for event in events], np.int64)


def count_with_numpy(events):
    counts, _ = np.histogram([event.x for event in events], [-np.inf, *EDGES, np.inf])
    return [*counts.tolist(), 0]


def get_bin_counts(report):
    return [entry["current_count"] for entry in report["features"]["x"]["bins"]]


def get_status(report):
    return report["features"]["x"]["status"] or report["features"]["x"]["withheld"]


def make_spec(windows, baseline=None, retention="400d", **settings):
    config = MonitorConfig(topic="t", baseline=Path(), windows=windows, **settings)
    return build_monitor_spec("m", config, baseline or make_baseline(), parse_duration(retention))


def run_backtest(spec, events, now_ms=START + 1000 * DAY):
    aggregator = LocalAggregator(spec)
    aggregator.add_batch(*to_batch(events), now_ms)
    scorer = Scorer(spec.baseline, spec.policy)
    operator = WindowOperator(spec, scorer, StreamState(), lambda _: InMemoryWindowStore())
    operator.merge_aggregate(aggregator.aggregate, now_ms)
    return [
        MonitorResult("m", name, spec.time.zone, scorer, result)
        for name, result in operator.fire_windows(TriggerContext.create_final(now_ms))
    ]


class Simulation:
    """`backfill` is in the topic before the monitor first runs. `settings` go to `deploy`."""

    def __init__(
        self, directory, windows, partition_count=2, now_ms=START, backfill=(), **settings
    ):
        # Simulated days take no real time, so no stream may count as running by its lease.
        timeouts = Timeouts(policy_lease_s=-1)
        self.store = StateStore(f"sqlite:///{directory}/store.db", timeouts=timeouts)
        self.now_ms = now_ms
        self.partitions = [[] for _ in range(partition_count)]
        self.results = []
        self._round_robin = count(1)
        self.publish(backfill)
        self.deploy(windows, **settings)

    def deploy(self, windows, start="earliest", **settings):
        """Start the service, or reload it with another config."""
        self.spec = make_spec(windows, **settings)
        self.store.register(self.spec, self.now_ms)
        self.restart()
        end_offsets = self._fetch_end_offsets()
        start_offsets = end_offsets.offsets
        if start == "earliest":
            start_offsets = dict.fromkeys(start_offsets, 0)
        self.state = self.store.update_state(
            self.spec, lambda state: offsets.sync_partitions(state, end_offsets, start_offsets)
        )

    def restart(self):
        self._reachable_since_ms = self.now_ms
        self._stale_end_offsets = None
        self._aggregator = LocalAggregator(self.spec)

    def disconnect_broker(self):
        self._stale_end_offsets = self._fetch_end_offsets()

    def lose_records(self, partition, record_count):
        """Skip unread records, as after Kafka's retention has deleted them."""
        begin = self.state.partitions[partition].offset
        skipped = offsets.OffsetRange(begin, begin + record_count)
        self.state = self.store.update_state(
            self.spec,
            lambda state: offsets.skip_lost_records(state, "id", partition, skipped, self.now_ms),
        )

    def publish(self, events, partition=None):
        for event in events:
            next_partition = next(self._round_robin) % len(self.partitions)
            self.partitions[next_partition if partition is None else partition].append(event)

    def publish_live(self, events, step_ms=30 * MINUTE):
        """Publish each event once its time has come, with a checkpoint every `step_ms`."""
        pending = sorted(events, key=lambda event: event.time_ms, reverse=True)
        while pending:
            while pending and pending[-1].time_ms <= self.now_ms + step_ms:
                self.publish([pending.pop()])
            self.run_checkpoint(after_ms=step_ms)

    def run_checkpoint(self, record_counts=None, after_ms=SECOND, end_offsets=None):
        """Count and commit all unread records, or at most `record_counts` by partition."""
        self.now_ms += after_ms
        self._aggregator.reset(self.state)
        offset_ranges = {}
        for partition, log in enumerate(self.partitions):
            begin = self.state.partitions[partition].offset
            end = len(log)
            if record_counts is not None:
                end = min(end, begin + record_counts.get(partition, 0))
            if end > begin:
                live_begin = min(
                    max(begin, self.state.partitions[partition].backfill_end_offset), end
                )
                self._count_records(log[begin:live_begin], partition, is_live=False)
                self._count_records(log[live_begin:end], partition, is_live=True)
                offset_ranges[partition] = offsets.OffsetRange(begin, end)
        end_offsets = end_offsets or self._stale_end_offsets or self._fetch_end_offsets()
        aggregate = self._aggregator.aggregate
        checkpoint = commit_checkpoint(
            self.store, self.spec, aggregate, offset_ranges, end_offsets, self.now_ms
        )
        self.state = checkpoint.state
        self.results += checkpoint.results

    def drain(self, record_count=50):
        """Read all partitions evenly to their ends."""
        while self.get_lag():
            self.run_checkpoint(dict.fromkeys(range(len(self.partitions)), record_count))

    def advance_clock(self, length_ms, step_ms=None):
        end_ms = self.now_ms + length_ms
        step_ms = step_ms or max(length_ms // 8, SECOND)
        while self.now_ms < end_ms:
            self.run_checkpoint(after_ms=min(step_ms, end_ms - self.now_ms))

    def get_lag(self):
        read_count = sum(partition.offset for partition in self.state.partitions.values())
        return sum(map(len, self.partitions)) - read_count

    def get_reports(self, window, segment="all"):
        """Return the stored reports, oldest first."""
        results = read_results(self.store, "m", window, oldest_first=True)
        return [*result.build_reports(segment) for result in results]

    def get_snapshot(self, window):
        return read_snapshot(self.store, self.spec).windows[window]

    def get_level(self, window, feature_index=0):
        return int(self.get_snapshot(window).alerts.current.level[0, feature_index])

    def get_blocked_cause(self, window):
        return read_snapshot(self.store, self.spec).get_blocked_cause(window, self.now_ms)

    def count_pages(self, window):
        """Return the crossings of `x` to page in the segment `all`."""
        return int(self.get_snapshot(window).alerts.crossings[1, 0, 0])

    def has_crossing(self):
        return any(self.get_snapshot(name).alerts.crossings.any() for name in self.spec.windows)

    def _count_records(self, records, partition, is_live):
        events = [event for event in records if not event.is_heartbeat]
        self._aggregator.aggregate.skipped_count += len(records) - len(events)
        self._aggregator.aggregate.featureless_count += len(records) - len(events)
        partitions = np.full(len(events), partition)
        self._aggregator.add_batch(*to_batch(events), self.now_ms, partitions, is_live)

    def _fetch_end_offsets(self):
        end_offsets = dict(enumerate(map(len, self.partitions)))
        return EndOffsets("id", end_offsets, self.now_ms, self._reachable_since_ms)
