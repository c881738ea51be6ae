"""The keyed state of one window: accumulators, results, alert state and other values."""

from collections.abc import Iterable, Sequence
from typing import Any

from stream_psi.drift.result import WindowResult
from stream_psi.streaming.accumulator import Accumulator, AccumulatorMetadata
from stream_psi.streaming.alerts.state import WindowAlertState


class InMemoryWindowStore:
    """The window store of a backtest, and the write buffer of `SqlWindowStore`.

    An object that was read may be modified in place, and must then be put again.
    """

    def __init__(self) -> None:
        self._accumulators: dict[str, Accumulator | None] = {}
        self._results: dict[str, WindowResult | None] = {}
        self._values: dict[str, Any] = {}
        self._alert_state: WindowAlertState | None = None

    def list_metadata(
        self, after: int | None = None, through: int | None = None
    ) -> Sequence[AccumulatorMetadata]:
        """Return the accumulators with `after < index <= through`, unordered. None is no bound."""
        return [
            accumulator
            for accumulator in self._accumulators.values()
            if accumulator
            and (after is None or accumulator.index > after)
            and (through is None or accumulator.index <= through)
        ]

    def get_accumulators(self, keys: Iterable[str]) -> dict[str, Accumulator]:
        """Return the accumulators that exist among `keys`."""
        return {key: accumulator for key in keys if (accumulator := self._accumulators.get(key))}

    def put_accumulator(self, accumulator: Accumulator) -> None:
        self._accumulators[accumulator.key] = accumulator

    def delete_accumulator(self, key: str) -> None:
        self._delete(self._accumulators, key)

    def get_results(self, keys: Iterable[str]) -> dict[str, WindowResult]:
        """Return the results that exist among `keys`."""
        return {key: result for key in keys if (result := self._results.get(key))}

    def get_result(self, key: str | None) -> WindowResult | None:
        return None if key is None else self.get_results([key]).get(key)

    def put_result(self, key: str, result: WindowResult) -> None:
        self._results[key] = result

    def delete_result(self, key: str) -> None:
        self._delete(self._results, key)

    def get_value(self, key: str) -> Any:
        """Return the value that the window put under `key`, or None."""
        return self._values.get(key)

    def put_value(self, key: str, value: Any) -> None:
        """Store `value`: scalars, bytes and numpy arrays, nested in lists and dictionaries.

        An array that is read from SQL is read-only.
        """
        self._values[key] = value

    def delete_value(self, key: str) -> None:
        self._delete(self._values, key)

    def get_alert_state(self) -> WindowAlertState | None:
        return self._alert_state

    def put_alert_state(self, alert_state: WindowAlertState) -> None:
        self._alert_state = alert_state

    def _delete(self, entries: dict[str, Any], key: str) -> None:
        entries.pop(key, None)
