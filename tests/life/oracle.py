"""Compares each copy with the source. It reads the servers itself, and imports nothing of Laneway's."""

import json
from dataclasses import dataclass
from pathlib import Path

import psycopg
import redis

from tests.life.pins import stem

#: By type. The application keeps each note that it publishes in `app.notes`, in the same transaction.
TABLES = {"item": "items", "reading": "readings", "extra": "extras", "note": "app.notes"}
ORDERS = """
    SELECT o.id, o.n, c.body AS customer, c.n AS rank FROM orders o LEFT JOIN customers c ON c.id = o.customer
"""
FILTERS = {
    None: lambda row: True,
    "n >= 300": lambda row: row["n"] >= 300,
    "n < 800": lambda row: row["n"] < 800,
    "n >= 100 and n < 500": lambda row: 100 <= row["n"] < 500,
}


def _rows(dsn, query):
    with psycopg.connect(dsn, autocommit=True) as connection:
        return {row["id"]: row for (row,) in connection.execute(f"SELECT to_json(t) FROM ({query}) t")}


@dataclass
class Copy:
    """A target, as its owner configured it."""

    types: list
    where: str | None = None
    fields: dict | None = None

    def shaped(self, records):
        kept = {id: record for id, record in records.items() if FILTERS[self.where](record)}
        if self.fields is None:
            return kept
        return {
            id: {"id": id} | {new: it[old] for new, old in self.fields.items()} for id, it in kept.items()
        }

    def read(self, type, wanted):
        """Its records of that type, by id."""
        raise NotImplementedError


@dataclass(kw_only=True)
class Cache(Copy):
    url: str
    prefix: str

    def read(self, type, wanted):
        with redis.Redis.from_url(self.url) as server:
            keys = server.keys(f"{self.prefix}:{type}:*")
            values = zip(keys, server.mget(keys), strict=True)
        return {int(key.rpartition(b":")[2]): json.loads(value) for key, value in values if value}


@dataclass(kw_only=True)
class Table(Copy):
    dsn: str
    name: str

    def read(self, type, wanted):
        """A column that no field feeds is its owner's."""
        fields = {field for record in wanted.values() for field in record}
        rows = _rows(self.dsn, f"TABLE {self.name}")
        return {id: {name: row[name] for name in row if name in fields} for id, row in rows.items()}


@dataclass(kw_only=True)
class Journal(Copy):
    """What a handler was given. Nobody can list a handler's records to delete them, so it may have more."""

    path: Path

    def read(self, type, wanted):
        lines = self.path.read_text().split("\n")[:-1]
        events = sorted(map(json.loads, lines), key=lambda event: event["version"])
        last = {event["id"]: event["record"] for event in events if event["type"] == type}
        return {id: record for id, record in last.items() if record and id in wanted}


def _records(source, type, fields):
    if type == "order":
        return _rows(source, ORDERS)
    rows = _rows(source, f"TABLE {TABLES[type]}")
    if type == "note":
        return rows
    fields = fields[TABLES[type]]
    return {
        id: {fields[stem(column)]: value for column, value in row.items() if stem(column) in fields}
        for id, row in rows.items()
    }


def compare(source, pins, copies, is_changing=lambda id: False):
    """Returns how many records it compared, and a line for each difference."""
    outcomes = []
    for fields in pins.readings():
        outcomes.append(_compare(source, fields, copies, is_changing))
        if not outcomes[-1][1]:
            break
    return min(outcomes, key=lambda outcome: len(outcome[1]))


def _compare(source, fields, copies, is_changing):
    types = {type for copy in copies.values() for type in copy.types}
    records = {type: _records(source, type, fields) for type in types}
    count, differences = 0, []
    for target, copy in copies.items():
        for type in copy.types:
            wanted = copy.shaped(records[type])
            found = copy.read(type, wanted)
            ids = [id for id in sorted({*wanted, *found}) if not is_changing(id)]
            count += len(ids)
            differences += [
                f"{target} has {found.get(id)} for {type} {id}, and should have {wanted.get(id)}"
                for id in ids
                if found.get(id) != wanted.get(id)
            ]
    return count, differences
