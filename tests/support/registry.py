"""A small schema registry that follows Confluent's documented API, with Apache Avro's compatibility rules."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit
from uuid import UUID

import avro.schema
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType


def can_read(reader, writer):
    result = ReaderWriterCompatibilityChecker().get_compatibility(*map(avro.schema.parse, (reader, writer)))
    return result.compatibility is SchemaCompatibilityType.compatible


def error(code, message):
    return int(str(code)[:3]), {"error_code": code, "message": message}


class FakeRegistry:
    """Set `failure` to a status that every request gets, and `login` to "user:password" to demand it."""

    def __init__(self):
        self.schemas, self.subjects, self.requests = [], {}, []
        self.failure = self.login = None
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                path = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
                login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
                status, answer = registry.answer(path, json.loads(sent) if sent else None, login.decode())
                body = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def do_POST(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, subject, schema, **more):
        """Register without a check, and return the id."""
        self.schemas.append({"schema": schema if isinstance(schema, str) else json.dumps(schema), **more})
        self.subjects.setdefault(subject, []).append(len(self.schemas))
        return len(self.schemas)

    def answer(self, path, body, login):
        self.requests.append("/".join(path))
        if self.failure:
            return self.failure, {"message": "failing on purpose"}
        if self.login and login != self.login:
            return error(401, "Unauthorized")
        match path:
            case ["schemas", "ids", number]:
                known = 0 < int(number) <= len(self.schemas)
                return (200, self.schemas[int(number) - 1]) if known else error(40403, "Schema not found")
            case ["schemas", "guids", guid]:  # A schema's GUID is its id, written as one.
                return self.answer(["schemas", "ids", str(UUID(guid).int)], body, login)
            case ["subjects", subject, "versions"] if body:
                if not self._compatible(subject, body):
                    return error(409, "Schema being registered is incompatible with an earlier schema")
                return 200, {"id": self.add(subject, body["schema"])}
            case ["subjects", subject, *_] if subject not in self.subjects:
                return error(40401, "Subject not found")
            case ["subjects", subject]:
                same = [v for v in self._versions(subject) if v["schema"] == body["schema"]]
                return (200, same[0]) if same else error(40403, "Schema not found")
            case ["subjects", subject, "versions", version]:
                return 200, self._versions(subject)[-1 if version == "latest" else int(version) - 1]
            case ["compatibility", "subjects", subject, "versions"]:
                return 200, {"is_compatible": self._compatible(subject, body)}
        return error(404, "HTTP 404 Not Found")

    def _versions(self, subject):
        return [
            {"subject": subject, "version": version, "id": number, **self.schemas[number - 1]}
            for version, number in enumerate(self.subjects.get(subject, []), 1)
        ]

    def _compatible(self, subject, body):
        """The default level, BACKWARD."""
        return all(can_read(body["schema"], old["schema"]) for old in self._versions(subject)[-1:])
