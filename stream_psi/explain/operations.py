"""Explaining a stored result. The command and the service both come through here."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from stream_psi.baselines.model import FrozenBaseline
from stream_psi.config import Config
from stream_psi.data.timezones import HOUR_MS
from stream_psi.drift.explanation import Explanation
from stream_psi.drift.result import NO_TIMESTAMP, WindowResult
from stream_psi.explain.analysis import DriftTarget, WindowAnalyzer
from stream_psi.explain.sample import EventSampler
from stream_psi.explain.topic_sampler import TopicSampler
from stream_psi.sources.kafka.bounded_consumer import BoundedConsumer
from stream_psi.sources.kafka.client_factory import ClientFactory

_SUDDEN_EXTENSION_MS = 2 * HOUR_MS


@contextmanager
def open_topic_sampler(
    config: Config, monitor_name: str, baseline: FrozenBaseline
) -> Iterator[TopicSampler]:
    """Connect to a monitor's topic, without joining its group. Raises BrokerError."""
    monitor = config.monitors[monitor_name]
    schema = baseline.get_input_schema([(monitor.time.field, "time")] if monitor.time.field else [])
    segment_column = baseline.segmentation.column if baseline.segmentation else None
    group = f"{config.kafka.group_prefix}.explain"
    with closing(BoundedConsumer(ClientFactory(config.kafka), monitor.topic, group)) as consumer:
        yield TopicSampler(consumer, monitor, schema, segment_column)


def get_sampled_times(result: WindowResult) -> range:
    """Return the event times to explain for `result`.

    A sudden window may page on a few dozen rows, so the rows that have followed are used too.
    A batch window's end is the time of its last event, so that is included.
    """
    margin_ms = _SUDDEN_EXTENSION_MS if result.evidence else 1
    return range(result.start_ms or 0, (result.end_ms or 0) + margin_ms)


def explain_window(
    sampler: EventSampler,
    baseline: FrozenBaseline,
    subjects: Sequence[tuple[str, str]],
    window: WindowResult | range,
) -> list[Explanation]:
    """Return an explanation for each subject, all from one sample.

    Args:
        sampler: Reads the raw events.
        baseline: The baseline that the window was counted with.
        subjects: Pairs of a segment's and a feature's name.
        window: A stored result, or event times to compare with the baseline.
    """
    indices = [
        (baseline.segments.index(segment), baseline.feature_names.index(feature))
        for segment, feature in subjects
    ]
    if isinstance(window, range):
        window_ms = window
        reference = baseline.counts
        drift_starts_ms = []
    else:
        window_ms = get_sampled_times(window)
        reference = window.get_reference_counts(baseline)
        since_ms = window.drift_since_ms
        drift_starts_ms = [] if since_ms is None else [int(since_ms[index]) for index in indices]
    analyzer = WindowAnalyzer(
        sampler,
        baseline,
        list(dict.fromkeys(feature for _, feature in subjects)),
        window_ms,
        min((time_ms for time_ms in drift_starts_ms if time_ms != NO_TIMESTAMP), default=None),
    )
    return [
        analyzer.explain(
            DriftTarget(
                baseline.feature_names[feature_index],
                segment_index,
                reference[segment_index, baseline.layout.feature_slices[feature_index]],
            )
        )
        for segment_index, feature_index in indices
    ]
