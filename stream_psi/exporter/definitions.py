"""Every metric that stream-psi exports. docs/metrics.md is generated from this list."""

from typing import Literal, NamedTuple

PREFIX = "stream_psi_"

MONITOR = ("monitor",)
WINDOW = ("monitor", "window")
SEGMENT = (*WINDOW, "segment")
FEATURE = (*SEGMENT, "feature")
THRESHOLD = (*FEATURE, "threshold")
BIN = (*WINDOW, "feature", "bin")


class MetricDefinition(NamedTuple):
    """One metric family. `name` is as scraped, without the prefix."""

    name: str
    labels: tuple[str, ...]
    help: str

    @property
    def kind(self) -> Literal["counter", "gauge"]:
        """The Prometheus type, which follows from the name."""
        return "counter" if self.name.endswith("_total") else "gauge"


_HELP_BY_LABELS: dict[tuple[str, ...], dict[str, str]] = {
    FEATURE: {
        "value": "PSI of the newest closed window. Absent when withheld.",
        "alert_level": "0 none, 1 warn, 2 page.",
        "noise_ceiling": "The PSI that noise alone can reach.",
        "missing_ratio": "Share of rows with no value.",
        "outside_ratio": "Share of rows beyond the baseline's range or levels.",
        "provisional_value": "PSI of the open window. Never alerts.",
        "output_value": "PSI of the model's output in the last evaluated window.",
        "output_moved": "1 if the model's output drifted.",
        "explanation_onset_timestamp_seconds": "When the newest page's change began.",
    },
    (*FEATURE, "field", "finding"): {"explanation_info": "The cause of the newest page."},
    (*FEATURE, "reason"): {"withheld": "1 while the newest closed window has no score."},
    (*FEATURE, "bin"): {
        "sudden_ratio": "While a sudden window pages: the unusual bin's share.",
        "sudden_usual_low_ratio": "The unusual bin's lowest usual share.",
        "sudden_usual_high_ratio": "The unusual bin's highest usual share.",
    },
    (*THRESHOLD, "bin"): {
        "cause_value": "PSI of the last window at this threshold, and its top bin."
    },
    THRESHOLD: {
        "cause_ratio": "The top bin's share of the rows.",
        "cause_reference_ratio": "The top bin's reference share.",
        "cause_rows": "Rows behind cause_value.",
        "cause_since_timestamp_seconds": "Start of the run of drifting windows.",
        "threshold_crossings_total": "Rises of the alert level.",
        "last_crossing_timestamp_seconds": "When the level last rose.",
    },
    BIN: {
        "bin_ratio": "A bin's share of the newest closed window, in segment all.",
        "baseline_bin_ratio": "A bin's reference share.",
        "bin_contribution": "A bin's part of the PSI.",
    },
    SEGMENT: {
        "window_rows": "Rows in the newest closed window.",
        "window_start_timestamp_seconds": "The newest closed window's start.",
        "window_end_timestamp_seconds": "The newest closed window's end.",
    },
    (*WINDOW, "reason"): {
        "window_partial": "1 when the newest closed window lacks rows.",
        "unable_to_page": "1 when rows arrive and the window cannot page.",
    },
    (*WINDOW, "kind", "against"): {"window_info": "A window's kind and reference."},
    WINDOW: {
        "unbatched_rows_total": "Rows left out of a batch window.",
        "volume_rows": "Rows in a sudden window's last complete hour.",
        "volume_usual_low_rows": "The lowest usual volume_rows.",
        "volume_usual_high_rows": "The highest usual volume_rows.",
        "volume_direction": "-1 if volume_rows is unusually low, 1 if high.",
    },
    (*MONITOR, "feature", "threshold"): {"threshold": "The warn and page thresholds."},
    (*MONITOR, "feature"): {
        "max_missing_increase": "The threshold of FeatureMissing.",
        "max_outside_ratio": "The threshold of FeatureOutsideBaseline.",
        "muted": "1 while the policy mutes the feature.",
        "feature_rank": "Rank by importance, from 1.",
        "invalid_values_total": "Values of the wrong type, counted as missing.",
    },
    (*MONITOR, "segment", "feature"): {
        "baseline_missing_ratio": "Share of the baseline's rows with no value."
    },
    (*MONITOR, "reason"): {"rejected_total": "Messages or rows that were not counted."},
    (*MONITOR, "baseline_id"): {"baseline_info": "The baseline in force."},
    (*MONITOR, "topic", "url"): {"monitor_info": "The topic and the status UI's address."},
    MONITOR: {
        "rows_total": "Rows stored, by all workers.",
        "skipped_total": "Tombstones, heartbeats, and messages that `where` excludes.",
        "late_rows_total": "Rows counted after their window had closed.",
        "lost_records_total": "Records that Kafka deleted unread, or a Monitor dropped.",
        "consumer_lag_records": "Records not yet stored.",
        "last_event_timestamp_seconds": "The newest event time.",
        "last_row_timestamp_seconds": "When a row was last counted.",
        "last_progress_timestamp_seconds": "When the slowest partition last advanced.",
        "watermark_timestamp_seconds": "Event time up to which windows are complete.",
        "broker_up": "1 while this replica reaches the topic.",
        "stale": "1 while this replica is not counting.",
        "monitor_broken": "1 while its config or baseline cannot be loaded.",
    },
    (): {
        "store_up": "1 while this replica reaches the store. At 0, scores are absent.",
        "config_reload_success": "0 after a refused reload.",
        "worker_restarts_total": "Worker processes that this replica replaced.",
    },
}

CATALOGUE = tuple(
    MetricDefinition(name, labels, text)
    for labels, texts in _HELP_BY_LABELS.items()
    for name, text in texts.items()
)
LABEL_NAMES = frozendict({definition.name: definition.labels for definition in CATALOGUE})
