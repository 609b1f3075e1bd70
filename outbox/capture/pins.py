"""Decides which column is behind each field of a type. It does no I/O.

Between two runs of `init` a field follows its column by number. `init` then takes the table as it is, except
that a name which the configuration gives, or which says what record a row is, stays with a renamed column.
"""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from ...runtime.errors import ConfigError, nearest, suggest
from ...schemas.config import Config
from .registry import Type
from .secret_names import PATTERN, looks_secret
from .tables import Table


def followed(kind: Type, table: Table) -> dict[str, str]:
    """The column behind each pinned name, if it is still there. `pinned_column` does the same in SQL."""
    found, kept_back = {}, withheld(kind, table).values()
    for field, number in (kind.column_numbers or {}).items():
        named = [name for name in (kind.column(field), field) if name not in kept_back]
        numbered = _numbered(kind, table, number)
        choices = [*named, numbered] if kind.column_names is None else [numbered, *named]
        if column := next((each for each in choices if each in table.columns), None):
            found[field] = column
    return found


def withheld(kind: Type, table: Table) -> dict[str, str]:
    """The column behind each name of `except_columns`, if it is there."""
    found = {}
    for name, last in (kind.left_out or {}).items():
        choices = [_numbered(kind, table, (kind.table_columns or {}).get(last)), last, name]
        if column := next((each for each in choices if each in table.columns), None):
            found[name] = column
    return found


def sent(kind: Type, table: Table) -> dict[str, str]:
    """The column behind each field that a captured row's event has now. `fields_of` does the same in SQL."""
    if kind.columns is None:  # Stored by a release that pinned nothing.
        return {name: name for name in table.columns}
    columns, left_out = followed(kind, table), kind.left_out or {}
    found = {field: columns[field] for field in kind.columns if field in columns}
    if kind.future_unless and kind.numbered_in == table.oid:
        last = max((kind.table_columns or {}).values())
        taken = {*kind.columns, *(kind.column_names or {}).values(), *left_out, *left_out.values()}
        for name, column in table.columns.items():
            if column.number > last and name not in taken and not looks_secret(name, column.category):
                found[name] = name
    return found


def pin(config: Config, kind: Type, table: Table, before: Type | None) -> Type:
    """A configured type as `init` stores it. A joined type's fields are left to `joined_query`."""
    if before and before.relation != table.oid and before.declared.get("table") != kind.declared["table"]:
        before = None
    known = followed(before, table) if before else {}
    listed = config.types[kind.name].columns or ()
    names = {} if kind.key else _primary_key(config, kind, table, before)
    key = kind.key or sorted(names)
    own_tenant = kind.tenant and "tenant" not in table.columns and "tenant" not in known
    links = [(kind.tenant or it) if it == "tenant" and own_tenant else it for it in kind.link_fields or ()]
    used = {"key": key, "tenant": [kind.tenant] if kind.tenant else [], "link_key": links}
    olds = config.types[kind.name].listed_old
    others = {"columns": [each for each in listed if each != "*"], "old_values": olds}
    for setting, fields in (used | others).items():
        for field in fields:
            column = names.setdefault(field, field if field in table.columns else known.get(field, field))
            if column not in table.columns:
                problem = f"{table.shown} has no column '{field}'; {suggest(field, table.columns)}"
                raise _refusal(config, kind, setting, problem)
            if setting in used and not table.columns[column].scalar:
                problem = f"'{field}' is not a string, a number or a boolean; choose another"
                raise _refusal(config, kind, setting, problem)
    kind = replace(kind, key=key, link_fields=links or kind.link_fields, column_names=names)
    if flaw := key_problem(kind, table):
        raise _refusal(config, kind, "key", flaw)
    if not kind.joined:
        left_out = left_out_of(config, kind, table.columns, before, withheld(before, table) if before else {})
        sending = _fields(config, kind, table, set(left_out.values()))
        for setting, fields in used.items():
            for field in fields:
                if field not in sending and (setting != "link_key" or names[field] not in sending.values()):
                    raise _unsent(config, kind, setting, field)
        if unsent := [field for field in olds if field not in sending]:
            problem = f"'{unsent[0]}' stays in the database, and so do its old values; remove it"
            raise _refusal(config, kind, "old_values", problem)
        future = PATTERN if "*" in listed else None
        kind = replace(kind, columns=list(sending), left_out=left_out, future_unless=future)
        names = sending | names
    return numbered(kind, table, names)


def numbered(kind: Type, table: Table, names: Mapping[str, str]) -> Type:
    """With these columns behind its names. One that the table lacks gets a number that no column has."""
    return replace(
        kind,
        relation=table.oid,
        numbered_in=table.oid,
        column_names=dict(names),
        column_numbers={field: table.numbers.get(column, 0) for field, column in names.items()},
        table_columns=table.numbers,
    )


