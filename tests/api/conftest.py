import contextlib

import pytest

from stream_psi import Monitor, clock
from tests.api.helpers import Registry, make_baseline


@pytest.fixture(scope="session")
def baseline():
    return make_baseline()


@pytest.fixture
def registry():
    return Registry()


@pytest.fixture
def create_monitor(baseline, registry, tmp_path):
    """Create monitors on one store. One with its own registry stands for another process."""
    defaults = {
        "baseline": baseline,
        "store": f"sqlite:///{tmp_path}/store.db",
        "registry": registry,
    }
    with contextlib.ExitStack() as stack:

        def create(**settings):
            monitor = Monitor(**defaults | settings)
            stack.callback(monitor.close, 2)
            return monitor

        yield create


@pytest.fixture
def advance_clock(monkeypatch):
    """Move the wall clock forward by a number of seconds."""

    def advance(seconds):
        now_ms = clock.now_ms
        monkeypatch.setattr(clock, "now_ms", lambda: now_ms() + int(seconds * 1000))

    return advance
