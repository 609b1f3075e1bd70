"""`laneway links`: which remote record stands for which of ours."""

import codecs
import enum
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...runtime.errors import ConfigError, suggest
from . import dlq_output as output
from .options import AsJson, ConfigPath, load, type_option

if TYPE_CHECKING:
    from ...schemas.config import Config

TABLE_ROWS = 100
app = typer.Typer(no_args_is_help=True, help="List an effect target's remote ids, or adopt existing records.")
Target = Annotated[str | None, typer.Option(metavar="T", show_default="the only effect target")]
Type = Annotated[str | None, type_option("Of this type.")]


class Keys(enum.StrEnum):
    number = "number"
    text = "text"


def _effect_target(config: "Config", written: str | None) -> str:
    from ...sinks.registry import is_effect

    effects = [name for name in config.target_names if is_effect(config, name)]
    if written is None and len(effects) == 1:
        return effects[0]
    if written is None or config.target_name(written) not in effects:
        raise ConfigError(f"name an effect target with --target; {suggest('', effects)}")
    return config.target_name(written)


def _type(config: "Config", target: str, written: str | None) -> str:
    types = {name.lower(): name for name in config.target(target).types}
    if written is None and len(types) == 1:
        return types.popitem()[1]
    if (written or "").lower() not in types:
        raise ConfigError(f"name a type of '{target}' with --type; {suggest(written or '', types.values())}")
    return types[(written or "").lower()]


@app.command("list")
def list_links(
    context: typer.Context,
    target: Target = None,
    type: Type = None,
    tenant: Annotated[str | None, typer.Option(help="Of this tenant.")] = None,
    remote_id: Annotated[str | None, typer.Option(metavar="X", help="With this remote id.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=0, help="0 lists all.", show_default=f"{TABLE_ROWS}, or all with --json")
    ] = None,
    as_json: AsJson = False,
    path: ConfigPath = None,
) -> None:
    """List the records that have a remote id."""
    import msgspec

    from ...streams import ledger
    from ...streams.effects.links import listing

    config = load(context, path)
    target = _effect_target(config, target)
    kind = type and _type(config, target, type).lower()
    if limit is None and not as_json:
        limit = TABLE_ROWS
    with closing(ledger.connect(config, timeout=None)) as connection:
        links = listing(config, connection, target, type=kind, tenant=tenant, remote_id=remote_id)
        with closing(links):
            shown = islice(links, limit or None)
            if as_json:
                raw = ("key", "result")
                output.json_list(
                    row | {name: msgspec.Raw(row[name] or "null") for name in raw} for row in shown
                )
            else:
                output.table(shown, ("type", "tenant", "key", "version", "changed_at", "remote_id"), "links")
            if next(links, None):
                output.note(f"These are the first {limit}. Add filters, or --limit 0 for all.")


@app.command("import")
def import_links(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="CSV with the key's columns and `remote_id`.")],
    target: Target = None,
    type: Type = None,
    keys: Annotated[Keys | None, typer.Option(help="How a type without a table publishes its keys.")] = None,
    encoding: Annotated[str | None, typer.Option(show_default="UTF-8, or UTF-16 with its mark")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check the file.")] = False,
    path: ConfigPath = None,
) -> None:
    """Adopt records that already exist remotely, so that they are updated and not created. All or none."""
    from ...outbox.capture.install import type_keys
    from ...streams import ledger
    from ...streams.effects.enrolment import enrol
    from ...streams.effects.link_file import LinkFile
    from ...streams.effects.links import adopt

    config = load(context, path)
    target = _effect_target(config, target)
    kind = _type(config, target, type)
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise ConfigError(f"--encoding: there is no '{encoding}'; write one such as cp1252") from None
    links = LinkFile(config, kind, type_keys(config)[kind], file)
    with closing(ledger.connect(config, timeout=None)) as connection:
        rows = links.read(encoding, keys.value if keys else None)
        total, added = adopt(connection, enrol(config, target).target_id, rows, dry_run)
    verb = "would be" if dry_run else "were"
    typer.echo(f"{added} link(s) {verb} added to {target}; {total - added} are there already.")
    if links.without_id:
        typer.echo(f"{links.without_id} row(s) have no remote id, and were passed over.")
