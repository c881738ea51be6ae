"""The demo, through its command."""

import json
import re
import subprocess

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline
from stream_psi.config import load_config
from stream_psi.config.monitor_spec import load_monitor_spec
from tests.runtime.harness import COMMAND, run_cli
from tests.servers.process import HOST, fetch_url, is_reachable, reserve_port, wait_until


class Demo:
    """A `stream-psi demo` process, whose output goes to a file in `directory`."""

    def __init__(self, directory, *arguments):
        port = reserve_port()
        self.url = f"http://{HOST}:{port}"
        self._output_path = directory / "output"
        command = [*COMMAND, "demo", *arguments, "--port", str(port)]
        with self._output_path.open("w") as file:
            self.process = subprocess.Popen(command, stdout=file, stderr=file, cwd=directory)

    def read_output(self):
        return self._output_path.read_text()

    def wait_for_output(self, pattern):
        return wait_until(lambda: re.search(pattern, self.read_output()), 120, self.read_output)

    def get_reports(self):
        return json.loads(fetch_url(f"{self.url}/api/reports"))


@pytest.fixture
def start_demo(tmp_path):
    demos = []

    def start(*arguments):
        demo = Demo(tmp_path, *arguments)
        demos.append(demo)
        wait_until(lambda: is_reachable(f"{demo.url}/-/ready"), message=demo.read_output)
        return demo

    yield start
    for demo in demos:
        demo.process.kill()
        demo.process.wait()


def test_page_names_the_faulty_producer(start_demo, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAM_PSI_STORE__URL", f"sqlite:///{tmp_path}/real.db")
    demo = start_demo()
    page = demo.wait_for_output(r"PAGE \(sudden\) credit: income .* in app_version=7\.2.*\n(\S+)")
    assert "(missing) rose from 2%" in page[0]
    assert b"app_version" in fetch_url(page[1])
    output = demo.read_output()
    daily = [report for report in demo.get_reports() if report["window"] == "daily"]
    assert daily[-1]["features"]["utilization"]["status"] == "stable"
    assert re.search(r"utilization +[0-9.]+ +warn", output)
    assert not re.search(r"age +[0-9.]+ +(warn|page)|credit: (age|utilization)", output)
    demo.process.terminate()
    assert demo.process.wait(30) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["output"]


def test_large_table_loses_no_row(start_demo, tmp_path):
    """The table is 40 MB, and the mock broker retains 20."""
    random = np.random.default_rng(0)
    offsets = pd.to_timedelta(random.integers(0, 20 * 86_400, 40_000), unit="s")
    times = pd.Timestamp("2020-01-01") + offsets
    frame = pd.DataFrame({"At": times, "x": random.normal(size=len(times)), "note": "n" * 1000})
    frame.to_parquet(tmp_path / "table.parquet")
    demo = start_demo("table.parquet", "--time-field", "at", "--duration", "3m")
    demo.wait_for_output("40,000 of 40,000 rows counted")
    metrics = fetch_url(f"{demo.url}/metrics")
    assert re.search(rb'stream_psi_lost_records_total{monitor="table"} 0(\.0)?\n', metrics)
    row_counts = {report["period"]: report["rows"] for report in demo.get_reports()}
    assert len(row_counts) >= 19
    assert row_counts.items() <= times.strftime("%Y-%m-%d").value_counts().to_dict().items()


def test_table_without_times_uses_rows(start_demo, tmp_path):
    values = np.random.default_rng(0).normal(size=8000) + np.repeat([0, 2], 4000)
    pd.DataFrame({"x": values}).to_csv(tmp_path / "table.csv", index=False)
    demo = start_demo("table.csv", "--duration", "40s")
    wait_until(lambda: len(demo.get_reports()) == 16, 60, demo.read_output)
    reports = demo.get_reports()
    statuses = [report["features"]["x"]["status"] for report in reports]
    assert (statuses[0], statuses[8:]) == ("page", ["stable"] * 8)
    # On a slow machine, the first drifted batches share a backlog with many stable rows.
    for report, status in zip(reports[:8], statuses, strict=False):
        assert status == "page" or (status, report["partial"]) == ("inconclusive", ["backlog"])


def test_column_error_names_line_and_fix(tmp_path):
    power = [*range(300), *(["?"] * 30), *range(70)]
    # Reversed, so that the baseline's rows are the last in the file.
    times = pd.date_range("2020-01-01", periods=400, freq="h")[::-1]
    pd.DataFrame({"at": times, "power": power}).to_csv(tmp_path / "table.csv", index=False)
    arguments = ("demo", tmp_path / "table.csv", "--time-field", "at", "--write-files", tmp_path)
    error = run_cli(*arguments, expected_status=2).stderr
    assert "'?' at line 302" in error
    assert "--missing-values" in error
    run_cli(*arguments, "--missing-values=?")
    assert Baseline.load(tmp_path / "baseline.json").features["power"].counts[-1] == 30


def test_write_files_keeps_user_files(tmp_path):
    run_cli("demo", "--write-files", tmp_path)
    spec = load_monitor_spec(load_config(tmp_path / "config.yaml"), "credit")
    assert (spec.baseline.output_name, list(spec.windows)) == ("score", ["daily", "sudden"])
    (tmp_path / "config.yaml").write_text("mine")
    assert "already holds" in run_cli("demo", "--write-files", tmp_path, expected_status=2).stderr
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_drift_in_open_window_is_shown(start_demo, tmp_path):
    times = pd.date_range("2020-01-01", "2020-01-10 12:00", freq="2min")
    values = np.random.default_rng(0).normal(size=len(times)) + 3 * (times.day == 10)
    pd.DataFrame({"at": times, "x": values}).to_csv(tmp_path / "table.csv", index=False)
    demo = start_demo("table.csv", "--time-field", "at", "--duration", "40s")
    assert float(demo.wait_for_output(r"still open.*: x ([0-9.]+)")[1]) > 2
