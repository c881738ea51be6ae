"""The alerts about features: silent, firing and resolved, on three replicas."""

import pytest

from tests.deploy.scenario import Deployment, assert_alerts, make_steps

HIGH = "FeatureDriftHigh"
MODERATE = "FeatureDriftModerate"
OUTSIDE = "FeatureOutsideBaseline"
MISSING = "FeatureMissing"
SINCE_S = -86_400  # promtool's clock starts at the epoch.
OUTAGES = ("scrape", "discovery", "store")
INCOME = {
    "job": "stream-psi",
    "monitor": "credit",
    "window": "daily",
    "segment": "all",
    "feature": "income",
}
STATUS_URL = "https://psi.example/?monitor=credit&window=daily&segment=all&feature=income"
RUNBOOK = "https://psi.example/runbook#"


def add_crossing(deployment, minute, threshold="page", clock_skew_s=0, **labels):
    """A crossing with its cause, as the service exports it."""
    labels["threshold"] = threshold
    deployment.set_metric("threshold_crossings_total", make_steps(0, (minute, 1)), **labels)
    deployment.set_metric(
        "last_crossing_timestamp_seconds",
        make_steps(None, (minute, minute * 60 + clock_skew_s)),
        **labels,
    )
    deployment.set_metric(
        "cause_value", make_steps(None, (minute, 2.6954)), **{"bin": "(missing)"} | labels
    )
    deployment.set_metric("cause_rows", make_steps(None, (minute, 1234567)), **labels)
    deployment.set_metric("cause_ratio", make_steps(None, (minute, 0.3312)), **labels)
    deployment.set_metric("cause_reference_ratio", make_steps(None, (minute, 0.02)), **labels)
    deployment.set_metric(
        "cause_since_timestamp_seconds", make_steps(None, (minute, SINCE_S)), **labels
    )


def make_annotations(suffix="", since="1969-12-31 00:00 UTC"):
    return {
        "summary": f"credit: income PSI 2.70, missing rose from 2% to 33% since {since}{suffix}",
        "description": "The PSI passed the page threshold and the noise ceiling.",
        "detail": "daily, 1234567 rows",
        "priority": "9999-996.305",
        "status_url": STATUS_URL,
        "runbook_url": RUNBOOK + "featuredrifthigh",
    }


def test_healthy_install_raises_nothing(tmp_path):
    assert_alerts(tmp_path, Deployment(60), firing=[])


def test_page_fires_once_and_resolves(tmp_path):
    deployment = Deployment(60)
    deployment.set_metric("alert_level", make_steps(0, (10, 2), (40, 0)))
    deployment.set_metric("window_partial", make_steps(None, (20, 1)), reason="low_volume")
    add_crossing(deployment, 10)
    labels = INCOME | {"severity": "critical"}
    messages = [
        (10, HIGH, labels, make_annotations()),
        (20, HIGH, labels, make_annotations("; the newest window is partial (low_volume)")),
    ]
    assert_alerts(tmp_path, deployment, firing=[(HIGH, range(10, 40))], messages=messages)


def test_crossing_between_scrapes_pages(tmp_path):
    deployment = Deployment(60)
    add_crossing(deployment, 20)
    message = (
        20,
        HIGH,
        INCOME | {"severity": "critical"},
        make_annotations("; a later window is back under the threshold"),
    )
    assert_alerts(tmp_path, deployment, firing=[(HIGH, range(20, 36))], messages=[message])


def test_new_baseline_is_named_in_summary(tmp_path):
    deployment = Deployment(40)
    deployment.set_metric("alert_level", make_steps(0, (10, 2), (15, 0)))
    deployment.set_metric(
        "last_crossing_timestamp_seconds", make_steps(None, (10, 600), (15, None)), threshold="page"
    )
    annotations = make_annotations() | {
        "summary": "credit: income has drifted; its baseline has since been replaced",
        "detail": "daily",
        "priority": "9999-999.000",
    }
    message = (16, HIGH, INCOME | {"severity": "critical"}, annotations)
    assert_alerts(tmp_path, deployment, firing=[(HIGH, range(10, 20))], messages=[message])


