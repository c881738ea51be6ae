"""One monitor: which features moved, in which bins, since when, and in which segments."""

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row

from deploy.generate.panels import (
    LEVELS,
    create_bar_chart,
    create_dashboard,
    create_stat,
    create_state_timeline,
    create_table,
    create_time_series,
    create_variable,
    format_matcher,
    format_monitor_url,
    format_selector,
    query_max,
    query_step_maximum,
)

MONITOR = 'monitor="$monitor"'
WINDOW = f'{MONITOR}, window="$window"'
SEGMENT = f"{WINDOW}, {format_matcher('segment')}"
FEATURE = format_matcher("feature")
DASHED = {"warn threshold": "orange", "page threshold": "red"}


def _query_by_feature(metric: str) -> str:
    return query_max(metric, SEGMENT, by="feature")


def _query_thresholds(lowest: bool) -> dict[str, str]:
    function = "min" if lowest else "max"
    matchers = [MONITOR] if lowest else [MONITOR, FEATURE]
    queries = {}
    for name in ("warn", "page"):
        selector = format_selector("threshold", *matchers, f'threshold="{name}"')
        queries[f"{name} threshold"] = f"{function}({selector})"
    return queries


def _create_overview_panels() -> list:
    end = query_max("window_end_timestamp_seconds", SEGMENT)
    partial = f"count({query_max('window_partial', WINDOW, by='reason')} == 1) or 0 * {end}"
    withheld = f"count({_query_by_feature('withheld')} == 1) or 0 * {end}"
    levels = _query_by_feature("alert_level")
    return [
        create_stat(
            "Features paging",
            "In this window and segment.",
            f"sum({levels} == bool 2)",
            alert_color="red",
        ),
        create_stat(
            "Features warning",
            "In this window and segment.",
            f"sum({levels} == bool 1)",
            alert_color="orange",
        ),
        create_stat(
            "Scores withheld",
            "The status UI gives the reason for each.",
            withheld,
            alert_color="orange",
        ),
        create_stat("Rows", "In the newest closed window.", query_max("window_rows", SEGMENT)),
        create_stat(
            "Window ended",
            "The newest closed window, in event time.",
            f"1000 * {end}",
            "dateTimeFromNow",
        ),
        create_stat(
            "Partial",
            "Reasons why that window is an observed subset.",
            partial,
            alert_color="orange",
        ),
        create_time_series(
            "PSI by feature",
            "Each step is a closed window, drawn from when it was scored. A gap is a withheld "
            "score. The dashed lines are the lowest thresholds of any feature.",
            {"{{feature}}": query_step_maximum("value", SEGMENT, by="feature")}
            | _query_thresholds(lowest=True),
            span=24,
            dashed=DASHED,
        ),
        create_table(
            "Newest window",
            "Click a feature to see it below.",
            ["feature"],
            {
                "PSI": _query_by_feature("value"),
                "Level": levels,
                "Noise ceiling": _query_by_feature("noise_ceiling"),
                "Missing": _query_by_feature("missing_ratio"),
                "Outside": _query_by_feature("outside_ratio"),
            },
            {"Missing": "percentunit", "Outside": "percentunit"},
            format_monitor_url(["feature"], ("monitor", "window", "segment")),
        ),
        create_state_timeline(
            "Alert level",
            "It holds through withheld and inconclusive windows.",
            {"{{feature}}": query_step_maximum("alert_level", SEGMENT, by="feature")},
            LEVELS,
        ),
        create_time_series(
            "Rows a window",
            "Few rows raise the noise ceiling.",
            {"rows": query_max("window_rows", SEGMENT)},
        ),
        create_time_series(
            "Missing share",
            "Rows with no usable value.",
            {"{{feature}}": _query_by_feature("missing_ratio")},
            "percentunit",
        ),
        create_time_series(
            "Outside share",
            "Rows beyond the baseline's range, or with a level that it never held.",
            {"{{feature}}": _query_by_feature("outside_ratio")},
            "percentunit",
        ),
    ]


