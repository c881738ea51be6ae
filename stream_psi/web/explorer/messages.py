"""Sentences on a result: its reference, its significance, and its effect on the alert."""

from datetime import datetime
from zoneinfo import ZoneInfo

from stream_psi.baselines.model import FrozenBaseline
from stream_psi.drift.formatting import format_date, format_psi, format_time, pluralize
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.policy import Policy
from stream_psi.drift.report import FeatureReport
from stream_psi.drift.result import Flag, get_partial_reasons

PARTIAL_REASONS = frozendict(
    short_batch="the batch has fewer rows than expected",
    lost_records="some of its records were lost before they were counted",
    low_volume="it has under half the usual row count",
    before_start="it or its reference window began before the first event or this baseline",
    missing_periods="some of its usual hours or expected keys have no rows",
    backlog="it was cut from a backlog whose partitions were read unevenly",
)
WITHHELD_REASONS = frozendict(
    too_few_rows="Too few rows: a score needs {min_rows:,}.",
    constant_baseline="The baseline has only one value, so PSI cannot change.",
    no_reference="The reference has no rows.",
    duplicate_period="It has more rows or keys than expected, so it was probably published twice.",
    unexpected_period="Its batch id or its keys are not the expected ones.",
)
DIRECTIONS = frozendict(
    up="shifted up",
    down="shifted down",
    wider="became more spread out",
    narrower="became less spread out",
)
SEGMENT_CAUSES = frozendict(
    mix="The mix of segments changed, more than any one segment did.",
    within="The change is within the segments, more than in their mix.",
    both="Both the mix of segments and the segments themselves changed.",
)
SUDDEN_WINDOW_NOTE = "A sudden window stores a result only when an alert starts or ends."
_LEVEL_NAMES = ("none", "warn", "page")


def parse_iso_time_ms(text: str) -> int:
    """Return the epoch milliseconds of a report's timestamp."""
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def describe_baseline(baseline: FrozenBaseline, timezone: ZoneInfo) -> str:
    """Return the baseline's size, its dates if it was fitted with times, and its id."""
    text = pluralize(baseline.row_count, "row")
    if baseline.time_range_ms:
        first_date, last_date = (format_date(ms, timezone) for ms in baseline.time_range_ms)
        text += f" from {first_date} to {last_date}"
    return f"{text} (id {baseline.id})"


def is_sudden_result(result: MonitorResult) -> bool:
    return result.result.evidence is not None


def has_window_reference(result: MonitorResult) -> bool:
    """Return whether the result was compared with an earlier window, not with the baseline."""
    is_seasonal = (
        result.scorer.baseline.seasons is not None
        and result.result.reference_name.partition(" ")[0] == "baseline"
    )
    return result.result.reference is not None and not is_seasonal


def describe_reference(result: MonitorResult) -> str:
    name = result.result.reference_name
    if has_window_reference(result):
        return "the previous window" if name == "previous" else f"the earlier window {name}"
    if result.result.reference is None:
        return "the baseline"
    return f"the baseline for {name.removeprefix('baseline').strip() or 'the same seasons'}"


def describe_withheld(reason: str, policy: Policy) -> str:
    return WITHHELD_REASONS[reason].format(min_rows=policy.min_rows)


def get_result_warnings(result: MonitorResult) -> list[str]:
    """Return the reasons to read all of a result's scores with caution."""
    warnings = []
    if not result.in_force:
        warnings.append("This report was not in force: another baseline was active in its period.")
    if not result.result.row_count:
        return [*warnings, "No rows arrived. A run of empty windows is stored as its last one."]
    if reasons := get_partial_reasons(result.result.flags):
        warnings.append(f"Partial window: {'; '.join(PARTIAL_REASONS[name] for name in reasons)}.")
    if result.result.revision > 1:
        warnings.append(f"Revision {result.result.revision}: scored again after late rows arrived.")
    return warnings


def describe_confidence(
    feature: FeatureReport, row_count: int, policy: Policy, name: str
) -> list[str]:
    """Compare the score with the noise ceiling that applied, and say what that ceiling assumes.

    Args:
        feature: The feature's report.
        row_count: The rows that took part in the score.
        policy: The policy that it was scored with.
        name: The feature's name.
    """
    psi = feature["psi"]
    ceiling = feature["noise_ceiling"]
    rows = pluralize(row_count, "row")
    if psi is None:
        return [f"No score. {describe_withheld(str(feature['withheld']), policy)}"]
    if ceiling is None:
        return [f"Based on {rows}. The policy sets no noise ceiling to rule out sampling noise."]
    ceiling_text = format_psi(ceiling, [psi])
    is_learned = feature["noise_ceiling_source"] == "history"
    if psi <= ceiling and is_learned:
        is_held_back = feature["status"] == "warn" and psi > policy.get_thresholds(name)[1]
        return [
            f"Within the noise ceiling of {ceiling_text}, learned from the baseline's own windows"
            + (", so it warns and does not page." if is_held_back else ".")
        ]
    if psi <= ceiling:
        return [f"Within sampling noise, which can reach {ceiling_text} with {rows}."]
    if feature["status"] == "stable":
        return [f"Under the warning threshold, with {rows}."]
    if is_learned:
        lines = [
            f"Above the noise ceiling of {ceiling_text}, learned from the baseline's own windows."
        ]
    else:
        lines = [
            f"Above sampling noise ({ceiling_text} with {rows}), if rows are independent. "
            "Clustered rows can exceed that without drift."
        ]
    if feature["min_psi"] is not None:
        lines.append(
            f"With the rows that this window lacks, PSI could be as low as "
            f"{format_psi(feature['min_psi'])}."
        )
    return lines


def describe_mute(policy: Policy, name: str, now_ms: int, timezone: ZoneInfo) -> str | None:
    """Return a sentence if `policy` mutes the feature `name` at `now_ms`."""
    feature_policy = policy.get_feature_policy(name)
    if not feature_policy.is_muted(now_ms):
        return None
    until = ""
    if isinstance(feature_policy.mute, datetime):
        until = f" until {format_time(int(feature_policy.mute.timestamp() * 1000), timezone)}"
    return f"Muted by the policy{until}: it is scored, and raises no alert."


def describe_alert(result: MonitorResult, feature_index: int, feature: FeatureReport) -> str | None:
    """Say what the result did to the feature's alert level, or why it did not follow the status."""
    level = feature["alert_level"]
    status = feature["status"]
    if level is None:
        return None
    status_level = _LEVEL_NAMES.index(status) if status in _LEVEL_NAMES else 0
    if crossing := feature["crossing"]:
        if _LEVEL_NAMES.index(crossing) > max(status_level, level):
            return f"Raised to {crossing} by an earlier revision, or under another policy."
        if _LEVEL_NAMES.index(crossing) >= status_level:
            return f"This window raised the alert to {crossing}."
    if level and status in (None, "inconclusive"):
        return f"Stays at {_LEVEL_NAMES[level]}: only a conclusive score can resolve an alert."
    if level > status_level:
        return f"Stays at {_LEVEL_NAMES[level]} until PSI is well under the threshold."
    if level == status_level:
        return f"Already at {_LEVEL_NAMES[level]}, and still firing." if level else None
    if level and (persist_count := result.scorer.persist_counts[feature_index]) > 1:
        return f"No page: the policy waits for {persist_count} such windows in a row."
    if result.scorer.feature_policies[feature_index].mute:
        return "None: the feature was muted then."
    if not result.result.flags & Flag.LIVE:
        return "None: these rows were in the topic before the monitor first ran."
    return None
