"""Creating librdkafka clients, and translating their errors into messages that hold no secret."""

from collections.abc import Callable, Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from stream_psi.config import KafkaConfig
from stream_psi.errors import InputError
from stream_psi.runtime.source import SourceUnavailableError
from stream_psi.sources.kafka.msk_iam import TokenError, create_msk_settings

_SECRET_KEY_PARTS = ("password", "secret", "passphrase", "jaas", "key.pem", "oauthbearer.config")
_ADVICE = {
    KafkaError._AUTHENTICATION: (
        "wrong credentials; check sasl.username, sasl.password and sasl.mechanism"
    ),
    KafkaError._SSL: "TLS failed; check security.protocol and ssl.ca.location",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: (
        "access to the topic is denied; grant Describe and Read on it"
    ),
    KafkaError.GROUP_AUTHORIZATION_FAILED: (
        "access to the group is denied; grant Read on groups under group_prefix"
    ),
}
_UNREACHABLE_ADVICE = (
    "the broker is unreachable; check kafka.bootstrap_servers and security.protocol"
)
_UNREACHABLE_CODES = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError._RESOLVE)
_UNSPECIFIC_CODES = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError._MSG_TIMED_OUT)


class BrokerError(SourceUnavailableError):
    """Kafka is unreachable, or has refused a request."""


class TopicError(BrokerError):
    """The cluster answers, but one topic cannot be read."""


class CredentialsError(BrokerError, InputError):
    """No credentials can be loaded. It ends a command, and a running worker retries."""


class ClientFactory:
    """Creates clients for one cluster, and keeps the most specific error that they have reported.

    Args:
        config: The config's `kafka` section.

    Attributes:
        leader_ids: By topic, the brokers that led its partitions when its metadata was last read.
    """

    def __init__(self, config: KafkaConfig) -> None:
        self.config = config
        self.options = {key: value.get_secret_value() for key, value in config.options.items()}
        self.leader_ids: dict[str, set[int]] = {}
        self._reported_error: KafkaError | None = None

    def create_client[Client](
        self,
        client_class: Callable[[dict[str, Any]], Client],
        defaults: Mapping[str, Any] = frozendict(),
        overrides: Mapping[str, Any] = frozendict(),
    ) -> Client:
        """Create a client. Raises InputError for settings that librdkafka refuses.

        Args:
            client_class: `Consumer`, `Producer` or `AdminClient`.
            defaults: Settings that `kafka.options` may replace.
            overrides: Settings that replace those of `kafka.options`.
        """
        settings = {
            "bootstrap.servers": self.config.bootstrap_servers,
            "client.id": "stream-psi",
            "allow.auto.create.topics": False,
            "socket.keepalive.enable": True,
            "reconnect.backoff.max.ms": 2000,
            "enable.metrics.push": False,
            # Errors arrive through `error_cb`, so the client's own log would repeat them.
            "log_level": 7 if "debug" in self.options else 0,
            "error_cb": self._record_error,
            **self._create_authentication_settings(),
            **defaults,
            **self.options,
            **overrides,
        }
        try:
            return client_class(settings)
        except (KafkaException, ValueError, TypeError) as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise InputError(
                f"kafka.options: {self._redact_secrets(cause)}; see librdkafka's CONFIGURATION.md"
            ) from None

    def translate_error(self, error: KafkaError) -> BrokerError:
        """Return the exception for `error`. For a timeout, name the reported cause."""
        if self._reported_error and error.code() in _UNSPECIFIC_CODES:
            error = self._reported_error
        is_unreachable = error.code() in _UNREACHABLE_CODES
        advice = _UNREACHABLE_ADVICE if is_unreachable else _ADVICE.get(error.code())
        if self.config.msk_iam_region and error.code() == KafkaError._AUTHENTICATION:
            advice = "access is denied; check kafka.msk_iam_region, and allow kafka-cluster:Connect"
        cause = self._redact_secrets(error.str())
        description = f"{advice} ({cause})" if advice else cause
        return BrokerError(f"{self.config.bootstrap_servers}: {description}")

    def clear_errors(self) -> None:
        """Discard the reported error, after a request has succeeded."""
        self._reported_error = None

    def _create_authentication_settings(self) -> dict[str, Any]:
        region = self.config.msk_iam_region
        try:
            return create_msk_settings(region) if region else {}
        except TokenError as error:
            raise CredentialsError(
                f"kafka.msk_iam_region: {error}; give the process an IAM role, or set AWS_PROFILE "
                "or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            ) from None

    def _record_error(self, error: KafkaError) -> None:
        has_specific_error = (
            self._reported_error is not None and self._reported_error.code() in _ADVICE
        )
        if error.code() in _ADVICE or (
            error.code() != KafkaError._ALL_BROKERS_DOWN and not has_specific_error
        ):
            self._reported_error = error

    def _redact_secrets(self, text: str) -> str:
        for key, value in self.options.items():
            if value and any(part in key for part in _SECRET_KEY_PARTS):
                text = text.replace(value, "***")
        return text
