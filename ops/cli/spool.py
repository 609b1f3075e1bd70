"""`laneway spool`. Every command but `pull` runs on the node, and none needs Postgres."""

import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from ...runtime.errors import LanewayError, describe, printable
from .options import AsJson, Config, DryRun
from .status import _age

if TYPE_CHECKING:
    from ...outbox.spool.file import File
    from ...outbox.spool.reading import SpoolRow

HELP = "The edge spool: store and forward on a node without Postgres."
_ABANDONED = "see `laneway spool show --state push_abandoned`"


@contextmanager
def _opened(config: Config) -> Iterator["File"]:
    from ...outbox.spool.file import File, path_of

    with closing(File(path_of(config), config.name)) as file:
        try:
            yield file
        except UnicodeEncodeError:
            raise typer.BadParameter("an id must be UTF-8") from None


def _stop_on_signal() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # From another thread, since the interrupted one may hold the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


def _json(value: object) -> str:
    from ...schemas.events.event import exact_encoder

    return exact_encoder.encode(value).decode()


def status(
    config: Config,
    check: Annotated[bool, typer.Option("--check", help="Also read the whole file for damage.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show how much is owed, for how long, and how many rows are in each state."""
    from ...outbox.spool import reading

    with _opened(config) as file:
        if check:
            reading.check(file)
        found = reading.status(file)
    if as_json:
        typer.echo(_json(found))
        return
    typer.echo(printable(f"{found.path}: {found.file_bytes:,} bytes, format {found.format}"))
    for name, part in (("owed", found.owed), ("  urgent", found.urgent), ("  bulk", found.bulk)):
        oldest = (
            f", {part.bytes:,} bytes, the oldest for {_age(part.oldest_age_seconds)}" if part.count else ""
        )
        typer.echo(f"{name}: {part.count} rows{oldest}")
    typer.echo(", ".join(f"{count} {state.replace('_', ' ')}" for state, count in found.states.items()))
    if found.states["push_abandoned"]:
        typer.echo(f"{found.held} pending rows wait behind the abandoned ones; {_ABANDONED}")


def forward(
    config: Config,
    once: Annotated[
        bool, typer.Option("--once", help="Push what is due, and end. An outage exits 1.")
    ] = False,
) -> None:
    """Push the spool to the events topic, through any outage, until SIGTERM or Ctrl-C."""
    from ...outbox.spool import reading
    from ...outbox.spool.forwarder import Forwarder

    stop = _stop_on_signal()
    with closing(Forwarder(config, stop)) as forwarder:
        if not once:
            forwarder.run()
            return
        forwarder.drain()
        typer.echo(f"Forwarded {forwarder.forwarded} rows.")
        if abandoned := reading.status(forwarder.file).states["push_abandoned"]:
            raise LanewayError(f"{abandoned} rows are set aside, and their lanes wait; {_ABANDONED}")
        if stop.is_set():
            raise LanewayError("interrupted; the rest stays in the spool")


def show(
    config: Config,
    id: Annotated[str | None, typer.Argument(help="One row, in full.", show_default=False)] = None,
    correlation_id: Annotated[
        str | None, typer.Option("--correlation-id", "--execution-id", help="The rows of one execution.")
    ] = None,
    parent_id: Annotated[str | None, typer.Option(help="The rows that name this parent.")] = None,
    state: Annotated[str | None, typer.Option(help="Such as pending, push_abandoned or rejected.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=2**53, show_default="every row")] = None,
    as_json: AsJson = False,
) -> None:
    """Show one row, or list those that pass the filters, oldest first."""
    from ...outbox.spool import reading

    def rows(file: "File") -> Iterator["SpoolRow"]:
        after = 0
        try:
            while page := reading.page(
                file, after, state, id=id, correlation_id=correlation_id, parent_id=parent_id
            ):
                yield from page
                after = page[-1].version
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    with _opened(config) as file:
        if id is not None:
            if (row := next(rows(file), None)) is None:
                raise LanewayError(f"no row has the id {id!r}; it may have been purged")
            fields = {name: value for name, value in asdict(row).items() if value is not None}
            lines = (f"{name}: {_json(it) if isinstance(it, dict) else it}" for name, it in fields.items())
            typer.echo(_json(row) if as_json else "\n".join(map(printable, lines)))
            return
        count = 0
        for count, row in enumerate(islice(rows(file), limit), 1):
            if as_json:
                typer.echo(("[" if count == 1 else ",") + _json(row))
            else:
                cells = (row.version, row.state, row.id, row.type, row.link_key, row.reason)
                typer.echo(printable("  ".join(str(cell) for cell in cells if cell is not None)))
        if as_json or not count:
            typer.echo(("]" if count else "[]") if as_json else "No rows.")


def purge(
    config: Config,
    older_than: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Since delivery.", show_default="spool.retention")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="However recently they were delivered.")] = False,
    rejected: Annotated[bool, typer.Option("--rejected", help="Rejected rows too: the only copy.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Drop forwarded and reconciled rows, in pages. A row that is still owed is never dropped."""
    from ...outbox.spool import backlog
    from ...schemas.config.units import parse_duration

    if every and older_than is not None:
        raise typer.BadParameter("give --all or --older-than, not both")
    try:
        seconds = config.spool.retention if older_than is None else parse_duration(older_than)
    except ValueError as error:
        raise typer.BadParameter(f"{error}, or --all", param_hint="--older-than") from None
    with _opened(config) as file:
        count = backlog.purge(file, 0 if every else seconds, rejected, dry_run)
    typer.echo(f"{'Would purge' if dry_run else 'Purged'} {count} rows.")


def retry(
    config: Config,
    ids: Annotated[list[str] | None, typer.Argument(show_default="every abandoned row")] = None,
) -> None:
    """Make abandoned rows pending again, once their cause is repaired."""
    from ...outbox.spool import backlog

    with _opened(config) as file:
        typer.echo(f"{backlog.retry(file, ids or None)} rows are pending again.")


def reject(
    config: Config,
    ids: list[str],
    reason: Annotated[str, typer.Option(help="Kept with the rows.")] = "rejected by an operator",
) -> None:
    """Give abandoned rows up for good. They stay readable, and their lanes go on without them."""
    from ...outbox.spool import backlog

    with _opened(config) as file:
        typer.echo(f"Rejected {backlog.reject(file, ids, reason)} rows.")


def serve(
    config: Config,
    listen: Annotated[
        str, typer.Option(metavar="[HOST:]PORT", help="Beyond loopback it needs `LANEWAY_SPOOL_TOKEN`.")
    ] = "127.0.0.1:8378",
) -> None:
    """Let a centre pull from this node, until SIGTERM or Ctrl-C."""
    from ...outbox.spool import listener
    from ...runtime.listening import Address

    address, token = Address.parse(listen), listener.read_token()
    listener.listen(
        config, address, token, _stop_on_signal(), lambda it: typer.echo(f"Serving at http://{it}")
    )


def pull(
    config: Config,
    sources: Annotated[list[str], typer.Argument(help="Each a node's URL, or the path of a spool.")],
) -> None:
    """At the centre: put what nodes still owe on the events topic, and reconcile it."""
    from ...outbox.spool import puller
    from ...outbox.spool.listener import read_token

    token, sound = read_token(), True
    config.kafka  # noqa: B018 - a mistake there is no node's failure
    for source in sources:
        try:
            done = puller.pull(config, source, token)
            typer.echo(
                printable(describe(f"{source}: {done.reconciled} reconciled, {done.rejected} rejected"))
            )
            if done.rejected or done.damaged:
                raise LanewayError(
                    f"{done.rejected} rows were rejected and {done.damaged} are damaged; "
                    "`laneway spool show` on the node has the reasons"
                )
        except LanewayError as error:
            typer.echo(printable(describe(f"error: {source}: {error}")), err=True)
            sound = False
    if not sound:
        raise typer.Exit(1)
