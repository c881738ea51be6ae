"""The series that a scrape exports for a monitor's windows."""

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from stream_psi import clock
from stream_psi.config.monitor_spec import estimate_max_series
from stream_psi.exporter.collector import DriftCollector
from stream_psi.exporter.definitions import CATALOGUE, PREFIX
from stream_psi.runtime.health import Health
from stream_psi.runtime.status import StatusProvider
from tests.streaming.simulation import (
    DAY,
    HOUR,
    START,
    Simulation,
    make_day,
)

WINDOWS = {
    "daily": {"every": "1d"},
    "rolling": {"span": "24h", "every": "1h"},
    "lot": {"batch": "lot"},
}
LABELS = {"monitor": "m", "window": "daily", "segment": "all", "feature": "x"}


def make_registry(simulation, with_bins=True):
    provider = StatusProvider(
        simulation.store, lambda: {"m": Health(clock.monotonic_ms(), None, broker_up=True, lag=0)}
    )
    provider.set_monitors([simulation.spec], {"m": "t"}, "http://localhost", with_bins)
    registry = CollectorRegistry()
    registry.register(DriftCollector(provider))
    return registry


def get_samples(registry, name=""):
    return [
        sample
        for family in registry.collect()
        for sample in family.samples
        if sample.name.startswith(PREFIX + name)
    ]


def test_empty_monitor_exports_no_score(tmp_path):
    registry = make_registry(Simulation(tmp_path, WINDOWS))
    text = generate_latest(registry).decode()
    assert [
        metric.name
        for metric in CATALOGUE
        if f"# TYPE {PREFIX}{metric.name} {metric.kind}\n" not in text
    ] == []
    assert (
        registry.get_sample_value(
            f"{PREFIX}threshold_crossings_total", LABELS | {"threshold": "page"}
        )
        == 0
    )
    assert {
        sample.name
        for sample in get_samples(registry)
        if sample.name.endswith("_total") and sample.value == 0
    } == {PREFIX + metric.name for metric in CATALOGUE if metric.kind == "counter"}
    assert get_samples(registry, "value") == get_samples(registry, "provisional_value") == []


def test_scrape_matches_report(tmp_path):
    simulation = Simulation(tmp_path, WINDOWS)
    simulation.publish_live(
        make_day(0) + make_day(1, shift=1) + make_day(2, shift=1)[:200], step_ms=HOUR
    )
    registry = make_registry(simulation)
    feature = simulation.get_reports("daily")[-1]["features"]["x"]

    def get_value(name, **labels):
        return registry.get_sample_value(PREFIX + name, LABELS | labels)

    assert (get_value("value"), get_value("noise_ceiling")) == (
        feature["psi"],
        feature["noise_ceiling"],
    )
    assert (get_value("alert_level"), get_value("threshold_crossings_total", threshold="page")) == (
        2,
        1,
    )
    assert (
        get_value("cause_value", threshold="page", bin=feature["bins"][9]["label"])
        == feature["psi"]
    )
    assert get_value("cause_since_timestamp_seconds", threshold="page") == (START + DAY) / 1000
    assert get_value("provisional_value") > 0.25
    assert get_value("provisional_value", window="rolling") > 0.25
    for name, key, scale in (
        ("bin_ratio", "current_count", 400),
        ("bin_contribution", "contribution", 1),
    ):
        exported = {
            sample.labels["bin"]: sample.value
            for sample in get_samples(registry, name)
            if sample.labels["window"] == "daily"
        }
        assert exported == pytest.approx(
            {bin["label"]: bin[key] / scale for bin in feature["bins"]}
        )
    assert len(get_samples(registry)) <= estimate_max_series(simulation.spec, True)
    assert get_samples(make_registry(simulation, with_bins=False), "bin_") == []

    simulation.advance_clock(3 * DAY)
    assert (
        get_value("value"),
        get_value("withheld", reason="too_few_rows"),
        get_value("alert_level"),
    ) == (
        None,
        1,
        2,
    )
