"""The keys that all monitors share. Each `description` is a row of docs/config.md."""

from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, PrivateAttr, SecretStr, ValidationInfo, field_validator

from stream_psi.config.field_types import ClientOptions, Name, resolve_local_path
from stream_psi.config.monitor_models import MonitorConfig
from stream_psi.config.validation import ConfigError, MonitorError
from stream_psi.config_model import ConfigModel
from stream_psi.data import timezones
from stream_psi.data.durations import Milliseconds, parse_duration
from stream_psi.errors import InputError, suggest_name

# Exactly-once counting depends on these, so users may not set them.
RESERVED_OPTIONS = ("group.id", "auto.offset.reset", "enable.auto.commit", "enable.partition.eof")
SQLITE_URL_PREFIX = "sqlite:///"
_POSTGRESQL_URL_PREFIXES = ("postgresql://", "postgres://", "postgresql+psycopg://")

Port = Annotated[int, Field(ge=0, le=65535)]


def _parse_start(text: object) -> str | int:
    """Return "earliest", "latest", or an age in milliseconds."""
    if text in ("earliest", "latest"):
        return str(text)
    try:
        return parse_duration(text)
    except ValueError:
        raise ValueError("must be earliest, latest, or an age such as 7d") from None


class KafkaConfig(ConfigModel):
    """The connection to the Kafka cluster."""

    bootstrap_servers: str = Field(
        default="localhost:9092", min_length=1, description="Brokers, comma-separated or a list"
    )
    group_prefix: Name = Field(default="stream-psi", description="Starts consumer group names")
    start: Annotated[str | int, PlainValidator(_parse_start)] = Field(
        default="earliest",
        description="Where a new monitor begins. Or `latest`, or an age such as `7d`",
    )
    options: ClientOptions = Field(
        default_factory=dict, description="Passed to librdkafka: [TLS, SASL](deploy.md), timeouts"
    )
    msk_iam_region: str | None = Field(
        default=None,
        pattern=r"^[a-z0-9-]+$",
        description="Use Amazon MSK's IAM in this region (extra `msk`)",
    )

    @field_validator("bootstrap_servers", mode="before")
    @classmethod
    def _join_servers(cls, servers: object) -> object:
        if isinstance(servers, list):
            servers = ",".join(map(str, servers))
        # The value appears in logs and probes, so it must hold no credentials.
        if isinstance(servers, str) and "@" in servers:
            raise ValueError(
                "must be HOST:PORT; put credentials in kafka.options, "
                "as sasl.username and sasl.password"
            )
        return servers

    @field_validator("options")
    @classmethod
    def _reject_reserved_options(cls, options: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name in options:
            if name.removeprefix("topic.") in RESERVED_OPTIONS:
                raise ValueError(
                    f"stream-psi sets {name} itself, to count each record once; remove it"
                )
        return options


class StoreConfig(ConfigModel):
    """The database that holds counts, offsets and reports."""

    url: SecretStr = Field(
        default=SecretStr(f"{SQLITE_URL_PREFIX}stream-psi.db"),
        validate_default=True,
        description="Or `postgresql://USER:PASSWORD@HOST/DATABASE`",
    )
    retention: Annotated[Milliseconds, Field(gt=0)] = Field(
        default=400 * timezones.DAY_MS,
        description="How long reports (in event time) and retired monitors are kept",
    )

    @field_validator("url")
    @classmethod
    def _resolve_url(cls, url: SecretStr, info: ValidationInfo) -> SecretStr:
        text = url.get_secret_value()
        if text.startswith(_POSTGRESQL_URL_PREFIXES):
            return url
        path = text.removeprefix(SQLITE_URL_PREFIX)
        if path in (text, "", ":memory:"):
            raise ValueError("must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE")
        return SecretStr(f"{SQLITE_URL_PREFIX}{resolve_local_path(Path(path), info)}")


class HttpConfig(ConfigModel):
    """The read-only listener for metrics, probes, reports and the status UI."""

    host: str = Field(default="127.0.0.1", description="For metrics, probes and the status UI")
    port: Port = 9774
    public_url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = Field(
        default=None, description="The base of links in alerts"
    )


class IngestConfig(ConfigModel):
    """The listener that receives the events of monitors with `source: http`."""

    host: str = Field(default="127.0.0.1", description="For [HTTP ingest](http-ingest.md)")
    port: Port = 9775
    token: Annotated[SecretStr, Field(min_length=1)] | None = Field(
        default=None, description="A bearer token; required unless the host is loopback"
    )

    def validate_exposure(self) -> None:
        """Raise InputError if listening would let other machines post without a token."""
        try:
            is_loopback = ip_address(self.host).is_loopback
        except ValueError:
            is_loopback = self.host == "localhost"
        if not (is_loopback or self.token):
            raise InputError(
                f"ingest.host {self.host!r} is not a loopback address, so anyone who can reach it "
                "could post rows; set ingest.token, or STREAM_PSI_INGEST__TOKEN"
            )


class MetricsConfig(ConfigModel):
    """What the exporter includes."""

    bins: bool = Field(default=True, description="Export the metrics by bin")


class SharedConfig(ConfigModel):
    """Every top-level key but `monitors`. An error in one of them stops all monitors."""

    include: list[str] = Field(
        default_factory=list, description="Glob patterns of files that hold only `monitors`"
    )
    # Raw keys, which may hold a registry password. Each monitor validates them once merged.
    defaults: dict[str, Any] = Field(
        default_factory=dict, repr=False, exclude=True, description="Keys for every monitor"
    )
    kafka: KafkaConfig = KafkaConfig()
    # The default is validated, so that the default path is resolved against the config file.
    store: StoreConfig = Field(default={}, validate_default=True)
    http: HttpConfig = HttpConfig()
    ingest: IngestConfig = IngestConfig()
    metrics: MetricsConfig = MetricsConfig()

    @field_validator("include", mode="before")
    @classmethod
    def _wrap_single_pattern(cls, patterns: object) -> object:
        return [patterns] if isinstance(patterns, str) else patterns


class Config(SharedConfig):
    """The whole config. `monitors` holds the valid monitors, and `monitor_errors` the others."""

    monitors: dict[Name, MonitorConfig] = Field(min_length=1)
    _monitor_errors: dict[str, MonitorError] = PrivateAttr(default_factory=dict)
    _monitor_paths: dict[str, Path] = PrivateAttr(default_factory=dict)

    @classmethod
    def from_parts(
        cls,
        shared: SharedConfig,
        monitors: Mapping[str, MonitorConfig],
        errors: Mapping[str, MonitorError],
        paths: Mapping[str, Path],
    ) -> Config:
        """Assemble a config from parts that are already validated.

        Args:
            shared: The top-level keys. If it is a `Config`, its monitors are ignored.
            monitors: The valid monitors by name.
            errors: The invalid monitors by name, and unreadable included files by file name.
            paths: The file that defines each monitor.
        """
        values: dict[str, Any] = dict(shared) | {"monitors": dict(monitors)}
        config = cls.model_construct(**values)
        config._monitor_errors = dict(errors)
        config._monitor_paths = dict(paths)
        return config

    @property
    def monitor_errors(self) -> Mapping[str, MonitorError]:
        """The invalid monitors by name, and unreadable included files by file name."""
        return self._monitor_errors

    @property
    def monitor_paths(self) -> Mapping[str, Path]:
        """The file that defines each monitor."""
        return self._monitor_paths

    def select_monitor(self, name: str | None) -> tuple[str, MonitorConfig]:
        """Return the name and config of the monitor that a command's `--monitor` selects.

        Args:
            name: The value of `--monitor`. It may be None if the config has one monitor.

        Raises:
            InputError: The monitor is unknown or invalid, or `name` is None and there are several.
        """
        names = list(dict.fromkeys([*self.monitors, *self.monitor_errors]))
        if name is None and len(names) > 1:
            raise InputError(
                f"the config has several monitors; pass --monitor with one of {', '.join(names)}"
            )
        name = names[0] if name is None else name
        if name in self.monitor_errors:
            raise ConfigError(*self.monitor_errors[name].messages)
        if name not in self.monitors:
            hint = suggest_name(name, names)
            raise InputError(f"--monitor: the config has no monitor {name!r}; {hint}")
        return name, self.monitors[name]
