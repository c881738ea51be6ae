"""A 2xx means stored, and a retry with the same key counts once."""

import http.client
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from stream_psi import clock, limits
from stream_psi.store.schema import streams
from tests.api.helpers import (
    count_with_numpy,
    fail_first_commit,
    get_counts,
    make_baseline,
    make_columns,
    make_day,
    to_dicts,
)
from tests.runtime.harness import ServiceProcess
from tests.servers.process import reserve_port, wait_until
from tests.sources.helpers import post

ROW = {"x": 0.5, "kind": "a"}
KEY = {"Idempotency-Key": "k"}


def test_racing_retries_count_once(start_replica, store_url):
    replicas = [start_replica(url=store_url, windows={"w": {"rows": 400}}) for _ in range(2)]
    table = make_columns(400)
    rows = to_dicts(table)
    generator = random.Random(0)
    attempts = [(index, generator.choice(replicas)) for index in range(40) for _ in range(4)]

    def send(attempt):
        index, replica = attempt
        return replica.post(rows[index::40], {"Idempotency-Key": str(index)})

    with ThreadPoolExecutor(16) as executor:
        replies = list(executor.map(send, attempts))
    assert {reply.status for reply in replies} == {200}
    assert sum(not reply.body["duplicate"] for reply in replies) == 40
    assert [get_counts(report) for report in replicas[0].read_reports()] == [
        count_with_numpy(table)
    ]


@pytest.mark.parametrize("is_committed", [True, False])
def test_unknown_commit_gives_503(start_replica, monkeypatch, is_committed):
    fail_first_commit(monkeypatch, is_committed)
    replica = start_replica()
    assert replica.post(ROW, KEY).status == 503
    reply = wait_until(lambda: (reply := replica.post(ROW, KEY)).status == 200 and reply)
    assert reply.body["duplicate"] == is_committed
    assert replica.read_state().row_count == 1


def test_store_outage_gives_503(start_replica, postgres):
    replica = start_replica(url=postgres.create_database())
    assert replica.post(ROW).status == 200
    postgres.stop()
    replies = [replica.post(ROW, KEY) for _ in range(2)]
    assert [(reply.status, reply.headers["Retry-After"]) for reply in replies] == [(503, "1")] * 2
    assert not replica.ingest.get_health()["m"].store_up
    postgres.start()
    wait_until(lambda: replica.post(ROW, KEY).status == 200)
    assert replica.read_state().row_count == 2


def test_key_expires_after_its_window(start_replica, monkeypatch):
    replica = start_replica()
    replica.configure({"m": {}, "other": {}})
    assert replica.post(ROW, KEY).body["rows"] == 1
    assert replica.post(ROW, KEY, monitor="other").body["rows"] == 1
    now_ms = clock.now_ms
    for fraction, is_duplicate in ((0.9, True), (1.1, False)):
        offset_ms = int(fraction * limits.IDEMPOTENCY_WINDOW_MS)
        monkeypatch.setattr(clock, "now_ms", lambda offset_ms=offset_ms: now_ms() + offset_ms)
        assert replica.post(ROW).status == 200  # Its checkpoint deletes the expired keys.
        assert replica.post(ROW, KEY).body["duplicate"] == is_duplicate


def test_reloads_drop_no_request(start_replica):
    replica = start_replica()
    with ThreadPoolExecutor(4) as executor:
        futures = [executor.submit(replica.post, ROW) for _ in range(60)]
        for future in futures[::10]:
            future.result()
            replica.configure({"m": {}})
    assert {future.result().status for future in futures} == {200}
    assert replica.read_state().row_count == 60


def test_unreadable_state_fails_alone(start_replica, monkeypatch):
    replica = start_replica()
    configure = replica.ingest.configure

    def corrupt_and_configure(*arguments):
        with replica.store.database.begin_write() as connection:
            connection.execute(streams.update().where(streams.c.monitor == "m").values(state="{"))
        configure(*arguments)

    monkeypatch.setattr(replica.ingest, "configure", corrupt_and_configure)
    replica.configure({"m": {}, "other": {}})
    assert replica.post(ROW, monitor="other").status == 200
    assert replica.post(ROW).status == 503
    wait_until(lambda: replica.ingest.get_health()["m"].is_isolated)


def test_time_windows_close_and_page(start_replica):
    replica = start_replica(time={"field": "at"}, windows={"w": {"every": "1d"}})
    days = [make_day(0, 500, 1), make_day(1, 500, 2, shift=1), make_day(2, 500, 3)]
    for table in days:
        assert replica.post(to_dicts(table)).status == 200
    reports = replica.read_reports()[::-1]
    assert [get_counts(report) for report in reports] == list(map(count_with_numpy, days[:2]))
    assert [report["features"]["x"]["status"] for report in reports] == ["stable", "page"]


def test_sigkill_loses_no_acknowledged_row(tmp_path):
    """The real service, with no broker."""
    make_baseline().save(tmp_path / "baseline.json")
    port = reserve_port()
    monitor = {"source": "http", "baseline": "baseline.json", "windows": {"w": {"rows": 1000}}}
    settings = {"ingest": {"port": port}, "monitors": {"m": monitor}}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    table = make_columns(1000, shift=1)
    rows = to_dicts(table)
    acknowledged = set()

    def send(index):
        try:
            if post(port, rows[index::200], {"ce-id": str(index)}).status == 200:
                acknowledged.add(index)
        except OSError, http.client.HTTPException:
            pass

    with ServiceProcess(tmp_path / "config.yaml") as service, ThreadPoolExecutor(8) as executor:
        service.wait_until(lambda: service.get_status_code("/-/ready") == 200)
        sends = executor.map(send, range(200))
        wait_until(lambda: len(acknowledged) >= 40, interval=0.001)
        service.kill()
        list(sends)
        service.start()
        service.wait_until(lambda: service.get_status_code("/-/ready") == 200)
        assert service.get_metric("rows_total") >= 5 * len(acknowledged)
        list(executor.map(send, set(range(200)) - acknowledged))
        assert len(acknowledged) == 200
        assert service.get_metric("rows_total") == 1000
        assert [get_counts(report) for report in service.get_reports()] == [count_with_numpy(table)]
        assert service.get_metric("alert_level", feature="x") == 2
        assert service.get_metric("broker_up") is None
        assert service.stop() == 0
