"""Loads Protobuf message types from a `.proto` file, a descriptor set or a Schema Registry."""

import base64
import importlib
import importlib.resources
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from stream_psi.errors import InputError, suggest_name
from stream_psi.formats.base import DecoderUnavailableError, MessageRejectedError
from stream_psi.formats.schema_registry.wire_format import read_schema_file
lazy from stream_psi.formats.schema_registry.client import RegistryClient, SchemaSource

# The files that any schema may import: by directory, the prefix of their Python modules.
_BUILT_IN_PACKAGES = {
    "google/protobuf/": "",
    "google/type/": "",
    "confluent/": "confluent_kafka.schema_registry.",
}
_BUILT_IN_MODULE_DIRECTORIES = ("google/type", "confluent", "confluent/type")
_REGISTERED_FILE_NAME = "registered-schema.proto"
_PROTOC_TIMEOUT_S = 60


class SchemaFile:
    """The message types of one file.

    Args:
        files: The files that it imports, and then the file itself.

    Raises:
        TypeError: A file is not valid.
    """

    def __init__(self, files: Iterable[FileDescriptorProto]) -> None:
        self._pool = descriptor_pool.DescriptorPool()
        self._added_names: set[str] = set()
        self._files = list(files)
        for file in self._files:
            self._add_file(file)

    def get_type(self, indices: Iterable[int]) -> Any:
        """Return the type at `indices` into the file's nested types, or raise IndexError."""
        file = self._files[-1]
        names = [file.package] if file.package else []
        message_types = file.message_type
        for index in indices:
            names.append(message_types[index].name)
            message_types = message_types[index].nested_type
        return self._pool.FindMessageTypeByName(".".join(names))

    def find_type(self, name: str | None) -> Any:
        """Return the type that `message_type` names, or the only one. Raises InputError."""
        file = self._files[-1]
        if name is None:
            names = [f"{file.package}.{item.name}".lstrip(".") for item in file.message_type]
            if not names:
                raise InputError(
                    "schema_file declares no message; give the file that declares the topic's type"
                )
            if len(names) > 1:
                raise InputError(
                    f"message_type is needed, as schema_file has {len(names)} types: "
                    f"{', '.join(names[:12])}"
                )
            return self._pool.FindMessageTypeByName(names[0])
        names = [*_iter_type_names(file.package, file.message_type) for file in self._files]
        matches = [full_name for full_name in names if is_named(full_name, name)]
        if not matches:
            raise InputError(
                f"message_type: schema_file has no {name!r}; {suggest_name(name, names)}"
            )
        return self._pool.FindMessageTypeByName(min(reversed(matches), key=len))

    def _add_file(self, file: FileDescriptorProto) -> None:
        if file.name in self._added_names:
            return
        self._added_names.add(file.name)
        for name in file.dependency:
            if name not in self._added_names and (built_in_file := _load_built_in(name)):
                self._add_file(built_in_file)
        self._pool.AddSerializedFile(file.SerializeToString())


def is_named(full_name: str, name: str) -> bool:
    """Return whether `name` is `full_name`, or its last parts."""
    return f".{full_name}".endswith(f".{name.lstrip('.')}")


def load_file(path: Path) -> SchemaFile:
    """Load `schema_file`, or raise InputError."""
    content = read_schema_file(path)
    if path.suffix.lower() == ".proto":
        try:
            content = _run_protoc(path.absolute())
        except (ValueError, TimeoutError) as error:
            raise InputError(f"schema_file: {path} does not compile: {error}") from None
    try:
        if files := FileDescriptorSet.FromString(content).file:
            return SchemaFile(files)
    except DecodeError, TypeError:
        pass
    raise InputError(
        f"schema_file: {path} must be a .proto file, or the output of protoc --include_imports -o"
    )


