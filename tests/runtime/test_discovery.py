"""What a worker concludes from a topic's metadata. A real broker rarely gives these answers."""

import pytest

from stream_psi import clock
from stream_psi.runtime.source import MonitorUnavailableError
from stream_psi.runtime.task import MonitorTask
from stream_psi.sources.kafka.discovery import PartitionDiscoverer
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.offsets import UNKNOWN_TOPIC_ID
from stream_psi.streaming.watermark import END_OF_TIME


class FakeTopicAdmin:
    name = "inferences"
    is_new = False
    response = ("", {})

    def fetch_end_offsets(self):
        return self.response

    def fetch_earliest_offsets(self, partitions):
        return dict.fromkeys(partitions, 7)


@pytest.fixture
def discoverer():
    return PartitionDiscoverer(FakeTopicAdmin(), "earliest")


@pytest.fixture
def sync_state(tmp_path, spec, discoverer):
    task = MonitorTask(spec, StateStore(f"sqlite:///{tmp_path / 'store.db'}"))
    task.store.register(task.spec, 0)

    def sync_state(topic_id, end_offsets, reachable_since_ms=0):
        discoverer.admin.response = (topic_id, end_offsets)
        discoverer.refresh(reachable_since_ms)
        return discoverer.sync_state(task, task.store.read_state(task.spec))

    yield sync_state
    task.store.close()


def get_backfill_ranges(state):
    return {
        partition: (entry.offset, entry.backfill_end_offset)
        for partition, entry in state.partitions.items()
    }


def test_missing_topic_id_keeps_offsets(sync_state):
    sync_state("one", {0: 50})
    with pytest.raises(MonitorUnavailableError, match="gives no id"):
        sync_state(UNKNOWN_TOPIC_ID, {0: 50})
    state = sync_state("one", {0: 50})
    assert get_backfill_ranges(state) == {0: (7, 50)}
    assert state.losses == []


def test_first_topic_id_keeps_offsets(sync_state):
    sync_state(UNKNOWN_TOPIC_ID, {0: 50})
    state = sync_state("one", {0: 50})
    assert state.topic_id == "one"
    assert get_backfill_ranges(state) == {0: (7, 50)}
    assert state.losses == []


def test_return_to_old_topic_is_refused(sync_state):
    sync_state("one", {0: 50})
    sync_state("two", {0: 5})
    with pytest.raises(MonitorUnavailableError, match="has already left for another of that name"):
        sync_state("one", {0: 50})


@pytest.mark.parametrize(("is_new", "expected"), [(True, (0, 0)), (False, (7, 50))])
def test_only_new_topic_has_no_backfill(sync_state, discoverer, is_new, expected):
    with pytest.raises(MonitorUnavailableError, match="does not exist"):
        sync_state("", {})
    # It is not new if, say, the config named the wrong cluster and was corrected later.
    discoverer.admin.is_new = is_new
    assert get_backfill_ranges(sync_state("one", {0: 50})) == {0: expected}


def test_leaderless_partition_delays_start(sync_state):
    with pytest.raises(MonitorUnavailableError, match="no leader"):
        sync_state("one", {0: 50, 1: END_OF_TIME})
    assert get_backfill_ranges(sync_state("one", {0: 50, 1: 60})) == {0: (7, 50), 1: (7, 60)}


def test_busy_partition_uses_previous_end(sync_state, discoverer):
    sync_state("one", {0: 10, 1: 10})
    sync_state("one", {0: 20, 1: 10})
    sync_state("one", {0: 30, 1: 15})
    assert discoverer.end_offsets.offsets == {0: 20, 1: 15}
    assert discoverer.end_offsets.latest_offsets == {0: 30, 1: 15}


@pytest.mark.parametrize(("end_offset", "is_reset"), [(10, False), (END_OF_TIME, True)])
def test_leaderless_partition_resets_idleness(sync_state, discoverer, end_offset, is_reset):
    start_ms = clock.now_ms()
    sync_state("one", {0: 10}, reachable_since_ms=1000)
    sync_state("one", {0: end_offset}, reachable_since_ms=1000)
    sync_state("one", {0: 10}, reachable_since_ms=1000)
    reachable_since_ms = discoverer.end_offsets.reachable_since_ms
    assert reachable_since_ms >= start_ms if is_reset else reachable_since_ms == 1000
