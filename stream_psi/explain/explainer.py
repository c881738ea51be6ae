"""The background thread that answers the store's requests to explain a page."""

from collections.abc import Iterable
from logging import ERROR, INFO, WARNING
from threading import Event, Thread

from stream_psi import clock
from stream_psi.config import Config
from stream_psi.drift.explanation import Explanation
from stream_psi.errors import InputError
from stream_psi.formats import DecoderUnavailableError
from stream_psi.logs import RateLimitedLogger, format_error_location
from stream_psi.sources.kafka.client_factory import BrokerError
from stream_psi.store import explanations
from stream_psi.store.database import StoreUnavailableError
from stream_psi.store.explanations import ResultKey, Subject
from stream_psi.store.sql_window_store import SqlWindowStore, get_window_store_id
from stream_psi.store.state_store import StateStore
from stream_psi.streaming.monitor_spec import MonitorSpec
lazy from stream_psi.explain.operations import explain_window, get_sampled_times, open_topic_sampler

_POLL_INTERVAL_S = 0.5
_LEASE_MS = 120_000  # Then a request whose replica died, or lost the broker, is tried again.
_STOP_TIMEOUT_S = 2


class Explainer:
    """Explains each page of the Kafka monitors, once across replicas. Counting never waits for it.

    Args:
        config: The service's config.
        specs: The running monitors. Those with another source keep no raw events, and are ignored.
        store: The store that the workers write.
    """

    def __init__(self, config: Config, specs: Iterable[MonitorSpec], store: StateStore) -> None:
        self._config = config
        self._store = store
        self._windows = {
            get_window_store_id(spec, window_name): (spec, window_name)
            for spec in specs
            if config.monitors[spec.name].source == "kafka"
            for window_name in spec.windows
        }
        self._logger = RateLimitedLogger(30)
        self._stopping = Event()
        self._thread = Thread(target=self._run, name="explainer", daemon=True)

    def start(self) -> None:
        """Start polling the store."""
        self._thread.start()

    def stop(self) -> None:
        """Stop polling. A request in progress is abandoned to its lease if it takes long."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(_STOP_TIMEOUT_S)

    def _run(self) -> None:
        while self._windows and not self._stopping.wait(_POLL_INTERVAL_S):
            try:
                self._answer_next_request()
            except StoreUnavailableError:
                pass  # The workers report it.
            except (BrokerError, DecoderUnavailableError) as error:
                self._logger.log("failed", WARNING, "explain_failed", cause=error, next="retrying")
            except Exception as error:  # The thread must go on, for the other pages.
                location = format_error_location(error)
                self._logger.log("failed", ERROR, "internal_error", cause=location)

    def _answer_next_request(self) -> None:
        now_ms = clock.now_ms()
        with self._store.database.begin_read() as connection:
            result_keys = explanations.list_open_requests(connection, self._windows.keys(), now_ms)
        if not result_keys:
            return
        result_key = result_keys[0]
        with self._store.database.begin_write() as connection:
            subjects = explanations.lease_requests(
                connection, result_key, now_ms, now_ms + _LEASE_MS
            )
        if not subjects:
            return
        answers = self._explain(result_key, subjects)
        with self._store.database.begin_write() as connection:
            explanations.store_explanations(connection, result_key, answers)
        spec, window_name = self._windows[result_key.window_store_id]
        for (segment, feature), explanation in answers.items():
            self._logger.log(
                "explained",
                INFO,
                "explained",
                monitor=spec.name,
                window=window_name,
                segment=segment,
                feature=feature,
                finding=explanation.format_cause(),
            )

    def _explain(
        self, result_key: ResultKey, subjects: list[Subject]
    ) -> dict[Subject, Explanation]:
        """Return the final answers. Raises only for errors that a retry may fix."""
        spec, _ = self._windows[result_key.window_store_id]
        with self._store.database.begin_read() as connection:
            result = SqlWindowStore(connection, result_key.window_store_id).get_result(
                result_key.key
            )
        detail = "the window's result has been deleted"
        try:
            if result:
                with open_topic_sampler(self._config, spec.name, spec.baseline) as sampler:
                    findings = explain_window(sampler, spec.baseline, subjects, result)
                # While more rows may come, an open question is tried again when its lease ends.
                is_final = clock.now_ms() >= get_sampled_times(result).stop
                return {
                    subject: finding
                    for subject, finding in zip(subjects, findings, strict=True)
                    if is_final or finding.conclusion in ("localized", "everywhere")
                }
        except BrokerError, DecoderUnavailableError:
            raise
        except InputError as error:
            detail = str(error)
        except Exception as error:
            detail = "internal error; see the log"
            location = format_error_location(error)
            self._logger.log("failed", ERROR, "internal_error", monitor=spec.name, cause=location)
        return {
            (segment, feature): Explanation(
                feature=feature, conclusion="unavailable", detail=detail
            )
            for segment, feature in subjects
        }
