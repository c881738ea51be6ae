"""Seeded records, an hour of event time at once, with numpy's counts of them.

A whole hour matches the baseline, and no part of one does: `x` decides the partition, and `shift`
changes at half past. So a window that lacks one partition, or its last rows, has drifted.
"""

import threading
import time
from contextlib import contextmanager

import numpy as np
from confluent_kafka import Producer

from stream_psi import Baseline
from tests.servers.process import wait_until

HOUR_MS = 3_600_000
EDGES = list(range(100, 1000, 100))
SHIFTS = ("early", "late")
DRIFTED_MESSAGE = b'{"x":0,"shift":"late"}'
_MESSAGES = np.array(
    [f'{{"x":{x},"shift":"{shift}"}}'.encode() for shift in SHIFTS for x in range(1000)], object
)


def save_baseline(path, edges=EDGES, features=("x", "shift")):
    table = {"x": np.tile(np.arange(1000.0), 10), "shift": np.repeat(SHIFTS, 5000)}
    Baseline.fit(table, features, edges={"x": edges}).save(path)


class Traffic:
    def __init__(self, kafka, *, seed=0, rows_per_hour=2000, partition_count=4, topic_config=None):
        self.kafka = kafka
        self.partition_count = partition_count
        self.rows_per_hour = rows_per_hour
        self.topic = kafka.create_topic(partitions=partition_count, config=topic_config)
        self.hourly_counts = {}  # By the hour's start: an array of shifts by values of x.
        self.next_ms = (time.time_ns() // 10**6 // HOUR_MS - 360 * 24) * HOUR_MS
        self._random = np.random.default_rng(seed)
        self._delivery_errors = []
        self._send_lock = threading.Lock()
        self.producer = self.create_producer()

    @property
    def row_count(self):
        return len(self.hourly_counts) * self.rows_per_hour

    def create_producer(self, **settings):
        return Producer(
            {
                "bootstrap.servers": self.kafka.bootstrap,
                "enable.idempotence": True,
                "compression.type": "lz4",
                "linger.ms": 20,
                "reconnect.backoff.max.ms": 200,
                "retry.backoff.max.ms": 200,
                "log_level": 0,
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: self._delivery_errors.append(error),
                **settings,
            }
        )

    def send(self, hour_count=1, *, drifted=False, uniform=False, keyed=False, producer=None):
        """With `uniform`, any part of an hour is like the whole. With `keyed`, keys are unique."""
        producer = self.producer if producer is None else producer
        size = self.rows_per_hour
        indices = np.arange(size)
        for _ in range(hour_count):
            x = self._random.integers(0, 300 if drifted else 1000, size)
            shifts = self._random.integers(0, 2, size) if uniform else indices * 2 // size
            if uniform or drifted:
                partitions = indices % self.partition_count
            else:
                partitions = x * self.partition_count // 1000
            times_ms = self.next_ms + indices * (HOUR_MS - 1) // (size - 1)
            codes = shifts * 1000 + x
            columns = (_MESSAGES[codes], partitions.tolist(), times_ms.tolist())
            for value, partition, time_ms in zip(*columns, strict=True):
                key = str(time_ms) if keyed else None
                producer.produce(self.topic, value, key, partition, timestamp=time_ms)
            assert producer.flush(240) == 0
            assert not self._delivery_errors
            counts = np.bincount(codes, minlength=2000).reshape(2, 1000)
            self.hourly_counts[self.next_ms] = counts.astype(np.int16)
            self.next_ms += HOUR_MS

    @contextmanager
    def send_continuously(self, hours_per_second=4):
        stop_event = threading.Event()
        errors = []

        def send_hours():
            due_time = time.monotonic()
            try:
                while not stop_event.wait(due_time - time.monotonic()):
                    due_time = time.monotonic() + 1 / hours_per_second
                    with self._send_lock:
                        self.send()
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=send_hours, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join(60)
        assert not errors
        assert not thread.is_alive()

    @contextmanager
    def crash_broker(self):
        """Sending pauses: across a crash even an idempotent producer can write a batch twice."""
        with self._send_lock:
            self.kafka.kill()
            yield
            self.kafka.start()
            wait_until(lambda: self.kafka._is_serving(self.topic, self.partition_count))
            self.producer = self.create_producer()

    def add_partition(self):
        self.kafka.add_partitions(self.topic, self.partition_count + 1)
        self.producer.list_topics(self.topic, timeout=30)
        self.partition_count += 1

    def send_aborted_records(self):
        """Write drifted records to every partition, in a transaction that is aborted."""
        producer = self.create_producer(**{"transactional.id": f"{self.topic}-aborting"})
        producer.init_transactions(60)
        producer.begin_transaction()
        for index in range(self.rows_per_hour):
            partition = index % self.partition_count
            producer.produce(
                self.topic, DRIFTED_MESSAGE, b"aborted", partition, timestamp=self.next_ms
            )
        producer.flush(60)
        producer.abort_transaction(60)

    def get_expected_counts(self, start_ms, edges=EDGES, shifts=SHIFTS):
        """Return each feature's counts for the rows of `shifts`, in a report's bin order."""
        counts = self.hourly_counts[start_ms].astype(np.int64) * np.isin(SHIFTS, shifts)[:, None]
        x, _ = np.histogram(np.arange(1000), [-np.inf, *edges, np.inf], weights=counts.sum(axis=0))
        return {"x": [*x.tolist(), 0], "shift": [*counts.sum(axis=1).tolist(), 0, 0]}
