"""What the migration and `Published` do to a database, before and after `laneway init`."""

import json

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.rows import dict_row

from laneway.outbox import InvalidEvent, PublishError, publish
from laneway.outbox.capture.install import install
from laneway.outbox.migrations.script import script
from laneway.runtime.errors import LanewayError
from laneway.schemas.config import Config
from laneway.testing import Published, prepare
from tests.support.deployment import query
from tests.support.waiting import until

TABLES = """
    CREATE TABLE orders (id int PRIMARY KEY, status text);
    CREATE TABLE lines (id int PRIMARY KEY, order_id int REFERENCES orders, n int);
    CREATE TABLE logs (line text)
"""
DOCUMENT = "SELECT id, (SELECT sum(n) FROM lines WHERE order_id = o.id) AS n FROM orders o WHERE id IN :keys"
STORED = "SELECT xmin::text, folded FROM laneway.types ORDER BY 2"


def migrate(dsn, config):
    with psycopg.connect(dsn) as connection:
        connection.execute(script(config))


def configured(**sections):
    return Config({"name": "shop", "postgres": {"dsn": "${UNSET_URL}"}, **sections})


def test_init_follows_the_migration_which_then_changes_nothing(relayed_shop):
    shop = relayed_shop
    migrate(shop.source, shop.config)
    shop.sql("INSERT INTO orders VALUES (1, 1, 'new', 1)")
    shop.sql("""SELECT laneway.publish('note', '{"id": 1}')""")
    assert shop.sql("SELECT type FROM laneway.outbox") == [("note",)]
    assert shop.sql("SELECT database FROM laneway.source") == [(None,)]

    shop.init().start()
    shop.sql("INSERT INTO orders VALUES (2, 1, 'new', 1)")
    until(lambda: shop.cached(1, "note") and shop.cached(2))

    before = shop.sql(STORED)
    wider = Config(shop.document | {"types": shop.document["types"] | {"memo": {"key": ["id"]}}})
    migrate(shop.source, wider)
    with pytest.raises(LanewayError, match="give the tests a database of their own"):
        prepare(shop.source, wider)
    assert shop.sql(STORED) == before


def test_a_copy_of_a_source_under_the_wal_relay_gets_triggers(wal_shop, make_database):
    shop, copy = wal_shop.init(), make_database()
    names = [conninfo_to_dict(dsn)["dbname"] for dsn in (copy, shop.source)]
    query(shop.reporting, f'DROP DATABASE "{names[0]}"')
    others = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s"
    query(shop.reporting, others, names[1])
    query(shop.reporting, 'CREATE DATABASE "{}" TEMPLATE "{}"'.format(*names))
    with psycopg.connect(copy) as connection:
        published = Published(connection, shop.config)
        connection.execute("INSERT INTO orders VALUES (1, 7, 'new', 1)")
        assert [event.link_key for event in published.events()] == ["customer:7"]


@pytest.fixture
def roles(name, make_database):
    """Neither is a superuser."""
    elsewhere, names = make_database(), [f"{name}_app", f"{name}_service"]
    query(elsewhere, "".join(f"CREATE ROLE {role};" for role in names))
    database = make_database()
    query(database, f'GRANT CREATE ON DATABASE "{conninfo_to_dict(database)["dbname"]}" TO {names[0]}')
    yield database, *names
    query(database, f"DROP OWNED BY {', '.join(names)} CASCADE; DROP ROLE {', '.join(names)}")


@pytest.mark.quick
def test_the_schema_is_the_migrating_roles_unless_it_is_anothers(roles):
    database, app, service = roles
    as_app, as_service = (make_conninfo(database, options=f"-c role={role}") for role in (app, service))
    config = configured(postgres={"dsn": as_service}, types={"note": {"key": ["id"]}})
    query(database, f"CREATE SCHEMA laneway AUTHORIZATION {service}")
    migrate(as_app, config)
    query(database, "DROP SCHEMA laneway")  # It is still empty.

    migrate(as_app, config)
    query(database, f"GRANT {app} TO {service}")
    install(config)
    query(as_app, """SELECT laneway.publish('note', '{"id": 1}')""")


@pytest.mark.quick
def test_the_migration_follows_the_file_until_init(database, tmp_path):
    schema = {"type": "record", "name": "N", "doc": "$laneway$ %s :a '\\", "fields": []}
    schema["fields"].append({"name": "id", "type": "int"})
    (tmp_path / "note.avsc").write_text(json.dumps(schema))
    types = {"later": {"table": "not_yet"}}
    sections = {"postgres": {"dsn": "${UNSET_URL}", "schema": "events"}, "capture": {"tables": ["app.*"]}}
    with psycopg.connect(database) as connection:
        with pytest.raises(PublishError, match=r"gets it from a migration: InstallLaneway"):
            publish(connection, "note", {"id": 1}, schema="events")
        connection.rollback()
        migrate(database, configured(types=types, **sections))
        with pytest.raises(InvalidEvent, match="A test database learns of a declared type"):
            publish(connection, "note", {"id": 1}, schema="events")
        connection.rollback()
        types["note"] = {"key": ["id"], "schema": str(tmp_path / "note.avsc")}
        migrate(database, configured(types=types, **sections))
        publish(connection, "note", {"id": 1}, schema="events")
        with pytest.raises(InvalidEvent, match="breaks the schema"):
            publish(connection, "note", {"id": "one"}, schema="events")
        with pytest.raises(psycopg.DataError, match="max_event_bytes is 1000000"):
            connection.execute(
                "SELECT events.publish('note', jsonb_build_object('id', repeat('x', 1000000)))"
            )


@pytest.mark.quick
def test_patterns_and_documents_in_an_open_transaction(database):
    query(database, TABLES)
    document = {"table": "orders", "query": DOCUMENT, "refresh_on": ["lines"]}
    config = configured(capture={"tables": ["public.*"]}, types={"document": document})
    with psycopg.connect(database, row_factory=dict_row) as connection:
        published = Published(connection, config)
        assert connection.info.transaction_status == TransactionStatus.IDLE
        connection.execute("INSERT INTO orders VALUES (1, 'new')")
        published.clear()
        connection.execute("INSERT INTO lines SELECT n, 1, 1 FROM generate_series(1, 5001) n")
        assert len(published.events("LINES")) == 5001
        assert [event.data for event in published.events("document")] == [{"id": 1, "n": 5001}]
        with pytest.raises(ValueError, match=r"no type 'logs'.*has no primary key"):
            published.events("logs")
        assert Published(database, config).events() == []


@pytest.mark.quick
def test_capture_follows_tables_that_are_made_again(database):
    config = configured(types={"order": {"table": "orders"}})
    query(database, "CREATE SCHEMA app")
    dsn = make_conninfo(database, options="-c search_path=app")
    with psycopg.connect(dsn) as connection:
        for _ in range(2):
            connection.execute(f"DROP TABLE IF EXISTS orders, lines, logs; {TABLES}")
            with pytest.raises(LanewayError, match="once the migrations are committed"):
                Published(connection, config)
            connection.commit()
            published = Published(connection, config)
            connection.execute("INSERT INTO orders VALUES (1, 'new')")
            assert [event.data for event in published.events()] == [{"id": 1, "status": "new"}]
