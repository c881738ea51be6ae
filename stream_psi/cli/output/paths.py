"""Validation of the files that a command writes."""

from pathlib import Path

from stream_psi.errors import InputError


def validate_output_path(option: str, path: Path | str, *input_paths: Path | str | None) -> None:
    """Raise InputError if `path`, the value of `option`, is the file of one of `input_paths`."""
    for input_path in map(Path, filter(None, input_paths)):
        if Path(path).is_file() and input_path.exists() and input_path.samefile(path):
            raise InputError(f"{option} {path} would overwrite an input; name another file")
