"""Adds the counts of many windows, and scores the sum. Counts are additive, so the sum is exact."""

from collections import Counter
from dataclasses import dataclass, field

from stream_psi.data.batch import IntArray
from stream_psi.drift.monitor_result import MonitorResult
from stream_psi.drift.policy import Policy
from stream_psi.drift.result import WindowResult, get_partial_reasons
from stream_psi.drift.scorer import Status

_EXCLUDED_STATUSES = (Status.DUPLICATE_PERIOD, Status.UNEXPECTED_PERIOD)


@dataclass
class ResultTotal:
    """The sum of results that share a baseline and do not overlap.

    Attributes:
        last: The last result added. The sum is scored under its policy.
        start_ms: The earliest start.
        end_ms: The latest end.
        window_counts: The numbers of windows that were `included`, `partial` and `excluded`.
        policies: Each policy by version, with the start of the first window that it scored.
    """

    last: MonitorResult
    start_ms: int
    end_ms: int
    counts: IntArray
    window_counts: Counter[str] = field(default_factory=Counter)
    policies: dict[str, tuple[Policy, int]] = field(default_factory=dict)

    @classmethod
    def create(cls, first: MonitorResult) -> ResultTotal:
        """Return an empty total on the baseline of `first`."""
        start_ms = first.result.start_ms or 0
        return cls(first, start_ms, start_ms, first.scorer.layout.create_counts())

    def add(self, result: MonitorResult) -> None:
        """Add a result's counts, unless it was withheld as a duplicate or unexpected batch."""
        stored = result.result
        self.last = result
        self.start_ms = min(self.start_ms, stored.start_ms or 0)
        self.end_ms = max(self.end_ms, stored.end_ms or 0)
        self.policies.setdefault(
            stored.policy_version, (result.scorer.policy, stored.start_ms or 0)
        )
        if stored.status[0, 0] in _EXCLUDED_STATUSES:
            self.window_counts["excluded"] += 1
            return
        self.counts += stored.counts
        self.window_counts["included"] += 1
        self.window_counts["partial"] += bool(get_partial_reasons(stored.flags))

    def score(self) -> MonitorResult:
        """Score the sum against the whole baseline."""
        scorer = self.last.scorer
        result = WindowResult(
            row_count=int(scorer.layout.count_rows(self.counts[0])),
            counts=self.counts,
            policy_version=scorer.policy.version,
            status=scorer.score(self.counts).status,
        )
        return MonitorResult(
            self.last.monitor, self.last.window, self.last.timezone, scorer, result
        )
