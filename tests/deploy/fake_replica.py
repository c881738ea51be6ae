"""A fake replica, which serves chosen values under the catalogue's names and labels."""

import contextlib

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.metrics_core import Metric

from stream_psi.exporter.definitions import LABEL_NAMES, PREFIX
from tests.servers.process import HOST

DEFAULT_LABELS = {
    "monitor": "credit",
    "window": "daily",
    "segment": "all",
    "feature": "income",
    "threshold": "page",
    "bin": "(missing)",
    "reason": "r",
    "kind": "calendar",
    "against": "baseline",
    "baseline_id": "b",
    "topic": "credit",
    "url": "https://psi.example/",
    "field": "app_version",
    "finding": "98% of it in app_version=7.2",
}


def get_labels(name, monitor_labels=frozendict(), **labels):
    """Return a value for each label of the metric `name`, from `labels` or the defaults."""
    return {key: (DEFAULT_LABELS | labels)[key] for key in LABEL_NAMES[name]} | dict(monitor_labels)


class _Collector:
    def __init__(self, samples):
        self._samples = samples

    def collect(self):
        families = {}
        for name, labels, value in self._samples:
            family = families.setdefault(name, Metric(PREFIX + name, "", "unknown"))
            family.add_sample(PREFIX + name, get_labels(name, **labels), value)
        return families.values()


@contextlib.contextmanager
def serve_samples(samples):
    """Serve (name, labels, value) triples, and yield the address. The list may grow meanwhile."""
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Collector(samples))
    server, _ = start_http_server(0, HOST, registry)
    try:
        yield f"{HOST}:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()
