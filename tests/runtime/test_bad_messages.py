"""Messages that are malformed, very large or very many."""

import resource
import time
from contextlib import closing

import psutil
import pytest

from stream_psi import limits
from tests.faults.deployment import STORES, Deployment
from tests.faults.traffic import Traffic
from tests.runtime.harness import produce


def encode_rows(row_count):
    return b'{"rows": [' + b",".join([b'{"x":1}'] * row_count) + b"]}"


@pytest.mark.parametrize("store", STORES)
def test_bad_messages_are_rejected_alone(request, store, kafka, traffic, tmp_path):
    time_ms = time.time_ns() // 10**6 - 3_600_000
    valid = {"x": 1, "shift": "early", "at": time_ms, "lot": "a"}
    rejected = {
        "malformed": [
            b"private{",
            b"\xff\xfeprivate",
            b'"private"',
            b'{"x": 1} {"x": "private"}',
            b'{"x": 1',
        ],
        "bad_time": [valid | {"at": "private"}, {"x": 1}],
        "future": [valid | {"at": time_ms + 10**8}],
        "expired": [valid | {"at": time_ms - 500 * 86_400_000}],
    }
    unusual = [
        valid | {"x": float("nan")},
        valid | {"x": "private"},
        valid | {"lot": "\0'; --"},
        valid | {"lot": "é" * 200},
    ]
    others = [*[*messages for messages in rejected.values()], *unusual, None]
    mixed = [*(valid, other) for other in others]
    lone_surrogate = b'{"x": 1, "lot": "\\ud800", "at": %d}' % time_ms
    postgres = request.getfixturevalue("postgres") if store == "postgresql" else None
    with closing(Deployment(tmp_path, traffic, postgres)) as deployment:
        config = deployment.write_config(time={"field": "at"}, windows={"lot": {"batch": "lot"}})
        replica = deployment.start_replica(config=config)
        produce(kafka.bootstrap, traffic.topic, [valid] * 100)
        replica.wait_until(lambda: replica.get_metric("watermark_timestamp_seconds"))
        produce(kafka.bootstrap, traffic.topic, [*mixed * 1000, lone_surrogate], [0, 1, 2])

        def count_messages():
            return sum(
                replica.get_metric(f"{name}_total") for name in ("rows", "rejected", "skipped")
            )

        replica.wait_until(lambda: count_messages() >= 101 + 1000 * len(mixed))

        rejected_thousands = {
            sample.labels["reason"]: sample.value // 1000
            for sample in replica.get_samples("rejected_total")
        }
        expected = {reason: len(messages) for reason, messages in rejected.items()}
        assert rejected_thousands == {"too_large": 0} | expected
        assert replica.get_metric("rows_total") // 1000 == len(others) + len(unusual)
        assert replica.get_metric("skipped_total") == 1000
        assert replica.get_metric("invalid_values_total", feature="x") == 1000
        assert replica.get_status_code("/-/ready") == 200
        log = replica.read_log()
        assert 4 <= log.count(" rejected ") <= 4 * 3 * 2  # Three a minute for each reason.
        assert "reason=malformed partition=" in log
        assert "private" not in log


def test_large_messages_fit_memory_cap(kafka, tmp_path):
    max_bytes = 2 * limits.MAX_MESSAGE_BYTES
    traffic = Traffic(kafka, partition_count=1, topic_config={"max.message.bytes": max_bytes})
    oversized_messages = [
        b'{"rows": [{"x": 1, "note": "' + b"a" * limits.MAX_MESSAGE_BYTES + b'"}]}',
        encode_rows(limits.MAX_MESSAGE_ROWS + 1),
        encode_rows(limits.MAX_MESSAGE_BYTES // 9),
        b'{"rows": [{"x": ' + b"[" * 10**6 + b"]" * 10**6 + b"}]}",
    ]
    # Small messages first, so that the consumer asks for its largest batch when large ones arrive.
    messages = [
        *[encode_rows(1)] * 3000,
        *[encode_rows(limits.MAX_MESSAGE_ROWS)] * 60,
        *oversized_messages,
        encode_rows(1),
    ]
    settings = {"message.max.bytes": max_bytes, "compression.type": "lz4"}
    produce(kafka.bootstrap, traffic.topic, messages, **settings)

    with closing(Deployment(tmp_path, traffic)) as deployment:
        replica = deployment.start_replica(config=deployment.write_config(rows_at="rows"))
        data_bytes = psutil.Process(replica.process.pid).memory_info().data
        resource.prlimit(replica.process.pid, resource.RLIMIT_DATA, (data_bytes + 2**30,) * 2)
        row_count = 3001 + 60 * limits.MAX_MESSAGE_ROWS
        replica.wait_for_rows(row_count)
        assert replica.get_metric("rows_total") == row_count
        assert replica.get_metric("rejected_total") == len(oversized_messages)
        assert "ERROR" not in replica.read_log()
