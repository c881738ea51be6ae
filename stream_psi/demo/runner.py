"""Running the broker, the service, the producer and the live view together."""

import math
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Event

from rich.live import Live

from stream_psi import console
from stream_psi.config import Config
from stream_psi.demo.live_view import render_view
from stream_psi.demo.mock_broker import EmbeddedBroker
from stream_psi.demo.producer import publish_messages
from stream_psi.demo.scenario import Scenario
from stream_psi.runtime.status import StatusProvider
from stream_psi.service import Service
from stream_psi.sources.kafka.client_factory import ClientFactory
from stream_psi.sources.kafka.producer import TopicProducer

_REFRESH_INTERVAL_S = 0.5
_PRINT_INTERVAL_S = 4.0


def run_demo(scenario: Scenario, port: int, stop: Event) -> None:
    """Play `scenario` through a service on `port`, until `stop` is set. No file is left behind."""
    with (
        tempfile.TemporaryDirectory(prefix="stream-psi-demo-") as directory,
        ThreadPoolExecutor() as executor,
    ):
        broker = EmbeddedBroker(scenario.name)
        scenario.write_files(Path(directory))
        # Under the classic protocol, the mock broker delays the first assignment by 3 seconds.
        kafka = {"bootstrap_servers": broker.address, "options": {"group.protocol": "consumer"}}
        settings = scenario.build_config() | {"kafka": kafka, "http": {"port": port}}
        # Not load_config: variables that name a real broker or store must not apply to the demo.
        config = Config.model_validate(settings, context={"directory": Path(directory)})
        service = Service(lambda: config)
        provider = service.status_provider
        console.print_line(scenario.description)
        console.print_line(
            f"Status UI: {service.url}/   Metrics: {service.url}/metrics   Ctrl-C stops.", "bold"
        )
        futures = [
            executor.submit(service.run),
            executor.submit(_publish_when_ready, scenario, config, provider, stop),
        ]
        try:
            _show_live_view(scenario, provider, futures, stop)
        finally:
            stop.set()
            service.stop()


def _publish_when_ready(
    scenario: Scenario, config: Config, provider: StatusProvider, stop: Event
) -> None:
    def read_stored_offsets() -> dict[int, int]:
        partitions = provider.store.read_state(provider.specs[0]).partitions
        return {partition: state.offset for partition, state in partitions.items()}

    # Rows that precede the monitor's start are backfill, which raises no alert.
    while provider.get_health()[scenario.name].error and not stop.wait(0.05):
        pass
    producer = TopicProducer(ClientFactory(config.kafka), scenario.name)
    publish_messages(scenario, producer, stop, read_stored_offsets)


def _show_live_view(
    scenario: Scenario, provider: StatusProvider, futures: list[Future[None]], stop: Event
) -> None:
    """Redraw a terminal in place. A pipe gets the view every few seconds, if it has changed."""
    output = console.create_console()
    output.print()
    printed_version = None
    printed_s = -math.inf
    with Live(console=output, auto_refresh=False, transient=True) as live:
        while not stop.wait(_REFRESH_INTERVAL_S):
            for future in futures:
                if future.done():
                    future.result()  # Raises what the thread raised.
            view = render_view(scenario, provider)
            live.update(view.content, refresh=True)
            is_due = time.monotonic() - printed_s >= _PRINT_INTERVAL_S
            if not output.is_terminal and is_due and view.version != printed_version:
                printed_version = view.version
                printed_s = time.monotonic()
                output.print(view.content, "")
    output.print(render_view(scenario, provider).content)
