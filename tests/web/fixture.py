"""A store that is filled through the service's checkpoint, with no broker, and its HTTP port."""

import contextlib
import json
from urllib.parse import urlencode

import numpy as np
import pandas as pd

from stream_psi import Baseline, clock
from stream_psi.config import Config
from stream_psi.config.monitor_spec import load_monitor_spec
from stream_psi.data.timestamps import parse_timestamps
from stream_psi.runtime.health import Health
from stream_psi.runtime.status import StatusProvider
from stream_psi.store import checkpoint, explanations
from stream_psi.store.sql_window_store import get_window_store_id
from stream_psi.store.state_store import StateStore
from stream_psi.streaming import offsets
from stream_psi.streaming.local_aggregator import LocalAggregator
from stream_psi.streaming.watermark import EndOffsets
from stream_psi.tables import open_dataframe
from stream_psi.web.app import StatusServer
from tests.servers.process import HOST, fetch_url

FIRST_DAY = pd.Timestamp("2024-03-01", tz="UTC")
_TOPIC = "inferences"


def make_day(index, row_count=400, shift=0.0, lot=None, seed=None):
    """Return rows spread over one day. Day 0 is 1 March 2024, and `shift` moves only `amount`."""
    generator = np.random.default_rng(index + 1000 if seed is None else seed)
    offsets_s = index * 86_400 + np.arange(row_count) * 86_400 // max(row_count, 1)
    return pd.DataFrame(
        {
            "amount": generator.normal(shift, 1, row_count),
            "age": generator.normal(40, 10, row_count),
            "channel": generator.choice(["web", "app", "shop"], row_count),
            "region": generator.choice(["north", "south"], row_count),
            "lot": lot or f"lot-{index}",
            "time": FIRST_DAY + pd.to_timedelta(offsets_s, "s"),
        }
    )


def get_day_start_ms(index):
    return FIRST_DAY.value // 10**6 + index * 86_400_000


def make_baseline(seed=0, **options):
    rows = make_day(0, 4000, seed=seed).drop(columns="time")
    return Baseline.fit(rows, ["amount", "age", "channel"], **options)


class PageFixture:
    """`spec` is the monitor that was added last, and the one that `feed` counts for."""

    def __init__(self, directory, store_url=None):
        self.directory = directory
        self.config = directory / "config.yaml"
        self.health_error = None
        self.broken_monitors = []
        self._store_url = store_url or f"sqlite:///{directory / 'store.db'}"
        self._settings = {}
        self._specs = {}
        self.store = StateStore(self._store_url)
        self.status_provider = StatusProvider(self.store, self._get_health)

    def add_monitor(self, baseline, name="shop", field="time", zone="UTC", now_ms=None, **settings):
        """Add a monitor, or give one a new baseline or policy as a reload at `now_ms` does."""
        baseline_path = self.directory / f"{baseline.id}.json"
        baseline.save(baseline_path)
        self._settings[name] = {
            "topic": _TOPIC,
            "baseline": str(baseline_path),
            "time": {"field": field, "timezone": zone, "lateness": "0s"},
            "windows": {"daily": {"every": "1d"}},
            **settings,
        }
        content = {"store": {"url": self._store_url}, "monitors": self._settings}
        self.config.write_text(json.dumps(content, indent=2))
        config = Config.model_validate({"monitors": {name: self._settings[name]}})
        self.spec = self._specs[name] = load_monitor_spec(config, name)
        now_ms = now_ms or clock.now_ms()
        self.store.register(self.spec, now_ms)
        end_offsets = EndOffsets("topic", {0: 0}, now_ms, 0)
        self.store.update_state(
            self.spec, lambda state: offsets.sync_partitions(state, end_offsets, {0: 0})
        )
        self.status_provider.set_monitors(
            list(self._specs.values()),
            dict.fromkeys(self._specs, _TOPIC),
            "",
            export_bins=True,
            labels={name: values.get("labels", {}) for name, values in self._settings.items()},
            broken_monitors=self.broken_monitors,
        )
        return self

    def feed(self, *frames, now_ms=None, is_live=True):
        """Count the rows in one checkpoint. The window that holds the last row stays open."""
        spec = self.spec
        now_ms = now_ms or clock.now_ms()
        frame = pd.concat(frames)
        state = self.store.read_state(spec)
        aggregator = LocalAggregator(spec)
        aggregator.reset(state)
        for rows in open_dataframe(frame).read(spec.input_schema):
            times_ms = parse_timestamps(rows.columns[spec.time.field], spec.time.zone)
            aggregator.add_batch(rows, times_ms, now_ms, is_live=is_live)
        start_offset = state.partitions[0].offset
        offset_ranges = {0: offsets.OffsetRange(start_offset, start_offset + len(frame))}
        end_offsets = EndOffsets("topic", {0: offset_ranges[0].end}, now_ms, 0)
        checkpoint.commit_checkpoint(
            self.store, spec, aggregator.aggregate, offset_ranges, end_offsets, now_ms
        )
        return self

    def store_explanation(self, window, explanation):
        """Answer the window's newest request for an explanation."""
        window_store_id = get_window_store_id(self.spec, window)
        answers = {("all", explanation.feature): explanation}
        with self.store.database.begin_write() as connection:
            keys = explanations.list_open_requests(connection, [window_store_id], clock.now_ms())
            explanations.store_explanations(connection, keys[0], answers)

    def corrupt_store(self):
        self.store.close()
        (self.directory / "store.db").write_bytes(b"not a database" * 100)

    @contextlib.contextmanager
    def serve(self):
        server = StatusServer(self.status_provider, HOST, 0)
        self.url = server.url
        with contextlib.closing(self.store), server.serve():
            yield self

    def get_url(self, **query):
        return f"{self.url}/?{urlencode(query)}"

    def fetch_html(self, **query):
        return fetch_url(self.get_url(**query)).decode()

    def fetch_resource(self, name, **query):
        query = urlencode({"monitor": self.spec.name, **query})
        return json.loads(fetch_url(f"{self.url}/explorer/{name}?{query}"))

    def _get_health(self):
        health = Health(clock.monotonic_ms(), self.health_error, broker_up=True, lag=0)
        return dict.fromkeys(self._specs, health)
