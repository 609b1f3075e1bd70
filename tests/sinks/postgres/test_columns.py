"""How payload fields become columns."""

from decimal import Decimal

import pytest

from laneway.sinks.base import APPLIED, NOT_ATTEMPTED, STALE, Reject
from laneway.sinks.postgres.sink import PostgresSink
from laneway.testing.contract_backend import delete, deliver, put

pytestmark = pytest.mark.quick

TYPES = """
CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN positive AS numeric(6,2) CHECK (VALUE > 0);
CREATE DOMAIN price AS positive;
CREATE DOMAIN required AS text NOT NULL DEFAULT 'none';
"""
EXACT = {
    "numeric": [str(2**255), "NaN", "-Infinity", "1.500"],
    "numeric(10,2)[]": ["{1.25,NaN,NULL}"],
    "float8": ["0.1", "NaN", "1.7976931348623157e308"],
    "timestamptz": [
        "infinity",
        "0001-01-01 00:00Z",
        "0044-03-15 12:00Z BC",
        "2024-01-01 00:00:00.000001+05:45",
    ],
    "timestamp": ["-infinity", "2024-03-10 02:30"],
    "date": ["9999-12-31"],
    "timetz": ["23:59:59.5-03:30"],
    "interval": ["-1 year +2 days -00:00:01.5"],
    "bytea": ["\\x00ff5c", ""],
    "int[]": ["{{1,2},{NULL,4}}", "{}"],
    "mood[]": ["{cross,calm}"],
    "json": ['{"b": 1,  "a": 1e2}', '"text"'],
    "jsonb": ["[1.10, {}]", '"{}"', "false"],
    "price": ["12.30"],
    "pair": ['(1,"a b")'],
    "char(3)": ["a"],
    "bit(3)": ["101"],
    "int4range": ["[1,5)"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "boolean": ["t"],
}
UNFIT = [
    ("int", "secret", "invalid_text_representation"),
    ("int", Decimal("1.5"), "invalid_text_representation"),
    ("bigint", 2**63, "numeric_value_out_of_range"),
    ("numeric(10,2)", Decimal("1.005"), "inexact_number"),
    ("numeric(10,2)[]", [1, Decimal("1.005")], "inexact_number"),
    ("numeric(10,2)", 2**255, "numeric_value_out_of_range"),
    ("varchar(3)", "secret", "string_data_right_truncation"),
    ("timestamptz", "secret", "invalid_datetime_format"),
    ("mood", "secret", "invalid_text_representation"),
    ("text[]", {"secret": 1}, "invalid_text_representation"),
    ("price", -1, "check_violation"),
    ("price", Decimal("1.001"), "inexact_number"),
    ("required", None, "not_null_violation"),
    ("tsvector", "'secret", "invalid_text_representation"),
]


@pytest.fixture(params=["whole", "sifted"])
def write(request):
    """Writes events in each of the sink's two ways. A bad event in the batch forces the second."""

    def write(sink, *events):
        if request.param == "whole":
            return sink.write(events)
        *outcomes, bad = sink.write([*events, put("not an int", 1)])
        assert isinstance(bad, Reject)
        return outcomes

    return write


def test_captured_values_arrive_exactly(db, table, write):
    db.execute(TYPES)
    sink = table("id int PRIMARY KEY, " + ", ".join(f'"{kind}" {kind}' for kind in EXACT))
    db.execute("CREATE TABLE source (LIKE t)")
    for id, (kind, text) in enumerate((kind, text) for kind, texts in EXACT.items() for text in texts):
        db.execute(f'INSERT INTO source (id, "{kind}") VALUES (%s, %s)', [id, text])
    captured = db.execute("SELECT id, to_json(s)::text FROM source s").fetchall()
    assert set(write(sink, *(put(id, 1, row.encode()) for id, row in captured))) == {APPLIED}
    copy, source = (db.execute(f"SELECT r::text FROM {t} r ORDER BY id").fetchall() for t in ("t", "source"))
    assert copy == source


def test_a_value_that_does_not_fit_is_rejected_by_name_and_not_quoted(db, table, rows):
    db.execute(TYPES)
    sink = table("id int PRIMARY KEY, " + ", ".join(f"c{i} {each[0]}" for i, each in enumerate(UNFIT)))
    for i, (_, value, code) in enumerate(UNFIT):
        refused, other = sink.write([put(-1, 1, {f"c{i}": value}), put(i, 1)])
        assert (type(refused), refused.code, other) == (Reject, code, APPLIED)
        assert f"field 'c{i}'" in str(refused)
        assert "secret" not in str(refused)
    assert len(rows()) == len(UNFIT)


def test_times_do_not_depend_on_the_databases_settings(db, table, rows):
    db.execute(f"ALTER DATABASE {db.info.dbname} SET timezone = 'Asia/Tokyo'")
    sink = table("id int PRIMARY KEY, zoned timestamptz, plain timestamp")
    sink.write([put(1, 1, {"zoned": "2024-01-01T10:00:00", "plain": "2024-01-01T12:00:00+02:00"})])
    assert rows("zoned = '2024-01-01 10:00Z', plain::text") == [(True, "2024-01-01 10:00:00")]


def test_the_users_own_columns_are_left_alone(db, table, rows, write):
    sink = table(
        "own bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id int UNIQUE, n int, note text,"
        " token uuid NOT NULL DEFAULT gen_random_uuid(), twice int GENERATED ALWAYS AS (n * 2) STORED"
    )
    write(sink, put(1, 1, {"n": 1, "twice": 99, "no_column": True}))
    db.execute("UPDATE t SET note = 'mine'")
    before = rows("own, token, note")
    assert write(sink, put(1, 2)) == [APPLIED]
    assert rows("own, token, note") == before
    assert rows("n, twice") == [(2, 4)]


def test_a_field_that_goes_missing_resets_its_column(table, rows, write, open_sink, database):
    other_worker = table("id int PRIMARY KEY, a text DEFAULT 'default', b text")
    write(other_worker, put(9, 1, {}))
    sink = open_sink(PostgresSink, dsn=database, table="t")
    write(sink, *(put(id, 1, {"a": "old", "b": "old"}) for id in (1, 2, 3)))
    write(other_worker, put(1, 2, {}))
    write(sink, put(2, 2, {"a": None}), put(3, 2, {"b": "new"}))
    assert rows() == [(1, "default", None), (2, None, None), (3, "default", "new"), (9, "default", None)]


def test_the_key_comes_from_the_event_also_into_an_identity(table, rows, write):
    sink = table("id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY")
    write(sink, put(7, 1, b"{}"), put(8, 1, b'{"id": 9}'))
    assert write(sink, put(7, 2, b"{}")) == [APPLIED]
    assert rows() == [(7,), (8,)]


def test_a_change_of_columns_is_noticed(db, table, rows):
    sink = table("id int PRIMARY KEY, a int")
    changes = {
        "ADD b text": [(1, 5, "7")],
        "DROP a": [(1, "7")],
        "ALTER b TYPE int USING b::int": [(1, 7)],
        "RENAME b TO a": [(1, 5)],
    }
    sink.write([put(1, 1, {"a": 5, "b": 7})])
    for version, (change, expected) in enumerate(changes.items(), 2):
        db.execute(f"ALTER TABLE t {change}")
        assert sink.write([put(1, version, {"a": 5, "b": 7})]) == [APPLIED]
        assert rows() == expected


def test_names_stay_text(db, database, open_sink, write):
    names = ["e", "n", "version", "item", "sift", "keys", "field", "excluded", "A b", "%s {x} $1 $$ ' \\ \""]
    columns = ", ".join('"{}" int DEFAULT 0'.format(name.replace('"', '""')) for name in names)
    table = '"My {Schema}"."order %s \'view\'"'
    db.execute(f'CREATE SCHEMA "My {{Schema}}"; CREATE TABLE {table} (id int PRIMARY KEY, {columns})')
    sink = open_sink(PostgresSink, dsn=database, table=table)
    write(sink, put(1, 1, dict.fromkeys(names, 1)), put(2, 1, {}), put(3, 1))
    write(sink, delete(3, 2))
    assert db.execute(f"TABLE {table} ORDER BY id").fetchall() == [(1,) * 11, (2, *[0] * 10)]
    assert names[-1] in str(sink.write([put(4, 1, {names[-1]: "x"})])[0])


@pytest.mark.parametrize(
    ("kind", "one", "another"),
    [
        ("int", 7, " 07"),
        ("numeric", "1.50", Decimal("1.5")),
        ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "A0EEBC999C0B4EF8BB6D6BB9BD380A11"),
        ("timestamptz", "2024-01-01T12:00:00+02:00", "2024-01-01T10:00:00Z"),
        ("citext", "Ann", "ANN"),
    ],
)
def test_keys_that_the_column_holds_equal_share_a_fence(db, table, rows, kind, one, another):
    db.execute("CREATE EXTENSION citext")
    sink = table(f"id {kind} PRIMARY KEY, n int")
    assert sink.write([put(one, 2)]) == [APPLIED]
    assert sink.write([put(another, 1), put(one, 3)]) == [STALE, APPLIED]
    assert sink.write([delete(another, 4)]) == [APPLIED]
    assert (rows(), sink.versions([put(one, 1)])) == ([], [4])


def test_a_key_that_does_not_fit_touches_no_other_row(table, rows):
    sink = table("id varchar(3) PRIMARY KEY, n int")
    sink.write([put("abc", 1)])
    refused, behind = sink.write([delete("abcd", 2, link_key="lane"), put("x", 3, link_key="lane")])
    assert ("field 'id'" in str(refused), behind) == (True, NOT_ATTEMPTED)
    assert rows() == [("abc", 1)]
    assert sink.versions([put("abcd", 1), put("abc", 1)]) == [None, 1]


def test_a_payload_that_postgres_cannot_parse_is_rejected(table):
    sink = table("id int PRIMARY KEY, a text")
    refused, other = deliver(sink, [put(1, 1, b'{"a": "\\ud800"}'), put(2, 1)])
    assert (type(refused), other) == (Reject, APPLIED)