def load_registered(registry: RegistryClient, key: int | str) -> SchemaFile:
    """Load the schema with the id or GUID `key`.

    Raises:
        MessageRejectedError: The schema is unknown or not valid.
        DecoderUnavailableError: The registry is unavailable.
    """
    sources = registry.fetch_schemas(key, lambda name: _load_built_in(name) is not None)
    try:
        try:
            files: Sequence[FileDescriptorProto] = list(map(_deserialize_source, sources))
        except ValueError, DecodeError:  # The registry does not support format=serialized.
            files = _compile_sources(sources)
        return SchemaFile(files)
    except TypeError, ValueError:
        raise MessageRejectedError(
            f"has schema {key}, which is not a usable Protobuf schema"
        ) from None
    except (OSError, ImportError) as error:
        raise DecoderUnavailableError(f"cannot run protoc for schema {key}: {error}") from None


def _deserialize_source(source: SchemaSource) -> FileDescriptorProto:
    file = FileDescriptorProto.FromString(base64.b64decode(source.text, validate=True))
    file.name = source.name or _REGISTERED_FILE_NAME
    return file


def _compile_sources(sources: Sequence[SchemaSource]) -> Sequence[FileDescriptorProto]:
    with tempfile.TemporaryDirectory() as directory:
        for name, text in sources:
            path = Path(directory, name or _REGISTERED_FILE_NAME)
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise ValueError("the name of a reference is not a relative path")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        return FileDescriptorSet.FromString(_run_protoc(path)).file


def _run_protoc(path: Path) -> bytes:
    """Return the descriptor set of the file at `path`, or raise ValueError with protoc's errors."""
    well_known_types = importlib.resources.files("grpc_tools") / "_proto"
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "output.binpb")
        built_in_path = Path(directory, "built_in.binpb")
        built_in_path.write_bytes(_serialize_built_ins())
        options = [
            f"-I{path.parent}",
            f"-I{well_known_types}",
            f"--descriptor_set_in={built_in_path}",
            "--include_imports",
            f"-o{output_path}",
        ]
        try:
            process = subprocess.run(
                [sys.executable, "-P", "-m", "grpc_tools.protoc", *options, str(path)],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PROTOC_TIMEOUT_S,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError("protoc timed out") from None
        if process.returncode:
            raise ValueError(" ".join(process.stderr.splitlines()[:3]))
        return output_path.read_bytes()


@cache
def _serialize_built_ins() -> bytes:
    """Return the descriptor set of Google's and Confluent's common types, and their imports."""
    names = []
    for directory in _BUILT_IN_MODULE_DIRECTORIES:
        prefix = _BUILT_IN_PACKAGES.get(f"{directory}/", _BUILT_IN_PACKAGES["confluent/"])
        package = importlib.import_module(prefix + directory.replace("/", "."))
        names += [
            f"{directory}/{module.name.removesuffix('_pb2')}.proto"
            for module in pkgutil.iter_modules(package.__path__)
            if module.name.endswith("_pb2")
        ]
    file_set = FileDescriptorSet()
    for name in names:
        if file := _load_built_in(name):
            file_set.file.append(file)
            names += [dependency for dependency in file.dependency if dependency not in names]
    return file_set.SerializeToString()


def _load_built_in(name: str) -> FileDescriptorProto | None:
    stem = name.removesuffix(".proto")
    for directory, prefix in _BUILT_IN_PACKAGES.items():
        if name.startswith(directory) and stem.replace("/", "_").isidentifier():
            try:
                module = importlib.import_module(f"{prefix}{stem.replace('/', '.')}_pb2")
            except ImportError:
                return None
            file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
            file.name = name
            return file
    return None


def _iter_type_names(
    prefix: str, message_types: Iterable[descriptor_pb2.DescriptorProto]
) -> Iterator[str]:
    for message_type in message_types:
        name = f"{prefix}.{message_type.name}".lstrip(".")
        yield name
        yield from _iter_type_names(name, message_type.nested_type)
