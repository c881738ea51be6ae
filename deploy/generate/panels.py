"""The kinds of panel and variable that the dashboards share, on Grafana's typed builders."""

from string import ascii_uppercase

from grafana_foundation_sdk.builders import (
    barchart,
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    timeseries,
)
from grafana_foundation_sdk.builders import table as table_builders
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
INSTALL = 'job=~"$job", namespace=~"$namespace"'
LEVELS = {0: ("none", "green"), 1: ("warn", "orange"), 2: ("page", "red")}
_USER_DATA_LABELS = ("segment", "feature")
UP = {0: ("down", "red"), 1: ("up", "green")}


def create_dashboard(name: str, title: str, description: str, since: str) -> dashboard.Dashboard:
    sibling_links = (
        dashboard.DashboardLink("").type(model.DashboardLinkType.DASHBOARDS).tags(["stream-psi"])
    )
    return (
        dashboard.Dashboard(f"stream-psi / {title}")
        .uid(f"stream-psi-{name}")
        .description(description)
        .tags(["stream-psi"])
        .time(f"now-{since}", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(sibling_links.include_vars(True).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(create_variable("job", "stream_psi_store_up", is_multi=True))
        .with_variable(
            create_variable("namespace", 'stream_psi_store_up{job=~"$job"}', is_multi=True)
        )
    )


def create_variable(
    label: str, selector: str, is_multi: bool = False, default: str | None = None
) -> dashboard.QueryVariable:
    """A drop-down of a label's values. `is_multi` allows several, and starts at all."""
    builder = (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )
    if label in _USER_DATA_LABELS:
        builder.regex("/^[^`]*$/")
    if is_multi:
        # .* also matches a series without the label, such as a namespace outside Kubernetes.
        return (
            builder.multi(True)
            .include_all(True)
            .all_value(".*")
            .current(model.VariableOption(True, "All", "$__all"))
        )
    return builder.current(model.VariableOption(True, default, default)) if default else builder


def format_matcher(label: str) -> str:
    """Return a matcher for the variable `label`, whose value comes from users' data.

    How the data source escapes quotes depends on a feature toggle, and is wrong for one kind of
    quote without it. A raw string needs no escaping. `create_variable` hides the values that
    contain a backtick, which would end it.
    """
    return f"{label}=`${{{label}:raw}}`"


def format_selector(metric: str, *matchers: str) -> str:
    """Return a selector of the chosen installs' series of `metric` that satisfy `matchers`."""
    return f"stream_psi_{metric}{{{', '.join([INSTALL, *matchers])}}}"


def query_max(metric: str, *matchers: str, by: str = "") -> str:
    """Return PromQL for the maximum over the replicas, which export the same values."""
    return f"max by ({by}) ({format_selector(metric, *matchers)})"


def query_step_maximum(metric: str, *matchers: str, by: str = "") -> str:
    """Return PromQL for the maximum in each step, which a plain query could skip."""
    return f"max by ({by}) (max_over_time({format_selector(metric, *matchers)}[$__rate_interval]))"


def query_rate(metric: str, by: str = "monitor") -> str:
    """Return PromQL for a counter's rate. Each replica exports the total of all."""
    return f"max by ({by}) (rate({format_selector(metric)}[$__rate_interval]))"


def _create_property(name: str, value: object) -> model.DynamicConfigValue:
    return model.DynamicConfigValue(name, value)


def _create_value_mappings(states: dict[int, tuple[str, str]]) -> list[model.ValueMapping]:
    """A word beside each color, so that a state reads without it."""
    return [
        model.ValueMap(
            options={
                str(value): model.ValueMappingResult(*mapping) for value, mapping in states.items()
            }
        )
    ]


def _create_thresholds(*steps: tuple[float | None, str]) -> dashboard.ThresholdsConfig:
    return (
        dashboard.ThresholdsConfig()
        .mode(model.ThresholdsMode.ABSOLUTE)
        .steps([model.Threshold(*s) for s in steps])
    )


def _configure_panel(
    panel,
    title: str,
    description: str,
    queries: dict[str, str],
    span: int,
    height: int,
    shape: str = "range",
):
    """`queries` maps a legend, or a table's column, to PromQL."""
    panel.title(title).description(description).datasource(SOURCE).span(span).height(height)
    for ref_id, (legend, expression) in zip(ascii_uppercase, queries.items(), strict=False):
        query = (
            prometheus.Dataquery()
            .ref_id(ref_id)
            .datasource(SOURCE)
            .expr(expression)
            .legend_format(legend)
        )
        query = query.range() if shape == "range" else query.instant()
        panel.with_target(query.format(PromQueryFormat.TABLE) if shape == "table" else query)
    return panel


def _join_queries(panel, labels: list[str], queries: dict[str, str]):
    """Join the queries into one table on their labels, and name its columns."""
    values = (
        [f"Value #{ref_id}" for ref_id in ascii_uppercase[: len(queries)]]
        if len(queries) > 1
        else ["Value"]
    )
    organize = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate([*labels, *values])},
        "renameByName": dict(zip(values, queries, strict=True)),
    }
    panel.with_transformation(model.DataTransformerConfig("merge", options={}))
    return panel.with_transformation(model.DataTransformerConfig("organize", options=organize))


