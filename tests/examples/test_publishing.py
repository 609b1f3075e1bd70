"""examples/publishing, and the helpers behind it."""

import asyncio
import re
import runpy
from contextlib import closing

import pytest
from django.db import connections, transaction
from sqlalchemy import create_engine, make_url
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from laneway.outbox import IdempotencyConflict, InvalidEvent, NoTransaction, PublishError, django
from laneway.outbox.sqlalchemy import apublish, publish
from tests.outbox.source import Source
from tests.support.paths import ROOT

pytestmark = pytest.mark.quick

FOLDER = ROOT / "examples" / "publishing"
SCHEMA = """{"type": "record", "name": "note",
             "fields": [{"name": "id", "type": "long"}, {"name": "text", "type": "string"}]}"""
GOOD = {"id": 0, "text": "100% :text"}
REFUSALS = [
    (InvalidEvent, "'text' must be text", {"id": 0, "text": 1}, {}),
    (InvalidEvent, "link_key is empty", GOOD, {"link_key": ""}),
    (IdempotencyConflict, "other content", GOOD, {"idempotency_key": "used"}),
    (PublishError, "not installed", GOOD, {"schema": "elsewhere"}),
]


@pytest.fixture
def source(name, database, tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", database)
    (tmp_path / "note.avsc").write_text(SCHEMA)
    with closing(Source(name, database)) as made:
        made.sql(re.search(r"```sql\n(.*?)```", (FOLDER / "README.md").read_text(), re.DOTALL)[1])
        made.install(note={"key": ["id"], "schema": str(tmp_path / "note.avsc")})
        made.publish({"id": 0, "text": ""}, idempotency_key="used")
        made.take()
        yield made


def saved(source):
    """The notes' texts, which the table and the outbox must agree on."""
    rows = source.sql("SELECT json_agg(notes ORDER BY id) FROM notes")
    assert [payload for _, _, payload in source.changes()] == rows
    return [row["text"] for row in rows]


def test_django(source):
    example = runpy.run_path(str(FOLDER / "with_django.py"), run_name="__main__")
    with closing(connections["default"]):
        with transaction.atomic():
            example["add_note"]("undone")
            transaction.set_rollback(True)
        with pytest.raises(NoTransaction, match="atomic"):
            django.publish("note", GOOD)
        for error, problem, payload, options in REFUSALS:
            with pytest.raises(error, match=problem), transaction.atomic():
                django.publish("note", payload, **options)
        hooks = []
        with transaction.atomic():
            transaction.on_commit(lambda: hooks.append("committed"))
            with pytest.raises(InvalidEvent):
                django.publish("note", GOOD, link_key="")
        assert hooks == []
    assert saved(source) == ["from Django"]


def test_sqlalchemy(source):
    example = runpy.run_path(str(FOLDER / "with_sqlalchemy.py"), run_name="__main__")

    def sync(url):
        engine = create_engine(url)
        with Session(engine) as session:
            example["add_note"](session, url.drivername)
            session.commit()
            example["add_note"](session, "undone")
        for error, problem, payload, options in REFUSALS:
            with pytest.raises(error, match=problem), engine.begin() as connection:
                publish(connection, "note", payload, **options)
        with engine.connect() as connection, pytest.raises(NoTransaction):
            publish(connection.execution_options(isolation_level="AUTOCOMMIT"), "note", GOOD)
        engine.dispose()

    async def not_sync(url):
        engine = create_async_engine(url)
        async with AsyncSession(engine) as session:
            await example["add_note_async"](session, url.drivername)
            await session.commit()
            await example["add_note_async"](session, "undone")
        for error, problem, payload, options in REFUSALS:
            async with engine.connect() as connection:
                with pytest.raises(error, match=problem):
                    await apublish(connection, "note", payload, **options)
        async with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
            with pytest.raises(NoTransaction):
                await apublish(connection, "note", GOOD)
        await engine.dispose()

    drivers = [f"postgresql+{driver}" for driver in ("psycopg", "psycopg2", "psycopg_async", "asyncpg")]
    urls = [make_url(source.dsn).set(drivername=driver) for driver in drivers]
    for url in urls[:2]:
        sync(url)
    for url in urls[2:]:
        asyncio.run(not_sync(url))
    assert saved(source) == ["from SQLAlchemy", "from async SQLAlchemy", *drivers]
