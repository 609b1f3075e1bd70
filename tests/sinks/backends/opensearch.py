import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import quote

import httpx

from laneway.schemas.events.event import exact_json
from laneway.sinks.opensearch.sink import OpenSearchSink
from laneway.testing.contract import WRONG_PASSWORD, Backend
from tests.support.proxy import Proxy

INDEX, ALIAS = "copies-1", "copies"
PROPERTIES = {
    "n": {"type": "long"},
    "text": {"type": "text"},
    "amount": {"type": "double"},
    "ratio": {"type": "double"},
    "moment": {"type": "date"},
    "document": {"type": "object", "enabled": False},
    **{name: {"type": "keyword"} for name in ("blob", "tags", "mood")},
}
# The first is the block that the flood-stage watermark sets.
BLOCKS = {"full": "index.blocks.read_only_allow_delete", "read_only": "index.blocks.write"}


class OpenSearchBackend(Backend):
    sink = OpenSearchSink
    destination = INDEX
    service = "opensearch"

    def __init__(self, stack, client, proxy):
        self.stack, self.client, self.proxy = stack, client, proxy

    def call(self, method, path, body=None):
        reply = self.client.request(method, path, json=body)
        assert reply.is_success, reply.text
        return exact_json.decode(reply.content)

    def create(self, key, per_tenant):
        properties = PROPERTIES | {name: {"type": "keyword"} for name in key}
        self.index = {"settings": {"number_of_replicas": 0}, "mappings": {"properties": properties}}
        self.call("PUT", f"/{INDEX}", self.index)
        return {"url": self.proxy.url, "index": INDEX, "alias": ALIAS}

    def records(self):
        self.call("POST", f"/{ALIAS}/_refresh")
        hits = self.call("GET", f"/{ALIAS}/_search?size=10000")["hits"]["hits"]
        return [{k: v for k, v in hit["_source"].items() if k != "_laneway"} for hit in hits]

    def ids(self):
        self.call("POST", f"/{INDEX}/_refresh")
        return [
            quote(hit["_id"], "") for hit in self.call("GET", f"/{INDEX}/_search?size=10000")["hits"]["hits"]
        ]

    def update_all(self):
        self.call("POST", f"/{INDEX}/_refresh")
        self.call("POST", f"/{INDEX}/_update_by_query")

    def lose(self, kind):
        if kind == "emptied":
            for id in self.ids():
                self.call("DELETE", f"/{INDEX}/_doc/{id}")
        else:
            self.call("DELETE", f"/{INDEX}")
            self.call("PUT", f"/{INDEX}", self.index)

    def restart(self):
        self.stack.stop(self.service, kill=True)
        self.stack.start(self.service)

    def add_foreign(self):
        for id in ("7", "customer:7", "order", "order:1:2", "order:%23abc", "order:1@"):
            self.call("PUT", f"/{INDEX}/_doc/{id}", {"n": 1})

    @contextmanager
    def gateway(self, credentials, max_bytes=10**9, tls=None, scheme="Basic"):
        """The package has no security plugin, so a reverse proxy asks for the password, as nginx would."""
        client, wanted = self.client, f"{scheme} {b64encode(credentials.encode()).decode()}"

        class Handler(BaseHTTPRequestHandler):
            def forward(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                if self.headers.get("authorization") != wanted:
                    reply = httpx.Response(401, text="Unauthorized")
                elif len(body) > max_bytes:
                    reply = httpx.Response(413, text="")
                else:
                    headers = {"content-type": self.headers["content-type"]}
                    reply = client.request(self.command, self.path, content=body, headers=headers)
                self.send_response(reply.status_code)
                self.send_header("content-type", reply.headers.get("content-type", "text/plain"))
                self.end_headers()
                self.wfile.write(reply.content)

            do_GET = do_PUT = do_POST = forward

        with HTTPServer(("127.0.0.1", 0), Handler) as server:
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=[0.02]).start()
            try:
                yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()

    @contextmanager
    def outage(self, kind):
        if kind == "password":
            with self.gateway("writer:right") as url:
                yield {"url": url.replace("//", f"//writer:{WRONG_PASSWORD}@")}
        elif kind in ("down", "frozen"):
            with self.proxy.outage(kind):
                yield None
        elif kind == "missing":
            self.call("DELETE", f"/{INDEX}")
            yield None
            assert self.call("GET", "/_alias") == {}, "a write created an index"
            self.call("PUT", f"/{INDEX}", self.index)
        elif kind == "closed":
            self.call("POST", f"/{INDEX}/_close")
            yield None
            self.call("POST", f"/{INDEX}/_open")
        else:
            setting, value = (BLOCKS[kind], True) if kind in BLOCKS else ("index.default_pipeline", "absent")
            self.call("PUT", f"/{INDEX}/_settings", {setting: value})
            try:
                yield None
            finally:
                self.call("PUT", f"/{INDEX}/_settings", {setting: None})


@contextmanager
def opensearch_backend(stack, kind=OpenSearchBackend):
    """A node without indexes, on a stack whose server no other test uses meanwhile."""
    stack.up([kind.service])
    url = stack.env()[f"{kind.service.upper()}_URL"]
    with httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False) as client, Proxy(url) as proxy:
        for name in client.get("/*,-.*/_settings?expand_wildcards=all").raise_for_status().json():
            client.delete(f"/{name}").raise_for_status()
        yield kind(stack, client, proxy)
