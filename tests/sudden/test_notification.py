"""A column that turns null in Apache Kafka becomes an Alertmanager notification."""

import json

from stream_psi import Baseline
from tests.runtime.harness import ServiceProcess, produce, run_cli, write_config
from tests.sudden.helpers import fit_baseline, inject_fault, make_traffic, set_null, to_ms


def produce_rows(kafka, topic, frame):
    messages = json.loads(frame.to_json(orient="records", double_precision=15))
    produce(kafka.bootstrap, topic, messages, partitions=range(4))


def test_null_column_sends_notification(tmp_path, kafka, alertmanager, webhook, start_prometheus):
    Baseline(fit_baseline()).save(tmp_path / "baseline.json")
    topic = kafka.create_topic()
    monitors = {"shop": {"topic": topic, "time": {"field": "time"}}}  # The default windows.
    config = write_config(tmp_path, kafka.bootstrap, monitors)
    onset_ms = to_ms(0, 9, 2)
    frame = inject_fault(make_traffic(0, 1), "age", set_null, onset_ms)
    frame = frame[frame["time"] < to_ms(0, 9, 30)]

    with ServiceProcess(config, "--workers", 2) as service:
        prometheus = start_prometheus([service.address], alertmanager)
        service.wait_until(lambda: service.get_status_code("/-/ready") == 200)
        service.wait_until(lambda: prometheus.query("stream_psi_alert_level"))
        produce_rows(kafka, topic, frame[frame["time"] < onset_ms])
        service.wait_for_rows((frame["time"] < onset_ms).sum())
        produce_rows(kafka, topic, frame[frame["time"] >= onset_ms])
        (notification,) = service.wait_until(lambda: webhook.find_notifications("FeatureDriftHigh"))
        service.wait_for_rows(len(frame))
        assert service.get_reports(window="daily") == []
        (report,) = service.get_reports(window="sudden")

    (alert,) = (
        alert
        for alert in notification["alerts"]
        if alert["labels"]["alertname"] == "FeatureDriftHigh"
    )
    assert (alert["labels"]["window"], alert["labels"]["feature"]) == ("sudden", "age")
    assert "missing rose to 44%" in alert["annotations"]["summary"]
    assert report["end"] <= "2026-06-01T09:10:00+00:00"

    frame.to_csv(tmp_path / "rows.csv", index=False)
    output = run_cli(
        "backtest", tmp_path / "rows.csv", "--config", config, "--window=sudden", "--json"
    )
    expected = json.loads(output.stdout)["features"]["age"]
    for key in ("sudden", "psi", "bins", "alert_level", "crossing"):
        assert report["features"]["age"][key] == expected[key]
