"""Every monitor at a glance."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from deploy.generate.panels import (
    LEVELS,
    create_dashboard,
    create_stat,
    create_state_timeline,
    create_table,
    create_time_series,
    format_monitor_url,
    format_selector,
    query_max,
    query_rate,
    query_step_maximum,
)

_FEATURE = ["monitor", "window", "segment", "feature"]


def _query_max(metric: str, by: str = ", ".join(_FEATURE)) -> str:
    return query_max(metric, by=by)


def _query_step_maxima(metric: str) -> dict[str, str]:
    return {"{{monitor}}": query_step_maximum(metric, by="monitor")}


def _query_feature_count(level: int) -> str:
    return f"sum({_query_max('alert_level', 'monitor, feature')} == bool {level})"


def build_dashboard() -> Dashboard:
    highest = f"topk(50, {_query_max('value')})"
    stale = f"min by (monitor) ({format_selector('stale')})"
    rate = query_rate("rows_total")
    unscored = (
        f"count({_query_max('withheld')} == 1) or 0 * count({_query_max('window_rows', 'monitor')})"
    )
    panels = [
        create_stat(
            "Monitors",
            "Monitors that a replica reports.",
            f"count({_query_max('monitor_info', 'monitor')})",
        ),
        create_stat(
            "Features paging",
            "At level page in any window or segment.",
            _query_feature_count(2),
            alert_color="red",
        ),
        create_stat(
            "Features warning",
            "At level warn, and nowhere at page.",
            _query_feature_count(1),
            alert_color="orange",
        ),
        create_stat(
            "Scores withheld", "Newest windows with no score, by feature and segment.", unscored
        ),
        create_stat(
            "Monitors not counting",
            "Their newest windows may be missing.",
            f"sum({stale})",
            alert_color="red",
        ),
        create_stat("Rows a second", "Counted by all monitors.", f"sum({rate})"),
        create_table(
            "Monitors",
            "The worst of each monitor's newest windows. Click a name for its dashboard.",
            ["monitor"],
            {
                "Level": _query_max("alert_level", "monitor"),
                "Highest PSI": _query_max("value", "monitor"),
                "Rows a second": rate,
                "Lag": _query_max("consumer_lag_records", "monitor"),
                "Last row": f"time() - {_query_max('last_row_timestamp_seconds', 'monitor')}",
            },
            {"Last row": "s", "Lag": "short", "Rows a second": "short"},
            format_monitor_url(["monitor"]),
        ),
        create_table(
            "The 50 highest scores",
            "A PSI under its noise ceiling raises no alert. Click a feature for its bins.",
            _FEATURE,
            {
                "PSI": highest,
                "Level": f"{_query_max('alert_level')} and {highest}",
                "Noise ceiling": f"{_query_max('noise_ceiling')} and {highest}",
            },
            link=format_monitor_url(_FEATURE),
        ),
        create_state_timeline(
            "Alert level", "The highest of each monitor.", _query_step_maxima("alert_level"), LEVELS
        ),
        create_time_series(
            "Highest PSI", "Over all features, windows and segments.", _query_step_maxima("value")
        ),
    ]
    builder = create_dashboard("fleet", "Fleet", "Which monitors are drifting.", "24h")
    for panel in panels:
        builder.with_panel(panel)
    return builder
