"""Refuses a configuration under which an effect would lose its links, and create its records again."""

from collections.abc import Mapping, Sequence

from ...outbox.queries import schema_of
from ...runtime.postgres import Connection
from ...schemas.config import Config
from ...schemas.events.event import exact_json
from ...sinks.registry import is_effect

_LINKED = """
    SELECT subject FROM links WHERE remote_id IS NOT NULL AND type = %s
      AND target_id = (SELECT id FROM targets WHERE (deployment, name) = (%s, %s)) LIMIT 1
"""
_FORMER = """
    SELECT name FROM targets t JOIN effect_targets e ON e.target_id = t.id
    WHERE deployment = %s AND name <> ALL (%s)
      AND %s <> ALL (e.former_names)  -- The ledger refuses that name for good.
      AND EXISTS (SELECT FROM links WHERE target_id = t.id AND remote_id IS NOT NULL AND type = ANY (%s))
"""


def require_no_former(config: Config, ledger: Connection, target: str) -> None:
    """Before a new effect is enrolled."""
    types = [name.lower() for name in config.target(target).types]
    if row := ledger.execute(_FORMER, [config.name, list(config.target_names), target, types]).fetchone():
        raise config.error(
            f"targets.{target}",
            f"'{row[0]}' has left the configuration, and has created remote records of these"
            " types. If this is "
            f'that target, add renamed_from = "{row[0]}".'
            f" If not, first run `laneway remove --target {row[0]}`",
        )


def require_same_records(
    config: Config, source: Connection, ledger: Connection, keys: Mapping[str, Sequence[str]]
) -> None:
    """Before `init` changes the types. `keys` are those that they would get."""
    query = f"SELECT folded, declared::jsonb ->> 'table' FROM {schema_of(config)}.types"
    installed: dict[str, str | None] = dict(source.execute(query).fetchall())
    for target in [name for name in config.target_names if is_effect(config, name)]:
        afresh = "To start afresh, take the target out, run `laneway remove`, and add it again"
        for name in config.target(target).types:
            row = ledger.execute(_LINKED, [name.lower(), config.name, target]).fetchone()
            if row and (fields := sorted(exact_json.decode(row[0]))) != sorted(keys[name]):
                raise config.error(
                    f"types.{name}.key",
                    f"'{target}' knows its remote records by {', '.join(fields)}, and would"
                    " create them all again; "
                    f"keep that key. {afresh}",
                )
            table = config.all_types[name].table
            gone = (
                installed.keys() - set(map(str.lower, config.types)) if name.lower() not in installed else ()
            )
            for former in [each for each in gone if installed[each] == table]:
                if ledger.execute(_LINKED, [former, config.name, target]).fetchone():
                    raise config.error(
                        f"types.{name}",
                        f"'{target}' knows its remote records as '{former}', and would create"
                        " them all again; "
                        f"keep that name. {afresh}",
                    )
