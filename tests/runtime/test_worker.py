"""The checkpoint loop's schedule and error handling, with a source that delivers no rows."""

from collections import Counter
from dataclasses import replace

import pytest

from stream_psi import clock
from stream_psi.runtime.source import (
    MonitorUnavailableError,
    PendingCheckpoint,
    Source,
    SourceStatus,
    SourceUnavailableError,
)
from stream_psi.runtime.status import BrokenMonitor, StatusProvider
from stream_psi.runtime.task import MonitorTask
from stream_psi.runtime.worker import Worker
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.local_aggregator import LocalAggregator
from stream_psi.streaming.offsets import OffsetConflictError
from stream_psi.streaming.watermark import EndOffsets
from stream_psi.timeouts import Timeouts

TIMEOUTS = Timeouts(retry_s=0, max_idle_checkpoint_interval_s=4)


class FakeSource(Source):
    """Each poll advances the monotonic clock by its timeout, and then runs the next step."""

    def __init__(self, store, spec, task_count, monkeypatch):
        specs = [
            replace(spec, name=f"m{index}", stream_id=f"s{index}") for index in range(task_count)
        ]
        for task_spec in specs:
            store.register(task_spec, 0)
        self.tasks = [MonitorTask(spec, store) for spec in specs]
        self.active_names = set()
        self.errors = {}
        self.checkpoint_counts = Counter()
        self.aborted_names = []
        self.open_count = 0
        self._monotonic_ms = 10**6
        monkeypatch.setattr(clock, "monotonic_ms", lambda: self._monotonic_ms)
        self.worker = Worker(self, self.tasks, TIMEOUTS)
        self.provider = StatusProvider(store, self.worker.get_health)
        self.provider.set_monitors(specs, {}, "", export_bins=False)

    def run_steps(self, *steps):
        self._steps = [*steps, self.worker.stop]
        self._assertion_errors = []
        self.worker.run()
        assert not self._assertion_errors

    def open(self, checkpoint_all):
        self.open_count += 1

    def poll(self, timeout_s):
        self._monotonic_ms += round(timeout_s * 1000)
        if step := self._steps.pop(0):
            try:
                step()
            except AssertionError as error:
                self._assertion_errors.append(error)
        return []

    def has_uncommitted_records(self, task):
        return task.spec.name in self.active_names

    def prepare_checkpoint(self, task):
        if error := self.errors.get(task.spec.name):
            raise error
        end_offsets = EndOffsets("topic", {}, clock.now_ms(), 0)
        return PendingCheckpoint(LocalAggregator(task.spec).aggregate, {}, end_offsets)

    def notify_checkpoint_complete(self, task, checkpoint):
        self.checkpoint_counts[task.spec.name] += 1
        return SourceStatus(lag=0)

    def notify_checkpoint_aborted(self, task, error):
        self.aborted_names.append(task.spec.name)


@pytest.fixture
def create_source(tmp_path, spec, monkeypatch):
    store = StateStore(f"sqlite:///{tmp_path / 'store.db'}")
    yield lambda task_count: FakeSource(store, spec, task_count, monkeypatch)
    store.close()


@pytest.mark.parametrize(("idle_count", "expected"), [(8, 9), (16, 5), (40, 3)])
def test_idle_monitors_take_turns(create_source, idle_count, expected):
    source = create_source(idle_count + 1)
    source.active_names = {"m0"}
    source.run_steps(*[None] * 7)  # Eight intervals, after the checkpoint at the start.
    assert source.checkpoint_counts.pop("m0") == 10  # With the one at the stop.
    assert list(source.checkpoint_counts.values()) == [expected] * idle_count


@pytest.mark.parametrize(
    ("error", "expected_problem"),
    [
        (MonitorUnavailableError("no topic"), "m0: no topic"),
        (ZeroDivisionError("private"), "m0: ZeroDivisionError at "),
        (OffsetConflictError("lost the race"), ""),
    ],
)
def test_task_error_is_isolated(create_source, error, expected_problem):
    source = create_source(2)
    source.errors["m0"] = error
    source.run_steps(None)
    is_ready, problems = source.provider.get_readiness()
    assert is_ready
    assert [problem[: len(expected_problem)] for problem in problems] == [expected_problem][
        : bool(expected_problem)
    ]
    assert "private" not in str(problems)
    assert source.open_count == 1
    assert source.checkpoint_counts == {"m1": 3}
    assert set(source.aborted_names) == {"m0"}


def test_outage_reopens_source(create_source):
    def raise_outage():
        raise SourceUnavailableError("no broker")

    def assert_not_ready():
        is_ready, problems = source.provider.get_readiness()
        assert not is_ready
        assert problems == [f"{name}: reconnecting after: no broker" for name in ("m0", "m1")]
        source.is_connected = lambda: True

    source = create_source(2)
    source.is_connected = lambda: False
    source.run_steps(raise_outage, assert_not_ready)
    assert source.open_count == 2
    assert source.provider.get_readiness() == (True, [])


def test_readiness_needs_one_counting_monitor(create_source):
    source = create_source(1)
    source.provider.broken_monitors = [BrokenMonitor("other", "no baseline")]
    source.errors["m0"] = MonitorUnavailableError("no topic")
    source.run_steps()
    assert source.provider.get_readiness() == (False, ["m0: no topic", "other: no baseline"])


def test_unchanged_snapshot_is_reused(create_source):
    source = create_source(2)
    source.run_steps()
    previous = source.provider.get_statuses()
    task = source.tasks[0]
    pending = source.prepare_checkpoint(task)
    pending.aggregate.skipped_count = 5
    task.commit(pending)
    current = source.provider.get_statuses()
    assert current[0].snapshot.state.skipped_count == 5
    assert current[1].snapshot is previous[1].snapshot
