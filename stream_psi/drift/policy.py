"""Thresholds that turn counts into statuses and alerts. A policy change never affects counts."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, field_validator, model_validator

from stream_psi.config_model import ConfigModel
from stream_psi.drift.metrics.psi import SmoothingMethod
from stream_psi.storage_format import compute_policy_version

MAX_PERSIST = 10_000
_DEFAULT_SMOOTHING_VALUES = {"laplace": 0.5, "floor": 1e-4, "epsilon": 1e-10, "empty": 0.5}
# `Policy.version` is stored with each result, so these keys are hashed only when overridden.
_KEYS_OMITTED_AT_DEFAULT = ("max_missing_increase", "max_outside_ratio", "max_volume_ratio")

Threshold = Annotated[float, Field(gt=0)]
ShareThreshold = Annotated[float, Field(gt=0, le=1)]
Persist = Annotated[int, Field(ge=1, le=MAX_PERSIST)]


class Smoothing(ConfigModel):
    """How an empty bin gets a share above 0. The default `value` depends on `method`."""

    method: SmoothingMethod = "laplace"
    value: Annotated[float, Field(ge=0, le=1e6)] = 0.5

    @model_validator(mode="before")
    @classmethod
    def _apply_default_value(cls, raw_section: Any) -> Any:
        if isinstance(raw_section, dict) and "value" not in raw_section:
            method = str(raw_section.get("method"))
            return {**raw_section, "value": _DEFAULT_SMOOTHING_VALUES.get(method, 0.5)}
        return raw_section


class FeaturePolicy(ConfigModel):
    """Overrides for one key of `policy.features`. None inherits the policy's value."""

    warn: Threshold | None = None
    page: Threshold | None = None
    persist: Persist | None = None
    mute: StrictBool | datetime = False  # True, or the time at which the mute ends.
    max_missing_increase: ShareThreshold | None = None
    max_outside_ratio: ShareThreshold | None = None

    @field_validator("mute", mode="before")
    @classmethod
    def _parse_mute(cls, raw_value: object) -> object:
        if isinstance(raw_value, str) and raw_value.lower() in ("true", "false"):
            return raw_value.lower() == "true"
        if isinstance(raw_value, bool):
            return raw_value
        text = raw_value.isoformat() if isinstance(raw_value, date) else str(raw_value)
        try:
            end_time = datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(
                "must be true, false, or when the mute ends, such as 2027-03-01"
            ) from None
        return end_time if end_time.tzinfo else end_time.replace(tzinfo=UTC)

    def is_muted(self, now_ms: int) -> bool:
        """Return whether the mute is in force at `now_ms`."""
        if isinstance(self.mute, datetime):
            return now_ms < self.mute.timestamp() * 1000
        return self.mute


class Policy(ConfigModel):
    """The `policy` section of a monitor. docs/config.md describes each key."""

    warn: Threshold = 0.1
    page: Threshold = 0.25
    min_rows: Annotated[int, Field(ge=1, le=2**53)] = 10
    false_alarm_rate: Annotated[float, Field(ge=1e-100, lt=1)] | None = 0.01
    smoothing: Smoothing = Smoothing()
    missing: Literal["bin", "drop"] = "bin"
    persist: Persist = 1
    max_missing_increase: ShareThreshold = 0.1
    max_outside_ratio: ShareThreshold = 0.1
    max_volume_ratio: Annotated[float, Field(gt=1)] = 2.0
    features: dict[str, FeaturePolicy] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_threshold_order(self) -> Self:
        if self.warn > self.page and "warn" in self.model_fields_set:
            raise ValueError(f"warn ({self.warn}) must not be above page ({self.page})")
        for key, overrides in self.features.items():
            page = overrides.page or self.page
            if overrides.warn and overrides.warn > page:
                raise ValueError(
                    f"features.{key}: warn ({overrides.warn}) must not be above page ({page})"
                )
        return self

    def get_feature_policy(self, feature: str) -> FeaturePolicy:
        """Merge the overrides of every key of `features` that covers a feature.

        Args:
            feature: The feature's name. Field by field, that name takes precedence over the
                derived feature that it is a part of, and that over a glob.
        """
        if not (keys := self._find_keys(feature)):
            return _NO_OVERRIDES
        return FeaturePolicy.model_construct(
            **{**self.features[key].model_dump(exclude_defaults=True) for key in keys}
        )

    def find_unmatched_keys(self, feature_names: Sequence[str]) -> list[str]:
        """Return the keys of `features` that cover none of `feature_names`."""
        matched_keys = {*self._find_keys(name) for name in feature_names}
        return [key for key in self.features if key not in matched_keys]

    def get_thresholds(self, feature: str) -> tuple[float, float]:
        """Return the warn and page thresholds of `feature`. Warn is capped at page."""
        overrides = self.get_feature_policy(feature)
        page = overrides.page or self.page
        return min(overrides.warn or self.warn, page), page

    def get_persistence(self, feature: str) -> int:
        """Return how many consecutive windows of `feature` need the status `page` to page."""
        return self.get_feature_policy(feature).persist or self.persist

    @cached_property
    def content(self) -> dict[str, Any]:
        """Plain data from which `Policy(**content)` gives an equivalent policy."""
        omitted_keys = {
            key
            for key in _KEYS_OMITTED_AT_DEFAULT
            if getattr(self, key) == Policy.model_fields[key].default
        }
        features = {}
        for key, overrides in self.features.items():
            features[key] = overrides.model_dump(mode="json", exclude_defaults=True)
        return self.model_dump(mode="json", exclude=omitted_keys) | {
            "warn": min(self.warn, self.page),
            "features": features,
        }

    @cached_property
    def version(self) -> str:
        """A hash of `content`."""
        return compute_policy_version(self.content)

    @cached_property
    def _globs(self) -> list[str]:
        """The keys that contain `*`, shortest first, so that the longest takes precedence."""
        return sorted((key for key in self.features if "*" in key), key=lambda key: (len(key), key))

    def _find_keys(self, feature: str) -> list[str]:
        """Return the keys that cover `feature`, in ascending precedence."""
        globs = [key for key in self._globs if fnmatchcase(feature, key)]
        # A part of a derived feature is named SOURCE:PART, and either may contain a colon.
        sources = [feature[:index] for index, character in enumerate(feature) if character == ":"]
        return [*globs, *(key for key in (*sources, feature) if key in self.features)]


_NO_OVERRIDES = FeaturePolicy()
