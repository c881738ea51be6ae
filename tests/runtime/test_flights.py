"""The main job on real data: flights in Kafka become a page."""

import json
import subprocess

import numpy as np
import pytest

from tests.runtime.harness import ServiceProcess, run_cli, write_config
from tests.servers.flights import ZONE, select_days, write_csv
from tests.servers.process import find_program

FEATURES = "dep_delay,arr_delay,air_time,distance,carrier,origin"
DAYS = [f"2013-02-{day:02}" for day in range(1, 11)]


@pytest.fixture
def config(tmp_path, flights, kafka):
    write_csv(select_days(flights, "2013-01-01", "2013-01-28"), tmp_path / "january.csv")
    run_cli(
        "fit", tmp_path / "january.csv", "-o", tmp_path / "baseline.json", "--features", FEATURES
    )
    monitor = {
        "topic": kafka.create_topic(),
        "time": {"field": "scheduled", "timezone": ZONE},
        "windows": {"daily": {"every": "1d"}},
    }
    return write_config(tmp_path, kafka.bootstrap, {"flights": monitor})


def send_days(config, flights, first_day, last_day):
    rows = select_days(flights, first_day, last_day)
    write_csv(rows, config.parent / "part.csv")
    run_cli("send", config.parent / "part.csv", "--config", config)
    return len(rows)


def wait_for_daily_reports(service, count):
    service.wait_until(lambda: len(service.get_reports(window="daily")) >= count)
    return service.get_reports(window="daily")


def count_with_numpy(column, feature):
    if feature["edges"] is not None:
        return [
            *np.histogram(column.dropna(), [-np.inf, *feature["edges"], np.inf])[0],
            column.isna().sum(),
        ]
    levels = [entry["label"] for entry in feature["bins"][:-2]]
    return [
        *((column == level).sum() for level in levels),
        (~column.dropna().isin(levels)).sum(),
        column.isna().sum(),
    ]


def compute_psi_with_numpy(expected, actual):
    counts = np.array([expected, actual], float)
    counts = counts[:, counts.any(axis=0)] + 0.5
    p, q = counts / counts.sum(axis=1, keepdims=True)
    return ((q - p) * np.log(q / p)).sum()


def assert_reports_match_numpy(reports, flights):
    january = select_days(flights, "2013-01-01", "2013-01-28")
    for report in reports:
        day = select_days(flights, report["period"], report["period"])
        assert report["rows"] == len(day)
        for name, feature in report["features"].items():
            expected = count_with_numpy(january[name], feature)
            actual = count_with_numpy(day[name], feature)
            assert [entry["baseline_count"] for entry in feature["bins"]] == expected
            assert [entry["current_count"] for entry in feature["bins"]] == actual
            assert feature["psi"] == pytest.approx(
                compute_psi_with_numpy(expected, actual), rel=1e-9
            )


def test_blizzard_sends_one_notification(config, flights, alertmanager, webhook, start_prometheus):
    with ServiceProcess(config) as service:
        prometheus = start_prometheus([service.address], alertmanager)
        service.wait_until(
            lambda: (
                service.get_status_code("/-/ready") == 200
                and prometheus.query("stream_psi_alert_level")
            )
        )
        send_days(config, flights, DAYS[0], DAYS[-1])
        reports = wait_for_daily_reports(service, 9)

        assert_reports_match_numpy(reports, flights)
        by_day = {report["period"]: report["features"] for report in reports}
        assert list(by_day) == DAYS[: len(reports)][::-1]
        assert by_day["2013-02-07"]["dep_delay"]["status"] == "stable"
        for day in ("2013-02-08", "2013-02-09"):
            assert by_day[day]["dep_delay"]["psi"] > 2
            assert by_day[day]["dep_delay"]["missing_ratio"] > 0.5
        assert {features["distance"]["status"] for features in by_day.values()} == {"stable"}

        (notification,) = service.wait_until(lambda: webhook.find_notifications("FeatureDriftHigh"))
        pages = [
            alert
            for alert in notification["alerts"]
            if alert["labels"]["alertname"] == "FeatureDriftHigh"
        ]
        summaries = {alert["labels"]["feature"]: alert["annotations"]["summary"] for alert in pages}
        assert set(summaries) == {"dep_delay", "arr_delay", "air_time"}
        for name, summary in summaries.items():
            psi = service.get_metric("cause_value", feature=name, threshold="page")
            assert f"{name} PSI {psi:.2f}, missing rose from" in summary
            assert psi in [pytest.approx(by_day[day][name]["psi"]) for day in by_day]

        promtool = subprocess.run(
            [find_program("promtool", hint="apt-get install prometheus"), "check", "metrics"],
            input=service.scrape(),
            text=True,
            capture_output=True,
        )
        assert (promtool.returncode, promtool.stdout + promtool.stderr) == (0, "")
        assert "drift monitor=flights window=daily period=2013-02-08" in service.read_log()
        assert service.stop() == 0


def test_killed_service_agrees_with_backtest(config, flights):
    with ServiceProcess(config) as service:
        row_count = send_days(config, flights, DAYS[0], DAYS[4])
        service.wait_for_rows(1)
        row_count += send_days(config, flights, DAYS[5], DAYS[-1])
        service.kill()
        service.start()
        reports = wait_for_daily_reports(service, 10)
        assert service.get_metric("rows_total") == row_count
    assert_reports_match_numpy(reports, flights)

    write_csv(
        select_days(flights, DAYS[0], DAYS[-1]).sample(frac=1, random_state=1),
        config.parent / "shuffled.csv",
    )
    lines = run_cli(
        "backtest", config.parent / "shuffled.csv", "--config", config, "--json"
    ).stdout.splitlines()
    for served, replayed in zip(reversed(reports), map(json.loads, lines), strict=True):
        assert (served["period"], served["partial"]) == (replayed["period"], replayed["partial"])
        for name, feature in served["features"].items():
            keys = ("bins", "psi", "status")
            assert [feature[key] for key in keys] == [
                replayed["features"][name][key] for key in keys
            ]