def test_embedded_monitor_pages_without_links(tmp_path):
    deployment = Deployment(20, job="loans")
    deployment.set_metric("monitor_info", None)
    deployment.set_metric("monitor_info", 1, topic="", url="")
    deployment.set_metric("alert_level", make_steps(0, (10, 2)))
    add_crossing(deployment, 10)
    annotations = make_annotations() | {"status_url": "", "runbook_url": ""}
    message = (10, HIGH, INCOME | {"job": "loans", "severity": "critical"}, annotations)
    assert_alerts(tmp_path, deployment, firing=[(HIGH, range(10, 20))], messages=[message])


def test_crossing_before_first_scrape_pages(tmp_path):
    deployment = Deployment(30)
    add_crossing(deployment, 0)
    assert_alerts(tmp_path, deployment, firing=[(HIGH, range(16))])


def test_crossing_pages_despite_clock_skew(tmp_path):
    deployment = Deployment(70)
    add_crossing(deployment, 40, clock_skew_s=-1800)
    assert_alerts(tmp_path, deployment, firing=[(HIGH, range(40, 55))])


def test_old_crossing_does_not_page(tmp_path):
    deployment = Deployment(40)
    deployment.set_metric(
        "threshold_crossings_total", make_steps(3, (10, 0), (20, 3)), threshold="page"
    )
    deployment.set_metric(
        "last_crossing_timestamp_seconds",
        make_steps(-7200, (10, None), (20, -7200)),
        threshold="page",
    )
    assert_alerts(tmp_path, deployment, firing=[])


def test_crossing_during_outage_pages_later(tmp_path):
    deployment = Deployment(180)
    add_crossing(deployment, 25)
    deployment.add_outage("scrape", range(20, 140))
    assert_alerts(
        tmp_path, deployment, firing=[("DriftMonitorDown", range(25, 142)), (HIGH, range(140, 155))]
    )


@pytest.mark.parametrize("kind", OUTAGES)
@pytest.mark.parametrize("length", [1, 3])
def test_short_outage_keeps_page(tmp_path, kind, length):
    deployment = Deployment(70)
    deployment.set_metric("alert_level", make_steps(0, (5, 2), (60, 0)))
    add_crossing(deployment, 5)
    deployment.add_outage(kind, range(30, 30 + length))
    message = (30, HIGH, INCOME | {"severity": "critical"}, make_annotations())
    assert_alerts(tmp_path, deployment, firing=[(HIGH, range(5, 60))], messages=[message])


@pytest.mark.parametrize("kind", OUTAGES)
def test_long_outage_keeps_alerts_and_cause(tmp_path, kind):
    deployment = Deployment(200)
    deployment.set_metric("alert_level", make_steps(0, (5, 2), (190, 0)))
    deployment.set_metric("alert_level", make_steps(0, (5, 1), (190, 0)), feature="age")
    deployment.set_metric("outside_ratio", make_steps(0, (5, 0.5), (190, 0)))
    deployment.set_metric("missing_ratio", make_steps(0, (5, 0.5), (190, 0)))
    add_crossing(deployment, 5)
    deployment.add_outage(kind, range(30, 150))
    health = (
        ("DriftMonitorStalled", range(40, 155))
        if kind == "store"
        else ("DriftMonitorDown", range(35, 152))
    )
    feature_alerts = [(name, range(5, 190)) for name in (HIGH, MODERATE, OUTSIDE, MISSING)]
    assert_alerts(
        tmp_path,
        deployment,
        firing=[health, *feature_alerts],
        messages=[(149, HIGH, INCOME | {"severity": "critical"}, make_annotations())],
    )


def test_rolling_deploy_keeps_page(tmp_path):
    deployment = Deployment(70, replicas=("old", "new"))
    deployment.undiscovered["old"].update(range(30, 70))
    deployment.undiscovered["new"].update(range(32))
    deployment.set_metric("alert_level", make_steps(0, (5, 2), (60, 0)))
    add_crossing(deployment, 5, bin="[1, 2)")
    deployment.set_metric(
        "cause_value", make_steps(None, (5, 0.4), (20, None)), threshold="page", bin="[1, 2)"
    )
    deployment.set_metric(
        "cause_value", make_steps(None, (20, 2.6954)), threshold="page", bin="(missing)"
    )
    message = (40, HIGH, INCOME | {"severity": "critical"}, make_annotations())
    assert_alerts(tmp_path, deployment, firing=[(HIGH, range(5, 60))], messages=[message])


