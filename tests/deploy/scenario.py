"""Runs an install's metrics, minute by minute, through the shipped rules with promtool."""

import json
from functools import cache

import yaml

from stream_psi.exporter.definitions import PREFIX
from tests.deploy.fake_replica import get_labels
from tests.servers.process import ROOT, find_program, run_command

RULES = ROOT / "deploy/prometheus/rules.yaml"
_EXPORTED_WITHOUT_STORE = {
    "store_up",
    "broker_up",
    "stale",
    "monitor_info",
    "config_reload_success",
}


def make_steps(initial_value, *changes):
    """make_steps(0, (10, 2)) is 0 until minute 10, and then 2. None omits the series."""
    return lambda minute: next(
        (value for start, value in reversed(changes) if minute >= start), initial_value
    )


def to_seconds(minute):
    return minute * 60


def _format_selector(name, labels):
    matchers = ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items())
    return f"{name}{{{matchers}}}"


class Deployment:
    """A healthy install with one stable feature, until its metrics or outages are set.

    Attributes:
        failed_scrapes: By replica, the minutes in which it does not answer.
        undiscovered: By replica, the minutes in which Prometheus does not know it.
    """

    def __init__(self, minute_count, replicas=("a", "b", "c"), monitor_labels=(), **target_labels):
        self.minute_count = minute_count
        self.failed_scrapes = {replica: set() for replica in replicas}
        self.undiscovered = {replica: set() for replica in replicas}
        self._replicas = replicas
        self._monitor_labels = dict(monitor_labels)
        self._target_labels = {"job": "stream-psi"} | target_labels
        self._store_outage = set()
        self._series = {}
        healthy_values = {
            "monitor_info": 1,
            "window_info": 1,
            "broker_up": 1,
            "config_reload_success": 1,
            "stale": lambda minute: int(minute in self._store_outage),
            "store_up": lambda minute: int(minute not in self._store_outage),
            "last_progress_timestamp_seconds": to_seconds,
            "last_row_timestamp_seconds": to_seconds,
            "rows_total": lambda minute: 100 * minute,
            "window_rows": 1000,
            "baseline_missing_ratio": 0.02,
            "missing_ratio": 0.02,
            "max_missing_increase": 0.1,
            "max_outside_ratio": 0.1,
            "alert_level": 0,
            "muted": 0,
            "outside_ratio": 0,
            "lost_records_total": 0,
        }
        for name, value in healthy_values.items():
            self.set_metric(name, value)

    def set_metric(self, name, value, replica=None, **labels):
        """Give a metric a constant or a function of the minute, on one `replica` or on all."""
        monitor_labels = self._monitor_labels if name in ("monitor_info", "alert_level") else {}
        label_pairs = tuple(get_labels(name, monitor_labels, **labels).items())
        for instance in [replica] if replica else self._replicas:
            self._series[name, label_pairs, instance] = (
                value if callable(value) else lambda _: value
            )

    def add_outage(self, kind, minutes):
        """Make `scrape`, `discovery` or `store` fail for every replica."""
        if kind == "store":
            self._store_outage.update(minutes)
            return
        outages = {"scrape": self.failed_scrapes, "discovery": self.undiscovered}[kind]
        for outage in outages.values():
            outage.update(minutes)

    def iter_input_series(self):
        up_series = {("up", (), replica): None for replica in self._replicas}
        for (name, label_pairs, replica), get_value in (up_series | self._series).items():
            samples = (
                self._get_sample(name, get_value, replica, minute)
                for minute in range(self.minute_count)
            )
            labels = self._target_labels | dict(label_pairs, instance=replica)
            yield {
                "series": _format_selector(name if name == "up" else PREFIX + name, labels),
                "values": " ".join("stale" if value is None else str(value) for value in samples),
            }

    def _get_sample(self, name, get_value, replica, minute):
        if minute in self.undiscovered[replica]:
            return None
        if name == "up":
            return int(minute not in self.failed_scrapes[replica])
        if minute in self.failed_scrapes[replica]:
            return None
        if minute in self._store_outage and name not in _EXPORTED_WITHOUT_STORE:
            return None
        return get_value(minute)


def run_promtool(*arguments):
    return run_command(find_program("promtool", hint="apt-get install prometheus"), *arguments)


@cache
def _get_tolerance_minutes():
    """Prometheus 3 excludes a range's left edge, and an alert may depend on two ranges in a row."""
    return 0 if "version 2." in run_promtool("--version") else 2


def assert_alerts(directory, *deployments, firing, messages=()):
    """Assert that exactly the alerts in `firing` fire.

    Args:
        directory: For promtool's input.
        *deployments: The scraped installs.
        firing: Pairs of an alert's name and its minutes. Each keeps the same labels throughout.
        messages: Tuples of a minute, an alert's name, and its labels and annotations then.
    """
    minute_count = deployments[0].minute_count
    alerts = 'ALERTS{alertstate="firing"}'
    sample_count = f"count_over_time({alerts}[{minute_count}m])"
    start = f"min_over_time(timestamp({alerts})[{minute_count}m:1m]) / 60"
    end = f"max_over_time(timestamp({alerts})[{minute_count}m:1m]) / 60"
    spans_by_name = {name: [span for other, span in firing if other == name] for name, _ in firing}
    summaries = {
        f"{sample_count} * 0 + 1": lambda _: 1,
        start: min,
        f"{end} - {start} + 1 - {sample_count}": lambda _: 0,  # It fired without a gap.
    }
    expected = {
        f"sum by (alertname) ({expression})": {
            name: sum(map(summarize, spans)) for name, spans in spans_by_name.items()
        }
        for expression, summarize in summaries.items()
    }
    for name, spans in spans_by_name.items():
        named_end = end.replace("ALERTS{", f'ALERTS{{alertname="{name}",')
        difference = f"{sum(map(max, spans))} - sum by (alertname) ({named_end})"
        expected[f"abs({difference}) <= bool {_get_tolerance_minutes() * len(spans)}"] = {name: 1}
    # promtool fails if a rule cannot be evaluated, so no alert is absent for that reason.
    test = {
        "interval": "1m",
        "input_series": [*deployment.iter_input_series() for deployment in deployments],
        "promql_expr_test": [
            {
                "expr": expression,
                "eval_time": f"{minute_count - 1}m",
                "exp_samples": [
                    {"labels": _format_selector("", {"alertname": name}), "value": value}
                    for name, value in values.items()
                ],
            }
            for expression, values in expected.items()
        ],
        "alert_rule_test": [
            {
                "eval_time": f"{minute}m",
                "alertname": name,
                "exp_alerts": [{"exp_labels": labels, "exp_annotations": annotations}],
            }
            for minute, name, labels, annotations in messages
        ],
    }
    path = directory / "rules.test.yaml"
    content = {"rule_files": [str(RULES)], "evaluation_interval": "1m", "tests": [test]}
    path.write_text(yaml.safe_dump(content))
    run_promtool("test", "rules", path)
