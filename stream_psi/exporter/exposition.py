"""The service's `/metrics` body, in Prometheus's text format 0.0.4.

prometheus-client builds a dict for each series and formats it again on every scrape, which takes
longer than the scrape timeout for a few hundred monitors. This keeps the text of each group of
series, and formats a group again only when its labels or values have changed.
"""

from functools import lru_cache
from threading import Lock

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from stream_psi.exporter.definitions import CATALOGUE, LABEL_NAMES, PREFIX
from stream_psi.exporter.monitor_series import iter_series
from stream_psi.exporter.series import SeriesGroup
from stream_psi.runtime.status import StatusProvider

_HEADERS = frozendict(
    {
        metric.name: (
            f"# HELP {PREFIX}{metric.name} {metric.help}\n"
            f"# TYPE {PREFIX}{metric.name} {metric.kind}\n"
        ).encode()
        for metric in CATALOGUE
    }
)


class Exposition:
    """Renders the series of `provider`, and the process's CPU and memory. It is thread-safe."""

    def __init__(self, provider: StatusProvider) -> None:
        self._provider = provider
        self._process_registry = CollectorRegistry()
        ProcessCollector(registry=self._process_registry)
        self._text_by_hash: dict[int, bytes] = {}
        self._lock = Lock()

    def render(self) -> bytes:
        """Return the current body. It reads the store."""
        with self._lock:
            parts_by_name = {name: [header] for name, header in _HEADERS.items()}
            text_by_hash = {}
            for group in iter_series([self._provider]):
                key = hash(
                    (group.name, group.label_values, group.values.tobytes(), group.monitor_labels)
                )
                text = self._text_by_hash.pop(key, None)
                text_by_hash[key] = _format_group(group) if text is None else text
                parts_by_name[group.name].append(text_by_hash[key])
            self._text_by_hash = text_by_hash
        process_text = generate_latest(self._process_registry)
        return b"".join([process_text, *[*parts for parts in parts_by_name.values()]])


def _format_group(group: SeriesGroup) -> bytes:
    names = [*LABEL_NAMES[group.name], *group.monitor_labels]
    pairs = ",".join(f'{name}="%s"' for name in names)
    template = PREFIX + group.name + (f"{{{pairs}}}" if pairs else "") + " %r\n"
    monitor_values = [_escape_label_value(value) for value in group.monitor_labels.values()]
    return "".join(
        [
            template % (*map(_escape_label_value, label_values), *monitor_values, value)
            for label_values, value in group.iter_known()
        ]
    ).encode(errors="replace")


@lru_cache(maxsize=2**14)
def _escape_label_value(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
