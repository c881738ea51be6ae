"""The dashboards, on a real Prometheus and with Grafana's own escaping and formatting."""

import contextlib
import re
from itertools import product

import pytest

from stream_psi.exporter.definitions import CATALOGUE
from tests.deploy.dashboards import VARIABLE, list_queries, load_dashboards, run_queries
from tests.deploy.fake_replica import get_labels, serve_samples
from tests.servers import grafana_library, wait_until

PANELS_ABOUT_REPLICAS = {"Replicas up", "Replicas", "Scrape time", "Baselines in force"}
NAMES = ["Côte d'Ivoire", 'size 15"', "a\\b", '"} or vector(1) # $x .*']


def make_samples(**labels):
    values = {"alert_level": 2, "worker_restarts_total": 0}
    samples = [(metric.name, labels, values.get(metric.name, 1)) for metric in CATALOGUE]
    return [*samples, ("threshold", labels | {"threshold": "warn"}, 0.1)]


def wait_for_scrapes(prometheus, replica_count):
    query = "count_over_time(stream_psi_stale[1m]) > 3"
    wait_until(lambda: len(prometheus.query(query)) == replica_count)


def get_latest_values(result):
    return {
        str(series["metric"]): float((series.get("value") or series["values"][-1])[1])
        for series in result
    }


def test_three_replicas_match_one(start_prometheus):
    samples = [*make_samples(kind="sudden"), ("alert_level", {"feature": "age"}, 1)]
    with contextlib.ExitStack() as stack:
        targets = [stack.enter_context(serve_samples(samples)) for _ in range(3)]
        servers = {count: start_prometheus(targets[:count]) for count in (1, 3)}
        for replica_count, server in servers.items():
            wait_for_scrapes(server, replica_count)
        one, three = map(run_queries, servers.values())

    assert [key for key, result in one.items() if not result] == []
    for key, result in one.items():
        if key[1] not in PANELS_ABOUT_REPLICAS:
            expected = pytest.approx(get_latest_values(result), rel=1e-6)
            assert get_latest_values(three[key]) == expected, key
    assert get_latest_values(three["health", "Replicas up", "Replicas up"]) == {"{}": 3}
    assert get_latest_values(three["fleet", "Features paging", "Features paging"]) == {"{}": 1}


def test_quoted_names_match_their_series(start_prometheus):
    queries = [query["expr"] for _, query in list_queries(load_dashboards()["monitor"])]
    formats = {match["format"] for match in VARIABLE.finditer(" ".join(queries))}
    pairs = list(product(NAMES, formats))
    samples = [*make_samples(segment=name, feature=name, kind="sudden") for name in NAMES]
    unique_samples = {
        (name, *get_labels(name, **labels).values()): (name, labels, value)
        for name, labels, value in samples
    }
    with serve_samples(unique_samples.values()) as target:
        prometheus = start_prometheus([target])
        wait_for_scrapes(prometheus, 1)
        for has_feature_toggle in (False, True):
            formatted = grafana_library.call_function("formatVariables", pairs, has_feature_toggle)
            escaped = dict(zip(pairs, formatted, strict=True))
            for name in NAMES:
                results = run_queries(
                    prometheus,
                    lambda *pair, escaped=escaped: escaped.get(pair, pair[0]),
                    segment=name,
                    feature=name,
                )
                assert [key for key, result in results.items() if not result] == []
                (series,) = results["monitor", "Newest window", "PSI"]
                assert series["metric"] == {"feature": name}


@pytest.mark.parametrize(
    ("title", "column", "expected"),
    [
        ("Baseline and current bins", "Current", ["25%", "50%", "12%"]),
        ("Contribution of each bin", "Contribution", ["0.250", "0.500", "0.120"]),
    ],
)
def test_bar_chart_shows_levels_as_text(title, column, expected):
    (panel,) = (
        panel for panel in load_dashboards()["monitor"]["panels"] if panel["title"] == title
    )
    columns = {"bin": ["0", "1", "3600"], column: [0.25, 0.5, 0.12]}
    displayed = grafana_library.call_function("displayColumns", panel["fieldConfig"], columns)
    assert displayed == {"bin": columns["bin"], column: expected}


def test_rates_take_the_maximum_replica():
    for dashboard in load_dashboards().values():
        for title, query in list_queries(dashboard):
            aggregated = re.findall(r"max by \([^)]*\) \(rate\(", query["expr"])
            assert query["expr"].count("rate(") == len(aggregated), title


def test_panels_are_described_and_disjoint():
    for dashboard in load_dashboards().values():
        boxes = [panel["gridPos"] for panel in dashboard["panels"]]
        cells = [
            (box["x"] + x, box["y"] + y)
            for box in boxes
            for x, y in product(range(box["w"]), range(box["h"]))
        ]
        assert len(cells) == len(set(cells))
        assert max(x for x, _ in cells) < 24
        assert all(panel["description"] for panel in dashboard["panels"] if panel["type"] != "row")
