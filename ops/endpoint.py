"""A worker's `/metrics`, `/livez` and `/readyz`."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import disable_created_metrics, make_wsgi_app

from ..runtime.health import Health
from ..runtime.listening import Address, open_server, reply_json
from ..schemas.config import Config
from ..streams.rules.observers import OBSERVERS
from .metrics import Meter, make_registry

#: The states of a part at which each probe fails.
PROBES = {"/livez": {"stuck"}, "/readyz": {"stuck", "halted", "waiting"}}


def serve(
    config: Config, address: Address, health_of: Mapping[str, Health], targets: Sequence[str], whole: bool
) -> Address:
    """On a thread of its own, for as long as the process lives."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = make_registry(config, health_of, whole)
    OBSERVERS.append(Meter(registry, config.name, targets))
    metrics = make_wsgi_app(registry)

    def application(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if path == "/metrics":
            body: Iterable[bytes] = metrics(request, respond)
            return body
        if path not in PROBES:
            respond("404 Not Found", [("Content-Type", "text/plain")])
            return [b"This worker serves /metrics, /livez and /readyz.\n"]
        states = {name: health.state for name, health in health_of.items()}
        ok = PROBES[path].isdisjoint(state for state, _ in states.values())
        parts = {name: {"state": state, "reason": reason} for name, (state, reason) in states.items()}
        return reply_json(respond, 200 if ok else 503, {"ok": ok, "parts": parts})

    server, bound = open_server(application, address, threads=4)
    threading.Thread(target=server.run, name="endpoint", daemon=True).start()
    return bound
