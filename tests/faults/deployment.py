"""Replicas that share a config and a store, and the assertion that follows every fault."""

import json
import sys
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from urllib.error import HTTPError

import psutil

from tests.faults.proxy import Proxy
from tests.faults.traffic import EDGES, SHIFTS, save_baseline
from tests.runtime.harness import FAST_REBALANCE_OPTIONS, ServiceProcess, write_config
from tests.servers.process import ROOT, fetch_url


class MonitorVariant(NamedTuple):
    features: tuple[str, ...]
    edges: list[int]
    shifts: tuple[str, ...]


STORES = ("sqlite", "postgresql")
SHORT_TIMEOUTS = {
    "checkpoint_interval_s": 0.25,
    "retry_s": 0.25,
    "broker_request_s": 3,
    "store_lock_s": 4,
    "store_idle_transaction_s": 3,
    "store_response_s": 7,
}
WINDOWS = {"hourly": {"every": "1h"}, "rolling": {"span": "3h", "every": "1h"}}
MONITORS = {
    "model": MonitorVariant(("x", "shift"), EDGES, SHIFTS),
    "coarse": MonitorVariant(("x", "shift"), [300, 600], SHIFTS),
    "late": MonitorVariant(("x",), EDGES, ("late",)),
}
# The series that every replica must export with the same values.
_STORED_SERIES = (
    "rows_total",
    "value{",
    "alert_level",
    "threshold_crossings_total",
    "window_rows",
    "bin_ratio",
    "lost_records_total",
)


class Replica(ServiceProcess):
    def __init__(self, config, *arguments, timeouts=None, env=None):
        command = [sys.executable, "-m", "tests.faults.launcher"]
        super().__init__(config, *arguments, env=env, command=command)
        self._failpoint_path = config.parent / f"failpoint-{self.port}"
        self._env |= {
            "PYTHONPATH": str(ROOT),
            "FAILPOINT_PATH": str(self._failpoint_path),
            "TIMEOUTS": json.dumps(SHORT_TIMEOUTS | (timeouts or {})),
        }

    def inject_fault(self, step, action):
        """Arm a failpoint, and return the pid of the process that triggers it."""
        triggered_path = self._failpoint_path.with_suffix(".triggered")
        triggered_path.unlink(missing_ok=True)
        temporary_path = self._failpoint_path.with_suffix(".tmp")
        temporary_path.write_text(f"{step} {action}")
        temporary_path.rename(self._failpoint_path)
        with suppress(AssertionError):  # The action may have killed the service.
            self.wait_until(triggered_path.exists)
        assert triggered_path.exists(), self.read_log()[-4000:]
        return int(triggered_path.read_text())

    def list_workers(self):
        """Return the processes of `--workers`, without multiprocessing's resource tracker."""
        workers = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if "--multiprocessing-fork" in child.cmdline():
                    workers.append(child)
        return workers

    def get_memory_mb(self):
        return psutil.Process(self.process.pid).memory_info().rss / 2**20

    def get_response(self, path):
        """Return the status code and the body."""
        try:
            return 200, fetch_url(self.url + path).decode()
        except HTTPError as error:
            return error.code, error.read().decode()

    def wait_for_error(self, text):
        """Wait until readiness fails with `text`. The log omits the later lines of an outage."""

        def has_error():
            status_code, body = self.get_response("/-/ready")
            return status_code == 503 and text in body

        self.wait_until(has_error)

    def wait_for_log(self, text, count=1):
        self.wait_until(lambda: self.read_log().count(text) >= count)

    def wait_for_metric(self, name, expected, **labels):
        self.wait_until(lambda: self.get_metric(name, **labels) == expected)

    def wait_until_ready(self):
        self.wait_until(lambda: self.get_status_code("/-/ready") == 200)

    def wait_for_progress(self):
        """Wait until the stored rows have risen twice, since one commit may have been under way."""
        for _ in range(2):
            self.wait_for_rows(self.wait_until(lambda: self.get_metric("rows_total")) + 1)

    def reload_config(self, expected_event="reloaded"):
        """Send SIGHUP, and return the log lines up to that of `expected_event`."""
        start = len(self.read_log())
        self.reload()
        self.wait_until(lambda: f" {expected_event}" in self.read_log()[start:])
        return self.read_log()[start:]

    def get_stored_series(self):
        lines = self.scrape().splitlines()
        return tuple(
            line for line in lines if line.removeprefix("stream_psi_").startswith(_STORED_SERIES)
        )

    def close(self):
        if self.process and self.process.poll() is None:
            workers = self.list_workers()
            self.kill()
            for worker in workers:
                with suppress(psutil.Error):
                    worker.kill()


