"""What the ingest listener accepts, and how it refuses the rest."""

import gzip
import json
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

import pytest

from stream_psi import Baseline, InputError, limits
from stream_psi.config import IngestConfig
from tests.api.helpers import START_MS, count_with_numpy, get_counts, make_columns, to_dicts
from tests.formats.messages import FORMATS, encode_messages, make_events
from tests.formats.registry_server import RegistryServer
from tests.servers.process import HOST

ROW = {"x": 0.5, "kind": "a"}
GZIP = {"Content-Encoding": "gzip"}


def test_bodies_are_counted_as_numpy(start_replica):
    replica = start_replica(windows={"w": {"rows": 300}})
    table = make_columns(300, shift=1)
    rows = to_dicts(table)
    text = json.dumps(rows[200:]).encode()
    replies = [
        replica.post(rows[0]),
        replica.post(rows[1:100]),
        replica.post(gzip.compress(json.dumps(rows[100:200]).encode()), GZIP),
        replica.post(iter([text[:50], text[50:]])),  # Chunked.
    ]
    assert [(reply.status, reply.body["rows"]) for reply in replies] == [
        (200, row_count) for row_count in (1, 99, 100, 100)
    ]
    (report,) = replica.read_reports()
    assert get_counts(report) == count_with_numpy(table)
    assert report["features"]["x"]["status"] == "page"


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_scores_as_compare(start_replica, tmp_path, name):
    def to_columns(rows):
        return {key: [row[key] for row in rows] for key in ("num_00", "cat_0")}

    baseline = Baseline.fit(to_columns(make_events(500, 1, 1, seed=1)))
    baseline.save(tmp_path / "baseline.json")
    rows = make_events(20, 1, 1)
    with RegistryServer() as registry:
        encoded = encode_messages(name, rows, tmp_path, registry.url, rows_per_message=10)
        replica = start_replica(windows={"w": {"rows": 20}}, **encoded.monitor_config)
        for payload, headers in encoded.messages:
            headers = {key.replace("ce_", "ce-"): value for key, value in headers or ()}
            if payload is not None:  # HTTP has no tombstones.
                assert replica.post(payload, headers).status == 200
    (report,) = replica.read_reports()
    assert get_counts(report) == get_counts(baseline.compare(to_columns(rows)))


def test_kserve_logger_calls_share_an_id(start_replica):
    replica = start_replica(format="kserve", columns=["x", "kind"])

    def log_call(body, event_type, event_id):
        headers = {"ce-id": event_id, "ce-type": f"org.kubeflow.serving.inference.{event_type}"}
        return replica.post(body, headers | {"ce-source": "predictor"}).body

    request = {"instances": [[0.5, "a"], [1.5, "b"]]}
    assert log_call(b"", "request", "readiness")["rows"] == 0
    assert log_call({"predictions": [1, 0]}, "response", "1")["rows"] == 0
    assert log_call(request, "request", "1")["rows"] == 2
    assert log_call(request, "request", "1")["duplicate"]
    assert replica.read_state().row_count == 2


def test_where_reads_cloudevents_headers(start_replica):
    replica = start_replica(where={"header:ce_source": "café"})
    replies = [replica.post(ROW, {"Ce-Source": source}) for source in ("caf%C3%A9", "other")]
    assert [reply.body["rows"] for reply in replies] == [1, 0]


def test_invalid_body_frees_its_key(start_replica):
    replica = start_replica(time={"field": "at"})
    key = {"Idempotency-Key": "k"}
    valid = ROW | {"at": START_MS}
    replies = [
        replica.post(b'{"s3cret', key),
        replica.post(ROW | {"at": "s3cret"}, key),
        replica.post(b"s3cret", key | GZIP),
        replica.post(gzip.compress(json.dumps(valid).encode())[:-4], key | GZIP),
        replica.post(valid, key | {"Content-Encoding": "br"}),
    ]
    assert [reply.status for reply in replies] == [400, 400, 400, 400, 415]
    assert "time.field is absent or not a time" in replies[1].body["error"]
    assert "s3cret" not in str([reply.body for reply in replies])
    reply = replica.post([valid, valid, ROW], key)
    assert reply.body == {"rows": 2, "rejected_rows": 1, "duplicate": False}
    assert replica.read_state().rejected_counts == {"malformed": 4, "bad_time": 2}


