"""The same rows in each message format, from Kafka to stored counts."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import (
    compute_ratios,
    format_spread,
    format_target,
    print_table,
    run_interleaved,
)
from benchmarks.service import measure_counting
from benchmarks.throughput import create_peer_job
from benchmarks.tools import ToolProcess
from benchmarks.workload import Workload, fill_topic
from tests.formats.messages import encode_messages
from tests.formats.registry_server import RegistryServer
from tests.servers.kafka import Kafka

ROUND_COUNT = 3
PEER_ROW_COUNT = 50_000
MIN_PEER_LEAD = 4


class Case(NamedTuple):
    format_name: str
    rows_per_message: int
    repeat_count: int  # Of the 10,000 rows, so that counting takes a second or two.
    min_rate_ratio: float | None = None
    max_byte_cost_ratio: float | None = None


JSON = Case("json", 1, 60)
CASES = (
    JSON,
    Case("avro-file", 1, 30, min_rate_ratio=1.2),
    Case("avro-registry", 1, 30, min_rate_ratio=1.2),
    Case("protobuf-file", 1, 60, min_rate_ratio=1.2),
    Case("protobuf-registry", 1, 60, min_rate_ratio=1.2),
    Case("kserve-v1", 1, 30, max_byte_cost_ratio=2),
    Case("kserve-v2", 1, 10, max_byte_cost_ratio=2),
    Case("json-nested", 1, 40),
    Case("connect", 1, 20),
    Case("debezium", 1, 30),
    Case("cloudevents", 1, 30),
    Case("json-arrays", 1000, 60),
    Case("kserve-v1", 1000, 60),
    Case("kserve-v2", 1000, 60),
    Case("arrow", 100, 100),
    Case("arrow", 1000, 300),
)


def run(directory: Path) -> None:
    workload = Workload(directory)
    with Kafka() as kafka, RegistryServer() as registry, ToolProcess("scouter") as scouter:
        loads = {}
        row_bytes = {}
        sides = {}
        for case in CASES:
            topic = encode_messages(
                case.format_name, workload.rows, directory, registry.url, case.rows_per_message
            )
            loads[case] = fill_topic(kafka, workload, topic, case.repeat_count)
            row_bytes[case] = _count_bytes(topic.messages) / len(workload.rows)
            sides[case] = partial(measure_counting, loads[case])
            if case.format_name.endswith("-registry"):
                job = create_peer_job(workload, loads[case])
                job = replace(job, rows=PEER_ROW_COUNT, registry_url=registry.url)
                task = f"stream_{case.format_name.removesuffix('-registry')}"
                sides[case.format_name] = partial(scouter.run, task, job)
        runs = run_interleaved(sides, ROUND_COUNT)
    rates = {
        case: [load.row_count / cost.cpu_s for cost in runs[case]] for case, load in loads.items()
    }
    print_table(
        (
            "Format",
            "Rows per message",
            "Bytes per row",
            "Thousand rows per CPU-second",
            "Rate against `json`",
            "Cost per byte against `json`",
            "Target",
        ),
        [_format_case(case, row_bytes, rates) for case in CASES],
    )
    peer_lines = []
    for case in CASES:
        if case.format_name in runs:
            peer_rates = [PEER_ROW_COUNT / times.cpu_s for times in runs[case.format_name]]
            leads = compute_ratios(rates[case], peer_rates)
            cells = (format_spread(peer_rates, 1e-3), format_spread(leads))
            target = format_target(leads, minimum=MIN_PEER_LEAD)
            peer_lines.append((f"`{case.format_name}`", *cells, target))
    header = ("Scouter, with confluent-kafka's deserializer", "Thousand rows per CPU-second")
    print_table((*header, "stream-psi's lead", "Target"), peer_lines)


def _count_bytes(messages: Iterable[tuple[bytes | None, list | None]]) -> int:
    """Return the size of all values, header names and header values in `messages`."""
    return sum(
        len(value or b"") + sum(len(name) + len(header) for name, header in headers or ())
        for value, headers in messages
    )


def _format_case(
    case: Case, row_bytes: Mapping[Case, float], rates: Mapping[Case, list[float]]
) -> tuple[str, ...]:
    rate_ratios = compute_ratios(rates[case], rates[JSON])
    byte_cost_ratios = [row_bytes[JSON] / row_bytes[case] / ratio for ratio in rate_ratios]
    target = ""
    if case.min_rate_ratio:
        target = f"rate {format_target(rate_ratios, minimum=case.min_rate_ratio)}"
    elif case.max_byte_cost_ratio:
        target = f"cost {format_target(byte_cost_ratios, maximum=case.max_byte_cost_ratio)}"
    return (
        f"`{case.format_name}`",
        f"{case.rows_per_message:,}",
        f"{row_bytes[case]:,.0f}",
        format_spread(rates[case], 1e-3),
        format_spread(rate_ratios),
        format_spread(byte_cost_ratios),
        target,
    )
