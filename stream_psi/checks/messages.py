"""How many of the sampled messages gave rows, and why the others did not."""

from collections.abc import Iterator

from stream_psi.checks.field_suggestions import explain_empty_column
from stream_psi.checks.result import CheckResult
from stream_psi.checks.topic_sample import TopicSample

_MAX_LISTED_CAUSES = 5


def check_messages(sample: TopicSample) -> Iterator[CheckResult]:
    """Report the sample's size, and its rejected and skipped messages."""
    message_count = sample.message_count
    if sample.timeout:
        yield CheckResult.warning(f"the sample is incomplete: {sample.timeout}")
    elif not message_count:
        yield CheckResult.warning(
            f"topic {sample.monitor.topic} has no messages to sample; "
            "publish some, as with `stream-psi send`"
        )
    if not message_count:
        return
    rejected_count = sum(rejected.count for rejected in sample.rejections.values())
    yield CheckResult.ok(
        f"sampled {message_count:,} messages: {sample.row_count:,} rows, "
        f"{rejected_count:,} rejected, {sample.skipped_count:,} skipped"
    )
    causes = sorted(sample.rejections.items(), key=lambda item: -item[1].count)
    for cause, rejected in causes[:_MAX_LISTED_CAUSES]:
        yield CheckResult.from_share(
            rejected_count,
            message_count - sample.skipped_count,
            f"{rejected.count:,} of {message_count:,} messages were rejected; that at "
            f"partition {rejected.partition}, offset {rejected.offset} {cause}",
        )
    if sample.skipped_count and not sample.row_count:
        yield CheckResult.error(f"every sampled message was skipped: {_explain_skips(sample)}")


def _explain_skips(sample: TopicSample) -> str:
    if sample.featureless_count and sample.baseline:
        column = next(iter(sample.baseline.required_columns))
        return f"none holds a feature. {column!r} {explain_empty_column(sample, column)}"
    cause = "none matches `where`" if sample.monitor.where else "none holds a row"
    return f"{cause}; correct the monitor, or sample more with --messages"
