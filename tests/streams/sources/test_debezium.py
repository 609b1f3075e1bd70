"""A stock Debezium connector on an ordinary table."""

from contextlib import closing, suppress

from psycopg.conninfo import conninfo_to_dict

from laneway.outbox.relays.debezium.connect import Connector
from laneway.schemas.events.event import exact_json
from tests.streams.sources.steps import UNCHANGED, create_topic
from tests.support.waiting import until

#: Each column's type, its encoding, and its values in three rows.
COLUMNS = {
    "price": ("numeric(38,9)", "decimal(9)", "-12345678901234567890123456789.000000001", "0", "1.5"),
    "amount": ("numeric", "decimal", "1e-40", "-128", "123456789012345678901234567890123456789.10"),
    "big": ("bigint", "plain", "-9223372036854775808", "9007199254740993", "0"),
    "ratio": ("float8", "plain", "NaN", "0.1", "-Infinity"),
    "day": ("date", "date", "1969-12-31", "infinity", "-infinity"),
    "far": ("date", "date", "0044-03-15 BC", "12345-01-01", "2024-02-29"),
    "clock": ("time", "time_us", "00:00:00.000001", "24:00:00", "12:00:00"),
    "clock_ms": ("time(3)", "time_ms", "23:59:59.999", "00:00:00", "01:02:03.4"),
    "zoned": ("timetz", "timetz", "01:02:03.5+00", "00:00:00+00", "12:00:00+00"),
    "at": ("timestamp", "timestamp_us", "1969-12-31 23:59:59.999999", "infinity", "-infinity"),
    "at_ms": ("timestamp(3)", "timestamp_ms", "2026-03-29 02:30:00.12", "infinity", "1900-01-01"),
    "at_tz": ("timestamptz", "timestamptz", "2026-03-29 02:30:00.000120+05:45", "infinity", "2000-01-01Z"),
    "span": ("interval", "interval_us", "26:03:04.5", "-00:00:01.25", "0"),
    "blob": ("bytea", "bytes", "\\x00ff10", "\\x", "\\x5c"),
    "doc": ("jsonb", "json", '{"a": [1.10, null], "é": "\\""}', "7", '"text"'),
    "uid": ("uuid", "plain", *["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"] * 3),
    "flags": ("bit(10)", "bits(10)", "0010000001", "0000000000", "1111111111"),
    "spot": ("point", "point", "(1.5,-2)", "(0,0)", "(100,0.25)"),
    "tags": ("text[]", "plain", '{a,NULL,"b c"}', "{}", "{😀}"),
    "prices": ("numeric(5,2)[]", "decimal(2)[]", "{1.50,-0.01}", "{}", "{NULL}"),
    "days": ("date[]", "date[]", "{2026-01-01}", "{}", "{1970-01-01,1999-12-31}"),
    "ok": ("boolean", "plain", "true", "false", "true"),
    "body": ("text", "plain", "", "O'Neil", "x"),
    "numbers": ("integer[]", "plain", "{1}", "{}", "{2,3}"),
}
TABLE = f"(id bigint PRIMARY KEY, {', '.join(f'{name} {it[0]}' for name, it in COLUMNS.items())})"
#: Random, so that Postgres cannot compress them and stores them outside the row.
ENLARGE = """
    UPDATE things SET (body, blob, doc, tags, numbers) = (
        SELECT string_agg(word, ''), decode(string_agg(word, ''), 'hex'), jsonb_agg(word), array_agg(word),
               array_agg(hashtext(word))
        FROM (SELECT md5(random()::text) FROM generate_series(1, 1500)) words (word)
    ) WHERE id = %s
"""


