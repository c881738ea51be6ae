"""Reports as CSV, with one row for each feature of each report."""

import csv
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

import msgspec

from stream_psi.drift.monitor_result import MonitorResult

_REPORT_COLUMNS = (
    *("monitor", "window", "segment", "period", "start", "end", "rows", "revision"),
    *("baseline_id", "against", "partial", "tests"),
)
_FEATURE_COLUMNS = (
    *("kind", "psi", "status", "withheld", "noise_ceiling", "missing_ratio", "outside_ratio"),
    *("js_distance", "chi2_p_value", "direction", "drift_since", "alert_level", "crossing"),
)
_POLICY_COLUMNS = (
    *("version", "min_rows", "false_alarm_rate", "missing", "smoothing", "smoothing_value"),
    *("warn", "page", "persist", "mute"),
)
# New columns go last, because programs may read the earlier ones by position.
CSV_COLUMNS = (
    *_REPORT_COLUMNS,
    "feature",
    *_FEATURE_COLUMNS,
    *("split_cause", "split_mix_psi", "split_within_psi"),
    *(f"policy_{name}" for name in _POLICY_COLUMNS),
    *("edges", "labels", "baseline_counts", "current_counts", "contributions"),
    *("in_force", "output", "performance", "min_psi", "noise_ceiling_source", "sudden"),
    *("importance", "rank", "score_shift", "derived", "closed", "points", "explanation"),
)
# What a spreadsheet takes for the start of a formula, including the full-width forms. The
# apostrophe is escaped too, so that removing one leading apostrophe always restores the text.
_FORMULA_PREFIXES = tuple("=+-@\uff1d\uff0b\uff0d\uff20'")


def write_csv(
    file: TextIO,
    results: Iterable[MonitorResult],
    segment: str | None,
    escape_text: Callable[[str], str] = str,
) -> None:
    """Write a header and the reports of `results`.

    Args:
        file: Opened with `newline=""`.
        results: The results to write.
        segment: A segment's name, or None for every segment.
        escape_text: Applied to each text cell, for example to make it safe for a terminal.
    """

    def format_cell(value: object) -> object:
        if isinstance(value, list | dict):
            value = msgspec.json.encode(value).decode()
        return _escape_formula(escape_text(value)) if isinstance(value, str) else value

    writer = csv.writer(file)
    writer.writerow(CSV_COLUMNS)
    for result in results:
        for row in _build_rows(result, segment):
            writer.writerow([format_cell(row.get(column)) for column in CSV_COLUMNS])


def _escape_formula(text: str) -> str:
    is_formula = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_PREFIXES)
    return f"'{text}" if is_formula else text


def _build_rows(result: MonitorResult, segment: str | None) -> Iterator[dict[str, Any]]:
    """Yield the cells of each row by column name."""
    policy = result.scorer.policy
    for report in result.build_reports(segment):
        report_cells = {
            **report,
            **{f"policy_{key}": value for key, value in report["policy"].items()},
            "partial": " ".join(report["partial"]),
            "policy_smoothing": policy.smoothing.method,
            "policy_smoothing_value": policy.smoothing.value,
        }
        for name, feature in report["features"].items():
            warn, page = policy.get_thresholds(name)
            bins = feature["bins"]
            points = [item["points"] for item in bins]
            yield {
                **report_cells,
                **feature,
                **{
                    f"split_{key}": value for key, value in (feature["segment_split"] or {}).items()
                },
                "feature": name,
                "policy_warn": warn,
                "policy_page": page,
                "policy_persist": policy.get_persistence(name),
                "policy_mute": msgspec.to_builtins(policy.get_feature_policy(name).mute) or None,
                "labels": [item["label"] for item in bins],
                "baseline_counts": [item["baseline_count"] for item in bins],
                "current_counts": [item["current_count"] for item in bins],
                "contributions": [item["contribution"] for item in bins],
                "points": points if any(value is not None for value in points) else None,
            }
