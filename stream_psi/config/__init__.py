"""The settings of the service and its monitors."""

lazy from stream_psi.config.loader import load_config
lazy from stream_psi.config.models import SQLITE_URL_PREFIX, Config, IngestConfig, KafkaConfig
lazy from stream_psi.config.monitor_models import MonitorConfig, RegistryConfig, Scalar
lazy from stream_psi.config.validation import ConfigError, MonitorError, format_validation_error

__all__ = [
    "SQLITE_URL_PREFIX",
    "Config",
    "ConfigError",
    "IngestConfig",
    "KafkaConfig",
    "MonitorConfig",
    "MonitorError",
    "RegistryConfig",
    "Scalar",
    "format_validation_error",
    "load_config",
]
