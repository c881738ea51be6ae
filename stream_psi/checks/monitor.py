"""All checks of one monitor. Each runs with whatever the earlier ones could load."""

from collections.abc import Iterator

from stream_psi import clock
from stream_psi.checks.baseline_change import ActiveBaseline, check_baseline_change
from stream_psi.checks.broker import check_group
from stream_psi.checks.features import (
    FeatureStatistics,
    check_features,
    compute_feature_statistics,
)
from stream_psi.checks.messages import check_messages
from stream_psi.checks.result import CheckResult
from stream_psi.checks.sample_size import check_baseline_size, check_window_sizes
from stream_psi.checks.timestamps import check_batch_ids, check_times
from stream_psi.checks.topic_sample import TopicSample
from stream_psi.config import Config
from stream_psi.config.baseline_file import load_baseline
from stream_psi.config.monitor_spec import estimate_max_series, load_monitor_spec
from stream_psi.drift.scorer import Scorer
from stream_psi.errors import InputError
from stream_psi.formats import DecoderUnavailableError
from stream_psi.sources.kafka.bounded_consumer import BoundedConsumer
from stream_psi.sources.kafka.client_factory import BrokerError, ClientFactory
from stream_psi.streaming.monitor_spec import MonitorSpec

_SERIES_WARNING_THRESHOLD = 100_000


def check_monitor(
    config: Config, name: str, active: ActiveBaseline | None, sample_size: int
) -> Iterator[CheckResult | list[FeatureStatistics]]:
    """Yield the results for one monitor, and the table of its features if it has a sample.

    Args:
        config: The loaded config.
        name: A key of `config.monitors`.
        active: The baseline that the monitor last ran with, if any.
        sample_size: How many messages to sample. 0 if the broker is unreachable.
    """
    monitor = config.monitors[name]
    baseline = None
    scorer = None
    try:
        baseline = load_baseline(monitor.baseline)
        scorer = Scorer(baseline, monitor.policy)
        yield CheckResult.ok(
            f"baseline {baseline.id}: {len(baseline.features):,} features, "
            f"{baseline.row_count:,} rows"
        )
        if active:
            yield from check_baseline_change(active, baseline, monitor.windows)
        yield from check_baseline_size(scorer)
        spec = load_monitor_spec(config, name, lambda _: scorer.baseline)
        yield _check_series_count(spec, config.metrics.bins)
    except InputError as error:
        yield CheckResult.error(error)
    sample = None
    try:
        sample = TopicSample(monitor, baseline)
    except InputError as error:
        yield CheckResult.error(f"monitors.{name}: {error}")
    if monitor.source == "kafka" and sample_size:
        yield from _check_topic(config, name, sample, sample_size)
    if sample and sample.row_count:
        if scorer:
            statistics = compute_feature_statistics(sample, scorer)
            yield statistics
            yield from check_features(sample, scorer, statistics, clock.now_ms())
        yield from check_times(sample, config.store.retention, clock.now_ms())
        yield from check_batch_ids(sample)
    if sample and scorer:
        yield from check_window_sizes(sample, scorer)


def _check_series_count(spec: MonitorSpec, with_bins: bool) -> CheckResult:
    series_count = estimate_max_series(spec, with_bins)
    text = f"each replica exports at most {series_count:,} series"
    if series_count > _SERIES_WARNING_THRESHOLD:
        return CheckResult.warning(
            f"{text}; for fewer, use fewer windows or segments, or set metrics.bins to false"
        )
    return CheckResult.ok(text)


def _check_topic(
    config: Config, name: str, sample: TopicSample | None, sample_size: int
) -> Iterator[CheckResult]:
    clients = ClientFactory(config.kafka)
    topic = config.monitors[name].topic
    group = f"{config.kafka.group_prefix}.{name}.check"
    consumer = BoundedConsumer(clients, topic, group)
    if group_error := check_group(clients, group, topic):
        yield group_error
    try:
        ranges = consumer.fetch_offset_ranges()
        message_count = sum(map(len, ranges.values()))
        yield CheckResult.ok(
            f"topic {topic}: {len(ranges):,} partitions, about {message_count:,} messages"
        )
        if sample:
            sample.read_topic(consumer, ranges, sample_size)
            yield from check_messages(sample)
    except (BrokerError, DecoderUnavailableError) as error:
        is_reported = group_error and str(error).partition("(")[0] in group_error.text
        if not is_reported:
            yield CheckResult.error(error)
    finally:
        consumer.close()
