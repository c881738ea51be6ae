"""Every dashboard query returns data from a real Prometheus that scrapes the demo."""

import subprocess
import sys

from tests.deploy.dashboards import run_queries
from tests.servers import reserve_port, wait_until
from tests.servers.process import HOST

# The demo has no batch window. test_dashboards.py covers this query with a fake replica.
NEEDS_BATCH_WINDOW = {("health", "Late and unbatched rows", "{{monitor}} {{window}} unbatched")}


def test_every_query_has_demo_data(start_prometheus, tmp_path):
    port = reserve_port()
    prometheus = start_prometheus([f"{HOST}:{port}"])
    log = tmp_path / "demo.log"
    command = [
        sys.executable,
        "-m",
        "stream_psi",
        "demo",
        "--port",
        str(port),
        "--duration",
        "120s",
    ]
    with log.open("w") as output:
        demo = subprocess.Popen(
            command, cwd=tmp_path, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    empty_queries = None

    def has_data_for_all():
        nonlocal empty_queries
        assert demo.poll() is None, f"still empty: {empty_queries}\n{log.read_text()[-2000:]}"
        calendar = prometheus.query(
            'stream_psi_window_info{kind="calendar"} and on (window) stream_psi_value'
        )
        if not calendar:
            return False
        results = run_queries(prometheus, window=calendar[0]["metric"]["window"])
        unanswered = {key for key, result in results.items() if not result} - NEEDS_BATCH_WINDOW
        empty_queries = unanswered if empty_queries is None else empty_queries & unanswered
        return not empty_queries

    try:
        wait_until(has_data_for_all, 200, lambda: empty_queries, interval=2)
        assert prometheus.query('stream_psi_value{segment!="all"}')
        (group,) = prometheus.api("rules")["groups"]
        assert [
            (rule["name"], rule.get("lastError"))
            for rule in group["rules"]
            if rule["health"] != "ok"
        ] == []
    finally:
        demo.terminate()
        demo.wait(60)
