"""The WAL relay and the triggers make the same records of the same writes."""

import json
from contextlib import closing

import psycopg
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from laneway.outbox.capture.install import install
from laneway.outbox.relays.lease import Lease
from laneway.outbox.relays.records import OutboxReader, encoded_constants, record_of
from laneway.outbox.relays.wal import gaps
from laneway.outbox.relays.wal.feed import Feed
from laneway.runtime import postgres
from laneway.schemas.config import Config

pytestmark = pytest.mark.matrix
TEXT = st.text(
    st.characters(exclude_characters="\0", codec="utf8") | st.sampled_from('"\\%:/\n\t\x01\x7f {},')
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
).map(json.dumps)
SPACE = st.sampled_from(["", "", " ", "\n"])
FLOATS = st.floats(width=32).map(repr) | st.sampled_from(["-0", "1e20", "1e-7", "1.0"])
NUMERICS = st.decimals(-(10**30), 10**30, places=4).map(str) | st.sampled_from(
    ["NaN", "-Infinity", "1", "1.00"]
)
ODD_TIMES = st.sampled_from(["infinity", "-infinity", "0044-03-15 12:00:00 BC", "20000-01-01"])
TIMES = st.datetimes().map(str) | ODD_TIMES


def of(*texts):
    return st.sampled_from(texts)


#: Each type, and texts that it takes.
SCALARS = {
    "text": TEXT | of("", "x" * 1100, "é" * 300, "y" * 9000),
    "bigint": st.integers(-(2**63), 2**63 - 1).map(str),
    "numeric": NUMERICS,
    "float8": FLOATS,
    "real": FLOATS,
    "boolean": of("true", "false"),
    "timestamptz": TIMES,
    "timestamp": TIMES,
    "date": TIMES,
    "uuid": st.uuids().map(str),
    "bytea": st.binary(max_size=5).map(lambda it: "\\x" + it.hex()),
    "money": of("19.90", "-1234.5"),
    "mood": of("sad", 'so "so"'),
    "positive": of("1", "2.50"),
    "citext": of("a", "A", 'é"'),
    "char(3)": of("", "a"),
    "interval": of("1 year 2 days 03:04:05.6", "-1 second"),
}
OTHERS = {
    "jsonb": JSON,
    "json": st.tuples(SPACE, JSON, SPACE).map("".join),
    "int[]": of("{}", "{1,NULL}", "{{1},{2}}", "[0:1]={1,2}"),
    "text[]": of('{"a b",NULL,"NULL","\\"",""}'),
    "jsonb[]": of('{"null",NULL,"[1]"}', '{"{}"}'),
    "timestamptz[]": of('{"2020-01-01 00:00+05",infinity}'),
    "varchar(3)[]": of("{abc}"),
    "pair": of("(1,)", '(,"""x""")', "(2,null)"),
    "hstore": of("", 'a=>1, "b c"=>NULL'),
    "tstzrange": of("empty", "[2020-01-01,)"),
    "timetz": of("12:00+05:30"),
    "point": of("(1.5,2)"),
    "inet": of("10.0.0.1", "::1/64"),
    "oid": of("7"),
    "regclass": of("pg_class", "wide"),
    "bit(3)": of("101"),
    "tsvector": of("'a''b':1 c"),
    "int2vector": of("", "1 2"),
}
COLUMNS = SCALARS | OTHERS
SCHEMA = f"""
    CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'so "so"');
    CREATE DOMAIN positive AS numeric CHECK (VALUE > 0); CREATE TYPE pair AS (a int, b jsonb);
    CREATE TABLE wide (id int PRIMARY KEY, {", ".join(f'"c%""{n}" {it}' for n, it in enumerate(COLUMNS))});
"""
TYPES = {
    "wide": {"table": "wide", "old_values": True},
    "narrow": {"table": "wide", "except_columns": ['c%"0', 'c%"3'], "old_values": ['c%"1', 'c%"17']},
}
for n, it in enumerate(SCALARS):
    SCHEMA += f"CREATE TABLE k{n} (a {it}, b {it}, t {it}, l {it}, PRIMARY KEY (a, b), UNIQUE (a));"
    TYPES[f"One{n}"] = {"table": f"k{n}", "key": ["a"], "link_key": "%s{l}"}
    TYPES[f"two{n}"] = {"table": f"k{n}", "tenant": "t", "link_key": "{tenant}:{l}", "old_values": True}
