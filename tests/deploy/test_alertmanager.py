"""Routing, grouping, inhibition and notification text, on real Prometheus and Alertmanager."""

import contextlib
import re
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.deploy.fake_replica import serve_samples
from tests.servers import reserve_port, wait_until
from tests.servers.alertmanager import SHIPPED, Alertmanager
from tests.servers.process import HOST, ROOT, find_program, run_command

CONFIG = SHIPPED / "alertmanager.yaml"
UNCOMMENTED = CONFIG.read_text().replace("    #> ", "    ")


def run_amtool(*arguments):
    return run_command(
        find_program("amtool", hint="apt-get install prometheus-alertmanager"), *arguments
    )


def raise_alert(alertmanager, name, severity, summary="", **labels):
    pairs = [
        f'{key}="{value}"'
        for key, value in {"alertname": name, "severity": severity, **labels}.items()
    ]
    run_amtool(
        "alert",
        "add",
        f"--alertmanager.url={alertmanager.url}",
        *pairs,
        f'--annotation=summary="{summary}"',
    )


@pytest.fixture
def add_receivers(webhook, tmp_path):
    def add_receivers(config):
        """Enable PagerDuty and Slack as the comments describe, both on the loopback receiver."""
        pager, team, *_ = yaml.safe_load(UNCOMMENTED)["receivers"]
        (tmp_path / "key").write_text("key")
        (tmp_path / "slack").write_text(f"{webhook.url}slack")
        pager["pagerduty_configs"][0].update(
            url=f"{webhook.url}pagerduty", routing_key_file=str(tmp_path / "key")
        )
        team["slack_configs"][0].update(api_url_file=str(tmp_path / "slack"))
        config["receivers"][:2] = [
            pager,
            team | {"webhook_configs": config["receivers"][1]["webhook_configs"]},
        ]

    return add_receivers


@pytest.mark.parametrize(
    "text", [CONFIG.read_text(), UNCOMMENTED], ids=["as shipped", "with PagerDuty and Slack"]
)
def test_amtool_accepts_config(tmp_path, text):
    shutil.copytree(SHIPPED, tmp_path, dirs_exist_ok=True)
    (tmp_path / CONFIG.name).write_text(text)
    assert re.search(r"1 templates\s+SUCCESS", run_amtool("check-config", tmp_path / CONFIG.name))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("severity=critical", "pager,team"),
        ("severity=warning", "team"),
        ("severity=critical team=risk", "pager,risk"),
        ("severity=warning team=risk", "risk"),
        ("severity=critical repeat=true", "discard"),
    ],
)
def test_routes_by_severity_and_owner(labels, expected):
    receivers = run_amtool("config", "routes", "test", f"--config.file={CONFIG}", *labels.split())
    assert receivers.strip() == expected


def test_inhibition_matches_feature(alertmanager):
    labels = {"monitor": "credit", "window": "daily", "segment": "all"}
    raise_alert(alertmanager, "FeatureDriftHigh", "critical", **labels, feature="income")
    raise_alert(alertmanager, "DriftMonitorNoTraffic", "warning", monitor="fraud")
    for feature in ("income", "age"):
        raise_alert(alertmanager, "FeatureDriftModerate", "warning", **labels, feature=feature)
    for monitor in ("credit", "fraud"):
        raise_alert(alertmanager, "DriftScoreWithheld", "warning", monitor=monitor, feature="zip")
    inhibited = {
        tuple(alert["labels"][key] for key in ("alertname", "monitor", "feature"))
        for alert in alertmanager.list_alerts()
        if alert["status"]["inhibitedBy"]
    }
    assert inhibited == {
        ("FeatureDriftModerate", "credit", "income"),
        ("DriftScoreWithheld", "fraud", "zip"),
    }


