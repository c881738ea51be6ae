"""Prometheus on the shipped configuration and rules. Only addresses and intervals are changed."""

import json
import time
from urllib.parse import urlencode

import yaml

from tests.servers.process import (
    HOST,
    ROOT,
    Server,
    fetch_url,
    find_program,
    is_reachable,
    reserve_port,
)

SHIPPED = ROOT / "deploy/prometheus"


class Prometheus(Server):
    """Scrapes `targets` (each host:port), after about 5 s, and alerts `alertmanager`."""

    def __init__(
        self, targets, alertmanager=None, interval="1s", flags=("--rules.alert.resend-delay=5s",)
    ):
        self._program = find_program("prometheus", hint="apt-get install prometheus")
        super().__init__()
        self._flags = flags
        self.address = f"{HOST}:{reserve_port()}"
        self.url = f"http://{self.address}"
        self._config = config = yaml.safe_load((SHIPPED / "prometheus.yaml").read_text())
        config["global"].update(
            scrape_interval=interval, scrape_timeout=interval, evaluation_interval=interval
        )
        config["rule_files"] = [str(SHIPPED / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        job["static_configs"] = [{"targets": list(targets)}]
        (receivers,) = config["alerting"]["alertmanagers"]
        receivers["static_configs"] = [{"targets": [alertmanager.address] if alertmanager else []}]

    def api(self, path, **parameters):
        return json.loads(fetch_url(f"{self.url}/api/v1/{path}?{urlencode(parameters)}"))["data"]

    def query(self, expression):
        """An instant query's result: a list of {"metric": labels, "value": [time, text]}."""
        return self.api("query", query=expression)["result"]

    def query_range(self, expression, seconds=300, step=1):
        now = time.time()
        return self.api("query_range", query=expression, start=now - seconds, end=now, step=step)[
            "result"
        ]

    def list_firing_alerts(self, alertname=None):
        """The alerts now firing, each with its labels and annotations."""
        alerts = self.api("alerts")["alerts"]
        return [
            a
            for a in alerts
            if a["state"] == "firing" and alertname in (None, a["labels"]["alertname"])
        ]

    def prepare(self):
        (self.directory / "prometheus.yaml").write_text(yaml.safe_dump(self._config))

    def get_command(self):
        return [
            *(self._program, "--config.file=prometheus.yaml", "--storage.tsdb.path=data"),
            *(f"--web.listen-address={self.address}", f"--web.external-url={self.url}"),
            *self._flags,
        ]

    def is_ready(self):
        return is_reachable(f"{self.url}/-/ready")
