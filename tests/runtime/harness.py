"""The service as users run it: a config file, a process and its HTTP port."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
from urllib.parse import urlencode

import yaml
from confluent_kafka import Producer
from prometheus_client.parser import text_string_to_metric_families

from tests.servers.process import HOST, fetch_url, reserve_port, wait_until

COMMAND = [sys.executable, "-m", "stream_psi"]
FAST_REBALANCE_OPTIONS = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300}


def run_cli(*arguments, expected_status=0, **options):
    """Run a command, assert its exit status, and return the completed process."""
    process = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=240, **options
    )
    assert process.returncode == expected_status, process.stdout + process.stderr
    return process


def write_config(directory, bootstrap, monitors, name="config.yaml", **sections):
    """Windows close without delay, unless a monitor sets `time`. `sections` are top-level keys."""
    config = {
        "kafka": {"bootstrap_servers": bootstrap, "options": FAST_REBALANCE_OPTIONS},
        "monitors": {},
    }
    for monitor, settings in monitors.items():
        time = {"lateness": "0s", "idle_after": "2s", **settings.get("time", {})}
        config["monitors"][monitor] = {"baseline": "baseline.json", **settings, "time": time}
    for key, section in sections.items():
        config[key] = config.get(key, {}) | section
    path = directory / name
    path.write_text(yaml.safe_dump(config))
    return path


def produce(bootstrap, topic, messages, partitions=None, **settings):
    """Send `messages` to `partitions` in rotation, with the producer's `settings`.

    A message is a dict (sent as JSON), bytes or None, or a pair of one of those and headers.
    """
    delivery_errors = []
    producer = Producer(
        {
            "bootstrap.servers": bootstrap,
            "enable.idempotence": True,
            "log_level": 0,
            "linger.ms": 20,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: delivery_errors.append(error),
            **settings,
        }
    )
    for index, message in enumerate(messages):
        value, headers = message if isinstance(message, tuple) else (message, None)
        value = json.dumps(value).encode() if isinstance(value, dict) else value
        partition = partitions[index % len(partitions)] if partitions else -1
        producer.produce(topic, value, headers=headers, partition=partition)
        if index % 20_000 == 19_999:
            producer.flush(60)
    assert producer.flush(60) == 0
    assert not delivery_errors


class ServiceProcess:
    """`stream-psi run` on its own port. `start` after `stop` or `kill` restarts it."""

    def __init__(self, config, *arguments, env=None, command=COMMAND):
        self.port = reserve_port()
        self.address = f"{HOST}:{self.port}"
        self.url = f"http://{self.address}"
        self._command = [*command, "run", "--config", str(config), *map(str, arguments)]
        self._env = {**os.environ, "STREAM_PSI_HTTP__PORT": str(self.port), **(env or {})}
        self._log_path = config.parent / f"service-{self.port}.log"
        self.process = None

    def start(self):
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=self._env, stdout=log, stderr=log)
        self.wait_until(lambda: self.get_status_code("/-/healthy") == 200)
        return self

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def read_log(self):
        return self._log_path.read_text()

    def wait_until(self, condition, timeout=90):
        def check_condition():
            assert self.process.poll() is None, f"the service exited:\n{self.read_log()[-4000:]}"
            return condition()

        return wait_until(check_condition, timeout, lambda: self.read_log()[-4000:], interval=0.1)

    def wait_for_rows(self, row_count, **labels):
        self.wait_until(lambda: (self.get_metric("rows_total", **labels) or 0) >= row_count)

    def get_status_code(self, path):
        try:
            fetch_url(self.url + path)
        except urllib.error.HTTPError as error:
            return error.code
        except OSError:
            return None
        return 200

    def scrape(self):
        return fetch_url(f"{self.url}/metrics").decode()

    def get_samples(self, name, **labels):
        """Return the samples of `stream_psi_NAME` that have `labels`."""
        name = f"stream_psi_{name}"
        text = "".join(f"{line}\n" for line in self.scrape().splitlines() if line.startswith(name))
        return [
            sample
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def get_metric(self, name, **labels):
        """Return the sum of those samples, or None if there is none."""
        samples = self.get_samples(name, **labels)
        return sum(sample.value for sample in samples) if samples else None

    def get_reports(self, **query):
        """Return the result of /api/reports, or an empty list while the store is not ready."""
        try:
            return json.loads(fetch_url(f"{self.url}/api/reports?{urlencode(query)}"))
        except urllib.error.HTTPError:
            return []

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()
