"""The keys of one monitor. Each `description` is a row of docs/config.md."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from stream_psi import limits
from stream_psi.config.field_types import ClientOptions, LocalPath, Name
from stream_psi.config_model import ConfigModel
from stream_psi.drift.policy import Policy
from stream_psi.streaming.windows.spec import DEFAULT_WINDOWS, TimeSpec, WindowSpec

SCHEMA_FORMATS = ("avro", "protobuf")
SCHEMA_KEYS = ("registry", "schema_file", "message_type")

# Set by the exporter, the alert rules or Prometheus. A user's label would overwrite them.
RESERVED_LABELS = frozenset(
    {
        *("monitor", "window", "segment", "feature", "bin", "topic", "url", "baseline", "policy"),
        *("alertname", "alertstate", "severity", "reason", "cause", "kind", "threshold"),
        *("repeat", "explained"),
        *("job", "instance", "namespace", "pod", "container", "endpoint", "service", "node"),
    }
)
_LABEL_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,99}")

Scalar = str | bool | int | float
LabelValue = Annotated[str, Field(min_length=1, max_length=200)]


class RegistryConfig(ConfigModel):
    """The Schema Registry of an Avro or Protobuf topic."""

    url: SecretStr = Field(description="The Schema Registry, if one is used")
    subject: str | None = Field(default=None, description="If not `TOPIC-value`")
    options: ClientOptions = Field(default_factory=dict, description="Passed to its client")


class MonitorSettings(ConfigModel):
    """The keys that apply to a monitor with any source, including an in-process `Monitor`."""

    labels: dict[str, LabelValue] = Field(
        default_factory=dict,
        max_length=limits.MAX_LABELS,
        description="Added to each of its alerts, such as `{team: risk}`",
    )
    time: TimeSpec = TimeSpec()
    windows: dict[Name, WindowSpec] = Field(
        default_factory=lambda: dict(DEFAULT_WINDOWS),
        min_length=1,
        max_length=limits.MAX_WINDOWS,
    )
    policy: Policy = Policy()

    @field_validator("labels")
    @classmethod
    def _validate_label_names(cls, labels: dict[str, str]) -> dict[str, str]:
        for name in labels:
            if name in RESERVED_LABELS:
                raise ValueError(f"stream-psi or Prometheus sets the label {name}; rename it")
            if not _LABEL_NAME.fullmatch(name):
                raise ValueError("a label name must be a letter followed by letters, digits or _")
        return labels


class MonitorConfig(MonitorSettings):
    """An entry of `monitors`: where its messages come from, and how they are decoded."""

    source: Literal["kafka", "http"] = Field(
        default="kafka", description="Or [`http`](http-ingest.md)"
    )
    topic: str = Field(
        default="", pattern=r"^[A-Za-z0-9_.-]{0,249}$", description="Required for Kafka"
    )
    baseline: LocalPath = Field(description="A file made by [`fit`](baselines.md)")
    format: Literal["json", "kserve", "avro", "protobuf", "arrow"] = Field(
        default="json",
        description="Or `kserve`, `avro`, `protobuf`, `arrow`; see [Formats](formats.md)",
    )
    fields: dict[str, str] = Field(
        default_factory=dict, description="A feature's path, if not its name"
    )
    rows_at: str | None = Field(default=None, description="The path to the rows in an envelope")
    where: dict[str, Scalar | list[Scalar | None] | None] = Field(
        default_factory=dict,
        description="Values that fields or headers must have; `null` matches an absent one",
    )
    columns: list[str] = Field(
        default_factory=list, description="Names for the positions in a KServe row"
    )
    registry: RegistryConfig | None = None
    schema_file: LocalPath | None = Field(
        default=None, description="A local Avro or Protobuf schema"
    )
    message_type: str | None = Field(default=None, description="The message in a Protobuf schema")

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if self.source == "kafka" and not self.topic:
            raise ValueError("topic is required; add it, or set source to http")
        if self.source == "http" and self.topic:
            raise ValueError("source http takes no topic; remove one of them")
        return self

    @model_validator(mode="after")
    def _validate_schema_keys(self) -> Self:
        if self.format in SCHEMA_FORMATS:
            if not (self.registry or self.schema_file):
                raise ValueError(f"format {self.format} needs registry.url or schema_file")
        elif any(getattr(self, key) for key in SCHEMA_KEYS):
            raise ValueError(
                "registry, schema_file and message_type are for the formats avro and protobuf"
            )
        return self
