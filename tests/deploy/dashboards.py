"""Sends Prometheus the queries that Grafana would send for the shipped dashboards."""

import json
import re

from tests.servers.process import ROOT

VARIABLE = re.compile(r"\$\{?(?P<name>\w+)(?::(?P<format>\w+)\})?")


def load_dashboards():
    paths = (ROOT / "deploy/grafana/dashboards").glob("*.json")
    return {path.stem: json.loads(path.read_text()) for path in paths}


def list_queries(dashboard):
    panels = dashboard["panels"]
    return [(panel["title"], query) for panel in panels for query in panel.get("targets", [])]


def run_queries(prometheus, format_value=lambda value, _format: value, **selected):
    """Return every query's result, by dashboard, panel and legend.

    Args:
        prometheus: The server to query.
        format_value: Escapes a variable's value, given the format that the query names.
        **selected: Values of variables. The others take their default, or the first option.
    """
    results = {}
    for name, dashboard in load_dashboards().items():
        values = {"__rate_interval": "30s", "__range": "5m"}

        def interpolate(text, values=values):
            return VARIABLE.sub(lambda m: format_value(values[m["name"]], m["format"]), text)

        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                label = variable["name"]
                values[label] = _select_value(
                    prometheus, variable, interpolate, selected.get(label)
                )
        for title, query in list_queries(dashboard):
            run_query = prometheus.query if query["instant"] else prometheus.query_range
            results[name, title, query["legendFormat"]] = run_query(interpolate(query["expr"]))
    return results


def _select_value(prometheus, variable, interpolate, selected):
    selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
    options = prometheus.api(f"label/{label}/values", **{"match[]": interpolate(selector)})
    if variable["includeAll"]:
        return variable["allValue"]
    value = selected or variable.get("current", {}).get("value") or min(options, default=None)
    if value not in options:
        raise LookupError(f"the {label} variable offers {options}, and not {value!r}")
    return value
