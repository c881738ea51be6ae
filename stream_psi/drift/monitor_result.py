"""A window's result together with its monitor, window name and scorer."""

from dataclasses import dataclass
from functools import cached_property
from zoneinfo import ZoneInfo

from stream_psi.baselines.model import ALL_SEGMENT
from stream_psi.data.batch import IntArray
from stream_psi.drift.report import Explanations, Report, build_report
from stream_psi.drift.result import WindowResult
from stream_psi.drift.scorer import Scorer, Scores


@dataclass(frozen=True)
class MonitorResult:
    """Everything that is needed to build a result's reports.

    Attributes:
        scorer: Has the baseline and the policy that the result was scored with.
        in_force: False if another baseline was in force in the result's period.
        explanations: The stored causes of the result's pages.
    """

    monitor: str
    window: str
    timezone: ZoneInfo
    scorer: Scorer
    result: WindowResult
    in_force: bool = True
    explanations: Explanations = frozendict()

    @cached_property
    def scores(self) -> Scores:
        """The scores of every segment."""
        return self.scorer.score_result(self.result)

    @property
    def reference_counts(self) -> IntArray:
        """Shape (segments, bins)."""
        return self.result.get_reference_counts(self.scorer.baseline)

    def build_report(self, segment: int = 0) -> Report:
        """Return the report of the segment with this index."""
        return build_report(
            self.scorer,
            self.result,
            segment,
            monitor=self.monitor,
            window=self.window,
            timezone=self.timezone,
            in_force=self.in_force,
            explanations=self.explanations,
        )

    def build_reports(self, segment: str | None = ALL_SEGMENT) -> list[Report]:
        """Return the named segment's report, if the baseline has that segment; all for None."""
        return [
            self.build_report(index)
            for index, name in enumerate(self.scorer.baseline.segments)
            if segment in (None, name)
        ]
