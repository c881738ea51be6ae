"""The fields of a report. Their names are public JSON, and their descriptions are in the docs."""

from typing import Annotated, Any, TypedDict

from stream_psi.drift.impact import PerformanceReport
from stream_psi.drift.sudden_evidence import EvidenceReport

# Adjacent fields with one description share a line of docs/reports.md.
_CONFIG_NAMES = "names in the config"
_BOUNDS = "ISO 8601; the end is exclusive, except for a batch"
_RATIOS = "shares of rows without a value, and beyond the baseline's range or levels"
_TESTS = "Jensen-Shannon distance; Pearson's test of homogeneity"
_IMPORTANCE = "from `--importance`; rank 1 matters most"
_RANGES = "a numeric feature's edges and closed side"
_CEILING = "the PSI that noise can reach, from `sampling` or `history`"


class BinReport(TypedDict):
    label: str
    baseline_count: int
    current_count: int
    contribution: float | None
    points: float | None


class TopBin(TypedDict):
    index: int
    label: str
    baseline_share: float
    current_share: float
    contribution: float


class SegmentSplit(TypedDict):
    cause: str  # mix, within or both
    mix_psi: float
    within_psi: float


class Derivation(TypedDict):
    source: str
    description: str


class FeatureReport(TypedDict):
    """One feature's score, and what explains it."""

    kind: Annotated[str, "`numeric` or `categorical`"]
    psi: Annotated[float | None, "the sum of the contributions"]
    min_psi: Annotated[float | None, "the lowest PSI that a partial window could have had in full"]
    status: Annotated[str | None, "`stable`, `warn`, `page` or `inconclusive`"]
    withheld: Annotated[str | None, "why there is no score"]
    noise_ceiling: Annotated[float | None, _CEILING]
    noise_ceiling_source: Annotated[str | None, _CEILING]
    missing_ratio: Annotated[float | None, _RATIOS]
    outside_ratio: Annotated[float | None, _RATIOS]
    js_distance: Annotated[float | None, _TESTS]
    chi2_p_value: Annotated[float | None, _TESTS]
    direction: Annotated[str | None, "`up`, `down`, `wider` or `narrower`"]
    segment_split: Annotated[SegmentSplit | None, "whether the mix of segments explains a drift"]
    drift_since: Annotated[str | None, "the start of the current run of drifting windows"]
    alert_level: Annotated[int | None, "0, 1 (warn) or 2 (page), after this window"]
    crossing: Annotated[str | None, "`warn` or `page`, if this window raised the level"]
    sudden: Annotated[EvidenceReport | None, "why a [sudden window](sudden.md) pages"]
    importance: Annotated[float | None, _IMPORTANCE]
    rank: Annotated[int | None, _IMPORTANCE]
    score_shift: Annotated[float | None, "the change in mean [scorecard](scorecards.md) points"]
    derived: Annotated[Derivation | None, "what a derived feature measures"]
    explanation: Annotated[dict[str, Any] | None, "the stored [cause](explain.md) of a page"]
    edges: Annotated[list[float] | None, _RANGES]
    closed: Annotated[str | None, _RANGES]
    top_bins: Annotated[list[TopBin], "the bins that contribute most to a drift"]
    bins: Annotated[list[BinReport], "every bin, `(missing)` last"]


class Report(TypedDict):
    """One window's scores for one segment."""

    format_version: Annotated[int, "1"]
    monitor: Annotated[str | None, _CONFIG_NAMES]
    window: Annotated[str | None, _CONFIG_NAMES]
    segment: Annotated[str, "`all` or `column=value`"]
    period: Annotated[str | None, "the window's date, time or batch id"]
    start: Annotated[str | None, _BOUNDS]
    end: Annotated[str | None, _BOUNDS]
    rows: Annotated[int, "rows in this segment"]
    partial: Annotated[list[str], "why the rows are a [subset](windows.md)"]
    revision: Annotated[int, "1, plus each rescoring for late rows"]
    baseline_id: Annotated[str, "the baseline's hash"]
    in_force: Annotated[bool, "false if another baseline's report is the period's official one"]
    against: Annotated[str, "`baseline`, its seasons, or an earlier period"]
    tests: Annotated[int, "features times segments"]
    policy: Annotated[dict[str, Any], "the policy, with its hash as `version`"]
    output: Annotated[str | None, "the feature that is the model's output"]
    performance: Annotated[PerformanceReport | None, "[estimates](baselines.md) without labels"]
    features: Annotated[dict[str, FeatureReport], "by name"]
