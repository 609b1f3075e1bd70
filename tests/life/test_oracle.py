import json
import subprocess
import sys
from pathlib import Path
from random import Random

import psycopg
import pytest
import redis

from tests.chaos.snapshot import ROOT
from tests.life.application import write
from tests.life.oracle import Cache, Journal, Table, compare
from tests.life.pins import Pins
from tests.life.processes import Violation
from tests.support.deployment import query

pytestmark = pytest.mark.quick

RIGHT = [{"id": 1, "n": 100, "a": 1}, {"id": 2, "n": 900, "a": 2}]


@pytest.fixture
def migrate(database):
    """Runs a statement. Since `init`, `a` was renamed and `added` was added."""
    with psycopg.connect(database, autocommit=True) as source:
        source.execute("CREATE TABLE items AS SELECT 1 id, 100 n, 1 a UNION SELECT 2, 900, 2")

        def migrate(statement):
            source.execute(statement)
            migrate.pins.observe(source)

        migrate.pins = Pins(source)
        migrate("ALTER TABLE items RENAME a TO a_2; ALTER TABLE items ADD added int DEFAULT 0")
        yield migrate


@pytest.fixture
def differing(database, migrate, redis_url, name, tmp_path):
    """Puts records into a copy of each kind, and returns those in which the oracle finds a difference."""

    def differing(records, **shaping):
        journal, text = Path(tmp_path / "journal"), json.dumps(records)
        events = [{"type": "item", "id": it["id"], "version": 1, "record": it} for it in records]
        journal.write_text("".join(json.dumps(event) + "\n" for event in events))
        query(database, "DROP TABLE IF EXISTS copy; CREATE TABLE copy (id int, n int, a int, amount int)")
        query(database, "INSERT INTO copy SELECT * FROM json_populate_recordset(NULL::copy, %s)", text)
        copies = {
            "cache": Cache(["item"], url=redis_url, prefix=name, **shaping),
            "table": Table(["item"], dsn=database, name="copy", **shaping),
            "handler": Journal(["item"], path=journal, **shaping),
        }
        values = {f"{name}:item:{record['id']}": json.dumps(record) for record in records}
        with redis.Redis.from_url(redis_url) as server:
            server.mset(values)
            _, differences = compare(database, migrate.pins, copies)
            server.delete(*values)
        return {line.split()[0] for line in differences}

    return differing


def test_it_finds_each_kind_of_difference(differing):
    everywhere = {"cache", "table", "handler"}
    assert differing(RIGHT) == set()
    assert differing(RIGHT[:1]) == everywhere
    assert differing([RIGHT[0], RIGHT[1] | {"n": 5}]) == everywhere
    assert differing([RIGHT[0], {"id": 2, "n": 900, "a_2": 2}]) == everywhere
    assert differing([*RIGHT, {"id": 3, "n": 1, "a": 1}]) == {"cache", "table"}
    assert differing([RIGHT[0], RIGHT[1] | {"added": 0}]) == {"cache", "handler"}

    shaping = {"where": "n >= 300", "fields": {"amount": "n"}}
    assert differing([{"id": 2, "amount": 900}], **shaping) == set()
    assert differing([{"id": 2, "n": 900}], **shaping) == everywhere
    assert differing([{"id": 1, "amount": 100}, {"id": 2, "amount": 900}], **shaping) == {"cache", "table"}


def test_a_renamed_column_may_stop_only_with_its_table_and_then_for_all_records(differing, migrate):
    without = [{"id": 1, "n": 100}, {"id": 2, "n": 900}]
    assert differing(without) == {"cache", "table", "handler"}
    migrate("CREATE TABLE new AS TABLE items; DROP TABLE items; ALTER TABLE new RENAME TO items")
    assert differing(without) == differing(RIGHT) == set()
    assert differing([RIGHT[0], without[1]]) >= {"cache", "handler"}


def test_a_write_that_a_publication_refuses_is_no_interruption(database):
    with psycopg.connect(database, autocommit=True) as source:
        source.execute("CREATE TABLE items (id int, body text); CREATE PUBLICATION keyless FOR TABLE items")
        with pytest.raises(Violation, match="failed write"):
            write(source, "items", [1], Random(0), deletes=1)


def test_it_imports_nothing_of_laneway():
    script = "import sys, tests.life.oracle; print('laneway' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).strip() == "False"
