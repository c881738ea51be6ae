"""The Kafka source in this process, against a real broker."""

import pytest

from stream_psi import clock
from stream_psi.config import load_config
from stream_psi.config.monitor_spec import load_monitor_spec
from stream_psi.runtime.task import MonitorTask
from stream_psi.sources.kafka.source import KafkaSource
from stream_psi.store.state_store import StateStore
from stream_psi.timeouts import DEFAULT_TIMEOUTS


@pytest.mark.parametrize(("gap_ms", "is_reset"), [(1000, False), (60_000, True)])
def test_discovery_gap_resets_idleness(deployment, monkeypatch, gap_ms, is_reset):
    def get_reachable_since_ms():
        source.refresh_progress([task])
        return source.prepare_checkpoint(task).end_offsets.reachable_since_ms

    config = load_config(deployment.config)
    task = MonitorTask(load_monitor_spec(config, "model"), StateStore(deployment.store_url))
    source = KafkaSource(config, [task], DEFAULT_TIMEOUTS)
    source.open(lambda: None)
    start_ms = clock.now_ms()
    monkeypatch.setattr(clock, "now_ms", lambda: start_ms)
    assert get_reachable_since_ms() == start_ms
    monkeypatch.setattr(clock, "now_ms", lambda: start_ms + gap_ms)
    assert get_reachable_since_ms() == (start_ms + gap_ms if is_reset else start_ms)
    task.store.close()
