"""The settings of `Monitor`, and its Prometheus registry."""

import subprocess
import sys

import pytest
from prometheus_client import REGISTRY, Counter, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from stream_psi import InputError, Monitor
from tests.api.helpers import (
    Registry,
    make_columns,
)


def test_labels_reach_monitor_info(create_monitor, registry):
    create_monitor(labels={"team": "risk"})
    (family,) = (item for item in registry.collect() if "monitor_info" in item.name)
    assert family.samples[0].labels["team"] == "risk"


def test_monitors_share_a_registry(create_monitor, registry):
    Counter("predictions", "Predictions.", registry=registry).inc()
    first = create_monitor(name="first")
    second = create_monitor(name="second")
    first.observe(make_columns(3))
    second.observe(make_columns(5))
    assert first.flush() and second.flush()
    names = [
        family.name for family in text_string_to_metric_families(generate_latest(registry).decode())
    ]
    assert len(names) == len(set(names)) and "predictions" in names
    assert [registry.get_value("rows_total", name) for name in ("first", "second")] == [3, 5]
    with pytest.raises(InputError, match="has a monitor 'first' already"):
        create_monitor(name="first")
    assert first.close()
    first.observe(make_columns(3))
    assert [registry.get_value("rows_total", name) for name in ("first", "second")] == [None, 5]
    create_monitor(name="first")
    assert registry.get_value("rows_total", "first") == 3


def test_default_registry_and_store(baseline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    baseline.save("baseline.json")
    with Monitor("baseline.json") as monitor:
        monkeypatch.chdir(tmp_path.parent)
        monitor.observe({"x": 1, "kind": "a"})
        assert monitor.flush()
        assert REGISTRY.get_sample_value("stream_psi_rows_total", {"monitor": "model"}) == 1
    assert (tmp_path / "stream-psi.db").exists()
    assert b"stream_psi" not in generate_latest(REGISTRY)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"windows": {"w": {"span": "50m", "every": "15m"}}},
            r"^windows\.w: span \(50m\) must be a multiple",
        ),
        ({"policy": {"pgae": 1}}, r"^policy\.pgae: unknown key; did you mean 'page'"),
        ({"policy": {"features": {"y": {"mute": True}}}}, "the baseline has no feature 'y'"),
        ({"time": {"timezone": "Mars"}}, r"^time\.timezone: 'Mars' is not a time zone"),
        ({"name": "a b"}, "^name: "),
        ({"store": "mysql://u:s3cret@h/d"}, r"^store\.url: must be sqlite"),
        ({"store": "sqlite:////absent/directory/store.db"}, "writable directory"),
    ],
)
def test_invalid_setting_raises_at_once(create_monitor, settings, message):
    registry = Registry()
    with pytest.raises(InputError, match=message):
        create_monitor(registry=registry, **settings)
    assert not list(registry.collect())


def test_import_loads_no_kafka_or_arrow():
    code = (
        "import sys; from stream_psi import Monitor; Monitor.close; "
        "print({'confluent_kafka', 'pyarrow', 'uvicorn'} & set(sys.modules))"
    )
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
        == "set()\n"
    )
