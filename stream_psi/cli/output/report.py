"""A report in the terminal: features by severity, and the top bins of each drifting one."""

from collections import Counter
from collections.abc import Iterator

from rich.padding import Padding

from stream_psi import console
from stream_psi.baselines.model import ALL_SEGMENT
from stream_psi.drift.compare import Comparison
from stream_psi.drift.formatting import format_percent, format_psi
from stream_psi.drift.report import FeatureReport, Report

_STATUS_ORDER = ("page", "inconclusive", "warn", None, "stable")
_CAUSES = {
    "mix": "the mix of segments shifted",
    "within": "changed within segments",
    "both": "mix and within segments",
}
_DIRECTIONS = {
    "up": "moved up",
    "down": "moved down",
    "wider": "wider spread",
    "narrower": "narrower spread",
}
_FEATURE_HEADINGS = ("feature", "PSI", "status", "noise ceiling", "missing", "outside")
_BIN_HEADINGS = ("bin", "baseline", "current", "contribution")


def print_comparison(comparison: Comparison, segment: str) -> None:
    """Print one segment's report. For `all`, also list the drift within other segments."""
    print_report(comparison.build_report(segment))
    segments = comparison.scorer.baseline.segments[1:]
    if segment != ALL_SEGMENT or not segments:
        return
    rows = [
        (other, name, format_psi(feature["psi"]), _style_status(feature))
        for other in segments
        for name, feature in _sort_by_severity(comparison.build_report(other))
        if feature["status"] in ("page", "warn")
    ]
    console.print_line()
    console.print_line("Drift within segments:" if rows else "No segment warns or pages.", "bold")
    if rows:
        headings = ("segment", "feature", "PSI", "status")
        console.create_console().print(console.create_table(headings, rows, right_aligned=["PSI"]))


def print_report(report: Report) -> None:
    """Print the summary line, the table of features, the impact, and each drift's top bins."""
    features = _sort_by_severity(report)
    console.print_line(_format_summary(report), "bold")
    console.print_line()
    _print_feature_table(features)
    if impact_lines := list(_describe_impact(report)):
        for line in ("", *impact_lines):
            console.print_line(line)
    for name, feature in features:
        if feature["top_bins"]:
            _print_drift(name, feature)


def _sort_by_severity(report: Report) -> list[tuple[str, FeatureReport]]:
    """Sort by status, then by importance, then by PSI."""

    def get_sort_key(item: tuple[str, FeatureReport]) -> tuple[int, int, float]:
        feature = item[1]
        return _STATUS_ORDER.index(feature["status"]), feature["rank"] or 0, -(feature["psi"] or 0)

    return sorted(report["features"].items(), key=get_sort_key)


def _format_summary(report: Report) -> str:
    status_counts = Counter(f["status"] or "withheld" for _, f in _sort_by_severity(report))
    statuses = ", ".join(f"{count} {status}" for status, count in status_counts.items())
    segment = "" if report["segment"] == ALL_SEGMENT else f" of {report['segment']}"
    partial = f" Partial: {', '.join(report['partial'])}." if report["partial"] else ""
    reference = f"{report['against']} ({report['baseline_id']})"
    return f"{report['rows']:,} rows{segment} against {reference}: {statuses}.{partial}"


def _print_feature_table(features: list[tuple[str, FeatureReport]]) -> None:
    headings = list(_FEATURE_HEADINGS)
    rows = [
        [
            name,
            format_psi(feature["psi"]),
            _style_status(feature),
            format_psi(feature["noise_ceiling"]),
            format_percent(feature["missing_ratio"]),
            format_percent(feature["outside_ratio"]),
        ]
        for name, feature in features
    ]
    optional_columns: dict[str, list[object]] = {
        "importance rank": [feature["rank"] for _, feature in features],
        "score shift": [
            None if feature["score_shift"] is None else f"{feature['score_shift']:+.2f}"
            for _, feature in features
        ],
    }
    for heading, cells in optional_columns.items():
        if any(cells):
            headings.append(heading)
            for row, cell in zip(rows, cells, strict=True):
                row.append(cell or "")
    table = console.create_table(headings, rows, right_aligned=("PSI", *headings[3:]))
    console.create_console().print(table)


def _describe_impact(report: Report) -> Iterator[str]:
    features = report["features"]
    if output := report["output"]:
        status = features[output]["status"] or "withheld"
        yield f"Model output {output}: PSI {format_psi(features[output]['psi'])}, {status}."
    if performance := report["performance"]:
        yield (
            f"Estimated for {performance['label']}, assuming no concept drift: positive rate "
            f"{format_percent(performance['positive_rate'])} "
            f"(baseline {format_percent(performance['baseline_positive_rate'])}), "
            f"AUC {format_psi(performance['auc'], ())} "
            f"(baseline {format_psi(performance['baseline_auc'], ())})."
        )
    shifts = [
        feature["score_shift"]
        for feature in features.values()
        if any(entry["points"] is not None for entry in feature["bins"])
    ]
    if None in shifts:
        yield "Total score shift: unknown; a score is withheld, or a bin without points changed."
    elif shifts:
        yield f"Total score shift: {sum(filter(None, shifts)):+.2f} points."


def _print_drift(name: str, feature: FeatureReport) -> None:
    facts = [f"PSI {format_psi(feature['psi'])}"]
    if direction := feature["direction"]:
        facts.append(_DIRECTIONS[direction])
    if split := feature["segment_split"]:
        facts.append(_CAUSES[split["cause"]])
    title = f"{name} ({derived['description']})" if (derived := feature["derived"]) else name
    rows = [
        (
            top_bin["label"],
            format_percent(top_bin["baseline_share"]),
            format_percent(top_bin["current_share"]),
            format_psi(top_bin["contribution"], ()),
        )
        for top_bin in feature["top_bins"]
    ]
    console.print_line()
    console.print_line(f"{title}: {', '.join(facts)}", "bold")
    table = console.create_table(_BIN_HEADINGS, rows, right_aligned=_BIN_HEADINGS[1:])
    console.create_console().print(Padding.indent(table, 2))


def _style_status(feature: FeatureReport) -> object:
    status = feature["status"] or f"withheld: {feature['withheld']}"
    return console.style_text(status, console.STATUS_STYLES.get(status, "dim"))