def test_removed_feature_resolves(tmp_path):
    deployment = Deployment(60)
    for name, value in {"alert_level": 2, "outside_ratio": 0.5, "missing_ratio": 0.5}.items():
        deployment.set_metric(name, make_steps(value, (30, None)))
    assert_alerts(
        tmp_path, deployment, firing=[(name, range(35)) for name in (HIGH, OUTSIDE, MISSING)]
    )


def test_stale_replica_does_not_hold_page(
    tmp_path,
):
    deployment = Deployment(60)
    deployment.set_metric("alert_level", make_steps(2, (20, 1), (40, 0)))
    deployment.set_metric("alert_level", 2, replica="b")
    deployment.set_metric("store_up", make_steps(1, (10, 0)), replica="b")
    deployment.failed_scrapes["a"].add(50)
    deployment.failed_scrapes["c"].add(50)
    assert_alerts(tmp_path, deployment, firing=[(HIGH, range(20)), (MODERATE, range(20, 40))])


def test_small_window_keeps_quality_alerts(tmp_path):
    deployment = Deployment(60)
    deployment.set_metric("window_rows", make_steps(1000, (10, 0), (25, 8), (40, 1000)))
    for name in ("outside_ratio", "missing_ratio"):
        deployment.set_metric(name, make_steps(0.5, (10, None), (25, 0.5), (50, 0.02)))
    assert_alerts(tmp_path, deployment, firing=[(OUTSIDE, range(50)), (MISSING, range(50))])


def test_installs_alert_separately(tmp_path):
    live = Deployment(30, namespace="live")
    staging = Deployment(30, namespace="staging")
    live.set_metric("alert_level", make_steps(0, (5, 2)))
    staging.set_metric("muted", 1)
    staging.add_outage("discovery", range(10, 30))
    assert_alerts(
        tmp_path, live, staging, firing=[(HIGH, range(5, 30)), ("DriftMonitorDown", range(15, 30))]
    )


def test_warning_escapes_names(tmp_path):
    names = {"feature": 'a"b\\c &{{.}}%s é', "segment": "region=N/E #1"}
    deployment = Deployment(40)
    deployment.set_metric("alert_level", make_steps(0, (10, 1), (30, 0)), **names)
    add_crossing(deployment, 10, "warn", **names)
    annotations = {
        "summary": f"credit: {names['feature']} [region=N/E #1] PSI 2.70, "
        "missing rose from 2% to 33% since 1969-12-31 00:00 UTC",
        "description": "The PSI reached the warn threshold, or passed the page threshold "
        "within the baseline's own variation.",
        "status_url": "https://psi.example/?monitor=credit&window=daily&segment=region%3DN%2FE+%231"
        "&feature=a%22b%5Cc+%26%7B%7B.%7D%7D%25s+%C3%A9",
        "runbook_url": RUNBOOK + "featuredriftmoderate",
    }
    message = (10, MODERATE, INCOME | names | {"severity": "warning"}, annotations)
    assert_alerts(tmp_path, deployment, firing=[(MODERATE, range(10, 30))], messages=[message])


def test_outside_alert_needs_ten_rows(tmp_path):
    deployment = Deployment(50)
    deployment.set_metric("outside_ratio", make_steps(0.09, (10, 0.3), (30, 0)))
    deployment.set_metric("window_rows", make_steps(1000, (10, 20), (20, 1000)))
    annotations = {
        "summary": "income is outside the baseline's range or levels in credit/daily: 30% of rows",
        "description": "Look for a new unit, code or level.",
        "status_url": STATUS_URL,
        "runbook_url": RUNBOOK + "featureoutsidebaseline",
    }
    message = (20, OUTSIDE, INCOME | {"severity": "warning"}, annotations)
    assert_alerts(tmp_path, deployment, firing=[(OUTSIDE, range(20, 30))], messages=[message])