def test_many_alerts_are_one_notification(webhook, start_prometheus, add_receivers):
    scores = {f"f{index:02}": 0.3 + index / 100 for index in range(40)}
    samples = [("store_up", {}, 1), ("monitor_info", {}, 1), ("alert_level", {"feature": "age"}, 1)]
    for feature, score in scores.items():
        values = {
            "alert_level": 2,
            "cause_value": score,
            "cause_rows": 684,
            "cause_ratio": 0.33,
            "cause_reference_ratio": 0.02,
            "feature_rank": 1 if feature == "f07" else 2,
            "cause_since_timestamp_seconds": 86400,
        }
        samples += [
            (name, {"feature": feature, "bin": "<!channel>"}, value)
            for name, value in values.items()
        ]

    with contextlib.ExitStack() as stack:
        targets = [stack.enter_context(serve_samples(samples)) for _ in range(3)]
        alertmanager = stack.enter_context(
            Alertmanager(webhook.url, group_wait="8s", edit=add_receivers)
        )
        start_prometheus(targets, alertmanager)
        wait_until(lambda: len(webhook.notifications) >= 3, message=alertmanager.read_log)
        # Prometheus resends firing alerts every 5 s, which must not repeat the notification.
        updated_at = alertmanager.list_alerts()[0]["updatedAt"]
        wait_until(lambda: alertmanager.list_alerts()[0]["updatedAt"] != updated_at)

    assert sorted(webhook.paths) == ["/", "/pagerduty", "/slack"]
    posted = dict(zip(webhook.paths, webhook.notifications, strict=True))
    assert len(posted["/"]["alerts"]) == 41
    page = posted["/pagerduty"]
    (slack,) = posted["/slack"]["attachments"]
    line = "credit: {} PSI {:.2f}, ‹!channel› rose from 2% to 33% since 1970-01-02 00:00 UTC"
    link = "https://psi.example/?monitor=credit&window=daily&segment=all&feature=f07"
    assert page["payload"]["summary"] == line.format("f07", 0.37) + " (40 alerts in all)"
    assert page["links"] == [{"href": link, "text": "Status UI"}]
    assert slack["title_link"] == link
    # The most important feature leads, and the others follow by falling PSI.
    order = ["f07", *(name for name in reversed(scores) if name != "f07")]
    lines = "".join(f"- {line.format(name, scores[name])} [daily, 684 rows]\n" for name in order)
    for text in (page["payload"]["custom_details"]["firing"], slack["text"]):
        assert lines in text
        assert text.count("https://psi.example/runbook#featuredrifthigh") == 1
    assert slack["text"].index("credit: f00") < slack["text"].index("credit: age")
    assert "credit: age" not in str(page)


def test_late_cause_updates_incident(webhook, start_prometheus, add_receivers):
    def wait_for_pages(count):
        def list_pages():
            pages = [page for page in webhook.notifications if "dedup_key" in page]
            return pages[count - 1 :] and pages

        return wait_until(list_pages, message=alertmanager.read_log)

    samples = [("alert_level", {}, 2), ("store_up", {}, 1)]
    with (
        serve_samples(samples) as target,
        Alertmanager(webhook.url, "0s", "1s", edit=add_receivers) as alertmanager,
    ):
        start_prometheus([target], alertmanager)
        wait_for_pages(1)
        samples.append(("explanation_info", {}, 1))
        wait_for_pages(2)
        samples[0] = ("alert_level", {}, 0)
        pages = wait_for_pages(3)

    assert len({page["dedup_key"] for page in pages}) == 1
    assert [(page["event_action"], page["payload"]["summary"]) for page in pages] == [
        ("trigger", "credit: income has drifted"),
        ("trigger", "credit: income has drifted; 98% of it in app_version=7.2"),
        ("resolve", "Resolved: credit"),
    ]
    for page in pages:
        assert page["payload"]["custom_details"]["firing"].count("credit: income") == 1


def test_page_outlasts_prometheus_downtime(alertmanager, start_prometheus):
    services = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
    flags = [flag for flag in services["prometheus"]["command"] if flag.startswith("--rules.")]
    for path in ("deploy/prometheus/prometheus.yaml", "docs/alerts.md"):
        assert all(flag in (ROOT / path).read_text() for flag in flags)
    with serve_samples([("store_up", {}, 1), ("alert_level", {}, 2)]) as target:
        prometheus = start_prometheus([target], alertmanager, flags=flags)
        (alert,) = wait_until(alertmanager.list_alerts)
        prometheus.kill()
    assert datetime.fromisoformat(alert["endsAt"]) > datetime.now(UTC) + timedelta(minutes=15)


def test_stall_is_a_separate_incident(webhook, add_receivers):
    def list_pages():
        return [page for page in webhook.notifications if "dedup_key" in page]

    with Alertmanager(webhook.url, group_wait="0s", edit=add_receivers) as alertmanager:
        for name in ("FeatureDriftHigh", "DriftMonitorStalled"):
            raise_alert(alertmanager, name, "critical", name, monitor="credit")
        wait_until(lambda: len(list_pages()) >= 2, message=alertmanager.read_log)
    assert len({page["dedup_key"] for page in list_pages()}) == 2
    for page in list_pages():
        assert page["links"][0]["text"] == "Alertmanager"
        entry = f"Runbook: docs/runbook.md#{page['payload']['summary'].lower()} "
        assert entry in page["payload"]["custom_details"]["firing"]


def test_printer_shows_test_page():
    port = reserve_port()
    command = [sys.executable, SHIPPED / "print_notifications.py", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as printer:
        try:
            printer.stdout.readline()
            with Alertmanager(f"http://{HOST}:{port}/", group_wait="0s") as alertmanager:
                raise_alert(
                    alertmanager, "FeatureDriftHigh", "critical", "A test page", monitor="test"
                )
                assert printer.stdout.readline() == "firing FeatureDriftHigh: A test page\n"
        finally:
            printer.terminate()
