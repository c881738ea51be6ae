"""An HTTP client for the ingest listener, and replicas of it inside the test's process."""

import http.client
import json
from contextlib import closing
from typing import NamedTuple

from stream_psi import clock
from stream_psi.config import Config
from stream_psi.config.monitor_set import load_monitor_set
from stream_psi.sources.http.ingest import HttpIngest
from stream_psi.store.results import read_results
from stream_psi.store.state_store import StateStore
from stream_psi.timeouts import Timeouts
from tests.api.helpers import make_baseline
from tests.servers.process import HOST, reserve_port


class Reply(NamedTuple):
    status: int
    body: dict
    headers: http.client.HTTPMessage


def post(port, body, headers=None, monitor="m", method="POST"):
    """Send `body`: bytes, an iterator of chunks, or a dict or list as JSON."""
    if isinstance(body, dict | list):
        body = json.dumps(body).encode()
    with closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
        connection.request(method, f"/v1/monitors/{monitor}/events", body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, json.loads(response.read()), response.headers)


class Replica:
    """The HTTP ingest of one service, whose monitor `m` has the keys `settings`."""

    def __init__(self, directory, url=None, ingest=None, **settings):
        self.port = reserve_port()
        self.store = StateStore(url or f"sqlite:///{directory}/store.db")
        self.ingest = HttpIngest(self.store, Timeouts(retry_s=0.1, checkpoint_interval_s=0.2))
        self._directory = directory
        if not (directory / "baseline.json").exists():
            make_baseline().save(directory / "baseline.json")
        self.configure({"m": settings}, ingest)

    def configure(self, monitors, ingest=None):
        defaults = {"source": "http", "baseline": "baseline.json"}
        settings = {
            "ingest": {"port": self.port, **(ingest or {})},
            "monitors": {name: defaults | keys for name, keys in monitors.items()},
        }
        config = Config.model_validate(settings, context={"directory": self._directory})
        monitor_set = load_monitor_set(config)
        self.specs = monitor_set.specs
        for spec in self.specs.values():
            self.store.register(spec, clock.now_ms())
        self.ingest.configure(monitor_set.config, self.specs)

    def post(self, body, headers=None, **options):
        return post(self.port, body, headers, **options)

    def read_state(self, monitor="m"):
        return self.store.read_state(self.specs[monitor])

    def read_reports(self, window="w"):
        return [result.build_report() for result in read_results(self.store, "m", window)]

    def close(self):
        self.ingest.stop()
        self.store.close()
