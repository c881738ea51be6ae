"""The alerts about the service itself: silent, firing and resolved."""

import pytest

from tests.deploy.scenario import Deployment, assert_alerts, make_steps, to_seconds

DOWN = "DriftMonitorDown"
STALLED = "DriftMonitorStalled"
NO_TRAFFIC = "DriftMonitorNoTraffic"
CANNOT_PAGE = "DriftMonitorCannotPage"
REJECTING = "DriftMonitorRejecting"
HOUR = 60


def make_message(minute, alert, severity, summary, description, **labels):
    annotations = {
        "summary": summary,
        "description": description,
        "status_url": "https://psi.example/" + ("?monitor=credit" if "monitor" in labels else ""),
        "runbook_url": f"https://psi.example/runbook#{alert.lower()}",
    }
    return minute, alert, {"job": "stream-psi", "severity": severity} | labels, annotations


def make_stalled_message(minute, summary, **labels):
    description = (
        "New drift would not page. The status UI gives the error. "
        "No row is lost while Kafka still holds it."
    )
    return make_message(minute, STALLED, "critical", summary, description, **labels)


def test_one_working_replica_suffices(tmp_path):
    deployment = Deployment(60)
    deployment.failed_scrapes["a"].update(range(10, 60))
    for name, value in {"broker_up": 0, "store_up": 0, "stale": 1}.items():
        deployment.set_metric(name, value, replica="b")
    assert_alerts(tmp_path, deployment, firing=[])


@pytest.mark.parametrize("kind", ["scrape", "discovery"])
def test_crash_loop_pages_once(tmp_path, kind):
    deployment = Deployment(60)
    deployment.add_outage(kind, set(range(10, 40)) - {25})
    assert_alerts(tmp_path, deployment, firing=[(DOWN, range(15, 42))])


def test_unscraped_job_pages(tmp_path):
    deployment = Deployment(20, job="other")
    deployment.add_outage("scrape", range(20))
    assert_alerts(tmp_path, deployment, firing=[(DOWN, range(5, 20))])


def test_custom_job_name_is_monitored(tmp_path):
    deployment = Deployment(30, job="loans")
    deployment.add_outage("scrape", range(15, 30))
    assert_alerts(tmp_path, deployment, firing=[(DOWN, range(20, 30))])


def test_retired_install_expires(tmp_path):
    minutes = 25 * HOUR
    kept = Deployment(minutes, ("a",))
    retired = Deployment(minutes, ("a",), job="stream-psi-old")
    retired.set_metric("alert_level", 2)
    retired.add_outage("discovery", range(10, minutes))
    day = 24 * HOUR
    assert_alerts(
        tmp_path,
        kept,
        retired,
        firing=[(DOWN, range(15, day + 12)), ("FeatureDriftHigh", range(day + 12))],
    )


def test_broker_outage_pages_once(tmp_path):
    deployment = Deployment(80)
    deployment.set_metric("broker_up", make_steps(1, (10, 0), (33, 1), (34, 0), (60, 1)))
    deployment.set_metric("stale", make_steps(0, (10, 1), (33, 0), (34, 1), (60, 0)))
    deployment.add_outage("scrape", {14, 30, 31, 32})
    summary = "credit has stopped counting: topic credit is absent, denied or unreachable"
    expected = make_stalled_message(20, summary, monitor="credit")
    assert_alerts(tmp_path, deployment, firing=[(STALLED, range(20, 65))], messages=[expected])


def test_store_outage_is_one_page(tmp_path):
    deployment = Deployment(60)
    deployment.set_metric("stale", make_steps(0, (10, 1), (40, 0)), monitor="fraud")
    deployment.add_outage("store", range(10, 40))
    expected = make_stalled_message(
        20, "stream-psi has stopped counting: no replica can use the store"
    )
    assert_alerts(tmp_path, deployment, firing=[(STALLED, range(20, 45))], messages=[expected])