def test_a_stock_connector_is_projected_exactly(shop, connect_url, redis_url):
    def insert(first):
        for n in range(3):
            marks = ", ".join(f"%s::text::{each[0]}" for each in COLUMNS.values())
            shop.sql(
                f"INSERT INTO things VALUES (%s, {marks})", first + n, *[it[2 + n] for it in COLUMNS.values()]
            )

    def rows(query, table):
        styles = "set_config('timezone', 'UTC', true), set_config('intervalstyle', 'iso_8601', true)"
        found = query(
            f"SELECT id, (SELECT to_json(t)::text FROM (SELECT {styles} OFFSET 0) s) FROM {table} t"
        )
        return {id: exact_json.decode(text) for id, text in found}

    def copies():
        keys = {id: shop.redis.get(f"{shop.name}:bare:{id}") for id in range(120)}
        return rows(shop.report, "things"), {id: exact_json.decode(it) for id, it in keys.items() if it}

    def converges():
        wanted = rows(shop.sql, "things")
        until(lambda: shop.dead() or (copies()[0].keys() == copies()[1].keys() == wanted.keys()))
        assert shop.ledger("SELECT error FROM laneway.dead_letters") == []
        shop.cli("wait", "--timeout=100")
        for copy in copies():
            assert [
                (id, name, str(value)[:80], str(copy[id][name])[:80])
                for id, row in wanted.items()
                for name, value in row.items()
                if copy[id][name] != value
            ] == []

    shop.sql(f"CREATE TABLE things {TABLE}")
    shop.report(f"CREATE TABLE things {TABLE}")
    shop.sql("CREATE PUBLICATION things FOR TABLE things")
    insert(1)
    shop.sql("INSERT INTO things (id) VALUES (4)")
    shop.sql(ENLARGE, 3)
    topics = {kind: f"{shop.name}{kind}.public.things" for kind in ("wrapped", "bare")}
    encodings = {"id": "plain"} | {name: each[1] for name, each in COLUMNS.items()}
    shop.document["sources"] = {
        k: {"topic": it, "format": "debezium", "key": ["id"]} for k, it in topics.items()
    }
    shop.document["sources"]["bare"]["encodings"] = encodings
    shop.document["targets"]["cache"] |= {"types": ["bare"], "retry": {"attempts": 50, "max_delay": "1s"}}
    shop.document["targets"]["reporting"] |= {"types": ["wrapped"], "table": "things"}
    shop.document["targets"]["reporting"]["retry"] = {"attempts": 50, "max_delay": "1s"}
    shop.init()
    [(port, user, database)] = shop.sql("SELECT inet_server_port(), user::text, current_database()::text")
    connectors = [Connector(connect_url, f"{shop.name}{kind}") for kind in topics]
    try:
        for connector, (kind, topic) in zip(connectors, topics.items(), strict=True):
            create_topic(shop, topic, 3)
            properties = {
                "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
                "database.hostname": "127.0.0.1",
                "database.port": str(port),
                "database.dbname": database,
                "database.user": user,
                "database.password": password_of(shop.source),
                "plugin.name": "pgoutput",
                "publication.name": "things",
                "slot.name": connector.name,
                "topic.prefix": connector.name,
                "table.include.list": "public.things",
                "skipped.operations": "none",
            }
            for side in ("key", "value") if kind == "bare" else ():
                properties[f"{side}.converter"] = "org.apache.kafka.connect.json.JsonConverter"
                properties[f"{side}.converter.schemas.enable"] = "false"
            connector.configure(properties)
        shop.start("lanes")
        converges()  # The snapshot.

        insert(11)
        shop.sql(ENLARGE, 12)
        shop.sql("UPDATE things SET big = 1 WHERE id IN (3, 12)")
        shop.sql(ENLARGE, 12)
        shop.sql("UPDATE things SET big = 2 WHERE id IN (3, 12)")
        shop.sql("UPDATE things SET id = 103 WHERE id = 3")
        shop.sql("UPDATE things SET big = 3 WHERE id = 103")
        shop.sql("DELETE FROM things WHERE id = 4")
        for topic in topics.values():
            assert sum(UNCHANGED.encode() in (each.value() or b"") for each in shop.read(topic, 19)) >= 6
        converges()

        shop.sql("TRUNCATE things")
        until(lambda: len(shop.dead()) == 2)
        assert shop.ledger("SELECT DISTINCT error_code FROM laneway.dead_letters") == [("truncate",)]
    finally:
        for connector in connectors:
            with closing(connector), suppress(Exception):
                connector.delete()


def password_of(dsn):
    return conninfo_to_dict(dsn).get("password", "")
