"""The outcome of one check."""

from dataclasses import dataclass
from typing import Literal, Self

type Level = Literal["ok", "warning", "error"]


@dataclass(frozen=True, slots=True)
class CheckResult:
    """An error would keep the service from counting correctly. A warning may be as intended."""

    level: Level
    text: str

    @classmethod
    def ok(cls, text: str) -> Self:
        return cls("ok", text)

    @classmethod
    def warning(cls, text: str) -> Self:
        return cls("warning", text)

    @classmethod
    def error(cls, text: object) -> Self:
        return cls("error", str(text))

    @classmethod
    def from_share(cls, affected_count: int, total_count: int, text: str) -> Self:
        """Return an error if over half of `total_count` is affected, and else a warning."""
        return cls("error" if 2 * affected_count > total_count else "warning", text)
