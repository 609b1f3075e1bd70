"""`laneway status`. It prints plain lines: nothing in them is markup, and they survive a pipe uncut."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from ...schemas.errors import printable, redact
from .options import AsJson, ConfigPath, load

if TYPE_CHECKING:
    from ...streams.status import Status

_HEADINGS = ("TARGET", "STATE", "WORKERS", "LAG", "OLDEST", "PARKED LANES", "PARKED EVENTS", "DEAD LETTERS")


def status(context: typer.Context, as_json: AsJson = False, path: ConfigPath = None) -> None:
    """Show the outbox, and each target's state, lag, parked lanes and dead letters."""
    from ...streams.status import read_status

    found = read_status(load(context, path))
    if as_json:
        typer.echo(json.dumps(asdict(found), indent=2))
    else:
        for line in (_outbox(found), *_dirty(found), "", *_table(found), *_details(found)):
            typer.echo(printable(redact(line)))
    for server, error in found.errors.items():
        typer.echo(printable(f"error: {server}: {error}"), err=True)
    if found.errors:
        raise typer.Exit(1)


def _age(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.0f}s"


def _outbox(found: "Status") -> str:
    if (outbox := found.outbox) is None:
        return "outbox: unknown"
    line = f"outbox: {outbox.count} waiting"
    if outbox.count:
        line += f", the oldest for {_age(outbox.oldest_age_seconds)}"
    line += f"; relay: {found.relay}, {'active' if outbox.relay_active else 'no worker has this role'}"
    if outbox.connector_state:
        line += f"; connector: {outbox.connector_state}"
        line += f" ({outbox.connector_error})" if outbox.connector_error else ""
    if outbox.retained_wal_bytes is not None:
        line += f"; the slot retains {outbox.retained_wal_bytes / 1e6:.1f} MB of WAL"
    return line


def _dirty(found: "Status") -> Iterator[str]:
    for name, dirty in found.outbox.dirty.items() if found.outbox else ():
        line = (
            f"documents of {name}: {dirty.marks} dirty marks, the oldest for {_age(dirty.oldest_age_seconds)}"
        )
        yield line + (f"; they cannot be refreshed: {dirty.error}" if dirty.error else "")


def _table(found: "Status") -> Iterator[str]:
    rows: list[tuple[str, ...]] = [_HEADINGS]
    for name, target in found.targets.items():
        cells = (
            *(name, target.state.replace("_", " "), None if target.workers is None else len(target.workers)),
            *(target.lag, _age(target.oldest_pending_seconds)),
            *(target.parked_lanes, target.parked_events, target.dead_letters),
        )
        rows.append(tuple("?" if cell is None else str(cell) for cell in cells))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _details(found: "Status") -> Iterator[str]:
    for name, target in found.targets.items():
        groups = target.dead_letter_groups or []
        if (
            target.reason
            or groups
            or target.waiting
            or target.undelivered
            or target.changed
            or target.reconciler
        ):
            yield ""
        if target.reason:
            yield f"{name}: {target.reason}"
        if target.changed:
            yield f"{name}: {target.changed.message}"
        if rounds := target.reconciler:
            totals = ", ".join(f"{n} {what.replace('_', ' ')}" for what, n in rounds.totals.items())
            yield "; ".join(filter(None, [f"{name}: reconciler: {totals or 'no round yet'}", rounds.error]))
        for wait in target.waiting or ():
            yield f"{name}: {wait.count} lane(s) {wait.code}; such as '{wait.link_key}': {wait.example}"
        for owed in target.undelivered or ():
            route = "written back" if owed.route == "write_back" else "published"
            line = f"{name}: {owed.count} result(s) to be {route}, the oldest for {_age(owed.oldest_seconds)}"
            yield line + (f": {owed.error}" if owed.error else "")
        if groups:
            yield f"{name}: dead letters by type and error code"
        for group in groups:
            kind = group.type or "(no type)"
            yield f"  {group.count} x {kind}, {group.error_code}; such as {group.example_id}: {group.example}"
        if more := (target.dead_letters or 0) - sum(group.count for group in groups):
            yield f"  and {more} in smaller groups: see `laneway dlq list`"