def test_missing_alert_exceeds_noise(tmp_path):
    deployment = Deployment(50)
    deployment.set_metric("baseline_missing_ratio", 0.4)
    deployment.set_metric("missing_ratio", make_steps(0.49, (10, 0.7), (30, 0.4)))
    deployment.set_metric("window_rows", make_steps(1000, (10, 20), (20, 1000)))
    annotations = {
        "summary": "income is often missing in credit/daily: 70% of rows, "
        "against 40% in the baseline",
        "description": "Nulls, absent keys and values of the wrong type all count as missing.",
        "status_url": STATUS_URL,
        "runbook_url": RUNBOOK + "featuremissing",
    }
    message = (20, MISSING, INCOME | {"severity": "warning"}, annotations)
    assert_alerts(tmp_path, deployment, firing=[(MISSING, range(20, 30))], messages=[message])


def test_mute_resolves_feature_alerts(tmp_path):
    deployment = Deployment(40)
    deployment.set_metric("muted", make_steps(0, (10, 1)))
    deployment.set_metric("outside_ratio", 0.5)
    deployment.set_metric("missing_ratio", 0.5)
    add_crossing(deployment, 5)
    deployment.add_outage("store", range(12, 15))
    firing = [(HIGH, range(5, 10)), (OUTSIDE, range(10)), (MISSING, range(10))]
    assert_alerts(tmp_path, deployment, firing=firing)


def test_withheld_score_warns_after_a_day(tmp_path):
    day = 26 * 60
    deployment = Deployment(day + 40, replicas=("a",))
    deployment.set_metric("withheld", make_steps(1, (300, None)), reason="duplicate_period")
    deployment.set_metric(
        "withheld", make_steps(None, (300, 1), (day + 20, None)), reason="too_few_rows"
    )
    deployment.set_metric("value", make_steps(None, (day + 20, 0.01)))
    deployment.set_metric("withheld", 1, feature="flat", reason="constant_baseline")
    deployment.set_metric("withheld", 1, feature="new", reason="no_reference")
    deployment.set_metric("withheld", 1, segment="region=tiny", reason="too_few_rows")
    deployment.set_metric("withheld", 1, feature="quiet", reason="too_few_rows")
    deployment.set_metric("muted", 1, feature="quiet")
    deployment.add_outage("store", range(600, 608))
    annotations = {
        "summary": "income has had no score in credit/daily for over a day: too_few_rows",
        "description": "Drift in this feature would not page.",
        "status_url": STATUS_URL,
        "runbook_url": RUNBOOK + "driftscorewithheld",
    }
    message = (day, "DriftScoreWithheld", INCOME | {"severity": "warning"}, annotations)
    assert_alerts(
        tmp_path,
        deployment,
        firing=[("DriftScoreWithheld", range(day, day + 20))],
        messages=[message],
    )


@pytest.mark.parametrize(
    "wrong", [[], [(HIGH, range(5, 17))], [(HIGH, range(5, 10)), (HIGH, range(10, 20))]]
)
def test_wrong_timeline_fails_assertion(tmp_path, wrong):
    deployment = Deployment(30)
    deployment.set_metric("alert_level", make_steps(0, (5, 2), (20, 0)))
    with pytest.raises(RuntimeError, match="exp:"):
        assert_alerts(tmp_path, deployment, firing=wrong)


def add_explanation(deployment, minute):
    deployment.set_metric("explanation_info", make_steps(None, (minute, 1)))
    deployment.set_metric("explanation_onset_timestamp_seconds", make_steps(None, (minute, 300)))


def test_page_names_cause_and_output(tmp_path):
    deployment = Deployment(30)
    deployment.set_metric("alert_level", make_steps(0, (10, 2)))
    deployment.set_metric("feature_rank", 3)
    deployment.set_metric("output_value", 0.4321, feature="score")
    deployment.set_metric("output_moved", make_steps(1, (20, 0)), feature="score")
    add_crossing(deployment, 10)
    add_explanation(deployment, 10)
    messages = [
        (
            minute,
            HIGH,
            INCOME | {"severity": "critical"},
            make_annotations(f"; 98% of it in app_version=7.2; score {text} (0.43)", "00:05 UTC")
            | {"priority": "0003-996.305"},
        )
        for minute, text in [(10, "moved too"), (20, "did not move")]
    ]
    assert_alerts(tmp_path, deployment, firing=[(HIGH, range(10, 30))], messages=messages)