def test_stalled_progress_pages(tmp_path):
    deployment = Deployment(60)
    deployment.set_metric(
        "last_progress_timestamp_seconds",
        lambda minute: to_seconds(10 if 10 < minute < 40 else minute),
    )
    expected = make_stalled_message(
        23, "credit has stopped counting: the workers make no progress", monitor="credit"
    )
    assert_alerts(tmp_path, deployment, firing=[(STALLED, range(23, 45))], messages=[expected])


def test_all_replicas_stale_pages(tmp_path):
    deployment = Deployment(60)
    deployment.set_metric("stale", make_steps(0, (10, 1), (40, 0)))
    assert_alerts(tmp_path, deployment, firing=[(STALLED, range(20, 45))])


def test_short_outages_do_not_page(tmp_path):
    deployment = Deployment(60)
    deployment.set_metric("broker_up", make_steps(1, (5, 0), (13, 1), (15, 0), (22, 1)))
    deployment.add_outage("store", range(30, 38))
    assert_alerts(tmp_path, deployment, firing=[])


def test_nightly_job_warns_on_missed_night(tmp_path):
    deployment = Deployment(80 * HOUR, ("a",))
    runs = [(hour * HOUR, to_seconds(hour * HOUR)) for hour in (25, 49, 78)]
    deployment.set_metric("last_row_timestamp_seconds", make_steps(0, *runs))
    description = (
        "The model has stopped, or its events no longer reach this monitor. "
        "Drift alerts keep their level."
    )
    expected = make_message(
        76 * HOUR,
        NO_TRAFFIC,
        "warning",
        "credit has counted no row for 27 h",
        description,
        monitor="credit",
    )
    assert_alerts(
        tmp_path,
        deployment,
        firing=[(NO_TRAFFIC, range(75 * HOUR + 11, 78 * HOUR))],
        messages=[expected],
    )


def test_busy_topic_warns_after_an_hour(tmp_path):
    stop = 51 * HOUR
    resume = 53 * HOUR
    deployment = Deployment(54 * HOUR, ("a",))
    deployment.set_metric(
        "last_row_timestamp_seconds",
        lambda minute: to_seconds(stop if stop < minute < resume else minute),
    )
    deployment.add_outage("store", range(resume - 30, resume - 22))
    assert_alerts(tmp_path, deployment, firing=[(NO_TRAFFIC, range(stop + 71, resume))])


