"""The examples of the write side's pages, run in the order in which they stand."""

import re
import tomllib

import pytest

from laneway.outbox.capture.install import install
from laneway.outbox.relays.debezium.properties import properties
from tests.support.paths import ROOT

pytestmark = pytest.mark.quick


def examples(page):
    text = (ROOT / "docs" / page).read_text()
    return text, re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run(source, page):
    text, blocks = examples(page)
    for language, code in blocks:
        if language == "toml":
            source.document |= tomllib.loads(code)
            install(source.config)
        elif language == "sql":
            source.sql(code.replace(" TO app;", " TO pg_monitor;"))  # Roles are shared by all tests.
        elif language != "properties":  # Those are Connect's.
            exec(code, {"conn": source.db})
    return text


def test_publishing(source):
    run(source, "publishing.md")
    assert [(row.type, row.operation, row.link_key) for row in source.take()] == [
        ("note", "upsert", "note:7"),
        ("reply", "upsert", "note:7"),
        ("reply", "delete", "note:7"),
        ("note", "upsert", "note:8"),
    ]


def test_capture(source):
    text = run(source, "capture.md")
    (row,) = source.take()
    assert f"`{row.payload}` in the lane `{row.link_key}`" in text


def test_relays(source):
    run(source, "relays.md")
    source.document["kafka"] = {"bootstrap.servers": "never.invalid"}
    found = properties(source.db, source.config)
    assert (found["database.hostname"], found["database.password"]) == (
        "postgres",
        "${env:POSTGRES_PASSWORD}",
    )


def test_the_wal_relay(source):
    _, [(_, setting), (_, limit)] = examples("wal.md")
    source.document |= tomllib.loads(setting)
    assert source.config.relay.kind == "wal"
    name, value = re.search(r"SET (\w+) = '(\w+)'", limit).groups()  # The server is shared, so it is not set.
    assert source.sql(
        "SELECT unit = 'MB' AND pg_size_bytes(%s) > 0 FROM pg_settings WHERE name = %s", [value, name]
    )


def test_schema_changes(source):
    text = run(source, "schema-changes.md")
    install(source.config)
    source.sql("UPDATE items SET id = id")
    before, after = source.take()
    assert f"The event is `{before.payload}`" in text
    assert f"sent as `{after.payload}`" in text
