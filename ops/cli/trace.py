"""`laneway trace` and `laneway tail`."""

from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from .options import AsJson, Config, Key, RecordType, Tenant, once, refusing, type_option
from .output import cut, exact, say, say_json

if TYPE_CHECKING:
    from ...schemas.events.event import Event

SEARCH_SECONDS, PAYLOAD_CHARS = 10.0, 200


def trace(
    config: Config,
    type: RecordType,
    key: Key,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show where one record stands in the source, the outbox and each target, and what blocks it."""
    from ...streams.origins.scope import parse_key
    from ...streams.reports import trace as tracing

    written = parse_key("--key", once("--key", key) or "")
    with refusing():
        found = tracing.trace(config, once("--type", type) or "", written, once("--tenant", tenant))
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
    config: Config,
    types: Annotated[list[str] | None, type_option("Repeatable.", show_default="every type")] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="A value, or a JSON object.")
    ] = None,
    link_key: Annotated[str | None, typer.Option(metavar="KEY", help="Only this lane.")] = None,
    last: Annotated[
        int, typer.Option("--last", "-n", min=0, max=10_000, help="Earlier events to show.")
    ] = 10,
    follow: Annotated[bool, typer.Option(help="Go on until Ctrl-C.")] = True,
    as_json: Annotated[
        bool, typer.Option("--json", help="A JSON object to a line, payload and all.")
    ] = False,
) -> None:
    """Print the newest events of the topic, and those that follow."""
    from ...schemas.events.wire import key_text
    from ...streams.origins.scope import parse_key
    from ...streams.origins.tables import type_name
    from ...streams.topics.recent import Recent

    with refusing():
        recent = Recent(config, [type_name(config, each) for each in types or config.types])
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
    say(f"{time}  {event.version}  {what}  lane {event.link_key}  {cut(text, PAYLOAD_CHARS)}")


def _json_line(event: "Event") -> None:
    import msgspec

    from ...schemas.events.event import Unreadable, exact_encoder

    fields = ("time", "version", "type", "tenant", "link_key", "partition", "offset")
    line = {name: getattr(event, name) for name in fields}
    line |= {"operation": "delete" if event.deleted else "upsert"}
    line |= {"key": msgspec.Raw(exact_encoder.encode(event.key))}
    if isinstance(event, Unreadable):
        line["error"] = event.reason
    else:
        line["payload"] = msgspec.Raw(msgspec.json.format(event.payload, indent=-1))
    typer.echo(exact(line))
