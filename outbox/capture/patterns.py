"""Finds the tables that `[capture]` means now, and makes a type of each.

A new table that cannot be captured is left out, with the reason. One that was captured before is refused
instead, since its copies would fall behind without a word.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...runtime.errors import ConfigError, suggest
from ...runtime.postgres import Connection, connect
from ...schemas.config import Config
from ...schemas.config.capture import Part, parts_of
from ...schemas.config.settings import TypeSettings
from ..queries import source
from . import registry
from .plans import plan_type
from .registry import Type
from .secret_names import looks_secret
from .tables import find_table


class Listed(NamedTuple):
    oid: int
    schema: str
    table: str
    name: str
    """With its schema, and quoted."""
    columns: list[str]

    def fits(self, pattern: Sequence[Part]) -> bool:
        return pattern[0].matches(self.schema) and pattern[1].matches(self.table)


class Matched(NamedTuple):
    config: Config
    left_out: list[str]
    """A sentence on each table that is not captured, with what to do."""


def list_tables(connection: Connection) -> list[Listed]:
    return [Listed(*row) for row in connection.execute(source("tables"))]


def matched(config: Config) -> Matched:
    """In the source, unless that was done already."""
    if config.capture is None or config.is_matched:
        return Matched(config, [])
    with connect(config.source_dsn, "init") as connection:
        return match_tables(connection, config)


def match_tables(connection: Connection, config: Config, only_new: bool = False) -> Matched:
    """It changes nothing. With `only_new`, the tables that are captured already are not examined."""
    if config.capture is None:
        return Matched(config, [])
    stored = registry.stored(connection, config)
    former = {kind.declared["table"]: kind for kind in stored.values() if "capture" in kind.declared}
    tables = list_tables(connection)
    wanted = _patterns(config, "tables", config.capture.tables, tables)
    excepted = _patterns(config, "except", config.capture.excepted or (), tables)
    declared = _declared(connection, config, tables, excepted)
    chosen = [
        it
        for it in tables
        if any(map(it.fits, wanted))
        and not any(it.fits(pattern) for pattern in excepted if len(pattern) == 2)
        and it.oid not in declared
    ]
    named = _named(chosen, former, [*config.declared_types, *config.sources])
    types = {
        name: TypeSettings(table=it.name, except_columns=_withheld(it, excepted, former.get(it.name)) or None)
        for name, it in named.items()
    }
    trial, left_out, refusals = config.with_tables(types), [], []
    for name, table in named.items():
        if only_new and table.name in former:
            continue
        if problem := _obstacle(connection, trial, name, table, stored.get(name.lower())):
            if table.name in former:
                refusals.append(str(config.error("capture", problem)))
            left_out.append(f"Not captured: {problem}.")
            del types[name]
    if refusals:
        raise ConfigError("\n".join(refusals))
    return Matched(config.with_tables(types), left_out)


def waiting_tables(connection: Connection, config: Config) -> list[str]:
    """Those that would join at the next `laneway init`."""
    if config.capture is None:
        return []
    try:
        found = match_tables(connection, config, only_new=True).config.tables
    except ConfigError:  # `check` names what `init` would refuse.
        return []
    return [it.table or "" for name, it in found.items() if name not in config.tables]


def _patterns(config: Config, key: str, written: Sequence[str], tables: Sequence[Listed]) -> list[list[Part]]:
    """An exception that is misspelt, or whose table was renamed, would let data out."""
    for text in written:
        pattern = parts_of(text)
        may_miss = key == "except" and any(part.wild for part in pattern[:2])
        if not may_miss and not any(it.fits(pattern) for it in tables):
            hint = suggest(".".join(it.text for it in pattern[:2]), [it.name for it in tables])
            raise config.error(f"capture.{key}", f"'{text}' matches no table; {hint}")
    return list(map(parts_of, written))


def _withheld(table: Listed, excepted: Sequence[Sequence[Part]], before: Type | None) -> tuple[str, ...]:
    """A name stays once it was withheld, so that `pins` follows its column through a rename."""
    names, found = [*table.columns, *((before and before.left_out) or ())], set[str]()
    for pattern in excepted:
        if len(pattern) == 3 and table.fits(pattern):
            certain = not any(part.wild for part in pattern)
            found.update([it for it in names if pattern[2].matches(it)] or [pattern[2].text] * certain)
    return tuple(sorted(found))


def _declared(
    connection: Connection, config: Config, tables: Sequence[Listed], excepted: Sequence[Sequence[Part]]
) -> set[int]:
    """The tables that have a `[types.X]`. It must not send a column that `except` names."""
    found, by_oid = set(), {it.oid: it for it in tables}
    for name, settings in config.declared_types.items():
        if settings.table:
            oid = find_table(connection, config, f"types.{name}.table", settings.table).oid
            if settings.query or oid not in by_oid:
                continue
            found.add(oid)
            sent = set(settings.listed or by_oid[oid].columns) - set(settings.except_columns or ())
            if both := sent.intersection(_withheld(by_oid[oid], excepted, None)):
                problem = f"it sends '{min(both)}', which capture.except names; leave it out here too"
                raise config.error(f"types.{name}", problem)
    return found


def _named(tables: Sequence[Listed], former: Mapping[str, Type], taken: Collection[str]) -> dict[str, Listed]:
    """A table keeps its type's name for good. A new one whose name is taken gets its schema's before it."""
    found, used = {}, set(map(str.lower, taken))
    for table in sorted(tables, key=lambda it: it.name not in former):
        names = _names(table, former.get(table.name))
        found[name := next(it for it in names if it.lower() not in used)] = table
        used.add(name.lower())
    return dict(sorted(found.items(), key=lambda pair: pair[0].lower()))


def _names(table: Listed, before: Type | None) -> Iterator[str]:
    if before:
        yield before.name
    for text in (table.table, f"{table.schema}_{table.table}"):
        if name := re.sub(r"[^A-Za-z0-9_-]+", "_", text).lstrip("_-")[:63]:
            yield name
    yield f"table_{table.oid}"


def _obstacle(
    connection: Connection, config: Config, name: str, table: Listed, before: Type | None
) -> str | None:
    whole = f"add {json.dumps(table.name, ensure_ascii=False)} to capture.except"
    try:
        plan = plan_type(connection, config, name, before, secrets_too=True)
    except ConfigError as refusal:
        place, _, problem = str(refusal).removeprefix(f"{config.source}: ").partition(": ")
        if place.endswith(".except_columns"):
            return f"{table.name}, as capture.except has it: {problem}"
        own = f"give it a [types.{name}] whose key names unique columns"
        return f"{problem.replace('name unique columns here', own)}, or {whole}"
    assert plan.table
    columns = plan.table.columns
    secrets = [
        column for it, column in plan.kind.fields.items() if looks_secret(it, columns[column].category)
    ]
    if not secrets:
        return None
    keep = whole
    if set(secrets).isdisjoint(map(plan.kind.column, plan.kind.key)):
        parts = [it if re.fullmatch(r"\w+", it) else '"' + it.replace('"', '""') + '"' for it in secrets]
        entries = [json.dumps(f"{table.name}.{it}", ensure_ascii=False) for it in parts]
        keep = f"add {', '.join(entries)} to capture.except"
    return (
        f"{', '.join(map(repr, secrets))} of {table.name} may hold a secret; to keep it in the database, "
        f"{keep}; to send it, list it in the columns of a [types.{name}]"
    )
