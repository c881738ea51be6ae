"""The series as a prometheus-client collector, for an application's own registry."""

from collections.abc import Iterable
from typing import override

from prometheus_client import Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from stream_psi.exporter.definitions import CATALOGUE, LABEL_NAMES, PREFIX
from stream_psi.exporter.monitor_series import iter_series
from stream_psi.runtime.status import StatusProvider


class DriftCollector(Collector):
    """Collects the series of `providers`. The attribute of that name may be modified later."""

    def __init__(self, *providers: StatusProvider) -> None:
        self.providers = list(providers)

    def describe(self) -> Iterable[Metric]:
        """Return the empty families, so that registration does not read the store."""
        return _create_families().values()

    @override
    def collect(self) -> Iterable[Metric]:
        families = _create_families()
        for group in iter_series(tuple(self.providers)):
            label_names = LABEL_NAMES[group.name]
            families[group.name].samples += [
                Sample(
                    PREFIX + group.name,
                    dict(zip(label_names, label_values, strict=True), **group.monitor_labels),
                    value,
                )
                for label_values, value in group.iter_known()
            ]
        return families.values()


def _create_families() -> dict[str, Metric]:
    return {
        metric.name: Metric(PREFIX + metric.name.removesuffix("_total"), metric.help, metric.kind)
        for metric in CATALOGUE
    }
