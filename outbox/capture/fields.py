"""The fields of each type's events: those that are pinned, and those that `init` would pin."""

from collections.abc import Iterator
from contextlib import suppress

from psycopg import errors

from ...runtime import sharing
from ...runtime.errors import ConfigError, LanewayError
from ...runtime.postgres import Connection, connect
from ...schemas.config import Config
from ..queries import schema_of
from .plans import plan_type
from .registry import Type, stored


def type_fields(config: Config) -> dict[str, tuple[str, ...] | None]:
    """As stored. None for a type without a table. Under `columns = "*"` later ones may come."""
    found: dict[str, tuple[str, ...] | None] = dict.fromkeys(config.all_types)
    if names := _with_tables(config):
        with sharing.connect(config.source_dsn, "outbox") as connection:
            kinds = stored(connection, config)
        for name in names:
            if not ((kind := kinds.get(name.lower())) and kind.columns):
                raise LanewayError(f"the type '{name}' is not installed; run `laneway init`")
            found[name] = tuple(kind.columns)
    return found


def planned_fields(config: Config) -> dict[str, tuple[str, ...] | None]:
    """What `type_fields` would give after an `init`. This changes nothing, and raises what that would."""
    return {name: tuple(it.columns or ()) if it else None for name, it in _planned(config).items()}


def planned_keys(config: Config) -> dict[str, tuple[str, ...]]:
    """What `type_keys` would give after an `init`."""
    planned = _planned(config).items()
    return {name: tuple(config.all_types[name].key or (kind.key if kind else ())) for name, kind in planned}


def waiting_columns(connection: Connection, config: Config) -> dict[str, list[str]]:
    """For each type that has any, the added or renamed columns that wait for `init`."""
    kinds, found = stored(connection, config), {}
    for name in _with_tables(config):
        # `check` names what `init` would refuse, and a migration in progress is not waited for.
        with suppress(ConfigError, errors.LockNotAvailable), connection.transaction():
            connection.execute("SET LOCAL lock_timeout = '50ms'")
            plan = plan_type(connection, config, name, kinds.get(name.lower()), secrets_too=True)
            waiting = [column for field, column in plan.kind.fields.items() if plan.sent.get(field) != column]
            if plan.before and waiting:
                found[name] = waiting
    return found


def summary(config: Config) -> Iterator[str]:
    """What leaves each table, for its owner to read."""
    with connect(config.source_dsn, "init") as connection:
        kinds = stored(connection, config)
        reasons = unstreamed(connection, config)
    for name in _with_tables(config):
        kind = kinds[name.lower()]
        fields = [field if field == it else f"{field} (now {it})" for field, it in kind.fields.items()]
        later = ", and later columns" if kind.future_unless else ""
        kept = [it for it in kind.table_columns or () if it not in kind.fields.values()]
        kept = list(kind.left_out or ()) if kind.joined else sorted(kept)
        yield f"{name} sends {', '.join(fields)}{later}." + f" It leaves out {', '.join(kept)}." * bool(kept)
        if name in reasons:
            yield f"{reasons[name]}."


def unstreamed(connection: Connection, config: Config) -> dict[str, str]:
    """Under the WAL relay, a sentence on each type that has triggers all the same."""
    query = f"SELECT type, unstreamed FROM {schema_of(config)}.watched WHERE unstreamed IS NOT NULL"
    reasons = dict[str, str](connection.execute(query).fetchall() if config.relay.kind == "wal" else ())
    return {
        name: f"{name} is captured by triggers, not from the WAL: {reasons[name.lower()]}"
        for name in config.types
        if name.lower() in reasons
    }


def _with_tables(config: Config) -> list[str]:
    return [name for name, settings in config.types.items() if settings.table]


def _planned(config: Config) -> dict[str, Type | None]:
    found: dict[str, Type | None] = dict.fromkeys(config.all_types)
    if names := _with_tables(config):
        with connect(config.source_dsn, "init") as connection:
            kinds = stored(connection, config)
            for name in names:
                found[name] = plan_type(connection, config, name, kinds.get(name.lower())).kind
    return found
