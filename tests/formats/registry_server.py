"""A loopback server with the part of Schema Registry's REST API that clients here use."""

import json
import re
import threading
import uuid
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.servers.process import reserve_port

_SCHEMA_NOT_FOUND = (404, {"error_code": 40403, "message": "Schema not found"})


class RegistryServer:
    """A fake registry.

    Attributes:
        schemas: By context, such as ":.prod:" or "" for the default, the schemas in order of id.
        subjects: By qualified subject, the id of each version.
        requests: The target of each request.
        outage: An HTTP status and a body with which to answer every request.
        authorization: The Authorization header to require.
        serialized_status: The status for format=serialized; None to ignore that parameter.
        supports_guids: Whether /schemas/guids exists.
    """

    def __init__(self):
        self.schemas = defaultdict(list)
        self.subjects = defaultdict(list)
        self.requests = []
        self.outage = None
        self.authorization = None
        self.serialized_status = 200
        self.supports_guids = True
        self.port = 0
        self._server = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def start(self):
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, reply = registry._handle(self.path, self.headers, body and json.loads(body))
                content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_GET

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port or reserve_port()), Handler)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def stop(self, *error):
        self._server.shutdown()
        self._server.server_close()

    __enter__ = start
    __exit__ = stop

    def register(self, subject, schema):
        """Add `schema`, the body of a registration request, and return its id."""
        schemas = self.schemas[_get_context(subject)]
        if schema not in schemas:
            schemas.append(schema)
        schema_id = schemas.index(schema) + 1
        if schema_id not in self.subjects[subject]:
            self.subjects[subject].append(schema_id)
        return schema_id

    def _handle(self, target, headers, body):
        self.requests.append(target)
        if self.outage:
            return self.outage
        if self.authorization and headers.get("Authorization") != self.authorization:
            return 401, {"error_code": 401, "message": "Unauthorized"}
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        is_serialized = query.get("format") == "serialized" and self.serialized_status
        if is_serialized and self.serialized_status != 200:
            return self.serialized_status, {"error_code": 501, "message": "Not supported"}
        if match := re.fullmatch(r"/schemas/ids/([0-9]+)(/subjects)?", url.path):
            return self._get_by_id(int(match[1]), query.get("subject"), is_serialized, match[2])
        if self.supports_guids and (match := re.fullmatch(r"/schemas/guids/(.+)", url.path)):
            return self._get_by_id(uuid.UUID(match[1]).int, None, is_serialized, False)
        if match := re.fullmatch(r"/subjects/([^/]+)(?:/versions)?(?:/([0-9]+))?", url.path):
            subject = unquote(match[1])
            if body:
                schema_id = self.register(subject, body)
            elif self.subjects.get(subject):
                schema_id = self.subjects[subject][int(match[2]) - 1]
            else:
                return 404, {"error_code": 40401, "message": "Subject not found"}
            reply = self._format_schema(_get_context(subject), schema_id, is_serialized or body)
            version = self.subjects[subject].index(schema_id) + 1
            return 200, reply | {"subject": subject, "version": version}
        if url.path.startswith("/associations/"):
            return 200, []
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _get_by_id(self, schema_id, subject, is_serialized, lists_subjects):
        """With an unqualified subject, the default context is searched, and then the others."""
        context = _get_context(subject or "")
        if subject and not context and schema_id not in self.subjects.get(subject, ()):
            contexts = (c for c in self.schemas if schema_id in self.subjects.get(c + subject, ()))
            context = next(contexts, "")
        if not 0 < schema_id <= len(self.schemas[context]):
            return _SCHEMA_NOT_FOUND
        if lists_subjects:
            return 200, [
                name
                for name, ids in self.subjects.items()
                if schema_id in ids and _get_context(name) == context
            ]
        return 200, self._format_schema(context, schema_id, is_serialized)

    def _format_schema(self, context, schema_id, is_serialized):
        schema = self.schemas[context][schema_id - 1]
        reply = schema | {"id": schema_id, "guid": str(uuid.UUID(int=schema_id))}
        if reply.get("schemaType") == "AVRO":
            del reply["schemaType"]  # It is the default.
        if reply.get("schemaType") == "PROTOBUF" and not is_serialized:
            # A real registry would print the descriptor. A test that needs the text registers it.
            reply["schema"] = reply.get("text", 'syntax = "proto3";')
        reply.pop("text", None)
        return reply


def _get_context(subject):
    return re.match(r"(:\.[^:]*:)?", subject)[0]
