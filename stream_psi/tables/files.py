"""A table's file as a stream that can be opened repeatedly."""

import io
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from stream_psi import limits
from stream_psi.errors import InputError

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_ARCHIVE_SUFFIXES = (".xz", ".zip")
_ZIP_ENCRYPTED_FLAG = 1
_BLOCK_SIZE = 2**20
_READ_ERRORS = (
    OSError,
    EOFError,
    pa.ArrowException,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
    NotImplementedError,
)


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert I/O, decompression and decoding errors to an InputError about the file `name`."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(
            f"{name} is not UTF-8 text; save it as UTF-8 (in Excel, as CSV UTF-8)"
        ) from None
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{name}: {error.strerror}; check the path") from None
    except _READ_ERRORS as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"{name} cannot be read ({cause!r}); check that it is complete, and that its suffix "
            "matches its format"
        ) from None


def split_lines(text: str) -> list[str]:
    """Split `text` after each CR, LF or CRLF. `str.splitlines` also splits at other characters."""
    return io.StringIO(text, newline="").readlines()


class InputFile:
    """A file that may be compressed.

    A pipe, or a zip or xz archive, which Arrow cannot reopen, is copied to a temporary file.

    Args:
        path: The file.

    Attributes:
        name: The path as the user gave it, for messages.
        path: The file to open, which may be temporary.
        suffix: The lowercase suffix of the decompressed file.
        size: The size of `path` in bytes.
    """

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.path = path
        outer_suffix = path.suffix.lower()
        self._codec = _ARROW_CODECS.get(outer_suffix)
        is_compressed = self._codec or outer_suffix in _ARCHIVE_SUFFIXES
        self.suffix = Path(path.stem).suffix.lower() if is_compressed else outer_suffix
        with translate_read_errors(self.name), path.open("rb") as source:
            if outer_suffix == ".zip":
                self._copy_stream(self._open_zip_member(zipfile.ZipFile(source)))
            elif outer_suffix == ".xz":
                with lzma.LZMAFile(source) as decompressed:
                    self._copy_stream(decompressed)
            elif not path.is_file():
                self._copy_stream(source)
            self.size = self.path.stat().st_size

    def open_streams(self) -> tuple[Any, Any]:
        """Return the decompressed stream, and the raw file, whose position shows the progress."""
        raw_file = pa.OSFile(bytes(self.path))
        stream = pa.CompressedInputStream(raw_file, self._codec) if self._codec else raw_file
        return stream, raw_file

    def read_prefix(self, size: int) -> bytes:
        """Return the first `size` decompressed bytes."""
        with translate_read_errors(self.name), self.open_streams()[0] as stream:
            return bytes(stream.read(size))

    def iter_text_blocks(self) -> Iterator[tuple[str, float]]:
        """Yield about 1 MB of whole lines at a time, with the share of the file that is read.

        Raises:
            InputError: The file is unreadable, or a line is over `MAX_TABLE_LINE_BYTES`.
        """
        with translate_read_errors(self.name):
            stream, raw_file = self.open_streams()
            with io.TextIOWrapper(stream, "utf-8-sig", newline="") as text:
                while block := text.read(_BLOCK_SIZE):
                    remainder = text.readline(limits.MAX_TABLE_LINE_BYTES)
                    if len(remainder) == limits.MAX_TABLE_LINE_BYTES:
                        raise self._build_long_line_error()
                    yield block + remainder, raw_file.tell() / self.size

    def iter_lines(self) -> Iterator[str]:
        """Yield the lines of `iter_text_blocks`, with their line ends."""
        return (*split_lines(block) for block, _ in self.iter_text_blocks())

    def replace_content(self, blocks: Iterable[bytes]) -> None:
        """Make this object read `blocks`, from a temporary file that lives as long as it does."""
        temporary_file = tempfile.NamedTemporaryFile(prefix="stream-psi-")  # noqa: SIM115
        temporary_file.writelines(blocks)
        temporary_file.flush()
        self._temporary_file = temporary_file
        self.path = Path(temporary_file.name)
        self.size = temporary_file.tell()
        self._codec = None

    def _copy_stream(self, source: IO[bytes]) -> None:
        codec = self._codec  # A named pipe may carry compressed data.
        self.replace_content(self._read_blocks(source))
        self._codec = codec

    def _read_blocks(self, source: IO[bytes]) -> Iterator[bytes]:
        """Apply the line limit early, before a small archive can fill the disk with one line."""
        line_size = 0
        for block in iter(partial(source.read, _BLOCK_SIZE), b""):
            line_size = 0 if b"\n" in block or b"\r" in block else line_size + len(block)
            if line_size > limits.MAX_TABLE_LINE_BYTES:
                raise self._build_long_line_error()
            yield block

    def _open_zip_member(self, archive: zipfile.ZipFile) -> IO[bytes]:
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and "__MACOSX" not in member.filename
        ]
        if len(members) != 1 or members[0].flag_bits & _ZIP_ENCRYPTED_FLAG:
            raise InputError(
                f"{self.name} must hold one file, with no password; extract it and name the table"
            )
        self.suffix = Path(members[0].filename).suffix.lower()
        return archive.open(members[0])

    def _build_long_line_error(self) -> InputError:
        return InputError(
            f"{self.name} has a line longer than {limits.MAX_TABLE_LINE_BYTES // 2**20} MiB; "
            "write one row per line"
        )
