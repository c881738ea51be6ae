"""Fetches schemas from a Schema Registry with confluent-kafka's client.

A message is rejected only if the registry says that it has no such schema. Any other failure is
an outage, after which the message is retried.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from stream_psi.config import RegistryConfig
from stream_psi.errors import InputError
from stream_psi.formats.base import DecoderUnavailableError, MessageRejectedError

# For a subject, a version and a schema. A 404 without one of these is a wrong URL or a proxy.
_NOT_FOUND_CODES = (40401, 40402, 40403)
# How a registry may refuse format=serialized. Redpanda before 25.2 ignores it and returns text.
_UNSUPPORTED_FORMAT_STATUSES = (400, 422, 501)
_NUMERIC_OPTIONS = (
    "timeout",
    "cache.capacity",
    "cache.latest.ttl.sec",
    "max.retries",
    "retries.wait.ms",
    "retries.max.wait.ms",
)
# The caller retries, and stays responsive between attempts.
_DEFAULT_OPTIONS = {"timeout": 5, "max.retries": 0}
_MAX_REFERENCES = 200
_UNUSED_SCHEMA_ID = 2**31 - 1
_HINTS_BY_STATUS = {
    401: "; check the credentials in registry.options",
    403: "; allow these credentials to read schemas",
    404: "; check registry.url",
}


class SchemaSource(NamedTuple):
    """A schema, and the name by which others refer to it; empty for the requested one."""

    name: str
    text: str


class RegistryClient:
    """A client for schemas of one type.

    Args:
        config: The registry's URL and options.
        schema_type: "AVRO" or "PROTOBUF".
        subject: Sent with each lookup by id. Without one, only the default context is searched.

    Raises:
        InputError: `config` is not valid. The message never quotes a secret.
    """

    def __init__(self, config: RegistryConfig, schema_type: str, subject: str | None) -> None:
        self._schema_type = schema_type
        self._subject = subject
        settings = _build_settings(config)
        try:
            self._client = SchemaRegistryClient(settings)
        except OSError as error:
            raise InputError(
                f"registry.options: a certificate or key cannot be loaded: {error.strerror}"
            ) from None
        except (ValueError, TypeError) as error:
            names_no_value = str(error).startswith(("Unrecognized prop", "basic.auth", "Missing"))
            cause = str(error) if names_no_value else "a value is not valid"
            raise InputError(f"registry.options: {cause}; see docs/formats.md") from None

    def fetch_schemas(
        self, key: int | str, is_built_in: Callable[[str], bool] = lambda name: False
    ) -> list[SchemaSource]:
        """Return the schema with the id or GUID `key` last, after the schemas that it refers to.

        Args:
            key: A schema id or GUID.
            is_built_in: Whether the reference with a given name need not be fetched.

        Raises:
            MessageRejectedError: The registry has no such schema of this type.
            DecoderUnavailableError: The registry cannot be reached or returned another error.
        """
        with _translate_errors(key):
            # The type comes first: asking for a format that it lacks may be a server error.
            schema, subject = self._find_schema(key)
            schema_type = schema.schema_type or "AVRO"
            if schema_type != self._schema_type:
                raise MessageRejectedError(
                    f"has schema {key}, which is {schema_type[:20].lower()} "
                    f"and not {self._schema_type.lower()}"
                )
            output_format = None
            if schema_type == "PROTOBUF":
                try:
                    schema = self._get_schema(key, subject, "serialized")
                    output_format = "serialized"
                except SchemaRegistryError as error:
                    if error.http_status_code not in _UNSUPPORTED_FORMAT_STATUSES:
                        raise
            sources: list[SchemaSource] = []
            visited_names: set[str] = set()

            def add_source(name: str, schema: Schema, context: str) -> None:
                for reference in schema.references or ():
                    reference_name = reference.name or ""
                    if reference_name in visited_names or is_built_in(reference_name):
                        continue
                    visited_names.add(reference_name)
                    if len(visited_names) > _MAX_REFERENCES:
                        raise MessageRejectedError(
                            f"has schema {key}, with more than {_MAX_REFERENCES} references"
                        )
                    target = reference.subject or ""
                    if not _get_context(target):  # It is relative to the referring schema.
                        target = context + target
                    version = self._client.get_version(
                        target, reference.version or -1, True, output_format
                    )
                    add_source(reference_name, version.schema, _get_context(target))
                sources.append(SchemaSource(name, schema.schema_str or ""))

            add_source("", schema, self._find_context(key, subject) if schema.references else "")
            return sources

    def _find_schema(self, key: int | str) -> tuple[Schema, str | None]:
        """Return the schema, and the subject with which it was found."""
        subject = self._subject if isinstance(key, int) else None
        if subject:
            try:
                return self._get_schema(key, subject), subject
            except SchemaRegistryError as error:
                # The producer may name subjects otherwise, or access may be granted by subject.
                if error.http_status_code not in (403, 404):
                    raise
        try:
            return self._get_schema(key, None), None
        except SchemaRegistryError as error:
            # Any bytes that start with a 1 look like a GUID. A registry without GUIDs answers with
            # a plain 404, as a wrong URL does. Its answer for an unused id distinguishes the two.
            is_plain_404 = error.http_status_code == 404 and not _is_not_found(error)
            if isinstance(key, str) and is_plain_404:
                self._get_schema(_UNUSED_SCHEMA_ID, None)
            raise

    def _find_context(self, key: int | str, subject: str | None) -> str:
        """Return the context, such as ":.prod:", of a schema that was found with `subject`."""
        if not subject or isinstance(key, str) or _get_context(subject):
            return _get_context(subject or "")
        try:
            subjects = self._client.get_subjects_by_schema_id(key, subject)
        except SchemaRegistryError as error:
            if error.http_status_code not in (403, 404, *_UNSUPPORTED_FORMAT_STATUSES):
                raise
            return ""
        return _get_context(subjects[0]) if subjects else ""

    def _get_schema(
        self, key: int | str, subject: str | None, output_format: str | None = None
    ) -> Schema:
        # The client caches by id alone, whatever the format, and even caches an empty reply.
        self._client.clear_caches()  # type: ignore[no-untyped-call]
        if isinstance(key, int):
            schema = self._client.get_schema(key, subject, output_format)
        else:
            schema = self._client.get_schema_by_guid(key, output_format)
        if not schema.schema_str:
            raise ValueError("the reply has no schema")
        return schema


def _get_context(subject: str) -> str:
    return subject[: subject.find(":", 1) + 1] if subject.startswith(":.") else ""


def _is_not_found(error: SchemaRegistryError) -> bool:
    return error.http_status_code == 404 and error.error_code in _NOT_FOUND_CODES


@contextmanager
def _translate_errors(key: int | str) -> Iterator[None]:
    """Pass on only the type of the client's errors, whose text may quote a URL or a reply."""
    try:
        yield
    except MessageRejectedError:
        raise
    except SchemaRegistryError as error:
        if _is_not_found(error):
            raise MessageRejectedError(
                f"has schema {key}, which the registry does not know; "
                "if it is in another context, set registry.subject"
            ) from None
        status = error.http_status_code
        raise DecoderUnavailableError(
            f"the Schema Registry answered HTTP {status}{_HINTS_BY_STATUS.get(status, '')}"
        ) from None
    except Exception as error:  # The client's HTTP library, and so its errors, vary by release.
        raise DecoderUnavailableError(
            f"the Schema Registry returned no schema ({type(error).__name__}); "
            "check that it is running, and registry.url"
        ) from None


def _build_settings(config: RegistryConfig) -> dict[str, Any]:
    settings: dict[str, Any] = dict(_DEFAULT_OPTIONS)
    urls = []
    for text in config.url.get_secret_value().split(","):
        try:
            url = urlsplit(text.strip())
            is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InputError(
                "registry.url: must be like https://HOST:PORT, with any password percent-encoded"
            )
        if url.username:  # The HTTP library logs each URL, so the password is moved out of it.
            user_info = f"{unquote(url.username)}:{unquote(url.password or '')}"
            settings["basic.auth.user.info"] = user_info
        urls.append(url._replace(netloc=url.netloc.rpartition("@")[2]).geturl())
    for key, secret in config.options.items():
        value = secret.get_secret_value()
        try:
            settings[key] = float(value) if key in _NUMERIC_OPTIONS else value
        except ValueError:
            raise InputError(f"registry.options.{key}: must be a number") from None
    return settings | {"url": ",".join(urls)}
