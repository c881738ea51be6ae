"""Reading one YAML config file. No error message quotes its text, which may hold a password."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from stream_psi import limits
from stream_psi.errors import InputError

_STRING_TAG = "tag:yaml.org,2002:str"
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")
# Their values stay as written: the password 0123 is not octal, and the label 1.10 is not 1.1.
_NUMERIC_TAGS = (":int", ":float", ":timestamp")
_VERBATIM_TAGS = frozendict(
    options=_NUMERIC_TAGS, ingest=_NUMERIC_TAGS, labels=(*_NUMERIC_TAGS, ":bool")
)
# In `where` these are codes, such as the country NO. YAML 1.1 reads booleans, dates and octal.
_CODE = re.compile(r"(?i)yes|no|on|off|0\d+|\d+[-:_].*")


class _Loader(yaml.SafeLoader):
    """A safe loader that also rejects repeated keys and unbounded aliases."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                continue
            # By default, a repeated key would silently replace a whole monitor.
            if key.value in seen_keys:
                raise _create_error(f"{key.value} appears twice", key)
            seen_keys.add(key.value)
            key.tag = _STRING_TAG  # A feature may be called "no" or "2024".
            for scalar in _iter_section_scalars(value):
                is_code = key.value == "where" and _CODE.fullmatch(scalar.value)
                if is_code or scalar.tag.endswith(_VERBATIM_TAGS.get(key.value, ())):
                    scalar.tag = _STRING_TAG
        return super().construct_mapping(node, deep)

    def construct_document(self, node: yaml.Node) -> Any:
        # A few lines of aliases can expand to more values than memory holds, so count them first.
        pending = [node]
        node_count = 1
        while pending:
            current = pending.pop()
            if isinstance(current, yaml.ScalarNode):
                if _INVALID_CHARACTER.search(current.value):
                    raise _create_error("an escape sequence is not a valid character", current)
                continue
            children = current.value
            if isinstance(current, yaml.MappingNode):
                children = [*pair for pair in children]
            node_count += len(children)
            if node_count > limits.MAX_CONFIG_BYTES:
                raise _create_error("aliases expand too far", current)
            pending += children
        return super().construct_document(node)


class _TextLoader(_Loader):
    """Infers no types: every untagged scalar is a string."""

    yaml_implicit_resolvers = {}  # noqa: RUF012


def _iter_section_scalars(section: yaml.Node) -> Iterator[yaml.ScalarNode]:
    """Yield the scalar values of a mapping, including those in lists."""
    for _, entry in section.value if isinstance(section, yaml.MappingNode) else ():
        for node in entry.value if isinstance(entry, yaml.SequenceNode) else [entry]:
            if isinstance(node, yaml.ScalarNode):
                yield node


def _create_error(problem: str, node: yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def read_yaml_mapping(path: Path, missing_hint: str, *, as_text: bool = False) -> dict[str, Any]:
    """Return the top-level mapping of a YAML file.

    Args:
        path: The file to read.
        missing_hint: The fix to suggest if the file cannot be opened.
        as_text: Keep every scalar as the string that was written, so that NO and 010 stay text.

    Raises:
        InputError: The file is unreadable, too large, or not a YAML mapping.
    """
    try:
        with path.open("rb") as file:
            content = file.read(limits.MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; {missing_hint}") from None
    if len(content) > limits.MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over {limits.MAX_CONFIG_BYTES} bytes; is it the right file?")
    try:
        document = yaml.load(content, _TextLoader if as_text else _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = str(error.problem).replace("character '\\t'", "a tab").partition(", but")[0]
        if not cause.startswith(("expected ", "could not find expected ")):
            cause = cause.partition(" '")[0]  # It quotes the file's text.
        raise InputError(
            f"{path}{line}: {cause}; check the indentation, and quote values with punctuation"
        ) from None
    except Exception:  # PyYAML raises arbitrary types for a value that does not fit its tag.
        raise InputError(
            f"{path} cannot be read as YAML; check that it is UTF-8, "
            "and check its dates, tags and nesting"
        ) from None
    if not isinstance(document, dict):
        raise InputError(f"{path} must be a mapping of keys to values")
    return document
