"""The finding of `explain`: since when a feature has drifted, and in which part of the traffic.

The field names are public JSON and are stored, so they never change. A new field needs a default.
"""

from typing import Literal

from msgspec import Struct

type Conclusion = Literal["localized", "everywhere", "inconclusive", "no_drift", "unavailable"]
type Mechanism = Literal["within", "mix", "single_sender"]


class Cause(Struct, frozen=True, kw_only=True):
    """A slice of the traffic that accounts for drift.

    Attributes:
        field: A message field, `header:NAME`, or `(partition)`.
        value: The level or numeric range that selects the slice. None if the field has many
            levels or personal values, which are never disclosed.
        share: The fraction of the drift that the slice accounts for, from 0 to 1.
        mechanism: `within` if the feature changed inside the slice, `mix` if the slice grew or
            shrank, and `single_sender` if one id sends much of the traffic.
        traffic_share: The slice's fraction of the rows since the onset.
        previous_traffic_share: Its fraction before the onset, if earlier rows were available.
    """

    field: str
    value: str | None
    share: float
    mechanism: Mechanism
    traffic_share: float
    previous_traffic_share: float | None = None

    def format_slice(self) -> str:
        """Return `field=value`, or a phrase that names only the field."""
        return f"one value of {self.field}" if self.value is None else f"{self.field}={self.value}"


class ValueShare(Struct, frozen=True):
    """A value of the feature that became frequent, with its fraction of the rows."""

    value: str
    share: float
    previous_share: float | None = None


class RecordLocation(Struct, frozen=True):
    """A record to inspect. In a file, `partition` is None and `offset` is the row number."""

    partition: int | None
    offset: int


class Explanation(Struct, frozen=True, kw_only=True):
    """What a sample of one window's raw events shows about one feature.

    Attributes:
        feature: The feature's name.
        conclusion: `localized` if `causes` is not empty; `everywhere` if no slice stands out;
            `inconclusive` if the rows are too few to tell; `no_drift` if the sample matches the
            reference; `unavailable` if there was no sample.
        detail: For `unavailable`, the reason.
        onset: When the change began, in ISO 8601 and UTC. None if the sample shows no change point.
        psi: The PSI of the sampled rows since the onset.
        bin: The label of the bin that moved most.
        bin_share: That bin's fraction of the rows since the onset.
        reference_bin_share: Its fraction in the reference.
        causes: The best cause first, then weaker candidates.
        values: New or offending values of the feature, most frequent first.
        records: A few records from the cause's slice, in a bin that grew.
        sampled_rows: The rows of the window that were analysed.
        candidate_fields: The number of fields that were ranked.
    """

    feature: str
    conclusion: Conclusion
    detail: str | None = None
    onset: str | None = None
    psi: float | None = None
    bin: str | None = None
    bin_share: float | None = None
    reference_bin_share: float | None = None
    causes: tuple[Cause, ...] = ()
    values: tuple[ValueShare, ...] = ()
    records: tuple[RecordLocation, ...] = ()
    sampled_rows: int = 0
    candidate_fields: int = 0

    def format_cause(self) -> str:
        """Return the conclusion as a clause, such as `98% of it in app_version=7.2`."""
        if self.conclusion == "unavailable":
            return f"not explained: {self.detail}"
        if self.conclusion == "no_drift":
            return "the sampled events show no drift"
        if self.conclusion == "inconclusive":
            return "too few rows to name a cause"
        if not self.causes:
            return "no single source: the change is in all traffic"
        cause = self.causes[0]
        clause = f"{cause.share:.0%} of it in {cause.format_slice()}"
        if cause.mechanism == "single_sender":
            return f"{clause}, which sends {cause.traffic_share:.0%} of the rows"
        if cause.mechanism == "mix" and cause.previous_traffic_share is not None:
            change = f"{cause.previous_traffic_share:.0%} to {cause.traffic_share:.0%}"
            return f"{clause}, which went from {change} of the rows"
        return clause
