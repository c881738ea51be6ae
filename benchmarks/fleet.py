"""One install for many models: shared consumers, idle cost, the scrape, and hard backlogs."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.figures import format_spread, format_target, print_table, require
from benchmarks.service import BenchmarkService, measure_counting
from benchmarks.workload import DAY_MS, START_MS, TopicLoad, Workload, fill_topic
from tests.formats.messages import encode_messages
from tests.runtime.harness import produce
from tests.servers.kafka import Kafka
from tests.servers.postgres import Postgres

SHARING_MONITOR_COUNT = 40
SHARED_REPEAT_COUNT = 150
IDLE_MONITOR_COUNT = 200
IDLE_FEATURE_COUNT = 32  # For over 350,000 series.
IDLE_TOPIC_COUNT = 20
IDLE_SECONDS = 25
VECTOR_LENGTH = 2000
PARTITION_COUNT = 256

type Row = tuple[str, str, str]


def run(directory: Path) -> None:
    workload = Workload(directory)
    wide_workload = Workload(directory, feature_count=IDLE_FEATURE_COUNT)
    with Kafka(heap="1g") as kafka, Postgres() as postgres:
        rows = [
            *measure_shared_topic(kafka, workload),
            *measure_idle_fleet(kafka, wide_workload, "SQLite", None),
            *measure_idle_fleet(kafka, wide_workload, "PostgreSQL", postgres.create_database()),
            *measure_compressed_backlog([kafka], workload),
            *measure_protobuf_message(kafka, workload),
            *measure_many_partitions(kafka, workload),
        ]
        with kafka.create_broker(2) as second, kafka.create_broker(3) as third:
            rows += measure_compressed_backlog([kafka, second, third], workload)
    print_table(("Case", "Figure", "Target"), rows)


def measure_shared_topic(kafka: Kafka, workload: Workload) -> list[Row]:
    """Monitors that each select one model's events, against one monitor that counts them all."""
    names = [f"m{index}" for index in range(SHARING_MONITOR_COUNT)]
    events = [row | {"model": names[index % len(names)]} for index, row in enumerate(workload.rows)]
    load = fill_topic(kafka, workload, encode_messages("json", events), SHARED_REPEAT_COUNT)
    single_cpu_s = measure_counting(load).cpu_s
    monitors = {
        name: _copy_baseline(load.monitor, name) | {"where": {"model": name}} for name in names
    }
    with BenchmarkService(load, monitors=monitors) as service:
        service.wait_until_done()
        cpu_s = service.get_cpu_s() - service.start_cpu_s
        peak_mb = service.get_peak_mb()
        for index, name in enumerate(names):
            counts = workload.compute_expected_counts(events[index :: len(names)])
            service.check_monitor_counts(name, SHARED_REPEAT_COUNT * counts)
    case = f"{len(names)} monitors on one topic"
    return [
        _format_row(f"{case}: CPU against one monitor", cpu_s / single_cpu_s, 2),
        _format_row(f"{case}: peak memory, MB", peak_mb, 300),
    ]


