"""Following a topic's id and end offsets, and updating each monitor's stored partitions."""

from collections.abc import Mapping
from dataclasses import replace
from logging import WARNING

from stream_psi import clock
from stream_psi.logs import log_event
from stream_psi.runtime.source import MonitorUnavailableError
from stream_psi.runtime.task import MonitorTask
from stream_psi.sources.kafka.admin import TopicAdmin
from stream_psi.sources.kafka.client_factory import TopicError
from stream_psi.streaming import offsets
from stream_psi.streaming.state import StreamState
from stream_psi.streaming.watermark import END_OF_TIME, EndOffsets


class PartitionDiscoverer:
    """The metadata of one topic, fetched once for all of its monitors.

    Args:
        admin: The topic.
        start: `kafka.start`: "earliest", "latest" or an age in milliseconds.

    Attributes:
        latest: The result of the last refresh. Its offsets are empty if the topic is absent.
        end_offsets: What the watermark uses. No monitor ever reaches the latest end of a busy
            partition, so for those it has the end at the refresh before. A quiet partition has its
            latest end, because a burst that is being counted may have reached it too.
        error: Why the topic cannot be read, or None.
    """

    def __init__(self, admin: TopicAdmin, start: str | int) -> None:
        self.admin = admin
        self._start = start
        self.latest = EndOffsets("", {}, clock.now_ms(), 0)
        self.end_offsets = self.latest
        self.error: str | None = None
        self._growing_ends: Mapping[int, int] = {}

    def refresh(self, reachable_since_ms: int) -> None:
        """Fetch the topic's id and end offsets. Raises BrokerError for a fault of the cluster.

        Args:
            reachable_since_ms: Since when this worker has been in contact with the cluster.
        """
        previous = self.latest
        fetched_ms = clock.now_ms()
        try:
            topic_id, ends = self.admin.fetch_end_offsets()
        except TopicError as error:
            self.error = str(error)
            return
        if self.error or END_OF_TIME in ends.values():
            # Producers could not write either, so their silence does not make a partition idle.
            reachable_since_ms = clock.now_ms()
        reachable_since_ms = max(reachable_since_ms, previous.reachable_since_ms)
        self.error = None
        if not ends:
            self.error = (
                f"topic {self.admin.name} does not exist; create it, or correct the monitor's topic"
            )
        self.latest = EndOffsets(topic_id, ends, fetched_ms, reachable_since_ms)
        self.end_offsets = self.latest
        if self._growing_ends and topic_id == previous.topic_id:
            self.end_offsets = replace(
                self.latest,
                offsets={**ends, **self._growing_ends},
                fetched_ms=previous.fetched_ms,
                latest_offsets=ends,
            )
        self._growing_ends = {
            partition: end
            for partition, end in ends.items()
            if end != previous.offsets.get(partition, end)
        }

    def sync_state(self, task: MonitorTask, state: StreamState) -> StreamState:
        """Return a stored state of `task` that has the topic's current id and all its partitions.

        Args:
            task: The monitor.
            state: Its state as last read. It is returned if it is up to date.

        Raises:
            MonitorUnavailableError: The monitor cannot read this topic.
        """
        if self.error:
            raise MonitorUnavailableError(self.error)
        topic_id = self.latest.topic_id
        if state.topic_id != topic_id or self.latest.offsets.keys() - state.partitions.keys():
            state = self._store_partitions(task, state)
        if topic_id in state.old_topic_ids:
            raise MonitorUnavailableError(
                f"topic {self.admin.name} is one that this monitor has already left for another of "
                "that name; go back to the other cluster, or rename the monitor to start again"
            )
        if topic_id != state.topic_id:
            raise MonitorUnavailableError(
                f"the broker gives no id for topic {self.admin.name}, as happens while it starts"
            )
        return state

    def _store_partitions(self, task: MonitorTask, previous: StreamState) -> StreamState:
        end_offsets = self.latest
        is_new_topic = self.admin.is_new
        start_offsets = {}
        if is_new_topic:
            # Every record arrived while the monitor ran, so there is no backfill.
            start_offsets = dict.fromkeys(end_offsets.offsets, 0)
            if previous.topic_id is None:
                end_offsets = replace(end_offsets, offsets=start_offsets)
        elif previous.topic_id is None:
            if END_OF_TIME in end_offsets.offsets.values():
                raise MonitorUnavailableError(
                    f"a partition of {self.admin.name} has no leader, so its backfill has no end"
                )
            start_offsets = self._fetch_start_offsets(end_offsets.offsets)

        def sync_partitions(state: StreamState) -> None:
            offsets.validate_source_identity(state, previous)
            offsets.sync_partitions(state, end_offsets, start_offsets)

        state = task.store.update_state(task.spec, sync_partitions)
        if previous.topic_id in state.old_topic_ids:
            log_event(
                WARNING,
                "topic_replaced",
                monitor=task.spec.name,
                topic=self.admin.name,
                next="reading from 0",
            )
        return state

    def _fetch_start_offsets(self, end_offsets: Mapping[int, int]) -> dict[int, int]:
        if isinstance(self._start, int):
            return self.admin.fetch_offsets_for_time(end_offsets, clock.now_ms() - self._start)
        if self._start == "earliest":
            return self.admin.fetch_earliest_offsets(end_offsets)
        return dict(end_offsets)