NAMES, NULLS = ", ".join(f'"c%""{n}"' for n in range(len(COLUMNS))), [None] * len(COLUMNS)
TWIN = "INSERT INTO wide (id) VALUES (3)"
TRACE = f"00-{'1' * 32}-{'2' * 16}-01"
WIDE = st.tuples(*(st.none() | it for it in COLUMNS.values()))
KEYED = st.one_of(
    st.tuples(st.just(n), st.lists(st.tuples(it, it, st.none() | it, st.none() | it), min_size=1, max_size=3))
    for n, it in enumerate(SCALARS.values())
)


def lasting(record):
    key, value, headers = record
    return key, value, [it for it in headers if it[0] not in ("ce_id", "ce_time", "ce_sequence", "ce_source")]


def place(record):
    """Each type's records keep their order. Only a statement of two rows has none to keep."""
    lane, _, headers = record
    return headers[1], lane.endswith(b":3") and headers[1][1] in (b"wide", b"narrow")


def test_any_value_key_tenant_and_lane(make_streamed):
    source = make_streamed(SCHEMA, {"max_event_bytes": 20_000}, **TYPES)
    assert source.sql("SELECT bool_and(streamed) FROM laneway.watched")
    other = {
        "name": "other",
        "postgres": {"dsn": source.dsn, "schema": "other"},
        "relay": {"kind": "builtin"},
    }
    install(triggers := Config(source.document | other))
    connection = source.cleanup.enter_context(postgres.connect(source.dsn, "test"))
    lease = Lease(source.config, connection, None, "wal")
    lease.keep = lambda: None
    feed = source.cleanup.enter_context(closing(Feed(lease, gaps.read_stream(connection, source.config))))
    outbox, writer = OutboxReader(connection, triggers, "%s"), psycopg.RawCursor(source.db)
    source.sql("SET timezone = 'Asia/Kolkata'; SET datestyle = 'SQL, YMD'; SET bytea_output = 'escape'")

    def write(statement, *values):
        writer.execute(statement, values or None)
        signal, found, answers = source.sql("SELECT laneway.signal()"), [], []
        while signal not in answers:
            batch, records = feed.read()
            found, answers = found + records, [it.id for it in batch.answers]
            feed.keep()
            feed.behind or answers or feed.wait(0.1)
        expected = [record_of(row, encoded_constants(triggers)) for row in outbox.read(0, True)]
        source.sql("DELETE FROM other.outbox")
        by_type = [sorted(map(lasting, each), key=place) for each in (found, expected)]
        assert by_type[0] == by_type[1]
        assert not feed.translator.flaws

    @settings(max_examples=80, deadline=None, suppress_health_check=list(HealthCheck), derandomize=True)
    @given(WIDE, KEYED)
    @example(("z" * 30_000, *[None] * (len(COLUMNS) - 1)), (0, [("a" * 2000, "b", "é" * 300, "l" * 2000)]))
    @example((None,) * len(COLUMNS), (2, [("1.0", "1", "0.50", None), ("1.00", "1", "0.5", "1")]))
    def compare(wide, keyed):
        n, rows = keyed
        write(f"DELETE FROM wide; DELETE FROM k{n}")
        marks, later = ", ".join(f"${at + 1}" for at in range(len(wide))), [*wide[:9], *NULLS[9:]]
        write(f"INSERT INTO wide VALUES (1, {marks})", *wide)
        write("UPDATE wide SET id = 2")  # It leaves large values as they are.
        write(f"UPDATE wide SET ({NAMES}) = ({marks})", *later)
        write(f"SELECT laneway.trace('{TRACE}'); UPDATE wide SET id = id; SELECT laneway.trace('x'); {TWIN}")
        write(f"UPDATE wide SET ({NAMES}) = ({marks})", *wide)  # Two rows.
        write(f"INSERT INTO k{n} VALUES ($1, $2, $3, $4)", *rows[0])
        for row in rows[1:]:
            write(f"UPDATE k{n} SET (a, b, t, l) = ($1, $2, $3, $4)", *row)
        write(f"DELETE FROM k{n}")

    source.sql("""ALTER TABLE wide ALTER "c%""0" SET STORAGE EXTERNAL""")
    compare()
