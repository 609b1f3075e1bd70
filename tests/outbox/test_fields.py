"""Only what `init` pinned leaves the database, under the names that it had."""

import pytest

from laneway.outbox.capture.fields import planned_fields, summary, type_fields, waiting_columns
from laneway.outbox.capture.install import type_keys
from laneway.runtime import postgres
from laneway.runtime.errors import ConfigError
from laneway.streams.jobs import store
from tests.outbox.source import exact

pytestmark = pytest.mark.quick
ITEM = {"table": "items"}


@pytest.fixture
def items(source):
    source.sql("""CREATE TABLE items (gone int, id int PRIMARY KEY, org text, n int, body text);
        ALTER TABLE items DROP gone""")
    return source


def sent(source):
    """The payload of a row, which a statement of one row and one of several must agree on."""
    if not source.sql("SELECT count(*) FROM items"):
        source.sql("INSERT INTO items VALUES (1, 'a', 2, 'b'), (2, 'a', 2, 'b')")
    source.take()
    key = source.sql("SELECT name FROM laneway.columns_of('items'::regclass) LIMIT 1")
    source.sql(f"UPDATE items SET {key} = {key} WHERE {key} = 1; UPDATE items SET {key} = {key}")
    one, many, _ = source.take()
    assert (one.subject, one.payload) == (many.subject, many.payload)
    return exact(one.payload)


def test_columns_are_followed_by_number_until_the_next_init(items):
    items.install(item=ITEM | {"tenant": "org"})
    row = {"id": 1, "org": "a", "n": 2, "body": "b"}
    assert sent(items) == row
    items.sql("""ALTER TABLE items RENAME n TO x; ALTER TABLE items RENAME body TO n;
        ALTER TABLE items RENAME x TO body""")
    assert sent(items) == row
    items.sql("""ALTER TABLE items RENAME id TO nr; ALTER TABLE items RENAME org TO firm;
        ALTER TABLE items RENAME body TO quantity; ALTER TABLE items ADD tier text DEFAULT 'gold'""")
    assert sent(items) == row
    assert type_fields(items.config) == {"note": None, "item": ("id", "org", "n", "body")}
    assert planned_fields(items.config)["item"] == ("id", "org", "quantity", "n", "tier")
    assert waiting_columns(items.db, items.config) == {"item": ["quantity", "n", "tier"]}

    items.evidence()
    items.install(item=ITEM | {"tenant": "org"})
    assert sent(items) == {"id": 1, "org": "a", "quantity": 2, "n": "b", "tier": "gold"}
    assert (items.evidence()["item columns"], waiting_columns(items.db, items.config)) == ("noted", {})
    assert type_keys(items.config)["item"] == ("id",)
    assert list(summary(items.config)) == ["item sends id (now nr), org (now firm), quantity, n, tier."]
    items.install(item=ITEM | {"tenant": "org"})
    assert items.evidence() == {}
    items.install(item=ITEM | {"tenant": "org", "key": "nr"})
    assert (sent(items)["nr"], items.evidence()["item identity"]) == (1, "noted")


def test_configured_names_outlast_a_rename_and_a_restore(items):
    item = ITEM | {"columns": ["id", "org", "n"], "key": "id", "tenant": "org", "link_key": "n:{n}"}
    items.install(item=item, rest=ITEM | {"except_columns": "body"})
    items.evidence()
    for old, new in ("id", "nr"), ("org", "firm"), ("n", "quantity"), ("body", "text"):
        items.sql(f"ALTER TABLE items RENAME {old} TO {new}")
    assert planned_fields(items.config)["rest"] == ("id", "firm", "quantity")
    items.install(item=item)
    assert "item columns" not in items.evidence()
    items.restore()
    for _ in range(2):
        assert sent(items) == {"id": 1, "org": "a", "n": 2}
        items.sql("DELETE FROM items")
        row = items.take()[0]
        assert (row.link_key, row.tenant, row.subject) == ("n:2", "a", '{"id":1}')
        items.install(item=item)
    assert next(summary(items.config)).endswith("It leaves out text.")


@pytest.mark.parametrize("reader", ["job", "restore"])
def test_a_link_key_may_name_the_renamed_column_of_the_key(items, reader):
    items.install(item=ITEM)
    items.sql("INSERT INTO items VALUES (1, 'a', 2, 'b'); ALTER TABLE items RENAME id TO nr")
    items.install(item=ITEM | {"link_key": "nr:{nr}"})
    items.take()
    if reader == "job":
        store.install(items.config)
        lane = items.sql("""SELECT link_key FROM laneway.snapshot_rows('item', '[{"id": 1}]', 1000, true)""")
    else:
        items.sql("""INSERT INTO laneway.forgotten VALUES (DEFAULT, 'item', NULL, '{"id":1}', 'item:1')""")
        assert items.sql("SELECT laneway.recapture(10)") == 1
        lane = items.take()[0].link_key
    assert lane == "nr:1"


