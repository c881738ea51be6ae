"""Reading and writing baseline files."""

import os
import re
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from stream_psi import limits
from stream_psi.baselines.model import FrozenBaseline
from stream_psi.baselines.serde import deserialize_baseline, serialize_baseline
from stream_psi.errors import InputError

# The start of a baseline as it is saved, or with its keys sorted.
_BASELINE_PREFIX = re.compile(
    rb'"format_version":\s*\d+,\s*"missing_values"|"features":\s*\[\s*\{\s*"counts"'
)
_JSON_LINES_BOUNDARY = re.compile(rb"\}\s*\n\{")
_SIZE_ADVICE = "fit fewer features, segments or seasons"


def is_baseline_file(path: Path | str) -> bool:
    """Return whether `path` is meant as a baseline, and not as a table.

    A damaged or absent `.json` file counts as a baseline, so that loading it gives the error.
    """
    path = Path(path)
    prefix = b""
    if path.is_file():  # Reading a pipe would consume it.
        with suppress(OSError), path.open("rb") as file:
            prefix = file.read(4096)
    if _BASELINE_PREFIX.search(prefix):
        return True
    return path.suffix.lower() == ".json" and not _JSON_LINES_BOUNDARY.search(prefix)


def load_baseline(path: Path | str) -> FrozenBaseline:
    """Read and validate the baseline at `path`. Raises InputError."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            content = file.read(limits.MAX_BASELINE_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}; create a baseline with `stream-psi fit FILE -o {path}`"
        ) from None
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text, so it is not a baseline; create one with `stream-psi fit`"
        ) from None
    if len(content) > limits.MAX_BASELINE_BYTES:
        raise InputError(f"{path} is over {limits.MAX_BASELINE_BYTES} bytes; {_SIZE_ADVICE}")
    return deserialize_baseline(content, str(path))


def save_baseline(baseline: FrozenBaseline, path: Path | str) -> None:
    """Write `baseline` to `path` atomically, since a running service may reload it at any time."""
    content = serialize_baseline(baseline)
    if len(content) > limits.MAX_BASELINE_BYTES:
        raise InputError(f"{path} would be over {limits.MAX_BASELINE_BYTES} bytes; {_SIZE_ADVICE}")
    target = Path(path)
    try:
        if target.exists() and not target.is_file():  # A device or a pipe, such as /dev/stdout.
            target.write_bytes(content)
        else:
            _replace_file(target.resolve(), content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another path") from None


def _replace_file(target: Path, content: bytes) -> None:
    """After a crash or a concurrent write, `target` holds one complete version."""
    temporary = target.with_name(f".baseline-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
