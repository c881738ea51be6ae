"""The order of all checks of a config."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stream_psi.checks.broker import check_broker
from stream_psi.checks.features import FeatureStatistics
from stream_psi.checks.monitor import check_monitor
from stream_psi.checks.result import CheckResult
from stream_psi.checks.store import check_store
from stream_psi.config import ConfigError, IngestConfig, load_config
from stream_psi.errors import InputError


def run_checks(
    path: Path, monitor: str | None, sample_size: int
) -> Iterator[str | CheckResult | list[FeatureStatistics]]:
    """Yield headings, results and feature tables, each as soon as it is known.

    Args:
        path: The config file.
        monitor: The one monitor to check, or None for all, including the invalid ones.
        sample_size: How many of each topic's newest messages to sample.
    """
    try:
        config = load_config(path)
        monitors = dict([config.select_monitor(monitor)]) if monitor else config.monitors
    except InputError as error:
        causes = error.messages if isinstance(error, ConfigError) else [str(error)]
        yield from map(CheckResult.error, causes)
        return
    monitor_errors = {} if monitor else config.monitor_errors
    messages = list(dict.fromkeys([*error.messages for error in monitor_errors.values()]))
    yield from map(CheckResult.error, messages)
    if not messages:
        yield CheckResult.ok(f"config {path}")
    sources = {settings.source for settings in monitors.values()}
    if "http" in sources:
        yield _check_listener(config.ingest)
    # If both the store and the broker are unreachable, their timeouts overlap.
    with ThreadPoolExecutor(1) as executor:
        store_future = executor.submit(check_store, config.store.url.get_secret_value(), monitors)
        if "kafka" in sources:
            broker_result = check_broker(config.kafka)
            yield broker_result
            if broker_result.level == "error":
                sample_size = 0
        store = store_future.result()
    yield store.result
    for name in monitors:
        yield f"Monitor {name}"
        yield from check_monitor(config, name, store.active_baselines.get(name), sample_size)


def _check_listener(settings: IngestConfig) -> CheckResult:
    try:
        settings.validate_exposure()
    except InputError as error:
        return CheckResult.error(error)
    access = "with a token" if settings.token else "without a token"
    return CheckResult.ok(f"ingest will listen on {settings.host}:{settings.port}, {access}")