def test_wrong_route_or_monitor_is_refused(start_replica):
    replica = start_replica()
    replica.configure({"m": {}, "broken": {"baseline": "absent.json"}})
    assert replica.post(ROW, monitor="other").status == 404
    assert replica.post(ROW, monitor="m/more").status == 404
    assert replica.post(ROW, monitor="broken").status == 503
    assert replica.post(None, method="GET").status == 405
    assert replica.post(ROW, {"Origin": "null"}).status == 403


def test_token_is_required_and_rotates(start_replica):
    replica = start_replica(ingest={"token": "first"})
    for value in ("", "first", "Basic first", "Bearer firs", "Bearer é"):
        reply = replica.post(ROW, {"Authorization": value}, monitor="unknown")
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert replica.post(ROW).status == 401
    assert replica.post(ROW, {"Authorization": "bearer first"}).status == 200
    replica.configure({"m": {}}, {"token": "second"})
    assert replica.post(ROW, {"Authorization": "Bearer first"}).status == 401
    assert replica.post(ROW, {"Authorization": "Bearer second"}).status == 200
    assert replica.read_state().row_count == 2


def test_public_host_needs_a_token(start_replica):
    for host in ("0.0.0.0", "::", "", "ingest.invalid"):
        with pytest.raises(InputError, match=r"set ingest\.token"):
            IngestConfig(host=host).validate_exposure()
        IngestConfig(host=host, token="t").validate_exposure()
    # A replica that already listens binds nothing more, whatever the outcome.
    replica = start_replica()
    with pytest.raises(InputError, match=r"set ingest\.token"):
        replica.configure({"m": {}}, {"host": "0.0.0.0"})
    with pytest.raises(InputError, match="only with a restart"):
        replica.configure({"m": {}}, {"port": 0})
    assert replica.post(ROW).status == 200


def test_oversized_body_gives_413(start_replica, monkeypatch):
    replica = start_replica()
    monkeypatch.setattr(limits, "MAX_MESSAGE_BYTES", 1000)
    body = json.dumps(ROW).encode().ljust(1001)
    replies = [
        replica.post(body),
        replica.post(iter([body[:600], body[600:]])),
        replica.post(gzip.compress(body), GZIP),
        replica.post(body[:1000]),
    ]
    assert [reply.status for reply in replies] == [413, 413, 413, 200]
    assert replica.read_state().rejected_counts == {"too_large": 3}


@pytest.mark.parametrize(
    ("limit", "value"),
    [("MAX_PENDING_REQUESTS", 3), ("MAX_PENDING_REQUEST_BYTES", 3 * len(json.dumps(ROW)))],
)
def test_pending_limit_gives_429(start_replica, tmp_path, monkeypatch, limit, value):
    replica = start_replica()
    monkeypatch.setattr(limits, limit, value)
    with ThreadPoolExecutor() as executor:
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as blocker:
            blocker.execute("BEGIN IMMEDIATE")
            futures = [executor.submit(replica.post, ROW) for _ in range(4)]
            first = next(as_completed(futures)).result()
        assert (first.status, first.headers["Retry-After"]) == (429, "1")
        assert sorted(future.result().status for future in futures) == [200, 200, 200, 429]
    assert replica.post(ROW).status == 200
    assert replica.read_state().row_count == 4


def test_truncated_request_counts_nothing(start_replica):
    replica = start_replica()
    with socket.create_connection((HOST, replica.port)) as client:
        head = "POST /v1/monitors/m/events HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n"
        client.sendall(f"{head}{json.dumps(ROW)}".encode())
        assert replica.post(ROW).status == 200
    assert replica.post(ROW).status == 200
    assert replica.read_state().row_count == 2
