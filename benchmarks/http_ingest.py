"""HTTP ingest from request to stored counts, with one row a request and with 1,000."""

import http.client
import json
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import psutil

from benchmarks.figures import print_table, require
from benchmarks.workload import Workload
from tests.servers.process import HOST, fetch_url, is_reachable, reserve_port, wait_until

DURATION_S = 5.0
CASES = ((1, 1), (1, 64), (1000, 1), (1000, 8))  # Rows a request, and concurrent clients.

_request_ids = count()


def run(directory: Path) -> None:
    workload = Workload(directory)
    table_rows = []
    total_row_count = 0
    with _run_service(directory, workload) as (process, ingest_port, status_url):
        for row_count, client_count in CASES:
            rows = workload.rows[:row_count]
            body = json.dumps(rows if row_count > 1 else rows[0]).encode()
            start_cpu_s = sum(process.cpu_times()[:2])
            start_s = time.perf_counter()
            with ThreadPoolExecutor(client_count) as executor:
                clients = [
                    executor.submit(_post_until, ingest_port, body, start_s + DURATION_S)
                    for _ in range(client_count)
                ]
                latencies_s = [*client.result() for client in clients]
            request_rate = len(latencies_s) / (time.perf_counter() - start_s)
            cpu_s = sum(process.cpu_times()[:2]) - start_cpu_s
            total_row_count += row_count * len(latencies_s)
            median_ms, p99_ms = 1000 * np.percentile(latencies_s, [50, 99])
            table_rows.append(
                (
                    f"{row_count:,}",
                    str(client_count),
                    f"{request_rate * row_count:,.0f}",
                    f"{1e6 * cpu_s / (row_count * len(latencies_s)):,.1f}",
                    f"{median_ms:.1f}",
                    f"{p99_ms:.1f}",
                )
            )
        prefix = 'stream_psi_rows_total{monitor="m"} '
        lines = fetch_url(f"{status_url}/metrics").decode().splitlines()
        (stored,) = (float(line.removeprefix(prefix)) for line in lines if line.startswith(prefix))
    require(stored == total_row_count, f"{stored} rows were stored, not {total_row_count}")
    header = ("Rows a request", "Clients", "Rows a second", "CPU µs a row", "Median ms", "p99 ms")
    print_table(header, table_rows)


@contextmanager
def _run_service(directory: Path, workload: Workload) -> Iterator[tuple[psutil.Popen, int, str]]:
    """Yield `stream-psi run` with default windows on SQLite, its ingest port and its status URL."""
    ingest_port = reserve_port()
    status_port = reserve_port()
    settings = {
        "http": {"port": status_port},
        "ingest": {"port": ingest_port},
        "monitors": {"m": {"source": "http", "baseline": str(workload.baseline_path)}},
    }
    config_path = directory / "config.yaml"
    config_path.write_text(json.dumps(settings))
    log_path = directory / "service.log"
    with log_path.open("w") as log:
        command = [sys.executable, "-m", "stream_psi", "run", "--config", config_path]
        process = psutil.Popen(command, stderr=log)
    try:
        status_url = f"http://{HOST}:{status_port}"
        wait_until(lambda: is_reachable(f"{status_url}/-/ready"), message=log_path.read_text)
        yield process, ingest_port, status_url
    finally:
        process.terminate()
        process.wait()


def _post_until(port: int, body: bytes, deadline_s: float) -> list[float]:
    """Post `body` with a new key each time, on one connection. Return the latencies."""
    latencies_s = []
    with closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
        while (start_s := time.perf_counter()) < deadline_s:
            headers = {"Idempotency-Key": str(next(_request_ids))}
            connection.request("POST", "/v1/monitors/m/events", body, headers)
            response = connection.getresponse()
            reply = response.read()
            require(response.status == 200, f"status {response.status}: {reply!r}")
            latencies_s.append(time.perf_counter() - start_s)
    return latencies_s
