"""The user's ClickHouse table: the shape it must have, and events as its rows."""

import re
from collections.abc import Sequence
from decimal import Decimal
from operator import itemgetter
from typing import Any, NamedTuple

from ...schemas.events.event import Event, exact_encoder, exact_json
from ...schemas.events.wire import key_text
from ..base import Failure, Reject, Unavailable, missing_key
from ..fence import FORMAT
from ..nesting import readable_data, too_deep
from .columns import usual_values
from .connection import Connection
from .values import Converter, UnsupportedType, converter

OWN_COLUMNS = {
    "_type": "LowCardinality(String)",
    "_tenant": "LowCardinality(String)",
    "_version": "UInt64",
    "_deleted": "UInt8",
    "_format": "UInt8",
}
_ENGINE = re.compile(r"\w*ReplacingMergeTree\((?:'[^']*', )*_version, _deleted\)")
_PRINTED_AS_SENT = re.compile(r"(LowCardinality\()?(U?Int\d+|String|UUID)\)?")
_SMALL_INTEGER = re.compile(r"U?Int(8|16|32|64)")
_CONSTANT = re.compile(r"|[-+.\de]+|'(?:[^'\\]|\\.)*'|true|false|NULL|\[\]")
_CLEANUP = re.compile(r"replacing_merge_with_cleanup = (1|true)|clean_deleted_rows = 'Always'")

#: The values of a record's sorting key: its key fields, its type and its tenant.
Identity = tuple[Any, ...]
Identities = dict[int, Identity]


def quoted(name: str) -> str:
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def qualified(name: str) -> str:
    """`table` or `database.table`, as SQL."""
    return ".".join(map(quoted, name.split(".", 1)))


def in_system(name: str, column: str) -> str:
    """The condition for a table in a system table, which has its name in `column`."""
    database, _, table = name.partition(".") if "." in name else ("", "", name)
    return (
        f"database = {literal(database) if database else 'currentDatabase()'} AND {column} = {literal(table)}"
    )


def sorting_key(text: str) -> list[str]:
    terms = re.findall(r"`((?:[^`\\]|\\.)*)`|([^,()\s]+)", text)
    return [plain or re.sub(r"\\(.)", r"\1", escaped) for escaped, plain in terms]


class Column(NamedTuple):
    declared: str
    convert: Converter
    default: str
    """The expression, or nothing where the type's own default applies."""

    @property
    def computed(self) -> bool:
        """Whether its default may differ from row to row."""
        return not _CONSTANT.fullmatch(self.default)


class Block(NamedTuple):
    names: list[str]
    data: bytes


