"""`laneway trace` and `laneway tail`."""

from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from ...runtime.errors import ConfigError
from .options import AsJson, ConfigPath, load, once, say, say_json, type_option

if TYPE_CHECKING:
    from ...schemas.events.event import Event

SEARCH_SECONDS, PAYLOAD_CHARS = 10.0, 200
_KEY = "A value, or a JSON object."


def trace(
    context: typer.Context,
    type: Annotated[list[str], type_option("The record's type.")],
    key: Annotated[list[str], typer.Option("--key", metavar="KEY", help=_KEY)],
    tenant: Annotated[
        list[str] | None, typer.Option("--tenant", metavar="TENANT", help="Its tenant.")
    ] = None,
    as_json: AsJson = False,
    path: ConfigPath = None,
) -> None:
    """Show where one record stands in the source, the outbox and each target, and what blocks it."""
    from ...schemas.commands import Refusal
    from ...streams.origins.scope import parse_key
    from ...streams.reports import trace as tracing

    config, written = load(context, path), parse_key("--key", once("--key", key) or "")
    try:
        found = tracing.trace(config, once("--type", type) or "", written, once("--tenant", tenant))
    except Refusal as refusal:
        raise ConfigError(str(refusal)) from None
    if as_json:
        say_json(asdict(found))
    else:
        say(f"{found.type} {found.key}" + (f" of the tenant {found.tenant}" if found.tenant else ""))
        for place, text in found.stations:
            say(f"  {place:<7} {text}")
        for name, standing in found.targets.items():
            say("")
            say(f"{name}: {standing.verdict.upper()}: {standing.explanation}")
            for label, value in (("remote id", standing.remote_id), ("to fix", standing.fix)):
                if value:
                    say(f"  {label}: {value}")
            for doubt in standing.doubts:
                say(f"  {doubt}")
        if not found.targets:
            say("No target receives this type.")
    for server, error in found.errors.items():
        say(f"error: {server}: {error}", err=True)
    if found.errors:
        raise typer.Exit(1)


def tail(
    context: typer.Context,
    types: Annotated[list[str] | None, type_option("Repeatable.", show_default="every type")] = None,
    key: Annotated[str | None, typer.Option("--key", metavar="KEY", help=_KEY)] = None,
    link_key: Annotated[str | None, typer.Option(metavar="KEY", help="Only this lane.")] = None,
    last: Annotated[
        int, typer.Option("--last", "-n", min=0, max=10_000, help="Earlier events to show.")
    ] = 10,
    follow: Annotated[bool, typer.Option(help="Go on until Ctrl-C.")] = True,
    as_json: Annotated[
        bool, typer.Option("--json", help="A JSON object to a line, payload and all.")
    ] = False,
    path: ConfigPath = None,
) -> None:
    """Print the newest events of the topic, and those that follow."""
    from ...schemas.commands import Refusal
    from ...schemas.events.wire import key_text
    from ...streams.origins.scope import parse_key
    from ...streams.origins.tables import type_name
    from ...streams.topics.recent import Recent

    config = load(context, path)
    try:
        recent = Recent(config, [type_name(config, each) for each in types or config.types])
    except Refusal as refusal:
        raise ConfigError(str(refusal)) from None
    written = None if key is None else parse_key("--key", key)

    def wanted(event: "Event") -> bool:
        if link_key is not None and event.link_key != link_key:
            return False
        texts = {field: key_text(value) for field, value in event.key.items()}
        if isinstance(written, dict):
            return all(texts.get(field) == key_text(value) for field, value in written.items())
        return written is None or list(texts.values()) == [written]

    events, whole = recent.last(wanted, last, SEARCH_SECONDS)
    if not whole:
        say(f"It searched for {SEARCH_SECONDS:g} s, and did not reach the oldest events.", err=True)
    for event in chain(events, recent.follow(wanted) if follow else ()):
        (_json_line if as_json else _line)(event)


def _line(event: "Event") -> None:
    from ...schemas.events.wire import record_parts

    time = f"{event.time:%Y-%m-%dT%H:%M:%S%z}" if event.time else "-"
    what = f"{'delete' if event.deleted else 'upsert'} {event.type} "
    what += record_parts(event.record)[2] if event.record else "?"
    text = getattr(event, "reason", None) or event.payload[: PAYLOAD_CHARS * 4].decode(errors="replace")
    cut = text if len(text) <= PAYLOAD_CHARS else text[: PAYLOAD_CHARS - 3] + "..."
    say(f"{time}  {event.version}  {what}  lane {event.link_key}  {cut}")


def _json_line(event: "Event") -> None:
    import msgspec

    from ...schemas.events.event import Unreadable, exact_encoder
    from .dlq_output import json_document

    fields = ("time", "version", "type", "tenant", "link_key", "partition", "offset")
    line = {name: getattr(event, name) for name in fields}
    line |= {"operation": "delete" if event.deleted else "upsert"}
    line |= {"key": msgspec.Raw(exact_encoder.encode(event.key))}
    if isinstance(event, Unreadable):
        line["error"] = event.reason
    else:
        line["payload"] = msgspec.Raw(msgspec.json.format(event.payload, indent=-1))
    json_document(line)