def _create_sudden_panels() -> list:
    sudden = "and on (window) " + format_selector("window_info", MONITOR, 'kind="sudden"')

    def query_sudden(metric: str) -> str:
        selector = format_selector(metric, MONITOR)
        return f"max by (feature) (max_over_time({selector}[$__rate_interval]) {sudden})"

    def query_evidence(metric: str) -> str:
        return query_max(metric, MONITOR, by="segment, feature, bin")

    return [
        create_state_timeline(
            "Sudden changes",
            "A page holds until the feature is back in its usual range.",
            {"{{feature}}": query_sudden("alert_level")},
            LEVELS,
        ),
        create_time_series(
            "Row volume",
            "Rows in the last complete hour, against the usual range for that hour.",
            {
                "rows": query_max("volume_rows", MONITOR),
                "usual low": query_max("volume_usual_low_rows", MONITOR),
                "usual high": query_max("volume_usual_high_rows", MONITOR),
            },
            dashed={"usual low": "gray", "usual high": "gray"},
        ),
        create_table(
            "Unusual bins",
            "What is paging now, against the usual share at this hour.",
            ["segment", "feature", "bin"],
            {
                "Share": query_evidence("sudden_ratio"),
                "Usual low": query_evidence("sudden_usual_low_ratio"),
                "Usual high": query_evidence("sudden_usual_high_ratio"),
            },
            dict.fromkeys(("Share", "Usual low", "Usual high"), "percentunit"),
        ),
    ]


def _create_feature_panels() -> list:
    def query_bins(metric: str) -> str:
        return query_max(metric, WINDOW, FEATURE, by="bin")

    def query_feature(metric: str) -> str:
        return query_max(metric, SEGMENT, FEATURE)

    return [
        create_bar_chart(
            "Baseline and current bins",
            "The newest closed window, segment all. Prometheus does not know the bins' order: "
            "the status UI does.",
            "bin",
            {"Baseline": query_bins("baseline_bin_ratio"), "Current": query_bins("bin_ratio")},
            "percentunit",
        ),
        create_bar_chart(
            "Contribution of each bin",
            "These add up to the PSI of segment all.",
            "bin",
            {"Contribution": f"sort_desc({query_bins('bin_contribution')})"},
            "short",
        ),
        create_time_series(
            "PSI against its thresholds and noise",
            "The open window never alerts, and is noisy while it has few rows.",
            {
                "PSI": query_step_maximum("value", SEGMENT, FEATURE),
                "open window": query_feature("provisional_value"),
                "noise ceiling": query_feature("noise_ceiling"),
            }
            | _query_thresholds(lowest=False),
            dashed=DASHED | {"noise ceiling": "gray"},
        ),
        create_time_series(
            "PSI by segment",
            "If all has moved and no segment has, the mix of segments changed.",
            {"{{segment}}": query_step_maximum("value", WINDOW, FEATURE, by="segment")},
        ),
        create_time_series(
            "Bins over time",
            "Share of rows, segment all.",
            {"{{bin}}": query_bins("bin_ratio")},
            "percentunit",
        ),
        create_time_series(
            "Missing and outside shares",
            "The baseline's outside share is 0.",
            {
                "missing": query_feature("missing_ratio"),
                "outside": query_feature("outside_ratio"),
                "missing in the baseline": query_max(
                    "baseline_missing_ratio", MONITOR, format_matcher("segment"), FEATURE
                ),
            },
            "percentunit",
            dashed={"missing in the baseline": "gray"},
        ),
    ]


def build_dashboard() -> Dashboard:
    builder = (
        create_dashboard(
            "monitor", "Monitor", "Which features moved, in which bins and since when.", "7d"
        )
        .with_variable(create_variable("monitor", format_selector("monitor_info")))
        .with_variable(create_variable("window", format_selector("window_info", MONITOR)))
        .with_variable(
            create_variable("segment", format_selector("alert_level", WINDOW), default="all")
        )
        .with_variable(create_variable("feature", format_selector("threshold", MONITOR)))
    )
    for title, panels in {
        "Sudden changes in $monitor": _create_sudden_panels(),
        "$monitor, $window, $segment": _create_overview_panels(),
        "$feature": _create_feature_panels(),
    }.items():
        builder.with_row(Row(title))
        for panel in panels:
            builder.with_panel(panel)
    return builder
