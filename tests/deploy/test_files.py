"""The rules, dashboards and docs agree with each other and with the exported metrics."""

import re

import pytest
import yaml

from deploy.generate import render_files
from stream_psi.exporter.definitions import CATALOGUE, PREFIX
from tests.deploy.dashboards import list_queries, load_dashboards
from tests.deploy.scenario import RULES, run_promtool
from tests.servers.process import ROOT

LABELS = {
    PREFIX + metric.name: {*metric.labels, "job", "namespace", "instance"} for metric in CATALOGUE
}
(GROUP,) = yaml.safe_load(RULES.read_text())["groups"]
ALERTS = {rule["alert"]: rule for rule in GROUP["rules"] if "alert" in rule}


def iter_texts():
    yield "rules", RULES.read_text()
    for name, dashboard in load_dashboards().items():
        yield name, "\n".join(query["expr"] for _, query in list_queries(dashboard))
    for path in (ROOT / "docs").glob("*.md"):
        if path.stem in ("alerts", "runbook", "deploy"):
            yield path.name, path.read_text()


def test_generated_files_are_current():
    stale = [path.name for path, text in render_files().items() if path.read_text() != text]
    assert not stale, "run: make deploy-files"


def test_used_metrics_are_in_catalogue():
    for location, text in iter_texts():
        for name, matchers in re.findall(r"(?<![:\w])(stream_psi_\w+)(?:\{([^}]*)\})?", text):
            assert name in LABELS, location
            labels = set(re.findall(r"(\w+)(?:=~?|!=|!~)[\"'%`]", matchers))
            assert labels <= LABELS[name], (location, name)


def test_series_is_recorded_before_use():
    recorded = {"feature:stream_psi_unexplained:condition"}  # Its previous value is what is read.
    for rule in GROUP["rules"]:
        recorded.add(rule.get("record"))
        assert set(re.findall(r"\w+:stream_psi_\w+:\w+", str(rule))) <= recorded, rule


def test_promtool_accepts_config():
    path = ROOT / "deploy/prometheus/prometheus.yaml"
    assert "SUCCESS" in run_promtool("check", "config", "--lint-fatal", path)


@pytest.mark.parametrize("name", ALERTS)
def test_alert_is_documented(name):
    assert f"#{name.lower()}" in str(ALERTS[name]["annotations"])
    assert f"\n## {name}\n" in (ROOT / "docs/runbook.md").read_text()
    row = f"#{name.lower()}) | {ALERTS[name]['labels']['severity']} |"
    assert row in (ROOT / "docs/alerts.md").read_text()


@pytest.mark.parametrize("name", sorted(ALERTS.keys() - {"DriftMonitorDown"}))
def test_alert_carries_monitor_labels(name):
    assert re.search(r"stream_psi_labels:info|stream_psi_high:labels", ALERTS[name]["expr"])


def test_pending_periods_survive_restart():
    """Prometheus restores an alert only if `for` is at least --rules.alert.for-grace-period."""
    periods = [rule["for"] for rule in ALERTS.values() if "for" in rule]
    assert min(int(period[:-1]) * {"m": 1, "h": 60}[period[-1]] for period in periods) >= 10
