"""A full disk, and files that are damaged, foreign or newer."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from laneway.outbox import SpoolDamaged, SpoolError, SpoolFull
from laneway.outbox.spool import backlog, reading
from tests.outbox.spool.conftest import alter, fill, states

pytestmark = pytest.mark.quick


def test_at_max_bytes_writes_are_refused_and_draining_makes_room(node):
    spool, versions = node.open(max_bytes="256KiB"), []

    def overfill():
        for n in range(100):
            versions.extend(fill(spool, [n], text="x" * 10_000))

    with pytest.raises(SpoolFull, match=r"raise spool\.max_bytes"):
        overfill()
    assert [row.version for row in spool.find()] == versions
    assert len(versions) > 10
    assert spool.status().file_bytes <= 256 * 1024
    backlog.settle(node.file(), versions, {})
    assert spool.purge(timedelta(0)) == len(versions)
    assert fill(spool, [1000], text="x" * 10_000)[0] > versions[-1]


def test_a_disk_that_fills_loses_nothing_acknowledged(node):
    node.save()
    program = """if True:
        import json, os, resource
        from laneway.outbox import Spool, SpoolFull
        spool, kept, errors = Spool(), [], []
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        for limit in 300_000, hard, 700_000:
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, hard))
            for _ in range(8):
                for future in [spool.submit("note", {"id": 1, "text": "x" * 9000}) for _ in range(5)]:
                    try:
                        kept.append(future.result())
                    except SpoolFull as error:
                        errors.append((limit, str(error)))
        print(json.dumps([kept, errors]), flush=True)
        os._exit(0)
    """
    printed = subprocess.check_output([sys.executable, "-c", program], env=node.environment, timeout=120)
    kept, errors = json.loads(printed)
    assert {limit for limit, _ in errors} == {300_000, 700_000}
    assert all("free space on its disk" in message for _, message in errors)
    assert len(kept) > 40
    assert [row.version for row in node.open().find()] == kept
    reading.check(node.file())


@pytest.mark.parametrize(
    "harm",
    [
        pytest.param(lambda content: b"", id="emptied"),
        pytest.param(lambda content: content[: len(content) // 2], id="truncated"),
        pytest.param(lambda content: b"junk" * 25 + content[100:], id="header"),
        pytest.param(lambda content: content[:-40960] + b"\xff" * 40960, id="last pages"),
    ],
)
def test_a_damaged_file_is_named_and_left_as_it_is(node, harm):
    with node.open() as spool:
        fill(spool, range(300), text="x" * 500)
    node.path.write_bytes(harmed := harm(node.path.read_bytes()))
    with pytest.raises(SpoolDamaged, match=r"laneway\.spool is damaged"), node.open() as spool:
        list(spool.find())
    assert node.path.read_bytes() == harmed


@pytest.mark.parametrize("harm", ["removed", "changed"])
def test_a_harmed_log_does_not_pass_for_a_shorter_one(node, tmp_path, harm):
    spool = node.open()
    for n in range(5):
        fill(spool, [n])
    # As a crash leaves it. In another process, since closing a file here would drop SQLite's locks.
    subprocess.run(
        "mkdir crashed; cp laneway.spool laneway.spool-[wl]* crashed", shell=True, cwd=tmp_path, check=True
    )
    shutil.copytree(tmp_path / "crashed", tmp_path / "intact")
    assert states(node.open(path="intact/laneway.spool")) == {"pending": 5}

    log = tmp_path / "crashed/laneway.spool-wal"
    content = log.read_bytes()
    log.unlink()
    if harm == "changed":
        log.write_bytes(content[:-100] + b"\xff" * 100)
    with pytest.raises(SpoolDamaged, match="was acknowledged"):
        node.open(path="crashed/laneway.spool")
    if harm == "changed":
        assert log.stat().st_size == len(content)
    Path(f"{node.path}-lock").unlink()
    assert node.open().status().owed.count == {"removed": 0, "changed": 4}[harm]


def test_a_changed_byte_sets_one_row_aside_and_holds_its_lane(node):
    with node.open() as spool:
        fill(spool, [1], text="pay 100", link_key="lane")
        fill(spool, [2], link_key="lane")
        fill(spool, [3])
    alter(node, b"pay 100", b"pay 900")
    file, spool = node.file(), node.open()
    with pytest.raises(SpoolDamaged, match="'note-1' does not match"):
        reading.check(file)
    assert [entry.id for _, entry in backlog.take(file, 10, 10_000)] == ["note-3"]
    row = spool.get("note-1")
    assert (row.state, row.payload, "checksum" in row.reason) == ("push_abandoned", None, True)
    with pytest.raises(SpoolError, match="no abandoned row has the id 'note-2'"):
        backlog.reject(file, ["note-1", "note-2"], "lost")
    assert backlog.reject(file, ["note-1"], "lost") == 1
    assert [entry.id for _, entry in backlog.take(file, 10, 10_000)] == ["note-2", "note-3"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version = 2", "has format 2, and this release reads 1"),
        ("PRAGMA application_id = 0", "not a spool"),
        ("UPDATE spool SET deployment = 'other'", "belongs to the deployment 'other'"),
    ],
)
def test_a_newer_or_foreign_file_is_refused(node, change, message):
    node.open().close()
    with closing(sqlite3.connect(node.path, isolation_level=None)) as db:
        db.execute(change)
    before = node.path.read_bytes()
    with pytest.raises(SpoolError, match=message):
        node.open()
    assert node.path.read_bytes() == before


def test_a_path_is_only_a_path(node, tmp_path):
    fill(node.open(path="new dir/a?mode=ro#%41"), [1])
    assert (tmp_path / "new dir/a?mode=ro#%41").exists()
    with pytest.raises(SpoolError, match="cannot be used"):
        node.open(path="new dir")
