"""What a demo plays: a monitor, and the traffic for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from stream_psi.baselines.model import FrozenBaseline
from stream_psi.config.baseline_file import save_baseline
from stream_psi.errors import InputError

# Files of earlier runs are recognized by this line, so it must not change.
_CONFIG_HEADER = (
    b"# Written by `stream-psi demo --write-files`, "
    b"which may write it again while this line stands.\n"
)


class ScheduledMessage(NamedTuple):
    """A message, and when to publish it.

    Attributes:
        due_s: Seconds after the start of the demo.
        payload: The message's value.
        timestamp_ms: Its Kafka timestamp, or 0 for the time of publication.
    """

    due_s: float
    payload: bytes
    timestamp_ms: int = 0


@dataclass(frozen=True)
class Scenario:
    """A monitor and its traffic.

    Attributes:
        name: Of the monitor and of its topic.
        description: Printed at the start.
        baseline: The monitor's baseline.
        monitor: Its other config keys. The live view shows the first window.
        retention: The value of `store.retention`.
        generate_messages: Yields the traffic, in order of `due_s`.
        row_count: The number of messages, or None if they never end.
    """

    name: str
    description: str
    baseline: FrozenBaseline
    monitor: dict[str, Any]
    retention: str
    generate_messages: Callable[[], Iterator[ScheduledMessage]]
    row_count: int | None = None

    def build_config(self) -> dict[str, Any]:
        """Return the content of config.yaml."""
        monitor = {"topic": self.name, "baseline": "baseline.json", **self.monitor}
        return {"store": {"retention": self.retention}, "monitors": {self.name: monitor}}

    def write_files(self, directory: Path) -> None:
        """Write config.yaml and baseline.json, unless `directory` holds a user's own."""
        config_path = directory / "config.yaml"
        baseline_path = directory / "baseline.json"
        try:
            if config_path.is_file():
                is_foreign = not config_path.read_bytes().startswith(_CONFIG_HEADER)
            else:
                is_foreign = baseline_path.exists()
            if is_foreign:
                raise InputError(
                    f"{directory} already holds another config.yaml or baseline.json; "
                    "choose an empty directory"
                )
            directory.mkdir(parents=True, exist_ok=True)
            content = yaml.safe_dump(self.build_config(), sort_keys=False).encode()
            config_path.write_bytes(_CONFIG_HEADER + content)
        except OSError as error:
            raise InputError(
                f"{directory} cannot be written: {error.strerror}; choose another directory"
            ) from None
        save_baseline(self.baseline, baseline_path)
