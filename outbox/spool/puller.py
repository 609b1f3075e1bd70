"""The centre's half of a pull: fetch a page, put it on the events topic, and only then confirm it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import msgspec

from ...runtime.errors import LanewayError, describe, redact
from ...schemas.config import Config
from ...schemas.events.wire import OVERSIZE_HEADER
from ..relays.records import MAX_RECORD_BYTES
from . import pages
from .file import File
from .rows import Row, record, verified
from .uplink import Uplink

MAX_REPLY_BYTES = MAX_RECORD_BYTES + 4 * pages.PAGE_BYTES
SILENCE_SECONDS = 60


@dataclass
class Pulled:
    reconciled: int = 0
    rejected: int = 0
    damaged: int = 0


def _post(client: httpx.Client, node: str, request: pages.Ask | pages.Confirm) -> Any:
    body, (path, kind) = bytearray(), pages.ROUTES[type(request)]
    try:
        with client.stream("POST", node + path, content=msgspec.json.encode(request)) as reply:
            for chunk in reply.iter_raw():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise LanewayError(f"its reply has over {MAX_REPLY_BYTES} bytes; is it a spool?")
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise LanewayError(
            f"no answer from {redact(node)}: {describe(error)}; check that `laneway spool serve` runs there"
        ) from None
    try:
        if reply.status_code == 200:
            return msgspec.json.decode(body, type=kind)
        problem = msgspec.json.decode(body, type=dict[str, str])["error"]
    except (msgspec.MsgspecError, KeyError, UnicodeError, RecursionError):
        problem = "its reply is not a spool's; check the address"
    raise LanewayError(f"the node answered {reply.status_code}: {describe(problem)}")


def _node(source: str, deployment: str, token: str | None, cleanup: ExitStack) -> Callable[[Any], Any]:
    """What answers requests: a node that runs `laneway spool serve`, or a file that was carried here."""
    if "://" not in source:
        file = File(Path(source).expanduser().resolve(), deployment)
        return partial(pages.answer, cleanup.enter_context(closing(file)))
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    # No proxy from the environment is given the token.
    client = httpx.Client(headers=headers, transport=httpx.HTTPTransport(), timeout=SILENCE_SECONDS)
    return partial(_post, cleanup.enter_context(client), source.rstrip("/"))


def pull(config: Config, source: str, token: str | None = None) -> Pulled:
    """Bring in what a node owes. After a failure, call it again: at most a page is repeated."""
    pulled, cursor, uplink = Pulled(), None, None
    with ExitStack() as cleanup:
        ask = _node(source, config.name, token, cleanup)
        while True:
            page: pages.Page = ask(pages.Ask(config.name, cursor))
            if rows := list(_verified(page)):
                name = f"pull.{rows[0][1].node[:100]}.{page.spool[:16]}"
                uplink = uplink or cleanup.enter_context(closing(Uplink(config, name)))
                retired: pages.Retired = ask(
                    pages.Confirm(config.name, page.cursor, _deliver(config, uplink, rows))
                )
                pulled.reconciled += retired.reconciled
                pulled.rejected += retired.rejected
            pulled.damaged = page.damaged
            if not page.more:
                return pulled
            if page.cursor == cursor:
                raise LanewayError("the node's cursor does not move; is it a spool?")
            cursor = page.cursor


def _verified(page: pages.Page) -> Iterator[Row]:
    for row in page.rows:
        entry = verified(row.version, row.checksum, bytes(row.event))
        if entry is None:
            raise LanewayError(f"the row of version {row.version} was changed on its way here; pull again")
        yield row.version, entry


def _deliver(config: Config, uplink: Uplink, rows: list[Row]) -> dict[int, str]:
    """Returns the rejected rows. Each goes without its payload, so that the targets park its lane."""
    records, rejected, done = [record(config.name, *row) for row in rows], {}, 0
    while done < len(rows):
        count, refusal = uplink.send(records[done:])
        done += count
        if refusal:
            version, (key, value, headers) = rows[done][0], records[done]
            if version in rejected:
                raise LanewayError(f"even without a payload, {refusal}")
            rejected[version] = f"the centre sent it without its payload, since {refusal.partition(';')[0]}"
            records[done] = key, b"", [*headers, (OVERSIZE_HEADER, str(len(value)))]
    return rejected
