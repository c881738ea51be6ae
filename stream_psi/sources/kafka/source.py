"""The Kafka source: one consumer and one admin client for all the monitors of a worker."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat

from confluent_kafka.admin import AdminClient

from stream_psi import clock
from stream_psi.config import Config, MonitorConfig
from stream_psi.formats import DecoderInput, SharedDecoder
from stream_psi.logs import RateLimitedLogger
from stream_psi.memory import release_memory
from stream_psi.runtime.source import (
    MonitorUnavailableError,
    PendingCheckpoint,
    Source,
    SourceStatus,
)
from stream_psi.runtime.task import MonitorTask
from stream_psi.sources.kafka.admin import TopicAdmin, describe_leaderless_partitions
from stream_psi.sources.kafka.client_factory import BrokerError, ClientFactory
from stream_psi.sources.kafka.consumer import validate_consumer_options
from stream_psi.sources.kafka.discovery import PartitionDiscoverer
from stream_psi.sources.kafka.group_member import GroupMember
from stream_psi.sources.kafka.monitor_reader import MonitorReader
from stream_psi.sources.kafka.topic_reader import TopicReader
from stream_psi.store.checkpoint import Checkpoint
from stream_psi.store.database import StoreUnavailableError
from stream_psi.streaming.monitor_spec import MonitorSpec
from stream_psi.streaming.offsets import OffsetConflictError
from stream_psi.timeouts import Timeouts

# Metadata is refreshed every second. A longer gap than this may have hidden an outage.
MAX_DISCOVERY_GAP_MS = 10_000
_MAX_CONCURRENT_REFRESHES = 20


def create_decoder_input(monitor: MonitorConfig, spec: MonitorSpec) -> DecoderInput:
    """Return what a decoder needs to read the messages of `monitor` for `spec`."""
    segmentation = spec.baseline.segmentation
    return DecoderInput(monitor, spec.input_schema, segmentation.column if segmentation else None)


class KafkaSource(Source):
    """Reads the topics of `tasks`. Raises InputError for settings that no retry could repair.

    Args:
        config: The cluster's settings, and each monitor's topic and format.
        tasks: The monitors.
        timeouts: The timeouts of requests, and of joining the group.
    """

    def __init__(self, config: Config, tasks: Sequence[MonitorTask], timeouts: Timeouts) -> None:
        self._clients = ClientFactory(config.kafka)
        validate_consumer_options(self._clients)
        self._timeouts = timeouts
        self._logger = RateLimitedLogger(10)
        tasks_by_topic: dict[str, list[MonitorTask]] = {}
        for task in tasks:
            tasks_by_topic.setdefault(config.monitors[task.spec.name].topic, []).append(task)
        admin_client = self._clients.create_client(AdminClient)
        self._topics: dict[str, TopicReader] = {}
        self._readers: dict[MonitorTask, tuple[TopicReader, MonitorReader]] = {}
        for name, topic_tasks in tasks_by_topic.items():
            admin = TopicAdmin(self._clients, name, admin_client, timeouts.broker_request_s)
            inputs = {
                task.spec.name: create_decoder_input(config.monitors[task.spec.name], task.spec)
                for task in topic_tasks
            }
            readers = [MonitorReader(task) for task in topic_tasks]
            discoverer = PartitionDiscoverer(admin, config.kafka.start)
            self._topics[name] = TopicReader(discoverer, readers, SharedDecoder(inputs))
            self._readers |= {reader.task: (self._topics[name], reader) for reader in readers}
        self._member: GroupMember | None = None
        self._checkpoint_all: Callable[[], None] = lambda: None
        self._store_id = ""
        self._restart_cause: str | None = None
        self._created_times_ms: dict[MonitorTask, int] = {}
        self._reachable_since_ms = 0
        self._last_refresh_ms = 0

    def open(self, checkpoint_all: Callable[[], None]) -> None:
        self._checkpoint_all = checkpoint_all
        self._restart_cause = None
        self._created_times_ms.clear()
        self._last_refresh_ms = 0
        for task in self._readers:
            self._store_id = task.store.register(task.spec, clock.now_ms(), activate=False)

    def poll(self, timeout_s: float) -> Collection[MonitorTask]:
        if self._restart_cause:
            raise OffsetConflictError(self._restart_cause)
        if self._member is None:
            self._member = GroupMember(
                self._clients, self._get_group(), self._topics, self._checkpoint_all, self._logger
            )
            self._member.subscribe(self._timeouts.group_join_s)
        return self._member.poll(timeout_s)

    def has_uncommitted_records(self, task: MonitorTask) -> bool:
        _, reader = self._readers[task]
        return reader.has_uncommitted_records or reader.state is None

    def refresh_progress(self, tasks: Collection[MonitorTask]) -> None:
        # This follows the fetch, so it proves that the records are from the stored offsets' topic.
        if abs(clock.now_ms() - self._last_refresh_ms) > MAX_DISCOVERY_GAP_MS:
            self._reachable_since_ms = clock.now_ms()
        self._last_refresh_ms = clock.now_ms()
        topics = {self._readers[task][0] for task in tasks}
        # Concurrently, because an unresponsive leader costs each of its topics a timeout.
        with ThreadPoolExecutor(_MAX_CONCURRENT_REFRESHES) as executor:
            discoverers = [topic.discoverer for topic in topics]
            times_ms = repeat(self._reachable_since_ms)
            list(executor.map(PartitionDiscoverer.refresh, discoverers, times_ms))
        if self._member:
            for topic in topics:
                self._member.validate_subscription(topic)

    def prepare_checkpoint(self, task: MonitorTask) -> PendingCheckpoint:
        topic, reader = self._readers[task]
        if reader.state is None:
            self._restore_reader(task)
        assert reader.state is not None
        reader.state = topic.discoverer.sync_state(task, reader.state)
        return reader.prepare_checkpoint(topic.discoverer.end_offsets)

    def notify_checkpoint_complete(self, task: MonitorTask, checkpoint: Checkpoint) -> SourceStatus:
        topic, reader = self._readers[task]
        if self._member and reader.has_uncommitted_records:
            self._member.request_offset_commit(topic)
        reader.restore(checkpoint.state, topic.partitions)
        end_offsets = topic.discoverer.latest.offsets
        if error := describe_leaderless_partitions(topic.discoverer.admin.name, end_offsets):
            return SourceStatus(None, error)
        lag = sum(
            max(end_offsets.get(partition, 0) - entry.offset, 0)
            for partition, entry in checkpoint.state.partitions.items()
        )
        reader.clear_obsolete_error(end_offsets)
        return SourceStatus(lag, reader.error or next(iter(topic.fetch_errors.values()), None))

    def notify_checkpoint_aborted(self, task: MonitorTask, error: Exception) -> None:
        _, reader = self._readers[task]
        reader.reset()
        if self._member:
            self._member.scheduler.end_round()
        if isinstance(error, OffsetConflictError):
            with suppress(MonitorUnavailableError):  # The next checkpoint reports it.
                self._restore_reader(task)
        elif not isinstance(error, MonitorUnavailableError | BrokerError | StoreUnavailableError):
            # The next checkpoint has no counts, so its success would not show a recovery.
            reader.suspend(error, clock.monotonic_ms() - task.checkpoint_ms)

    def is_connected(self) -> bool:
        return self._member is not None and self._member.has_read

    def has_topic(self, task: MonitorTask) -> bool:
        topic, _ = self._readers[task]
        return topic.discoverer.error is None

    def is_reachable(self) -> bool:
        try:
            next(iter(self._topics.values())).discoverer.refresh(clock.now_ms())
        except BrokerError:
            return False
        return True

    def close(self) -> None:
        for topic, reader in self._readers.values():
            reader.reset()
            topic.set_partitions(())
        if self._member:
            self._member.close()
            self._member = None
            release_memory()

    def _restore_reader(self, task: MonitorTask) -> None:
        topic, reader = self._readers[task]
        state = task.store.read_state(task.spec)
        if self._created_times_ms.setdefault(task, state.created_ms) != state.created_ms:
            self._restart_cause = "the store was deleted and recreated"  # It names the group.
        reader.restore(topic.discoverer.sync_state(task, state), topic.partitions)
        if self._member:
            self._member.scheduler.end_round()

    def _get_group(self) -> str:
        """Return the group id, which only workers with the same store and monitors share.

        A worker with other monitors must be in another group, or each would miss partitions.
        """
        stream_ids = ",".join(sorted(task.spec.stream_id for task in self._readers))
        digest = hashlib.sha256(stream_ids.encode()).hexdigest()[:12]
        return f"{self._clients.config.group_prefix}.{self._store_id}.{digest}"
