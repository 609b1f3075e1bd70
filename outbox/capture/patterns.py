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
from .withheld import Withheld, read_withheld, store_withheld


class Listed(NamedTuple):
    oid: int
    schema: str
    table: str
    name: str
    """With its schema, and quoted."""
    columns: tuple[str, ...]

    def fits(self, pattern: Sequence[Part]) -> bool:
        return pattern[0].matches(self.schema) and pattern[1].matches(self.table)


class Matched(NamedTuple):
    config: Config
    left_out: list[str]
    """A sentence on each table that is not captured, with what to do."""


def list_tables(connection: Connection) -> list[Listed]:
    return [
        Listed(oid, schema, table, name, tuple(columns))
        for oid, schema, table, name, columns in connection.execute(source("tables"))
    ]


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
    tables, earlier = list_tables(connection), read_withheld(connection, config)
    renamed = {it: was for it in tables if (was := earlier.get(it.oid)) and was.name != it.name}
    wanted = _patterns(config, "tables", config.capture.tables, tables, renamed)
    excepted = _patterns(config, "except", config.capture.excepted or (), tables, renamed)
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
        problem = table in renamed and _let_out(table, renamed[table], [*wanted, *excepted], types[name])
        if problem := problem or _obstacle(connection, trial, name, table, stored.get(name.lower())):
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


def note_exceptions(connection: Connection, config: Config) -> None:
    """Once the types are stored. A renamed table that waits for a decision keeps its note."""
    if config.capture is None:
        return
    excepted = list(map(parts_of, config.capture.excepted or ()))
    kinds, earlier = registry.stored(connection, config).values(), read_withheld(connection, config)
    sent = {kind.relation: kind.fields.values() for kind in kinds if not kind.joined}
    found = {}
    for table in list_tables(connection):
        if any(table.fits(it) for it in excepted if len(it) == 2):
            found[table.name] = Withheld(table.name, None)
        elif table.oid in sent:
            if kept := [column for column in table.columns if column not in sent[table.oid]]:
                found[table.name] = Withheld(table.name, kept)
        elif table.oid in earlier:
            found[table.name] = earlier[table.oid]
        elif named := _withheld(table, excepted, None):
            found[table.name] = Withheld(table.name, list(named))
    store_withheld(connection, config, found)


def _let_out(
    table: Listed, was: Withheld, patterns: Sequence[Sequence[Part]], now: TypeSettings
) -> str | None:
    """A renamed table is captured only if the same is withheld, or a pattern has its new name in full."""
    if any(table.fits(it) and not (it[0].wild or it[1].wild) for it in patterns):
        return None
    if was.columns is not None and set(was.columns) <= set(now.except_columns or ()):
        return None
    what = f"whose {', '.join(was.columns)}" if was.columns else "which"
    return (
        f"{table.name} was {was.name}, {what} stayed in the database; give its exceptions under the new name "
        "in capture.except, or to send all of it, add "
        f"{json.dumps(table.name, ensure_ascii=False)} to capture.tables"
    )


def _patterns(
    config: Config,
    key: str,
    written: Sequence[str],
    tables: Sequence[Listed],
    renamed: Mapping[Listed, Withheld],
) -> list[list[Part]]:
    """An exception that is misspelt, or whose table was renamed, would let data out."""
    for text in written:
        pattern = parts_of(text)
        may_miss = key == "except" and any(part.wild for part in pattern[:2])
        if not may_miss and not any(it.fits(pattern) for it in tables):
            hint = suggest(".".join(it.text for it in pattern[:2]), [it.name for it in tables])
            for table, was in renamed.items():
                if all(
                    part.matches(old.text) for part, old in zip(pattern, parts_of(was.name), strict=False)
                ):
                    hint = f"{was.name} is {table.name} now, so write that"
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