def create_stat(
    title: str,
    description: str,
    query: str,
    unit: str = "short",
    alert_color: str | None = None,
):
    """Return a panel with one current value. From 1 up it is shown in `alert_color`."""
    return (
        _configure_panel(stat.Panel(), title, description, {title: query}, 4, 4, "instant")
        .unit(unit)
        .no_value("unknown")
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
        .thresholds(
            _create_thresholds((None, "text"), *([(1, alert_color)] if alert_color else []))
        )
    )


def create_time_series(
    title: str,
    description: str,
    queries: dict[str, str],
    unit: str = "short",
    span: int = 12,
    dashed=None,
):
    """Steps over time, with a gap where there is no value. `dashed` maps a legend to its color."""
    panel = (
        _configure_panel(timeseries.Panel(), title, description, queries, span, 9)
        .unit(unit)
        .min(0)
        .line_interpolation(options.LineInterpolation.STEP_AFTER)
        .legend(
            common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
        )
        .tooltip(
            common.VizTooltipOptions()
            .mode(options.TooltipDisplayMode.MULTI)
            .sort(options.SortOrder.DESCENDING)
        )
    )
    for legend, color in (dashed or {}).items():
        style = _create_property("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})
        panel.override_by_name(
            legend, [style, _create_property("color", {"mode": "fixed", "fixedColor": color})]
        )
    return panel


def create_state_timeline(
    title: str,
    description: str,
    queries: dict[str, str],
    value_mappings: dict[int, tuple[str, str]],
):
    return (
        _configure_panel(statetimeline.Panel(), title, description, queries, 12, 9)
        .mappings(_create_value_mappings(value_mappings))
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("gray"))
        .merge_values(True)
        .show_value(options.VisibilityMode.AUTO)
    )


def create_bar_chart(title: str, description: str, label: str, queries: dict[str, str], unit: str):
    panel = _configure_panel(barchart.Panel(), title, description, queries, 12, 11, "table")
    # As a default, the unit would also format `label`, and show the level 36 as 3600%.
    for column in queries:
        panel.override_by_name(column, [_create_property("unit", unit)])
    panel.override_by_name(label, [_create_property("unit", "string")])
    return (
        _join_queries(panel, [label], queries)
        .x_field(label)
        .orientation(options.VizOrientation.HORIZONTAL)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .legend(
            common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
        )
    )


def create_table(
    title,
    description,
    labels: list[str],
    queries: dict[str, str],
    units=None,
    link=None,
):
    """Return a table by `labels`, sorted by the first query. The last label links to `link`."""
    panel = _join_queries(
        _configure_panel(table_builders.Panel(), title, description, queries, 24, 10, "table"),
        labels,
        queries,
    )
    panel.sort_by(
        [common.TableSortByFieldState().display_name(next(iter(queries))).desc(True)]
    ).filterable(True)
    for column, unit in (units or {}).items():
        panel.override_by_name(column, [_create_property("unit", unit)])
    if "Level" in queries:
        colored = _create_property("custom.cellOptions", {"type": "color-text"})
        panel.override_by_name(
            "Level", [_create_property("mappings", _create_value_mappings(LEVELS)), colored]
        )
    if link:
        panel.override_by_name(
            labels[-1], [_create_property("links", [{"title": "Open", "url": link}])]
        )
    return panel


def format_monitor_url(from_row: list[str], from_variables: tuple[str, ...] = ()) -> str:
    """Return the Monitor dashboard's URL, with variables from the clicked row and this one."""
    row = [f"var-{label}=${{__data.fields.{label}:percentencode}}" for label in from_row]
    variable_parameters = [
        f"${{{name}:queryparam}}" for name in ("datasource", "job", "namespace", *from_variables)
    ]
    return "/d/stream-psi-monitor?" + "&".join([*row, *variable_parameters, "${__url_time_range}"])