class Deployment:
    """`postgres` holds the store, or is None for SQLite. `monitors` are keys of MONITORS."""

    def __init__(
        self, directory, traffic, postgres=None, options=FAST_REBALANCE_OPTIONS, monitors=("model",)
    ):
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.traffic = traffic
        self.postgres = postgres
        self.options = options
        self.monitors = monitors
        self.replicas = []
        self.sqlite_path = directory / "stream-psi.db"
        self.store_url = f"sqlite:///{self.sqlite_path}"
        if postgres:
            self.proxy = Proxy(postgres.port)
            direct_url = postgres.create_database()
            self.store_url = direct_url.replace(f":{postgres.port}/", f":{self.proxy.port}/")
        save_baseline(directory / "baseline.json")
        self.config = self.write_config()

    def write_config(self, name="config.yaml", other_monitors=None, **model_settings):
        """`model_settings` apply to the monitor `model`. `other_monitors` are added as given."""
        monitors = {}
        for monitor in self.monitors:
            settings = {
                "topic": self.traffic.topic,
                "windows": WINDOWS,
                "time": {"idle_after": "10s"},
            }
            if monitor == "model":
                settings |= model_settings
            else:
                features, edges, shifts = MONITORS[monitor]
                save_baseline(self.directory / f"{monitor}.json", edges, features)
                settings |= {"baseline": f"{monitor}.json", "where": {"shift": list(shifts)}}
            monitors[monitor] = settings
        return write_config(
            self.directory,
            self.traffic.kafka.bootstrap,
            monitors | (other_monitors or {}),
            name,
            store={"url": self.store_url},
            kafka={"options": self.options},
        )

    def start_replica(self, *arguments, config=None, **options):
        replica = Replica(config or self.config, *arguments, **options)
        self.replicas.append(replica)
        return replica.start()

    @property
    def running_replicas(self):
        return [replica for replica in self.replicas if replica.process.poll() is None]

    def assert_exact_counts(self, *, page_count=0, edges=EDGES, replicas=None):
        """Assert that counts equal numpy's, that replicas agree, and that no page is false.

        Returns the hourly reports of the monitor `model`, by their start.
        """
        replicas = replicas or self.running_replicas
        reports = {}
        for monitor in self.monitors:
            variant = MONITORS[monitor]
            if monitor == "model":
                variant = variant._replace(edges=edges)
            reports[monitor] = self._assert_monitor_counts(replicas, monitor, variant)
            labels = {"monitor": monitor, "window": "hourly", "threshold": "page"}
            assert replicas[0].get_metric("threshold_crossings_total", **labels) == page_count
        replicas[0].wait_until(
            lambda: len({replica.get_stored_series() for replica in replicas}) == 1
        )
        assert page_count or replicas[0].get_metric("threshold_crossings_total") == 0, "false alert"
        for replica in self.replicas:
            log = replica.read_log()
            assert "internal_error" not in log, log[-4000:]
            assert "internal error" not in log, log[-4000:]
            assert "Traceback" not in log, log[-4000:]
            assert not self.postgres or self.postgres.password not in log
        return reports["model"]

    def close(self):
        for replica in self.replicas:
            replica.close()
        if self.postgres:
            self.proxy.close()

    def _assert_monitor_counts(self, replicas, monitor, variant):
        traffic = self.traffic
        expected_counts = {
            start_ms: traffic.get_expected_counts(start_ms, variant.edges, variant.shifts)
            for start_ms in sorted(traffic.hourly_counts)
        }
        row_count = sum(sum(counts["x"]) for counts in expected_counts.values())
        expected_counts.popitem()  # The last hour may still be open.
        for replica in replicas:
            replica.wait_for_rows(row_count, monitor=monitor)
            replica.wait_for_metric("consumer_lag_records", 0, monitor=monitor)
            replica.wait_until_ready()
        reports = _wait_for_reports(replicas[0], monitor, expected_counts.keys())
        for start_ms, expected in expected_counts.items():
            report = reports[start_ms]
            for name, feature in report["features"].items():
                counts = [entry["current_count"] for entry in feature["bins"]]
                assert counts == expected[name], f"{monitor}, {name}, {report['start']}"
            assert report["revision"] == 1, f"{report['start']} closed before it was complete"
        assert replicas[0].get_metric("rows_total", monitor=monitor) == row_count
        return reports


def _wait_for_reports(replica, monitor, start_times_ms):
    def has_closed_last_window():
        end_s = replica.get_metric("window_end_timestamp_seconds", monitor=monitor, window="hourly")
        return (end_s or 0) * 1000 > max(start_times_ms) + 1

    replica.wait_until(has_closed_last_window)
    (baseline,) = replica.get_samples("baseline_info", monitor=monitor)

    def read_reports():
        reports = {
            int(datetime.fromisoformat(report["start"]).timestamp()) * 1000: report
            for report in replica.get_reports(monitor=monitor, window="hourly", limit=10_000)
            if report["baseline_id"] == baseline.labels["baseline_id"]
        }
        return reports.keys() >= start_times_ms and reports

    return replica.wait_until(read_reports)
