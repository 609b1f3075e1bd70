"""A small CRM, in memory and on loopback. Like a real one, it makes another record for each POST.

POST   /KIND                  create, and answer with the id
GET    /KIND?FIELD=VALUE      search
PUT    /KIND/ID               change fields
PUT    /KIND/ID/ROLE/OTHER    associate
DELETE /KIND/ID
POST   /lose-next-reply       carry out the next create, and hang up without answering
"""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KINDS = ("companies", "contacts", "deals")


class Crm:
    def __init__(self):
        self.records = {kind: {} for kind in KINDS}
        self.created = dict.fromkeys(KINDS, 0)
        self.lose_reply = False

    def answer(self, method, path, query, body):
        """A status and a body, or None to hang up."""
        match method, path:
            case "POST", ["lose-next-reply"]:
                self.lose_reply = True
                return 200, {}
            case "POST", [kind] if kind in KINDS:
                self.created[kind] += 1
                id = f"{kind[:3]}-{self.created[kind]}"
                self.records[kind][id] = {**body, "id": id}
                lost, self.lose_reply = self.lose_reply, False
                return None if lost else (201, {"id": id})
            case "GET", [kind] if kind in KINDS:
                found = [each for each in self.records[kind].values() if query.items() <= each.items()]
                return 200, {"results": found}
            case "PUT", [kind, id] if id in self.records.get(kind, ()):
                self.records[kind][id] |= body
                return 200, {}
            case "PUT", [kind, id, role, other] if id in self.records.get(kind, ()):
                self.records[kind][id][role] = other
                return 200, {}
            case "DELETE", [kind, id] if id in self.records.get(kind, ()):
                del self.records[kind][id]
                return 200, {}
        return 404, {"message": "no such record"}


class Handler(BaseHTTPRequestHandler):
    crm, lock = Crm(), threading.Lock()

    def serve(self):
        address = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        with self.lock:
            query = dict(parse_qsl(address.query))
            if not (reply := self.crm.answer(self.command, address.path.split("/")[1:], query, body)):
                return
            content = json.dumps(reply[1]).encode()
        self.send_response(reply[0])
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = serve


if __name__ == "__main__":
    if not (port := urlsplit(os.environ.get("CRM_URL", "")).port):
        raise SystemExit("CRM_URL has no port; run: export CRM_URL=http://127.0.0.1:8070")
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