class Table:
    def __init__(self, connection: Connection, name: str, key: Sequence[str]) -> None:
        self.name, self.key = name, [*key, "_type", "_tenant"]
        self.key_sql = ", ".join(map(quoted, self.key))
        listed = connection.rows(
            "SELECT name, type, default_expression, default_kind IN ('', 'DEFAULT') FROM system.columns "
            f"WHERE {in_system(name, 'table')} ORDER BY position"
        )
        self.columns = {
            column: Column(declared, converter(declared), default)
            for column, declared, default, writable in listed
            if writable
        }
        self.derived = [column for column, *_, writable in listed if not writable]
        found = connection.rows(
            f"SELECT engine_full, sorting_key FROM system.tables WHERE {in_system(name, 'name')}"
        )
        if not found:
            raise Unavailable(f"the table {name} does not exist; create it", code="missing_table")
        self._engine, order = found[0]
        self.shared, self.replicated = (self._engine.startswith(it) for it in ("Shared", "Replicated"))
        self.order = sorting_key(order)
        self._check()
        self.fields = [name for name in self.columns if name not in OWN_COLUMNS]
        self.other_fields = [name for name in self.fields if name not in key]
        #: Those that an absent field always gives the same value.
        self.plain = {name for name in self.other_fields if not self.columns[name].computed}
        self.has_number_key = len(key) == 1 and bool(_SMALL_INTEGER.fullmatch(self.columns[key[0]].declared))
        self.prints_keys_as_sent = all(_PRINTED_AS_SENT.fullmatch(self.columns[it].declared) for it in key)

    def _check(self) -> None:
        for field in self.key[:-2]:
            if field not in self.columns:
                raise Unavailable(
                    f"{self.name} has no column for the key field '{field}'; add one", code="missing_column"
                )
        for name, declared in OWN_COLUMNS.items():
            column = self.columns.get(name)
            if not column or declared not in (column.declared, f"LowCardinality({column.declared})"):
                listed = ", ".join(" ".join(each) for each in OWN_COLUMNS.items())
                raise Unavailable(
                    f"{self.name} has no column {name} {declared}; it needs {listed}", code="missing_column"
                )
        # Rows replace each other by the sorting key. With less in it they would replace other records, and
        # with more, a change of value would strand the old row.
        if not _ENGINE.match(self._engine) or set(self.order) != set(self.key):
            raise Unavailable(
                f"{self.name} cannot fence; create it with ENGINE = ReplacingMergeTree(_version, _deleted) "
                f"ORDER BY ({', '.join(self.key)})",
                code="wrong_engine",
            )

    def advice(self) -> list[str]:
        found = []
        if _CLEANUP.search(self._engine):
            found.append(
                f"{self.name} allows cleanup merges, which drop tombstones, so a replay could bring back "
                "deleted records; reset that setting"
            )
        if " TTL " in self._engine:
            found.append(
                f"{self.name} has a TTL; if it deletes rows it deletes their fences, and an older row or a "
                "replay can take their place"
            )
        if " PARTITION BY " in self._engine:
            found.append(
                f"{self.name} is partitioned; unless that is by key columns alone, never drop a partition or "
                "set do_not_merge_across_partitions_select_final, since a record's rows lie in several"
            )
        return found

    def identities(self, events: Sequence[Event]) -> tuple[Identities, dict[int, Failure]]:
        """By position: those of the events that have one, and why the others have none."""
        columns, faults = [], dict[int, Failure]()
        for field in self.key[:-2]:
            declared, convert, _ = self.columns[field]
            values: list[Any] = [event.key.get(field) for event in events]
            if None in values or usual_values(declared, values) is not values:
                for index, value in enumerate(values):
                    if index in faults:
                        continue
                    if value is None:
                        faults[index] = missing_key(KeyError(field))
                        continue
                    try:
                        values[index] = convert(value if type(value) is not Decimal else key_text(value))
                    except ValueError as error:
                        faults[index] = self._misfit(field, error)
                    except UnsupportedType as error:
                        raise self._misfit(field, error) from None
            columns.append(values)
        columns += [[event.type.lower() for event in events], [event.tenant or "" for event in events]]
        found = dict(enumerate(zip(*columns, strict=True)))
        for index in faults:
            del found[index]
        return found, faults

    def block(self, events: Sequence[Event], identities: Identities) -> Block | None:
        """The identified events as columns, which cost half as much as `rows`.

        None unless all are upserts that fit and fill the same columns: a column cannot leave a value out.
        """
        chosen = [events[index] for index in identities]
        if not chosen or any(event.deleted for event in chosen):
            return None
        columns: dict[str, Sequence[Any]] = {}
        try:
            rows = exact_json.decode(b"[%b]" % b",".join([event.payload for event in chosen]))
            filled = [field for field in self.other_fields if field in rows[0]]
            for field in set(self.other_fields).difference(filled):
                # The two layouts do not agree on every type's own default.
                if not self.columns[field].default or any(field in row for row in rows):
                    return None
            if len(filled) > 1:  # One visit to each row, while it is in the processor's cache.
                gathered = list(map(list, zip(*map(itemgetter(*filled), rows), strict=True)))
            else:
                gathered = [[row[field] for row in rows] for field in filled]
            for field, values in zip(filled, gathered, strict=True):
                declared, convert, _ = self.columns[field]
                columns[field] = usual_values(declared, values) or list(map(convert, values))
        except (KeyError, ValueError, ArithmeticError, RecursionError, UnsupportedType):
            return None
        columns.update(zip(self.key, zip(*identities.values(), strict=True), strict=True))
        columns["_version"] = [event.version for event in chosen]
        columns["_deleted"], columns["_format"] = [0] * len(chosen), [FORMAT] * len(chosen)
        # In this layout a column gets its default only if the statement leaves it out.
        return Block(list(columns), exact_encoder.encode(columns))

    def rows(self, events: Sequence[Event], identities: Identities) -> dict[int, dict[str, Any] | Failure]:
        """By position: the row of each identified event, or why it has none."""
        rows, faults, known = {}, dict[int, Failure](), set(self.fields)
        for index in identities:
            event = events[index]
            try:
                row = {} if event.deleted else readable_data(event)
            except Reject as refusal:
                row, faults[index] = {}, refusal
            if not known.issuperset(row):
                row = {field: value for field, value in row.items() if field in known}
            row["_version"], row["_deleted"], row["_format"] = event.version, int(event.deleted), FORMAT
            rows[index] = row
        for place, field in enumerate(self.key):
            for row, identity in zip(rows.values(), identities.values(), strict=True):
                row[field] = identity[place]
        for field in self.other_fields:
            declared, convert, _ = self.columns[field]
            having = [(index, row) for index, row in rows.items() if field in row]
            usual = usual_values(declared, [row[field] for _, row in having])
            for place, (index, row) in enumerate(having):
                try:
                    row[field] = usual[place] if usual else convert(row[field])
                except (ValueError, UnsupportedType) as error:
                    faults.setdefault(index, self._misfit(field, error))
                except RecursionError:
                    faults.setdefault(index, too_deep())
        return {**rows, **faults}

    def values(self, names: Sequence[str], rows: Sequence[Any], layout: str = "JSONCompactEachRow") -> str:
        """A query for these rows, in their order, as the engine reads them into these columns."""
        structure = ", ".join(f"{quoted(name)} {self.columns[name].declared}" for name in names)
        data = exact_encoder.encode_lines(rows).decode()
        return f"SELECT * FROM format({layout}, {literal(structure)}, {literal(data)})"

    def among(self, identities: Sequence[Identity]) -> str:
        """A condition that the primary index can use."""
        if len({each[-2:] for each in identities}) > 1:
            return f"({self.key_sql}) IN ({self.values(self.key, identities)})"
        names, (type, tenant) = self.key[:-2], identities[0][-2:]  # The usual case, at half the cost.
        declared = self.columns[names[0]].declared
        if self.has_number_key:  # A constant costs less than a subquery.
            numbers = exact_encoder.encode([each[0] for each in identities]).decode()
            keys = f"CAST({literal(numbers)} AS Array({declared}))"
        else:
            keys = self.values(names, [each[:-2] for each in identities])
        owner = f"_type = {literal(type)} AND _tenant = {literal(tenant)}"
        return f"({', '.join(map(quoted, names))}) IN ({keys}) AND {owner}"

    def after(self, key: Sequence[Any]) -> tuple[str, str]:
        """A WITH clause, and a condition for the rows that sort after `key`.

        The primary index cannot use a comparison of tuples, so it is spelt out.
        """
        names = list(map(quoted, self.order))
        condition = f"{names[-1]} > _laneway_last.{len(names)}"
        for place, name in reversed(list(enumerate(names[:-1], 1))):
            condition = (
                f"({name} > _laneway_last.{place} OR ({name} = _laneway_last.{place} AND {condition}))"
            )
        last = f"SELECT ({', '.join(names)}) FROM ({self.values(self.key, [key])})"
        return f"WITH ({last}) AS _laneway_last ", condition

    def has_value(self, name: str) -> str:
        """A condition: the column holds something other than an absent field would give it now."""
        declared, _, default = self.columns[name]
        absent = (
            f"CAST({default}, {literal(declared)})"
            if default
            else f"defaultValueOfTypeName({literal(declared)})"
        )
        return (
            f"toString(tuple({quoted(name)})) != toString(tuple({absent}))"  # Null and NaN equal themselves.
        )

    def _misfit(self, field: str, error: Exception) -> Reject | Unavailable:
        column = f"column of type {self.columns[field].declared[:200]} in {self.name}"
        if isinstance(error, UnsupportedType):
            return Unavailable(
                f"field '{field}' has a {column}, which Laneway cannot fill exactly; make it a String, and "
                "derive a MATERIALIZED column from that",
                code="unsupported_type",
            )
        return Reject(f"field '{field}' does not fit its {column}: {error}", code="invalid_value")
