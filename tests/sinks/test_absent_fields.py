"""A field that a table's rows no longer have, in the sinks that have columns."""

from functools import partial

import pytest

from laneway.sinks.base import APPLIED, Reject
from laneway.testing.contract import delete, put
from tests.sinks.backends.clickhouse import ENGINE, OWN, clickhouse_backend
from tests.sinks.postgres.test_reading import drifted
from tests.sinks.shaping.conftest import project  # noqa: F401


class Postgres:
    def __init__(self, db, database):
        self.sql, self.options = db.execute, {"sink": "postgres", "dsn": database, "table": "t"}
        self.sql("CREATE TABLE t (id int PRIMARY KEY, n int, body text NOT NULL DEFAULT '')")

    def rows(self):
        return self.sql("SELECT id, n, body FROM t ORDER BY id").fetchall()


class ClickHouse:
    def __init__(self, backend):
        self.sql, self.options = backend.sql, {"sink": "clickhouse", "path": backend.folder, "table": "t"}
        columns = f"id Int32, n Nullable(Int32), body String, {OWN}"
        self.sql(f"CREATE TABLE t ({columns}) {ENGINE} ORDER BY (id, _type, _tenant)")
        self.rows = partial(backend.rows, "SELECT id, n, body FROM t FINAL WHERE NOT _deleted ORDER BY id")


@pytest.fixture(params=["postgres", "clickhouse"])
def copy(request, tmp_path):
    if request.param == "postgres":
        yield Postgres(request.getfixturevalue("db"), request.getfixturevalue("database"))
    else:
        with clickhouse_backend(tmp_path) as backend:
            yield ClickHouse(backend)


@pytest.fixture
def open_copy(copy, project):  # noqa: F811
    project.document["types"]["order"] = {"table": "orders"}
    sinks = []

    def make(**settings):
        sinks.append(project.sink(**copy.options, **settings))
        return sinks[-1]

    yield make
    for sink in sinks:
        sink.close()


def test_a_renamed_field_empties_no_column(copy, open_copy):
    open_copy().write([put(id, 1, {"n": id, "body": "old"}) for id in (1, 2, 3, 4)])
    sink = open_copy()
    renamed = [put(id, 2, {"quantity": id, "body": "new"}) for id in (1, 2, 5)]
    assert sink.write([renamed[0], put(3, 2, {"n": None, "body": "new"}), delete(4, 2)]) == [APPLIED] * 3
    *outcomes, bad = sink.write([*renamed[1:], put("not a number", 1)])
    assert (outcomes, type(bad)) == ([APPLIED] * 2, Reject)
    assert copy.rows() == [(1, 1, "new"), (2, 2, "new"), (3, None, "new"), (5, None, "new")]
    assert drifted(sink, renamed) == [5]
    assert sink.columns()[:2] == ({"n", "body"}, {"n", "body"})

    copy.sql("ALTER TABLE t RENAME COLUMN n TO quantity")
    assert sink.columns().present == {"quantity", "body"}
    assert drifted(sink, renamed) == [5]
    sink.write([put(5, 3, renamed[2].data)])
    assert drifted(sink, renamed) == []


def test_a_dropped_field_empties_no_column_and_is_no_drift(copy, open_copy):
    sink = open_copy(fields={"n": "details.n", "body": "text"})
    sink.write([put(id, 1, {"details": {"n": id}, "text": "old"}) for id in (1, 2)])
    events = [put(1, 2, {"details": {}}), put(2, 2, {"text": "new"}), put(3, 2, {"other": 1})]
    assert sink.write(events) == [APPLIED] * 3
    assert copy.rows() == [(1, None, "old"), (2, 2, "new"), (3, None, "")]
    assert drifted(sink, events) == []


def test_a_running_sink_follows_added_and_dropped_columns(copy, open_copy):
    sink = open_copy(where="n > 0")
    sink.write([put(1, 1, {"n": 1, "body": "x", "more": 7})])
    copy.sql("ALTER TABLE t ADD COLUMN more integer")
    assert sink.columns()[:2] == ({"n", "body", "more"}, {"n", "body"})
    copy.sql("ALTER TABLE t DROP COLUMN body")
    assert sink.write([event := put(1, 2, {"n": 1, "body": "x", "more": 7})]) == [APPLIED]
    assert sink.columns()[:2] == ({"n", "more"}, {"n", "more"})
    assert sink.read([event]) == [{"id": 1, "n": 1, "more": 7}]


@pytest.mark.parametrize("copy", ["postgres"], indirect=True)
def test_a_transform_empties_only_what_it_leaves_out_itself(copy, open_copy, project):  # noqa: F811
    code = """
        def run(event):
            row = event.data
            made = {"body": "made"} if row["make"] else {}
            return made | {name: value for name, value in row.items() if value != 0}
    """
    transform = project.code(code)
    open_copy(transform=transform).write([put(id, 1, {"n": id, "make": True}) for id in (1, 2)])
    sink = open_copy(transform=transform)
    events = [put(1, 2, {"quantity": 1, "make": False}), put(2, 2, {"n": 0, "make": True})]
    assert sink.write(events) == [APPLIED] * 2
    assert copy.rows() == [(1, 1, ""), (2, None, "made")]
    assert drifted(sink, events) == []
