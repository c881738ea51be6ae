"""One collector for each registry, because a registry accepts each metric name once."""

from threading import Lock
from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry

from stream_psi.errors import InputError
from stream_psi.exporter.collector import DriftCollector
from stream_psi.runtime.status import StatusProvider

_collectors: WeakKeyDictionary[CollectorRegistry, DriftCollector] = WeakKeyDictionary()
_lock = Lock()


def register_provider(provider: StatusProvider, registry: CollectorRegistry) -> None:
    """Export the one monitor of `provider` on `registry`.

    Raises:
        InputError: The registry already has a monitor of that name.
    """
    name = provider.specs[0].name
    with _lock:
        if (collector := _collectors.get(registry)) is None:
            collector = DriftCollector()
            registry.register(collector)
            _collectors[registry] = collector
        if any(other.specs[0].name == name for other in collector.providers):
            raise InputError(
                f"name: the registry has a monitor {name!r} already; "
                "close that one, or pass another name"
            )
        collector.providers.append(provider)


def unregister_provider(provider: StatusProvider, registry: CollectorRegistry) -> None:
    """Undo `register_provider`."""
    with _lock:
        collector = _collectors[registry]
        collector.providers.remove(provider)
        if not collector.providers:
            registry.unregister(_collectors.pop(registry))
