"""Unchanged large values come from the ledger: those of the record's own time, or none."""

from contextlib import closing

import pytest

from laneway.streams import ledger
from laneway.streams.sources.decoder import SourceDecoder
from tests.streams.sources.steps import UNCHANGED, config_for, record
from tests.support.deployment import query

pytestmark = pytest.mark.quick

A, B = "a" * 3000, "b" * 3000
SOURCE = {"format": "debezium", "encodings": {"*": "plain"}}


@pytest.fixture
def reader(database):
    config = config_for(database, **SOURCE)
    ledger.install(config)
    query(database, "SELECT laneway.owner_claim('shop', 'cache', true, 2, '{0,1}', 'host:1')")
    with closing(SourceDecoder(config, "cache", 2)) as reader:
        yield reader


def change(offset, body, id=7, op="u", partition=0, **headers):
    row = {"id": id, "n": offset, "body": body}
    envelope = {"op": op, "after": row, "source": {"connector": "postgresql", "lsn": 99}}
    return record(envelope, {"id": id}, offset, partition, **headers)


def bodies(reader, *records, again=False):
    return [getattr(e, "code", None) or e.data.get("body") for e in reader.read(records, again)]


def test_a_record_gets_the_value_of_its_own_time_however_often_it_is_read(reader, database):
    log = [change(0, A), change(1, UNCHANGED), change(2, B), change(3, UNCHANGED), change(4, UNCHANGED)]
    assert bodies(reader, *log) == bodies(reader, *log) == [A, A, B, B, B]
    assert bodies(reader, log[3], log[1], again=True) == [B, A]
    assert query(database, "SELECT count(*) FROM laneway.large_values") == [(2,)]


@pytest.mark.parametrize(
    "between",
    [change(1, "small"), change(1, None, op="d"), record(None, {"id": 7}, 1), record(b"{", {"id": 7}, 1)],
)
def test_an_outdated_value_is_never_filled_in(reader, between):
    assert bodies(reader, change(0, A), between, change(2, UNCHANGED))[2] == "unavailable_value"


def test_a_value_follows_a_change_of_key_whichever_partition_is_read_first(reader):
    moved = (
        change(0, UNCHANGED, 8, "c", 1, **{"__debezium.oldkey": "7"}),
        change(1, UNCHANGED, 8, partition=1),
    )
    assert [(event.code, event.transient) for event in reader.read(moved)] == [
        ("unavailable_value", True)
    ] * 2
    bodies(reader, change(0, A), change(1, None, op="d", **{"__debezium.newkey": "8"}))
    assert bodies(reader, *moved, again=True) == [A, A]
    assert bodies(reader, change(2, UNCHANGED, 8, partition=1)) == [A]


def test_reading_stops_where_filled_in_values_exceed_a_batch(reader):
    records = [change(0, "x" * 900_000), *(change(n, UNCHANGED) for n in range(1, 100))]
    assert len(reader.read(records)) == 5


def test_values_are_dropped_only_once_nothing_needs_them(reader, database):
    def left():
        query(database, "UPDATE laneway.large_values SET drop_at = drop_at - interval '1 hour'")
        reader.tidy()
        return [n - 1 for (n,) in query(database, "SELECT position FROM laneway.large_values ORDER BY 1")]

    bodies(reader, change(0, A), change(1, B), change(2, A, 8), change(3, None, 8, "d"))
    query(database, "UPDATE laneway.owners SET next_offset = 1")
    assert left() == [0, 1, 2, 3]
    query(database, "UPDATE laneway.owners SET next_offset = 4")
    park = "INSERT INTO laneway.lanes (target_id, partition, digest, link_key, token)"
    query(database, f"{park} SELECT target_id, 0, lane, '', 0 FROM laneway.large_values WHERE position = 1")
    assert left() == [0, 1]
    query(database, "DELETE FROM laneway.lanes")
    assert left() == [1]
    with closing(SourceDecoder(config_for(database, **SOURCE, remember=False), "cache", 2)) as forgetful:
        forgetful.tidy()
    assert left() == []


def test_a_row_never_gets_the_value_of_another_with_its_kafka_key(reader, database):
    log = [change(0, A, 7), change(1, UNCHANGED, 7), change(2, B, 8), change(3, UNCHANGED, 7)]
    with closing(SourceDecoder(config_for(database, **SOURCE, key_from="value"), "cache", 2)) as wide:
        found = bodies(wide, *(each._replace(key=b'{"customer":1}') for each in log))
    assert found == [A, A, B, "unavailable_value"]
