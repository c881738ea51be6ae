"""The cached text exposition equals what prometheus-client renders from the same series."""

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from stream_psi import Baseline, clock
from stream_psi.exporter.collector import DriftCollector
from stream_psi.exporter.definitions import PREFIX
from stream_psi.exporter.exposition import Exposition
from stream_psi.runtime.health import Health
from stream_psi.runtime.status import BrokenMonitor, StatusProvider
from stream_psi.store.state_store import StateStore
from tests.store import sample

LEVEL = 'a "quoted" \\ level\nwith %s and é'


def parse_samples(body):
    families = text_string_to_metric_families(body.decode())
    return sorted(
        (family.type, entry.name, sorted(entry.labels.items()), entry.value)
        for family in families
        for entry in family.samples
        if entry.name.startswith(PREFIX)
    )


def test_text_matches_prometheus_client(tmp_path):
    table = {"x": [index % 100 for index in range(1000)], "kind": ["a", LEVEL] * 500}
    spec = sample.make_monitor_spec(Baseline.fit(table).frozen)
    store = StateStore(f"sqlite:///{tmp_path / 'store.db'}")
    sample.start_stream(store, spec)
    provider = StatusProvider(store, lambda: {spec.name: Health(clock.monotonic_ms(), None)})
    broken = BrokenMonitor("fraud", "no baseline", {"team": "payments"}, False)
    labels = {spec.name: {"team": LEVEL}}
    provider.set_monitors([spec], {spec.name: "inferences"}, "http://psi", True, labels, [broken])
    registry = CollectorRegistry()
    registry.register(DriftCollector(provider))
    exposition = Exposition(provider)

    bodies = []
    for begin in range(0, 1200, 400):
        sample.commit_records(store, spec, begin, begin + 400)
        bodies.append(parse_samples(exposition.render()))
        assert bodies[-1] == parse_samples(generate_latest(registry))
        assert bodies[-1] == parse_samples(exposition.render())
    store.close()
    assert bodies[0] != bodies[-1]
    label_sets = {(name, *labels): value for _, name, labels, value in bodies[-1]}
    assert label_sets[f"{PREFIX}monitor_broken", ("monitor", "fraud")] == 1
    teams = {(name, dict(labels).get("team")) for name, *labels in label_sets}
    assert teams >= {(f"{PREFIX}alert_level", LEVEL), (f"{PREFIX}monitor_info", "payments")}