def test_late_finding_fires_with_its_page(tmp_path):
    deployment = Deployment(50)
    deployment.set_metric("alert_level", make_steps(0, (10, 2), (40, 0)))
    add_crossing(deployment, 10)
    deployment.set_metric("explanation_info", make_steps(None, (12, 1), (20, None), (25, 1)))
    firing = [(HIGH, range(10, 40)), (HIGH, range(12, 40))]
    assert_alerts(tmp_path, deployment, firing=firing)


def test_sudden_page_gives_usual_range(tmp_path):
    deployment = Deployment(20)
    deployment.set_metric("alert_level", make_steps(0, (10, 2)))
    add_crossing(deployment, 10)
    for name, value in {"ratio": 0.01, "usual_low_ratio": 0.29, "usual_high_ratio": 0.57}.items():
        deployment.set_metric(f"sudden_{name}", value, bin="[5, inf)")
    summary = (
        "credit: income PSI 2.70, [5, inf) fell to 1% (usually 29% to 57%) "
        "since 1969-12-31 00:00 UTC"
    )
    annotations = make_annotations() | {"summary": summary}
    message = (10, HIGH, INCOME | {"severity": "critical"}, annotations)
    assert_alerts(tmp_path, deployment, firing=[(HIGH, range(10, 20))], messages=[message])


@pytest.mark.parametrize(
    ("sudden_minutes", "daily_spans", "repeat_minute"),
    [
        (range(10, 30), [range(60, 120), range(120, 180)], 70),  # It outlasts a second window.
        (range(10, 150), [range(60, 180)], 170),
        (range(70, 90), [range(60, 180)], None),  # The daily page was first.
    ],
)
def test_same_break_is_marked_repeat(tmp_path, sudden_minutes, daily_spans, repeat_minute):
    deployment = Deployment(180)
    deployment.set_metric("window_info", 1, window="sudden", kind="sudden")
    deployment.set_metric("alert_level", lambda m: 2 * (m in sudden_minutes), window="sudden")
    deployment.set_metric("alert_level", make_steps(0, (60, 2)))
    deployment.set_metric("window_start_timestamp_seconds", lambda m: (m // 60 - 1) * 3600)
    add_crossing(deployment, 60)
    firing = [(HIGH, span) for span in (sudden_minutes, *daily_spans)]
    labels = INCOME | {"severity": "critical"} | ({"repeat": "true"} if repeat_minute else {})
    message = (repeat_minute or 170, HIGH, labels, make_annotations())
    assert_alerts(tmp_path, deployment, firing=firing, messages=[message])


def test_monitor_labels_survive_outage(tmp_path):
    owner = {"team": "risk", "tier": "1"}
    deployment = Deployment(60, monitor_labels=owner)
    deployment.set_metric("alert_level", make_steps(0, (5, 2)))
    add_crossing(deployment, 5)
    deployment.add_outage("discovery", range(20, 40))
    labels = INCOME | owner | {"severity": "critical"}
    messages = [(minute, HIGH, labels, make_annotations()) for minute in (5, 35, 50)]
    firing = [(HIGH, range(5, 60)), ("DriftMonitorDown", range(25, 42))]
    assert_alerts(tmp_path, deployment, firing=firing, messages=messages)


def test_quality_thresholds_follow_policy(tmp_path):
    deployment = Deployment(30)
    for name in ("outside_ratio", "missing_ratio"):
        deployment.set_metric(name, 0.3)
    deployment.set_metric("max_missing_increase", make_steps(0.5, (10, 0.2), (20, 0.5)))
    deployment.set_metric("max_outside_ratio", make_steps(0.2, (15, 0.4)))
    assert_alerts(tmp_path, deployment, firing=[(MISSING, range(10, 20)), (OUTSIDE, range(15))])
