"""A stored explanation as the explorer shows it."""

from typing import Any
from zoneinfo import ZoneInfo

from stream_psi.drift.explanation import Cause, Explanation, RecordLocation, ValueShare
from stream_psi.drift.formatting import format_percent, format_time, pluralize
from stream_psi.web.explorer.messages import parse_iso_time_ms


def build_cause(explanation: Explanation, timezone: ZoneInfo) -> dict[str, Any]:
    """Return the conclusion, a table row for each slice, and the supporting facts."""
    facts = []
    if explanation.onset:
        onset_ms = parse_iso_time_ms(explanation.onset)
        facts.append(("Onset", format_time(onset_ms, timezone)))
    if explanation.values:
        facts.append(("Values", "; ".join(map(_format_value, explanation.values))))
    if explanation.records:
        facts.append(("Examples", "; ".join(map(_format_record, explanation.records))))
    if explanation.sampled_rows:
        rows = pluralize(explanation.sampled_rows, "row")
        facts.append(
            ("Sample", f"{rows}, {pluralize(explanation.candidate_fields, 'field')} ranked")
        )
    conclusion = explanation.format_cause()
    return {
        "summary": conclusion[0].upper() + conclusion[1:],
        "slices": [
            (cause.format_slice(), _describe_mechanism(cause), format_percent(cause.share, 0))
            for cause in explanation.causes
        ],
        "facts": facts,
    }


def _describe_mechanism(cause: Cause) -> str:
    traffic_share = format_percent(cause.traffic_share, 0)
    if cause.mechanism == "single_sender":
        return f"One sender has {traffic_share} of rows"
    if cause.mechanism == "within":
        return f"Within this slice, {traffic_share} of rows"
    if cause.previous_traffic_share is None:
        return f"Traffic mix: now {traffic_share} of rows"
    previous_share = format_percent(cause.previous_traffic_share, 0)
    return f"Traffic mix: from {previous_share} to {traffic_share} of rows"


def _format_value(value: ValueShare) -> str:
    text = f"{value.value} in {format_percent(value.share)} of rows"
    if value.previous_share is None:
        return text
    return f"{text} (was {format_percent(value.previous_share)})"


def _format_record(record: RecordLocation) -> str:
    if record.partition is None:
        return f"row {record.offset}"
    return f"partition {record.partition} offset {record.offset}"
