"""A config with many owners: `include`, `defaults`, and errors that affect one monitor only."""

import pytest

from stream_psi import Baseline, limits
from stream_psi.config import ConfigError
from stream_psi.config.monitor_set import load_monitor_set
from stream_psi.errors import InputError

INCLUDE = "include: [monitors.d/*.yaml]\n"


@pytest.fixture
def include_directory(tmp_path):
    """Holds a baseline and two valid files, with the monitors `ads` and `credit`."""
    directory = tmp_path / "monitors.d"
    directory.mkdir()
    Baseline.fit({"x": list(range(200))}).save(directory / "b.json")
    (directory / "ads.yaml").write_text("monitors: {ads: {topic: a, baseline: b.json}}")
    (directory / "risk.yaml").write_text(format_credit())
    return directory


def format_credit(keys="baseline: b.json"):
    return f"monitors: {{credit: {{topic: c, labels: {{team: risk}}, {keys}}}}}"


def test_paths_are_relative_to_own_file(load, include_directory, tmp_path):
    (include_directory / "web.yaml").write_text("monitors: {web: {topic: w}}")
    config = load(INCLUDE + "defaults: {baseline: shared.json}\nmonitors: {main: {topic: m}}")
    assert {name: monitor.baseline for name, monitor in config.monitors.items()} == {
        "main": tmp_path / "shared.json",
        "ads": include_directory / "b.json",
        "credit": include_directory / "b.json",
        "web": tmp_path / "shared.json",
    }


def test_defaults_merge_key_by_key(load):
    config = load(
        """
        defaults:
          baseline: b.json
          topic: shared
          registry: {url: "http://me:hunter2@registry"}
          labels: {team: platform, tier: gold}
          time: {timezone: Europe/Oslo}
          windows: {daily: {every: 1d}, hourly: {every: 1h}}
        monitors:
          plain:
          custom:
            format: avro
            labels: {team: risk}
            time: {field: at}
            windows: {hourly: null, weekly: {every: 7d}}
          posted: {source: http}
        """
    )
    plain, custom, posted = config.monitors.values()
    assert (plain.topic, plain.registry, posted.topic) == ("shared", None, "")
    assert (list(plain.windows), list(custom.windows)) == (["daily", "hourly"], ["daily", "weekly"])
    assert (custom.time.field, custom.time.timezone) == ("at", "Europe/Oslo")
    assert custom.labels == {"team": "risk", "tier": "gold"}
    assert "hunter2" in custom.registry.url.get_secret_value()
    assert "hunter2" not in repr(config)


def test_variables_override_includes(load, include_directory):
    config = load(INCLUDE, DEFAULTS__POLICY__PAGE="0.3", MONITORS__ADS__POLICY__PAGE="0.4")
    assert [monitor.policy.page for monitor in config.monitors.values()] == [0.4, 0.3]


def test_error_in_defaults_is_reported_once(load, include_directory):
    with pytest.raises(ConfigError) as raised:
        load(INCLUDE + "defaults: {time: {timezon: UTC}}")
    (message,) = raised.value.messages
    assert "config.yaml: defaults.time.timezon: unknown key; did you mean 'timezone'" in message


def test_invalid_monitor_fails_alone(load, include_directory):
    (include_directory / "risk.yaml").write_text(format_credit("baselin: b.json"))
    config = load(INCLUDE)
    assert list(config.monitors) == ["ads"]
    assert config.monitor_errors["credit"].labels == {"team": "risk"}
    assert config.select_monitor("ads")[1].topic == "a"
    with pytest.raises(InputError, match=r"risk.yaml: monitors.credit.baselin: unknown key"):
        config.select_monitor("credit")
    with pytest.raises(InputError, match="several monitors"):
        config.select_monitor(None)


@pytest.mark.parametrize(
    ("text", "key", "expected_message"),
    [
        ("monitors: {", "monitors.d/web.yaml", "web.yaml, line 1"),
        ("", "monitors.d/web.yaml", "must be a mapping"),
        ("monitors: [web]", "monitors.d/web.yaml", "must be a mapping of names"),
        ("store: {url: x}", "monitors.d/web.yaml", "holds only the key monitors"),
        ("monitors: {ads: {topic: other}}", "ads", "is also defined in"),
        ("monitors: {a b: {topic: t, baseline: b}}", "a b", "must be a short name"),
    ],
)
def test_invalid_file_fails_alone(load, include_directory, text, key, expected_message):
    (include_directory / "web.yaml").write_text(text)
    config = load(INCLUDE)
    assert [monitor.topic for monitor in config.monitors.values()] == ["a", "c"]
    assert list(config.monitor_errors) == [key]
    assert expected_message in config.monitor_errors[key].message


def test_missing_include_is_an_error(load, include_directory, tmp_path):
    (tmp_path / "empty").mkdir()
    config = load("include: [monitors.d/*.yaml, '*.yaml', empty/*.yaml, typo/*.yaml, typo.yaml]")
    assert list(config.monitor_errors) == ["typo", "typo.yaml"]


def test_monitor_count_is_limited(load, include_directory, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MONITORS", 1)
    with pytest.raises(ConfigError, match="there are 2 and the limit is 1"):
        load(INCLUDE)


def test_missing_baseline_fails_alone(load, include_directory):
    (include_directory / "risk.yaml").write_text(format_credit("baseline: typo.json"))
    monitor_set = load_monitor_set(load(INCLUDE))
    assert list(monitor_set.specs) == list(monitor_set.config.monitors) == ["ads"]
    assert "typo.json" in monitor_set.errors["credit"].message
    assert monitor_set.errors["credit"].labels == {"team": "risk"}


def test_no_valid_monitor_raises(load):
    with pytest.raises(ConfigError, match=r"baseline\.json"):
        load_monitor_set(load())


@pytest.mark.parametrize(
    "text", [format_credit("baseline: typo.json"), format_credit("baselin: b.json"), "monitors: {"]
)
def test_reload_keeps_broken_monitor(load, include_directory, text):
    first = monitor_set = load_monitor_set(load(INCLUDE))
    (include_directory / "risk.yaml").write_text(text)
    for _ in range(2):
        monitor_set = load_monitor_set(load(INCLUDE, MONITORS__ADS__TOPIC="new"), monitor_set)
        assert monitor_set.specs["credit"] is first.specs["credit"]
        assert list(monitor_set.errors) == ["credit"]
        assert monitor_set.errors["credit"].labels == {"team": "risk"}
        assert monitor_set.config.monitors["ads"].topic == "new"
    (include_directory / "risk.yaml").unlink()
    monitor_set = load_monitor_set(load(INCLUDE), monitor_set)
    assert (list(monitor_set.specs), monitor_set.errors) == (["ads"], {})