def caught_up(kind: Type, table: Table) -> Type:
    """The same fields, by the names and numbers that their columns have in this table."""
    found = followed(kind, table)
    lost = (kind.column_numbers or {}).keys() - found.keys()  # Their names may be another column's by now.
    names = (kind.column_names or {}) | found
    if not kind.joined:
        sending, columns = sent(kind, table), kind.columns or []
        later = [field for field in sending if field not in columns]
        left_out = (kind.left_out or {}) | withheld(kind, table)
        kind, names = replace(kind, columns=columns + later, left_out=left_out), names | sending
    kind = numbered(kind, table, names)
    return replace(kind, column_numbers=(kind.column_numbers or {}) | dict.fromkeys(lost, 0))


def lost_key(kind: Type, table: Table) -> str | None:
    """Why a stored type's key does not name the rows of this table, and what to do."""
    if lost := [field for field in kind.identity if field not in followed(kind, table)]:
        return f"{table.name} has no column '{lost[0]}'; correct the type and run `laneway init`"
    return key_problem(caught_up(kind, table), table)


def key_problem(kind: Type, table: Table) -> str | None:
    key = [kind.column(field) for field in kind.key]
    if nullable := [column for column in key if not table.columns[column].required]:
        return f"'{nullable[0]}' may be null, which names no record; make it NOT NULL"
    required = {column for column in map(kind.column, kind.identity) if table.columns[column].required}
    if not any(required.issuperset(index) for index in table.unique):
        return f"two rows of {table.shown} could share it; add a unique index on ({', '.join(key)})"
    return None


def left_out_of(
    config: Config, kind: Type, columns: Collection[str], before: Type | None, known: Mapping[str, str]
) -> dict[str, str]:
    """A misspelt name would let its column out, so one that names nothing has to have a reason."""
    settings, found = config.types[kind.name], {}
    for name in settings.except_columns or ():
        found[name] = name if name in columns else known.get(name, name)
        dropped = before and name in (before.left_out or {})
        others = set(columns) - set(settings.except_columns or ())
        coming = "*" in (settings.columns or ()) and not nearest(name, others)
        if not (found[name] in columns or dropped or coming):
            problem = f"there is no column '{name}'; {suggest(name, columns)}"
            raise _refusal(config, kind, "except_columns", problem)
    return found


def refuse_secrets(config: Config, kind: Type, categories: Mapping[str, str], named: Iterable[str]) -> None:
    """Of the fields in `categories`, those that look like secrets must be among the `named`."""
    secrets = [field for field, category in categories.items() if looks_secret(field, category)]
    if not (secrets := [field for field in secrets if field not in set(named)]):
        return
    settings = config.types[kind.name]
    listed = json.dumps([*(settings.columns or kind.columns or ()), *secrets * bool(settings.columns)])
    send = "name it in the query" if kind.joined else f"write columns = {listed}"
    left_out = json.dumps([*(settings.except_columns or ()), *secrets])
    keep = f"to keep it in the database, write except_columns = {left_out}; "
    found = ", ".join(f"'{field}'" for field in secrets)
    problem = f"{found} may hold a secret; {keep * set(secrets).isdisjoint(kind.identity)}to send it, {send}"
    raise config.error(f"types.{kind.name}", problem)


def _numbered(kind: Type, table: Table, number: int | None) -> str | None:
    if kind.numbered_in != table.oid:
        return None
    return next((name for name, column in table.columns.items() if column.number == number), None)


def _primary_key(config: Config, kind: Type, table: Table, before: Type | None) -> dict[str, str]:
    if not (primary := table.primary_key):
        problem = f"{table.shown} has no primary key; add one, or name unique columns here"
        raise _refusal(config, kind, "key", problem)
    known, key = (followed(before, table), before.key) if before else ({}, [])
    fields = {known[field]: field for field in key if field in known}
    lost, new = [it for it in key if it not in known], [it for it in primary if it not in fields]
    if before and before.numbered_in != table.oid and len(lost) == len(new) == 1:
        fields[new[0]] = lost[0]  # It was renamed, and then the table was restored from a dump.
    found = {fields.get(column, column): column for column in primary}
    return found if len(found) == len(primary) else {column: column for column in primary}


def _fields(config: Config, kind: Type, table: Table, left_out: Collection[str]) -> dict[str, str]:
    listed, names = config.types[kind.name].columns, kind.column_names or {}
    if listed and "*" not in listed:
        return {field: names[field] for field in listed}
    kept = {column: field for field, column in reversed(names.items())}
    found: dict[str, str] = {}
    for column in table.columns:
        if column not in left_out and found.setdefault(field := kept.get(column, column), column) != column:
            problem = (
                f"the field '{field}' has followed its column to '{names[field]}', and another column has "
                f"that name now; list that one here, or write key = {json.dumps(table.primary_key)}"
            )
            raise _refusal(config, kind, "except_columns", problem)
    return found


def _unsent(config: Config, kind: Type, setting: str, field: str) -> ConfigError:
    reason = f"as part of the {setting} it leaves the database"
    if kind.column(field) != field:
        reason += f", under that name until `{setting}` says '{kind.column(field)}'"
    if config.types[kind.name].except_columns:
        return _refusal(config, kind, "except_columns", f"do not leave out '{field}': {reason}")
    return _refusal(config, kind, "columns", f"add '{field}': {reason}")


def _refusal(config: Config, kind: Type, setting: str, problem: str) -> ConfigError:
    return config.error(f"types.{kind.name}.{setting}", problem)
