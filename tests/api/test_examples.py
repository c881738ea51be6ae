"""The programs in examples/, run as their README says."""

import contextlib
import os
import shutil
import subprocess
import sys

import pytest

from tests.deploy.dashboards import run_queries
from tests.runtime.harness import ServiceProcess, run_cli
from tests.servers.process import HOST, ROOT, fetch_url, reserve_port, wait_until

# Words in the titles of panels that need Kafka, or a kind of window that the example lacks.
INAPPLICABLE_PANELS = (
    "Lag",
    "topic",
    "unbatched",
    "open window",
    "Sudden",
    "Row volume",
    "Unusual bins",
)


class Example:
    """A copy of the examples in `directory`."""

    def __init__(self, directory):
        ignore = shutil.ignore_patterns("*.db*")
        self.directory = shutil.copytree(ROOT / "examples", directory, ignore=ignore)
        self.config = directory / "config.yaml"
        port = reserve_port()
        self.address = f"{HOST}:{port}"
        self.env = os.environ | {"PORT": str(port)}

    def run_script(self, *arguments):
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=self.directory, env=self.env, check=True, timeout=120)

    @contextlib.contextmanager
    def serve_script(self, script):
        with subprocess.Popen([sys.executable, script], cwd=self.directory, env=self.env) as server:
            try:
                yield
            finally:
                server.kill()


@pytest.fixture
def example(tmp_path):
    example = Example(tmp_path / "examples")
    example.run_script("model.py")
    return example


def test_in_process_example_pages(example, start_prometheus):
    with example.serve_script("in_process.py"):
        example.run_script("traffic.py")
        prometheus = start_prometheus([example.address])
        metrics_url = f"http://{example.address}/metrics"
        wait_until(lambda: b'stream_psi_rows_total{monitor="loans"} 1000' in fetch_url(metrics_url))
        wait_until(lambda: prometheus.query("stream_psi_value"))
        wait_until(lambda: prometheus.query("job:stream_psi_up:max == 1"))
        wait_until(lambda: not prometheus.query("ALERTS"))  # Pending ones too.
        example.run_script("traffic.py", "--drift")
        wait_until(lambda: len(prometheus.list_firing_alerts("FeatureDriftHigh")) == 2)
        paging = {
            alert["labels"]["feature"]
            for alert in prometheus.list_firing_alerts("FeatureDriftHigh")
        }
        assert paging == {"income", "score"}
        assert not prometheus.query('ALERTS{alertname!~"Feature.*"}')

        def find_empty_panels():
            results = run_queries(prometheus)
            queries = [" ".join(key) for key, result in results.items() if not result]
            return [
                query
                for query in queries
                if not any(words in query for words in INAPPLICABLE_PANELS)
            ]

        wait_until(lambda: not find_empty_panels(), 60, find_empty_panels, interval=1)


def test_kafka_example_pages(example, kafka):
    kafka.create_topic("loans")
    broker = {"STREAM_PSI_KAFKA__BOOTSTRAP_SERVERS": kafka.bootstrap}
    example.env |= broker
    with (
        example.serve_script("with_kafka.py"),
        ServiceProcess(example.config, env=broker) as service,
    ):
        example.run_script("traffic.py")
        service.wait_for_rows(1000)
        output = run_cli("check", "--config", example.config, env=example.env).stdout
        assert "0 errors and 0 warnings" in output
        example.run_script("traffic.py", "--drift")
        service.wait_for_rows(2000)
        samples = service.get_samples("alert_level")
    levels = {sample.labels["feature"]: sample.value for sample in samples}
    assert levels == {"age": 0, "income": 2, "debt_ratio": 0, "score": 2}