def test_a_write_whose_snapshot_is_older_than_a_rename(items):
    items.install(item=ITEM)
    app = items.connect()
    app.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    items.sql("ALTER TABLE items RENAME n TO quantity; ALTER TABLE items DROP body")
    app.execute("INSERT INTO items VALUES (1, 'a', 2)")
    app.commit()
    assert items.changes() == [("upsert", "item:1", {"id": 1, "org": "a", "n": 2})]


def test_a_dropped_tenant_names_no_other_record(items):
    items.install(item=ITEM | {"tenant": "org"})
    sent(items)
    items.sql("ALTER TABLE items DROP org; UPDATE items SET n = 3 WHERE id = 1; DELETE FROM items")
    assert {row.subject for row in items.take()} == {'{"id":null}'}


words = str.split
SECRETS = words("""
    password password_hash encrypted_password passwd pwd apiKey api_key_hash stripe_api_key client_secret
    accessToken refresh_token token tokens private_key password_salt salt credentials otp totp_secret ssn
    recovery_codes card_number reset_password_token
""")
OTHERS = words("""
    secretary tokenizer token_count max_tokens input_tokens token_type token_id password_changed_at
    has_password api_key_id secret_name key public_key sort_key content_hash salt_grams passport passenger
    compass token_expires keyword hotpot
""")


def test_a_secret_leaves_only_by_name(items):
    everything = ITEM | {"columns": "*", "except_columns": ["body", "later"]}
    items.install(item=everything)
    added = [f'ADD "{name}" text' for name in [*SECRETS, *OTHERS, "later"]]
    items.sql(f"ALTER TABLE items {', '.join(added)}, ADD password_set boolean, ADD token_seen date")
    items.sql("ALTER TABLE items RENAME body TO text")
    harmless = ["id", "org", "n", *OTHERS, "password_set", "token_seen"]
    assert list(sent(items)) == harmless
    assert waiting_columns(items.db, items.config) == {"item": SECRETS}
    for item in ITEM, everything:
        with pytest.raises(ConfigError, match=r'write except_columns = \[.*"password", "password_hash"'):
            items.install(item=item)
    items.install(
        item=ITEM
        | {
            "columns": ["*", "token"],
            "except_columns": ["body", "later", *(name for name in SECRETS if name != "token")],
        }
    )
    assert set(sent(items)) == {*harmless, "token"}
    for change, message in [
        ({"except_columns": "txet"}, "no column 'txet'; did you mean 'text'"),
        ({"except_columns": "txet", "columns": "*"}, "no column 'txet'"),
        ({"except_columns": "id"}, "do not leave out 'id'"),
        ({"except_columns": "n", "columns": ["id"]}, "remove except_columns"),
    ]:
        with pytest.raises(ConfigError, match=message):
            items.install(item=ITEM | change)


def test_a_query_with_a_star_is_pinned_too(items):
    item = ITEM | {"query": "SELECT * FROM items WHERE id IN :keys"}

    def document():
        items.sql("DELETE FROM items; INSERT INTO items VALUES (1, 'a', 2, 'b')")
        items.sql("SELECT laneway.refresh('item', 'root', 10)")
        payload = items.take()[-1].payload
        query = """SELECT payload FROM laneway.snapshot_documents('item', '[{"id": 1}]', 1000, false)"""
        assert items.sql(query) == payload
        return exact(payload)

    items.install(item=item)
    items.sql("ALTER TABLE items ADD tier int, ADD token text")
    assert document() == {"id": 1, "org": "a", "n": 2, "body": "b"}
    with postgres.connect(items.config.source_dsn, "test") as source:
        assert waiting_columns(source, items.config) == {"item": ["tier", "token"]}
    with pytest.raises(ConfigError, match=r"'token' may hold a secret; .* name it in the query"):
        items.install(item=item)
    items.sql("ALTER TABLE items RENAME id TO nr")
    items.install(item=ITEM | {"query": "SELECT * FROM items WHERE nr IN :keys", "except_columns": "token"})
    assert document() == {"id": 1, "org": "a", "n": 2, "body": "b", "tier": None}


@pytest.mark.parametrize("columns", [{}, {"columns": "*"}])
def test_a_column_that_is_left_out_does_not_take_the_place_of_a_dropped_one(items, columns):
    items.install(item=ITEM | {"except_columns": "body"} | columns)
    row = sent(items)
    assert row.pop("n") == 2
    items.sql("ALTER TABLE items DROP n; ALTER TABLE items RENAME body TO n")
    for step in (lambda: None, items.look, items.restore, items.look):
        step()
        assert sent(items) == row
