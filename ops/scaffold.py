"""`laneway new`: a first configuration, from the tables of a database."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..outbox.capture.plans import plan_type
from ..outbox.capture.secret_names import looks_secret
from ..outbox.relays import slots
from ..outbox.relays.wal.setup import slot_name
from ..runtime import postgres
from ..runtime.errors import ConfigError
from ..schemas.config import Config

_TABLES = """
    SELECT format('%I.%I', nspname, relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND NOT relispartition
      AND nspname !~ '^pg_' AND nspname <> 'information_schema'
      AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND deptype = 'e')
      AND NOT EXISTS (
          SELECT FROM pg_class m JOIN pg_attribute ON attrelid = m.oid AND attname = 'component'
          WHERE m.relnamespace = n.oid AND m.relname = 'migrations')  -- A schema of Laneway's own.
    ORDER BY nspname <> 'public', 1
"""
_NAME = "SELECT relname FROM pg_class WHERE oid = %s::oid"
_HEAD = """name = {name}

[postgres]
dsn = "${{DATABASE_URL}}"

[kafka]
"bootstrap.servers" = "${{KAFKA_BOOTSTRAP_SERVERS:-127.0.0.1:9092}}"

[relay]
kind = "{relay}"  # of "wal", "builtin" and "debezium"
"""


class _Type(NamedTuple):
    name: str
    table: str
    key: tuple[str, ...]
    columns: list[str]
    secrets: list[str]


def scaffold(dsn: str, name: str | None, tables: Sequence[str]) -> tuple[str, list[str]]:
    """The file's text, and notes on what was left out. It raises for a table that was asked for by name."""
    types: dict[str, _Type] = {}
    notes = []
    probe = {"name": name or "new", "postgres": {"dsn": dsn.replace("${", "$${")}}
    with postgres.connect(Config(probe, "the command line").source_dsn, "new") as connection:
        name = name or _plain(connection.info.dbname)
        if obstacle := slots.obstacle(
            connection, slot_name(Config(probe | {"name": name}, "the command line"))
        ):
            fix = obstacle.removesuffix(", or use the built-in relay")
            notes.append(f'The relay is "builtin", whose triggers slow writes. For "wal": {fix}.')
        for table in tables or [table for (table,) in connection.execute(_TABLES)]:
            config = Config(probe | {"types": {"it": {"table": table.replace("${", "$${")}}}, "")
            try:
                found = _describe(connection, config)
            except ConfigError as error:
                problem = str(error).split(": ", 2)[-1].replace("name unique columns here", "give `key`")
                if tables:
                    raise ConfigError(f"--table: {problem}") from None
                notes.append(f"Left out: {problem}")
                continue
            if found.table not in (each.table for each in types.values()):
                spellings = (found.name + (f"_{n}" if n > 1 else "") for n in range(1, len(types) + 2))
                free = next(each for each in spellings if each not in types)
                types[free] = found._replace(name=free)
    if not types:
        raise ConfigError(" ".join(["this database has no table that can be captured; create one.", *notes]))
    notes += [
        f"{each.table}: left out {', '.join(hidden)}, which may be secret. See `columns`."
        for each in types.values()
        if (hidden := _hidden(each))
    ]
    return "\n".join(
        [
            _HEAD.format(name=_text(name), relay="builtin" if obstacle else "wal"),
            *_types(types.values()),
            *_targets(types.values()),
        ]
    ), notes


def _describe(connection: postgres.Connection, config: Config) -> _Type:
    plan = plan_type(connection, config, "it", None, secrets_too=True)
    table = plan.table
    assert table
    [(name,)] = connection.execute(_NAME, [table.oid])
    secrets = [column for column, it in table.columns.items() if looks_secret(column, it.category)]
    return _Type(_plain(name), table.shown, tuple(plan.kind.key), list(table.columns), secrets)


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "_", name.lower()).strip("_")[:55] or "unnamed"


def _text(value: str) -> str:
    """A TOML string that holds no variable."""
    return json.dumps(value.replace("${", "$${"), ensure_ascii=False).replace("\x7f", "\\u007f")


def _list(values: Iterable[str]) -> str:
    return f"[{', '.join(map(_text, values))}]"


def _hidden(type: _Type) -> list[str]:
    return [column for column in type.secrets if column not in type.key]


def _types(types: Iterable[_Type]) -> Iterator[str]:
    for each in types:
        hidden = _hidden(each)
        columns = _list(column for column in each.columns if column not in hidden)
        sign = "" if each.secrets else "# "
        yield f"[types.{each.name}]\ntable = {_text(each.table)}\n{sign}columns = {columns}\n"


def _targets(types: Iterable[_Type]) -> Iterator[str]:
    """A Redis key names every key field, so types with other fields need another target."""
    by_key = defaultdict(list)
    for each in types:
        if all(field.isidentifier() and field not in ("type", "tenant") for field in each.key):
            by_key[each.key].append(each.name)
    for n, (key, names) in enumerate(by_key.items(), 1):
        template = ":".join(f"{{{field}}}" for field in ("type", *key))
        name = f"cache_{n}" if n > 1 else "cache"
        yield (
            f'[targets.{name}]\nsink = "redis"\n'
            f'url = "${{REDIS_URL:-redis://127.0.0.1:6379/0}}"\n'
            f"types = {_list(names)}\nkey = {_text(template)}\n"
        )
