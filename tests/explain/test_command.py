"""`stream-psi explain`, and the service's explainer, on a file and on Apache Kafka."""

import contextlib
import json
import time
from datetime import datetime
from itertools import chain, repeat
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from stream_psi import Baseline
from stream_psi.cli import main
from stream_psi.config import load_config
from stream_psi.config.monitor_spec import load_monitor_spec
from stream_psi.explain.explainer import Explainer
from stream_psi.store import explanations
from stream_psi.store.state_store import StateStore
from tests.explain.simulation import fit_baseline, make_scenario
from tests.runtime.harness import ServiceProcess, produce, write_config
from tests.servers import wait_until
from tests.servers.process import fetch_url
from tests.web.browser import get_text, open_url

WINDOWS = {"daily": {"every": "1d"}}


@pytest.fixture
def run_explain(capsys):
    def run_explain(config, *arguments, expected_status=0):
        command = ["explain", "--config", str(config), "--feature", "income", *map(str, arguments)]
        assert main(command) == expected_status
        output = capsys.readouterr()
        return json.loads(output.out) if "--json" in arguments else output.out + output.err

    return run_explain


def write_monitor(directory, bootstrap="127.0.0.1:1", topic="unread"):
    fit_baseline().save(directory / "baseline.json")
    monitor = {"topic": topic, "windows": WINDOWS, "time": {"field": "time"}}
    return write_config(directory, bootstrap, {"credit": monitor})


def get_onset_ms(finding):
    return datetime.fromisoformat(finding["onset"]).timestamp() * 1000


def test_csv_keeps_version_spelling(tmp_path, run_explain):
    scenario = make_scenario("null", 1)
    frame = pd.DataFrame(scenario.columns).replace({"app_version": {"7.2": "7.10"}})
    frame.to_csv(path := tmp_path / "events.csv", index=False)
    config = write_monitor(tmp_path)
    for period in ([], ["--window", "daily", "--period", "2027-01-05"]):
        finding = run_explain(config, "--file", path, "--json", *period)
        assert finding["causes"][0].items() >= {"field": "app_version", "value": "7.10"}.items()
        assert get_onset_ms(finding) == pytest.approx(scenario.onset_ms, abs=600_000)
    assert "% of it in app_version=7.10" in run_explain(config, "--file", path)
    assert not list(tmp_path.glob("*.db"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--feature", "incom"], "did you mean 'income'"),
        (["--window", "dialy"], "did you mean 'daily'"),
        (["--period", "yesterday"], "--period 'yesterday'"),
        (["--period", "2020-01-01"], "no events"),
    ],
)
def test_invalid_arguments_name_the_cause(tmp_path, run_explain, arguments, expected):
    path = tmp_path / "events.parquet"
    pd.DataFrame(make_scenario(None, 1, row_count=100).columns).to_parquet(path)
    output = run_explain(write_monitor(tmp_path), "--file", path, *arguments, expected_status=2)
    assert expected in output


def test_explainer_survives_any_error(tmp_path, monkeypatch):
    config = load_config(write_monitor(tmp_path))
    list_requests = Mock(side_effect=chain([ValueError], repeat([])))
    monkeypatch.setattr(explanations, "list_open_requests", list_requests)
    with contextlib.closing(StateStore(f"sqlite:///{tmp_path}/store.db")) as store:
        explainer = Explainer(config, [load_monitor_spec(config, "credit")], store)
        explainer.start()
        wait_until(lambda: list_requests.call_count > 1, timeout=10)
        explainer.stop()


def test_topic_sample_ranks_headers(kafka, tmp_path, run_explain):
    scenario = make_scenario("null", 2, row_count=90_000)
    columns = scenario.columns
    rows = zip(
        columns["time"].astype(np.int64).tolist(),
        columns["income"].tolist(),
        columns["platform"].tolist(),
        columns["app_version"].tolist(),
        strict=True,
    )
    messages = [
        ({"time": time_ms, "income": income, "meta": {"os": platform}}, [("producer", version)])
        for time_ms, income, platform, version in rows
    ]
    topic = kafka.create_topic(partitions=3)
    produce(kafka.bootstrap, topic, messages, partitions=[0, 1, 2])
    config = write_monitor(tmp_path, kafka.bootstrap, topic)
    finding = run_explain(config, "--period", "2027-01-05", "--json")
    assert [(cause["field"], cause["value"]) for cause in finding["causes"]] == [
        ("header:producer", "7.2"),
        ("meta.os", "android"),
    ]
    assert get_onset_ms(finding) == pytest.approx(scenario.onset_ms, abs=120_000)
    assert finding["sampled_rows"] <= 30_000
    assert len(finding["records"]) == 5
    for record in finding["records"]:
        value, headers = messages[record["offset"] * 3 + record["partition"]]
        assert np.isnan(value["income"])
        assert headers == [("producer", "7.2")]


def test_notification_links_to_cause(
    kafka, postgres, tmp_path, webhook, alertmanager, start_prometheus, browser, run_explain
):
    generator = np.random.default_rng(0)
    training = {"income": generator.normal(size=5000), "score": generator.normal(size=5000)}
    Baseline.fit(training, output="score").save(tmp_path / "baseline.json")
    minute_ms = (time.time_ns() // 60_000_000_000 - 3) * 60_000
    messages = []
    for time_ms in range(minute_ms - 60_000, minute_ms + 60_000, 30):
        version = str(generator.choice(["7.0", "7.1", "7.2"]))
        is_broken = version == "7.2" and time_ms >= minute_ms
        messages.append(
            {
                "time": time_ms,
                "income": None if is_broken else generator.normal(),
                "score": generator.normal() + is_broken,
                "app_version": version,
                "email": f"person{generator.integers(10**6)}@example.com",
            }
        )
    topic = kafka.create_topic(partitions=2)
    monitor = {
        "topic": topic,
        "windows": {"minute": {"every": "1m"}},
        "time": {"field": "time"},
        "labels": {"team": "risk"},
    }
    store = {"url": postgres.create_database()}
    config = write_config(tmp_path, kafka.bootstrap, {"credit": monitor}, store=store)
    produce(kafka.bootstrap, topic, messages, partitions=[0, 1])
    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(ServiceProcess(config)) for _ in range(2)]
        replicas[0].wait_until(lambda: replicas[0].get_samples("explanation_info"))
        start_prometheus([replicas[0].address], alertmanager)
        (notification, *_) = wait_until(lambda: webhook.find_notifications("FeatureDriftHigh"))
        (alert,) = (a for a in notification["alerts"] if a["labels"]["severity"] == "critical")
        summary = alert["annotations"]["summary"]
        assert summary.startswith("credit: income PSI ")
        assert "missing rose from 0% to 3" in summary
        assert "% of it in app_version=7.2; score " in summary
        assert (alert["labels"]["team"], notification["receiver"]) == ("risk", "risk")

        page = browser.new_page()
        open_url(page, alert["annotations"]["status_url"])
        assert "app_version=7.2" in get_text(page, "#cause")
        reports = fetch_url(f"{replicas[1].url}/api/reports").decode()
        assert '"app_version"' in reports
        assert "@example.com" not in reports + page.content() + replicas[1].scrape()
        assert sum(replica.read_log().count(" explained ") for replica in replicas) == 1
    assert run_explain(config, "--json")["causes"][0]["value"] == "7.2"