def measure_idle_fleet(
    kafka: Kafka, workload: Workload, store_name: str, store_url: str | None
) -> list[Row]:
    """Monitors that have closed two days and get no more events."""
    events = [
        row | {"ts": START_MS + index * 3 * DAY_MS // 3000}
        for index, row in enumerate(workload.rows[:3000])
    ]
    messages = encode_messages("json", events)
    loads = [fill_topic(kafka, workload, messages, 1, events) for _ in range(IDLE_TOPIC_COUNT)]
    monitors = {
        f"m{index}": _copy_baseline(loads[index % len(loads)].monitor, f"m{index}")
        | {"time": {"field": "ts"}}
        for index in range(IDLE_MONITOR_COUNT)
    }
    with BenchmarkService(loads[0], store=store_url, monitors=monitors) as service:
        service.wait_until_done()
        require(
            all(state["rows"] == len(events) for state in service.read_stored_states()),
            f"a monitor has not counted {len(events)} rows",
        )
        time.sleep(IDLE_SECONDS / 2)  # The last windows of the backlog close.
        core_count = service.measure_cpu_s(lambda: time.sleep(IDLE_SECONDS)) / IDLE_SECONDS
        thread_count = service.process.num_threads()
        memory_mb = service.process.memory_info().rss / 1e6
        scrape_times_s = []
        for _ in range(2):
            start_s = time.perf_counter()
            series_count = len(service.scrape())
            scrape_times_s.append(time.perf_counter() - start_s)
            time.sleep(IDLE_SECONDS / 5)
        peak_mb = service.get_peak_mb()
    case = f"{len(monitors)} idle monitors on {store_name}"
    return [
        _format_row(f"{case}: threads", thread_count, 50),
        _format_row(f"{case}: memory, MB", memory_mb, 300),
        _format_row(f"{case}: cores", core_count, 0.1),
        _format_row(f"{case}: first scrape of {series_count:,} series, s", scrape_times_s[0], 2),
        _format_row(f"{case}: next scrape, s", scrape_times_s[1], 2),
        _format_row(f"{case}: peak memory with scrapes, MB", peak_mb, 300),
    ]


def measure_compressed_backlog(brokers: Sequence[Kafka], workload: Workload) -> list[Row]:
    """A zstd backlog of one-hot vectors beside constant features, in producer batches of 1 MB."""
    events = []
    for hot_index in np.random.default_rng(0).integers(0, VECTOR_LENGTH, 1000).tolist():
        vector = [0.0] * VECTOR_LENGTH
        vector[hot_index] = 1.0
        events.append(workload.rows[0] | {"vector": vector})
    messages = encode_messages("json", events)
    load = fill_topic(brokers[0], workload, messages, 200, events, partitions=6, compression="zstd")
    pattern = f"data/{load.monitor['topic']}-*/*.log"
    segments = [*broker.directory.glob(pattern) for broker in brokers]
    ratio = load.size_bytes / sum(segment.stat().st_size for segment in segments)
    case = (
        f"A zstd backlog of {load.size_bytes / 1e9:.1f} GB at ratio {ratio:.0f} "
        f"on {len(brokers)} broker(s): peak memory, MB"
    )
    return [_format_row(case, measure_counting(load).peak_mb, 400)]


def measure_protobuf_message(kafka: Kafka, workload: Workload) -> list[Row]:
    """One 4 MiB message that lists empty records of 202 fields, between two valid messages."""
    names = [*workload.baseline.features]
    names += [f"unused_{index}" for index in range(202 - len(names))]
    fields = "".join(
        f"optional {'string' if name.startswith('cat') else 'double'} {name} = {number};"
        for number, name in enumerate(names, 1)
    )
    schema_path = workload.baseline_path.with_name("records.proto")
    schema_path.write_text(
        f'syntax = "proto3"; message Batch {{ repeated Row rows = 1; }} message Row {{ {fields} }}'
    )
    topic = kafka.create_topic(partitions=1, config={"max.message.bytes": 2**23})
    valid_message = b"\x0a\x09\x09" + np.float64(1).tobytes()
    payloads = [valid_message, b"\x0a\x00" * 2**21, valid_message]
    produce(kafka.bootstrap, topic, payloads, **{"message.max.bytes": 2**23})
    monitor = workload.make_monitor_config(
        topic=topic,
        format="protobuf",
        schema_file=str(schema_path),
        message_type="Batch",
        rows_at="rows",
    )
    with BenchmarkService(TopicLoad(kafka.bootstrap, monitor, 2, np.zeros(0), 3, 0)) as service:
        service.wait_until_done()
        service.check_counts()
        require(service.load_state().rejected_counts == {"too_large": 1}, "it was not rejected")
        cpu_s = service.get_cpu_s() - service.start_cpu_s
        peak_mb = service.get_peak_mb()
    case = "A 4 MiB Protobuf message of empty records"
    return [
        _format_row(f"{case}: CPU-seconds", cpu_s, 1),
        _format_row(f"{case}: peak memory, MB", peak_mb, 400),
    ]


def measure_many_partitions(kafka: Kafka, workload: Workload) -> list[Row]:
    """How far the slowest partition, and so the watermark, is behind the backlog as a whole."""
    messages = encode_messages("json", workload.rows)
    load = fill_topic(kafka, workload, messages, 256, partitions=PARTITION_COUNT)
    end_offset = load.message_count / PARTITION_COUNT
    gaps = []
    with BenchmarkService(load) as service:

        def record_gap() -> bool:
            (offsets,) = service.read_offsets()
            gaps.append((np.mean(offsets) - min(offsets)) / end_offset)
            return sum(offsets) >= load.message_count

        service.wait_until(record_gap, interval=0.25)
        service.check_counts()
    case = f"{PARTITION_COUNT} partitions: the slowest one's largest gap to the mean, % of backlog"
    return [_format_row(case, 100 * max(gaps), 15)]


def _copy_baseline(monitor: dict, name: str) -> dict:
    """Return `monitor` with a baseline file of its own, so that none is loaded once for all."""
    path = Path(monitor["baseline"])
    return monitor | {"baseline": str(shutil.copy(path, path.with_name(f"{name}.json")))}


def _format_row(case: str, value: float, maximum: float) -> Row:
    return case, format_spread([value]), format_target([value], maximum=maximum)
