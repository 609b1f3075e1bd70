"""Values that JSON does not spell exactly, on each way from a table to its copy."""

from confluent_kafka.admin import NewTopic

from laneway.runtime import kafka

TABLE = "CREATE TABLE odd (id int PRIMARY KEY, doc jsonb, spaced json, list int[], private jsonb[])"
VALUES = """'null', ' {"a": 1} ', '[0:1]={1,2}', '{{1},{424242}}'"""


def test_by_backfill_by_one_row_and_by_many_and_only_with_their_fields(relayed_shop):
    shop = relayed_shop
    shop.sql(f"{TABLE}; INSERT INTO odd VALUES (1, {VALUES}), (2, NULL, NULL, '{{1,2}}', NULL)")
    shop.report(f"{TABLE}; CREATE TABLE renamed (id int PRIMARY KEY, body jsonb)")
    copy = {"sink": "postgres", "dsn": shop.reporting, "types": ["odd"]}
    topic = f"{shop.name}-partner"
    shop.document["types"]["odd"] = {"table": "odd"}
    shop.document["targets"] = {
        "copy": copy | {"table": "odd"},
        "renamed": copy | {"table": "renamed", "fields": {"body": "doc"}},
        "partner": {"sink": "kafka", "topic": topic, "types": ["odd"], "fields": ["doc"]},
    }
    admin = kafka.admin(shop.config)
    admin.create_topics([NewTopic(topic, 1, 1)])[topic].result()
    shop.init().start("relay", "lanes")
    shop.sql(f"INSERT INTO odd VALUES (3, {VALUES})")
    shop.sql(f"INSERT INTO odd VALUES (4, {VALUES}), (5, {VALUES})")
    shop.cli("wait", "--target=copy", "--target=renamed", "--timeout=100")
    assert shop.report("SELECT odd::text FROM odd ORDER BY id") == shop.sql(
        "SELECT odd::text FROM odd ORDER BY id"
    )
    assert shop.report("SELECT id FROM renamed WHERE body = 'null' ORDER BY id") == [(1,), (3,), (4,), (5,)]
    assert not any("424242" in str(record.headers()) for record in shop.read(topic, 3))

    shop.report("UPDATE odd SET doc = NULL WHERE id = 1; UPDATE odd SET list = '{1,2}' WHERE id = 3")
    assert "2 different" in shop.cli("verify", "--target=copy", expect=1).stdout
