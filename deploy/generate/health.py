"""The service itself: whether its scores can be believed."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from deploy.generate.panels import (
    INSTALL,
    UP,
    create_dashboard,
    create_stat,
    create_state_timeline,
    create_table,
    create_time_series,
    format_selector,
    query_max,
    query_rate,
)

_REPLICAS = f'up{{job=~"stream-psi.*", {INSTALL}}}'


def _query_age(metric: str) -> str:
    return f"time() - max by (monitor) ({format_selector(f'{metric}_timestamp_seconds')})"


def build_dashboard() -> Dashboard:
    restarts = f"round(sum(increase({format_selector('worker_restarts_total')}[$__range])))"
    refused = f"sum(1 - {format_selector('config_reload_success')})"
    blocked = format_selector("unable_to_page")
    scrape_duration = f'scrape_duration_seconds{{job=~"stream-psi.*", {INSTALL}}}'
    invalid_rate = query_rate("invalid_values_total", "monitor, feature")
    panels = [
        create_stat("Replicas up", "Answering scrapes.", f"sum({_REPLICAS})"),
        create_stat(
            "Replicas down",
            "Known to Prometheus, and not answering.",
            f"sum(1 - {_REPLICAS})",
            alert_color="red",
        ),
        create_stat(
            "Without the store",
            "These replicas show no scores.",
            f"sum(1 - {format_selector('store_up')})",
            alert_color="red",
        ),
        create_stat(
            "Lag",
            "Records not yet in the store.",
            f"sum(max by (monitor) ({format_selector('consumer_lag_records')}))",
        ),
        create_stat("Workers replaced", "In the time range.", restarts, alert_color="orange"),
        create_stat(
            "Reloads refused",
            "Replicas that go on with an old config.",
            refused,
            alert_color="orange",
        ),
        create_state_timeline(
            "Replicas",
            "Whether each answers, and can use the store.",
            {
                "{{instance}}": f"max by (instance) ({_REPLICAS})",
                "{{instance}} store": query_max("store_up", by="instance"),
            },
            UP,
        ),
        create_state_timeline(
            "Monitors",
            "Up while any replica reaches the topic, and while any is counting.",
            {
                "{{monitor}} topic": query_max("broker_up", by="monitor"),
                "{{monitor}} counting": f"1 - min by (monitor) ({format_selector('stale')})",
            },
            UP,
        ),
        create_time_series(
            "Unable to page",
            "Windows that cannot page although rows arrive, and monitors that cannot be loaded.",
            {
                "{{monitor}} blocked windows": (
                    f"count by (monitor) (max by (monitor, window) ({blocked})) "
                    f"or 0 * max by (monitor) ({format_selector('monitor_info')})"
                ),
                "{{monitor}} broken": query_max("monitor_broken", by="monitor"),
            },
            span=24,
        ),
        create_time_series(
            "Rows counted", "By all workers.", {"{{monitor}}": query_rate("rows_total")}, "rowsps"
        ),
        create_time_series(
            "Lag",
            "Records not yet in the store. A gap means that the broker was unreachable.",
            {"{{monitor}}": query_max("consumer_lag_records", by="monitor")},
        ),
        create_time_series(
            "Behind the clock",
            "Windows close when the watermark passes their end plus the lateness.",
            {
                "{{monitor}} watermark": _query_age("watermark"),
                "{{monitor}} newest event": _query_age("last_event"),
            },
            "s",
        ),
        create_time_series(
            "Waiting",
            "Time since the last row, and for which the slowest partition's records have waited.",
            {
                "{{monitor}} last row": _query_age("last_row"),
                "{{monitor}} slowest partition": _query_age("last_progress"),
            },
            "s",
        ),
        create_time_series(
            "Not counted",
            "Each second: rejected, deleted by Kafka before they were read, or excluded by "
            "the filter.",
            {
                "{{monitor}} {{reason}}": query_rate("rejected_total", "monitor, reason"),
                "{{monitor}} lost": query_rate("lost_records_total"),
                "{{monitor}} skipped": query_rate("skipped_total"),
            },
        ),
        create_time_series(
            "Late and unbatched rows",
            "Late rows are counted in their window's next revision. Unbatched rows have no "
            "usable batch id.",
            {
                "{{monitor}} late": query_rate("late_rows_total"),
                "{{monitor}} {{window}} unbatched": query_rate(
                    "unbatched_rows_total", "monitor, window"
                ),
            },
            "rowsps",
        ),
        create_time_series(
            "Invalid values",
            "Each second, for the ten worst features. They count as missing.",
            {"{{monitor}} {{feature}}": f"topk(10, {invalid_rate})"},
        ),
        create_time_series(
            "Scrape time",
            "It grows with features, windows and segments, and must stay under the scrape timeout.",
            {"{{instance}}": f"max by (instance) ({scrape_duration})"},
            "s",
        ),
        create_table(
            "Baselines in force",
            "Two rows for one monitor mean that a rollout is under way, or stuck.",
            ["monitor", "baseline_id"],
            {"Replicas": f"count by (monitor, baseline_id) ({format_selector('baseline_info')})"},
        ),
    ]
    builder = create_dashboard(
        "health", "Health", "Whether the service is counting every row.", "6h"
    )
    for panel in panels:
        builder.with_panel(panel)
    return builder