def test_rejections_warn_above_one_percent(tmp_path):
    deployment = Deployment(150, monitor_labels={"team": "risk"})
    deployment.set_metric("rejected_total", make_steps(0, (70, 500)), reason="bad_time")
    deployment.set_metric("rejected_total", lambda minute: minute // 2, reason="malformed")
    summary = "credit is leaving records out (bad_time): 500 in the last hour"
    description = "The scores describe only the rows that were counted."
    expected = make_message(
        70,
        REJECTING,
        "warning",
        summary,
        description,
        monitor="credit",
        reason="bad_time",
        team="risk",
    )
    assert_alerts(tmp_path, deployment, firing=[(REJECTING, range(70, 130))], messages=[expected])


def test_one_oversized_message_warns(tmp_path):
    deployment = Deployment(30)
    deployment.set_metric("rejected_total", make_steps(0, (10, 1)), reason="too_large")
    assert_alerts(tmp_path, deployment, firing=[(REJECTING, range(10, 30))])


def test_unbatched_rows_warn(tmp_path):
    deployment = Deployment(30)
    deployment.set_metric("unbatched_rows_total", lambda minute: 100 * max(0, minute - 9))
    assert_alerts(tmp_path, deployment, firing=[(REJECTING, range(10, 30))])


def test_loss_during_downtime_warns(tmp_path):
    deployment = Deployment(220)
    deployment.set_metric("lost_records_total", make_steps(0, (140, 1)))
    deployment.add_outage("discovery", range(10, 140))
    assert_alerts(
        tmp_path, deployment, firing=[(DOWN, range(15, 142)), (REJECTING, range(140, 200))]
    )


def test_refused_reload_warns(tmp_path):
    deployment = Deployment(50)
    deployment.set_metric("config_reload_success", make_steps(1, (10, 0), (40, 1)), replica="b")
    summary = "stream-psi refused its new config or baseline, and goes on with the old"
    description = (
        "The log names the error. Fix it before a restart, which would fail on the same files."
    )
    expected = make_message(20, "DriftMonitorReloadFailed", "warning", summary, description)
    assert_alerts(
        tmp_path,
        deployment,
        firing=[("DriftMonitorReloadFailed", range(20, 40))],
        messages=[expected],
    )


def test_blocked_window_pages(tmp_path):
    deployment = Deployment(60, monitor_labels={"team": "risk"})
    deployment.set_metric("window_info", 1, window="sudden", kind="sudden")
    deployment.set_metric("unable_to_page", make_steps(None, (10, 1), (40, None)), reason="lag")
    summary = "credit receives messages and cannot page; daily: lag"
    description = "New drift would not page in these windows."
    expected = make_message(
        25, CANNOT_PAGE, "critical", summary, description, monitor="credit", team="risk"
    )
    assert_alerts(tmp_path, deployment, firing=[(CANNOT_PAGE, range(25, 45))], messages=[expected])


def test_thin_traffic_must_block_every_window(tmp_path):
    deployment = Deployment(80)
    deployment.set_metric("window_info", 1, window="hourly")
    deployment.set_metric("unable_to_page", 1, window="hourly", reason="too_few_rows")
    deployment.set_metric("unable_to_page", make_steps(None, (40, 1)), reason="too_few_rows")
    assert_alerts(tmp_path, deployment, firing=[(CANNOT_PAGE, range(55, 80))])


def test_stall_is_not_also_cannot_page(tmp_path):
    deployment = Deployment(60)
    deployment.set_metric("stale", make_steps(0, (10, 1)))
    deployment.set_metric("unable_to_page", make_steps(None, (20, 1)), reason="lag")
    assert_alerts(tmp_path, deployment, firing=[(STALLED, range(20, 60))])


def test_broken_monitor_pages_its_owner(tmp_path):
    deployment = Deployment(40, monitor_labels={"team": "risk"})
    deployment.set_metric("monitor_info", 1, monitor="fraud")
    deployment.set_metric("monitor_broken", make_steps(1, (30, 0)), monitor="fraud")
    deployment.set_metric("baseline_info", 1)
    deployment.set_metric("monitor_broken", make_steps(0, (15, 1)))
    labels, annotations = make_message(
        10,
        "DriftMonitorBroken",
        "critical",
        "fraud is not running: its config or baseline cannot be loaded",
        "Its drift would not page. The other monitors run. "
        "The status UI and `stream-psi check` give the error.",
        monitor="fraud",
        team="risk",
    )[2:]
    annotations["status_url"] = "https://psi.example/?monitor=fraud"
    firing = [("DriftMonitorBroken", range(10, 30)), ("DriftMonitorReloadFailed", range(25, 40))]
    messages = [(10, "DriftMonitorBroken", labels, annotations)]
    assert_alerts(tmp_path, deployment, firing=firing, messages=messages)


def test_unusual_volume_warns(tmp_path):
    deployment = Deployment(40)
    deployment.set_metric("volume_direction", make_steps(0, (10, -1), (30, 0)))
    for name, value in {"rows": 200, "usual_low_rows": 900, "usual_high_rows": 1100}.items():
        deployment.set_metric(f"volume_{name}", value)
    summary = "credit has unusual row volume: 200 rows in the last hour, usually 900 to 1100"
    description = "A producer may have stopped, or be sending duplicates."
    expected = make_message(
        10, "RowVolumeUnusual", "warning", summary, description, monitor="credit"
    )
    firing = [("RowVolumeUnusual", range(10, 30))]
    assert_alerts(tmp_path, deployment, firing=firing, messages=[expected])
