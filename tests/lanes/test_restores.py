"""The source goes back to a backup, while Kafka and the targets keep what came after it."""

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tests.support.deployment import query
from tests.support.waiting import until


def replace_database(servers, dsn, template):
    name, original = (conninfo_to_dict(each)["dbname"] for each in (dsn, template))

    def attempt(statement):
        busy = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname IN (%s, %s)"
        query(servers.postgres, busy, name, original)
        try:
            return query(servers.postgres, statement) == []
        except psycopg.errors.ObjectInUse:
            return False

    until(lambda: attempt(f"DROP DATABASE {name} WITH (FORCE)"))
    until(lambda: attempt(f"CREATE DATABASE {name} TEMPLATE {original}"))


def test_captured_rows_are_repaired_and_published_ones_are_named(relayed_shop, servers, make_database):
    shop, backup = relayed_shop.init(), make_database()
    worker = shop.start("relay", "lanes")
    shop.sql("INSERT INTO orders SELECT n, n, 'kept', 1 FROM generate_series(1, 5) n")
    shop.sql("""SELECT laneway.publish('note', '{"id": 1}')""")
    shop.caught_up()
    worker.stop()
    replace_database(servers, backup, template=shop.source)

    worker = shop.start("relay", "lanes")
    shop.sql("UPDATE orders SET status = 'lost' WHERE id = 1; DELETE FROM orders WHERE id = 2")
    shop.sql("INSERT INTO orders SELECT n, n, 'lost', 1 FROM generate_series(6, 500) n")
    shop.sql("""SELECT laneway.publish('note', '{"id": 2}')""")
    shop.caught_up()
    worker.stop()
    replace_database(servers, shop.source, template=backup)

    shop.sql("UPDATE orders SET status = 'since' WHERE id = 3")
    shop.start("relay", "lanes").logs("later states of 1 records (note)")
    assert "laneway.forgotten" in shop.cli("check", expect=1).stdout
    assert shop.sql("SELECT subject FROM laneway.forgotten") == [('{"id":2}',)]
    shop.sql("""SELECT laneway.publish('note', '{"id": 2}', op => 'delete'); DELETE FROM laneway.forgotten""")
    until(lambda: shop.reporting_is_equal() and not shop.cached(2, "note"), timeout=120)
    assert shop.cached(1, "note")


def test_repeated_events_are_no_sign_of_a_restore(shop):
    worker = shop.init().start("relay")
    shop.sql("""SELECT laneway.publish('note', '{"id": 1}')""")
    until(lambda: shop.sql("TABLE laneway.outbox") == [])
    worker.stop()
    [record] = shop.read(shop.config.events_topic, 1)
    shop.produce([(record.key(), record.value(), record.headers())])

    shop.sql("UPDATE laneway.relay SET examined_on = 'the server before a restart'")
    shop.sql("""SELECT laneway.publish('note', '{"id": 2}')""")
    shop.start("relay")
    until(lambda: shop.sql("TABLE laneway.outbox") == [])
    assert shop.sql("TABLE laneway.forgotten") == []
