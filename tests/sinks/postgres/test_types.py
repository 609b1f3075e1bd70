"""A table's values, from its capture to a copy of it, for every type of Postgres and its extensions.

Each seed also draws types that are built of those, and values for them. They are compared as text.
"""

import os
from contextlib import closing
from itertools import count
from random import Random

import pytest
from msgspec import Raw
from psycopg.sql import quote

from laneway.schemas.events.wire import make_event, read_subject
from laneway.sinks.base import APPLIED, Reject
from laneway.sinks.postgres.literals import Type
from laneway.sinks.postgres.sink import PostgresSink
from laneway.testing.contract import put
from tests.outbox.source import Source
from tests.sinks.postgres.test_reading import drifted, listed

EXTENSIONS = ("citext", "cube", "earthdistance", "hstore", "intarray", "isn", "lo", "ltree", "pg_trgm", "seg")
TEXTS = ["", " ", "NULL", "null", 'a "b" \\c, {d} (e) =>', "é😀\n\t", "[1]", "{}"]
DOCUMENTS = [
    '{"a": [1.10, null], "": {}}',
    "[[1], [2]]",
    "[[1], 2]",
    "[]",
    '"null"',
    '"\\"\\\\"',
    "1e2",
    "true",
    "null",
]
MOMENTS = ["infinity", "-infinity", "0044-03-15 12:00 BC", "294276-12-31 23:59:59.999999", "2024-03-10 02:30"]
SAMPLES = {
    **dict.fromkeys(("text", "varchar", "bpchar", "char(30)", "name", "citext", "refcursor"), TEXTS),
    **dict.fromkeys(("timestamp", "timestamptz", "date"), MOMENTS),
    **dict.fromkeys(("oid", "xid", "cid", "lo"), ("0", "4294967295")),
    '"char"': ["a", "", "\\377"],
    "aclitem": ["pg_monitor=r*w/pg_monitor"],
    "bit(3)": ["101"],
    "bool": ["t", "f"],
    "box": ["(1e-300,2),(-0.1,NaN)"],
    "bytea": ["", "\\x00ff5c22"],
    "cidr": ["192.0.2.0/24", "2001:db8::/32"],
    "circle": ["<(0.1,2),3>"],
    "cube": ["(1,2),(3.000000000000001,4)", "(0.1)"],
    "earth": ["(6378168, 0, 0)"],
    "ean13": ["4006381333931", "4006381333931!"],
    "float4": ["0.1", "-0", "NaN", "-Infinity", "3.4028235e38", "1e-45"],
    "float8": ["0.1", "-0", "NaN", "Infinity", "1.7976931348623157e308", "5e-324"],
    "hstore": ["", 'a=>1, "b \\"c\\\\"=>NULL, ""=>"", NULL=>"NULL", "é=>,"=>"[1]"'],
    "inet": ["192.0.2.1", "192.0.2.1/24", "::ffff:192.0.2.1"],
    "int2": ["-32768"],
    "int2vector": ["1 -2 3", ""],
    "int4": ["-2147483648", "0"],
    "int8": ["9223372036854775807"],
    "interval": ["-1 year +2 days -00:00:01.5", "1 day", "24:00:00", "0", "178000000 years"],
    "isbn": ["0-393-04002-X"],
    "isbn13": ["978-0-393-04002-9"],
    "ismn": ["M-47851-234-?"],
    "ismn13": ["979-0-47851-234-?"],
    "issn": ["1436-4522"],
    "issn13": ["977-1436-452-00-8"],
    "json": [*DOCUMENTS, '{"b":  1, "b": 2}', " [1]\n", "\tnull"],
    "jsonb": DOCUMENTS,
    "jsonpath": ['strict $.a[*] ? (@ like_regex "\\"")'],
    "line": ["{1,-0.1,3}"],
    "lquery": ["a.*{1,2}.!b|c"],
    "lseg": ["[(0,0.1),(1,1)]"],
    "ltree": ["a.b", ""],
    "ltxtquery": ["a & !b*"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "money": ["-1234567.89", "92233720368547758.07"],
    "numeric": [str(2**255), "NaN", "-Infinity", "1.500", "1e-300"],
    "numeric(5,-2)": ["1200"],
    "oidvector": ["1 4294967295", ""],
    "path": ["[(0,0),(1,0.1)]", "((0,0),(1,1))"],
    "pg_lsn": ["FFFFFFFF/1"],
    "pg_snapshot": ["10:20:10,14"],
    "point": ["(0.1,-Infinity)"],
    "polygon": ["((0,0),(1,0.1),(2,0))"],
    "query_int": ["1 & (2 | !3)"],
    "regclass": ["pg_class"],
    "regcollation": ['"C"'],
    "regconfig": ["english"],
    "regdictionary": ["simple"],
    "regnamespace": ["public"],
    "regoper": ["||/"],
    "regoperator": ["+(int,int)"],
    "regproc": ["now"],
    "regprocedure": ["abs(int)"],
    "regrole": ["pg_monitor"],
    "regtype": ["int[]", "citext"],
    "seg": ["~1.50 .. 2e3", "<5"],
    "tid": ["(4294967295,1)"],
    "time": ["24:00:00", "00:00:00.000001"],
    "timetz": ["23:59:59.5-03:30:15"],
    "tsquery": ["'a b':* & !c <2> d"],
    "tsvector": ["'a''b':1A c", ""],
    "txid_snapshot": ["10:20:10,14"],
    "upc": ["220356483481"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "varbit": ["", "0101"],
    "xid8": ["18446744073709551615"],
    "xml": ['<a b="c">é</a>', "text <b/>", ""],
    "mood": ["calm", "NULL"],
    **dict.fromkeys(("int4range", "int8range", "numrange"), ("[1,5)", "empty", "(,)")),
    **dict.fromkeys(("daterange", "tsrange", "tstzrange"), ("[2024-01-01,infinity]", "(,0044-03-15 BC)")),
    **dict.fromkeys(("int4multirange", "int8multirange", "nummultirange"), ("{[1,2),[4,)}", "{}")),
    **dict.fromkeys(("datemultirange", "tsmultirange", "tstzmultirange"), ("{[2024-01-01,2025-01-01)}",)),
}
#: Those of the catalog and of indexes, which accept no value.
INTERNAL = (
    "pg_node_tree|pg_ndistinct|pg_dependencies|pg_mcv_list|pg_brin_.*|gtsvector|gtrgm|ghstore|ltree_gist"
    "|intbig_gkey|gbtreekey.*"
)
UNSAMPLED = """
SELECT typname FROM pg_type t
WHERE typtype IN ('b', 'd', 'r', 'm') AND typinput <> 'array_in'::regproc AND typname !~ %s
  AND typnamespace <> 'information_schema'::regnamespace AND t.oid <> ALL (%s::regtype[]::oid[])
"""
ROWS = 12
SEEDS = range(int(os.environ.get("LANEWAY_TEST_SEEDS", "2")))


class Types:
    """Draws a type's name, with a function that draws an expression of it."""

    def __init__(self, random):
        self.random, self.statements, self._numbers = random, [], count()

    def draw(self, depth, array=True):
        random = self.random
        form = random.choice(["domain", "composite", *["array"] * 2 * array]) if depth else "plain"
        if form == "plain":  # Those that `to_json` gives a structure are drawn more often.
            name = random.choice(["hstore", "json", "jsonb", "int2vector", *random.sample(list(SAMPLES), 6)])
            return name, lambda: f"{quote(random.choice(SAMPLES[name]))}::{name}"
        name = f"type_{next(self._numbers)}"
        if form == "domain":
            inner, value = self.draw(depth - 1)
            self.statements.append(f"CREATE DOMAIN {name} AS {inner}")
            return name, lambda: f"({value()})::{name}"
        if form == "composite":
            members = [self.draw(random.randrange(depth)) for _ in range(2)]
            self.statements.append(f'CREATE TYPE {name} AS (a {members[0][0]}, "B c" {members[1][0]})')
            return name, lambda: f"ROW({', '.join(self._or_null(*each) for each in members)})::{name}"
        inner, value = self.draw(depth - 1, array=False)
        if inner in ("int2vector", "oidvector"):  # ARRAY[] would take it for a dimension.
            self.statements.append(f"CREATE DOMAIN {name} AS {inner}")
            inner, value = name, lambda plain=value: f"({plain()})::{name}"

        def items(size):
            return f"ARRAY[{', '.join(self._or_null(inner, value) for _ in range(size))}]::{inner}[]"

        def array_of():
            if (roll := random.random()) < 0.6:
                return items(random.randrange(4))
            if roll < 0.8:
                return f"ARRAY[{items(2)}, {items(2)}]"
            return f"array_fill(({value()})::{inner}, ARRAY[2], ARRAY[{random.choice([-1, 0, 5])}])"

        return f"{inner}[]", array_of

    def _or_null(self, name, value):
        return value() if self.random.random() < 0.85 else f"NULL::{name}"


@pytest.fixture
def source(name, make_database, db):
    with closing(Source(name, make_database())) as source:
        for each in (source.db, db):
            each.execute("".join(f"CREATE EXTENSION {extension};" for extension in EXTENSIONS))
            each.execute("CREATE TYPE mood AS ENUM ('calm', 'NULL'); SET timezone = 'Asia/Kathmandu'")
        yield source


def copied(source, db, open_sink, definition, rows):
    """Captures the rows and writes them to a table like theirs. Returns the sink and the events."""
    for each in (source.db, db):
        each.execute(definition)
    source.install(order={"table": "t"})
    for row in rows:
        source.db.execute(f"INSERT INTO t VALUES ({row})")
    events = []
    for row in source.take():
        events.append(
            make_event("order", read_subject(row.subject.encode())[0], row.version, row.payload.encode())
        )
        assert ("m" in row.extras) == bool(row.metadata)
        events[-1].headers += [("laneway_metadata", row.metadata.encode())] if row.metadata else []
    sink = open_sink(PostgresSink, dsn=db.info.dsn + f" password={db.info.password}", table="t")
    half = len(events) // 2  # A bad event makes the sink write the second half one by one.
    *outcomes, bad = *sink.write(events[:half]), *sink.write([*events[half:], put("x", 1, type="invoice")])
    assert (outcomes, type(bad)) == ([APPLIED] * len(rows), Reject)
    return sink, events


def differences(source, db):
    names = [column.name for column in db.execute("TABLE t LIMIT 0").description]
    query = f"SELECT {', '.join(f'{name}::text' for name in names)} FROM t ORDER BY 1"
    pairs = zip(source.db.execute(query).fetchall(), db.execute(query).fetchall(), strict=True)
    return [each for row, copy in pairs for each in zip(names, row, copy, strict=True) if each[1] != each[2]]


@pytest.mark.parametrize("seed", SEEDS)
def test_every_value_arrives_equal(source, db, open_sink, seed):
    assert db.execute(UNSAMPLED, [f"^({INTERNAL})$", list(SAMPLES)]).fetchall() == []
    types = Types(Random(seed))
    drawn = [types.draw(types.random.randint(1, 3)) for _ in range(100)]
    columns = ", ".join(f"c{n} {name}" for n, name in enumerate([*SAMPLES, *(name for name, _ in drawn)]))
    definition = "; ".join([*types.statements, f"CREATE TABLE t (id int PRIMARY KEY, {columns})"])
    rows = [
        ", ".join(
            [str(n), *(quote(each[n % len(each)]) for each in SAMPLES.values()), *(it() for _, it in drawn)]
        )
        for n in range(ROWS)
    ]
    sink, events = copied(source, db, open_sink, definition, [*rows, "-1"])
    assert differences(source, db) == []
    assert drifted(sink, events) == []


def test_a_number_in_a_key_keeps_its_zeros_and_json_its_null(source, db, open_sink):
    definition = "CREATE TABLE t (id numeric PRIMARY KEY, a jsonb NOT NULL, b json NOT NULL DEFAULT '1')"
    rows = [f"{id}, 'null', 'null'" for id in ("1.50", "2", "3.0", "0.000")]
    sink, events = copied(source, db, open_sink, definition, rows)
    assert differences(source, db) == []
    assert drifted(sink, events) == []


def test_a_field_finds_the_column_that_was_declared_with_its_long_name(table, rows):
    key, field = "k" * 71, "f" * 62 + "é" * 4 + "f"
    sink = table(f"{key} int PRIMARY KEY, {field} int", keys=(key,))
    events = [make_event("order", {key: id}, 1, {field: 7}) for id in (1, 2)]
    assert sink.write(events) == [APPLIED] * 2
    assert sink.write([make_event("order", {key: 2}, 2, deleted=True)]) == [APPLIED]
    assert rows() == [(1, 7)]
    assert sink.read(events[:1]) == sink.expected(events[:1])
    assert [stored.key for stored in listed(sink)] == [{key: 1}]


def test_money_is_spelt_for_the_locale_of_the_copy():
    """A server need not have a locale that writes a comma, so this asks for the text alone."""
    amounts = Type("array_in", element=Type("cash_in", point=","))
    assert amounts.needs_text
    given = Raw('["-$1,234.56", 19.90, 1000, null, "1.000 €"]')
    assert amounts.text(given) == '{"-1234,56","19,90","1000",NULL,"1.000 €"}'
