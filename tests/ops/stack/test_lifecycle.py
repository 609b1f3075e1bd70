"""Starting and stopping, shown on the servers that start in a second."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
import redis

from laneway.ops.stack import Stack
from laneway.ops.stack.registry import with_needs
from laneway.ops.stack.signals import unwinding
from laneway.runtime.errors import LanewayError
from tests.ops.stack.processes import working_in
from tests.support.waiting import until


@pytest.fixture
def stack(tmp_path):
    (tmp_path / "private").mkdir(mode=0o700)
    stack = Stack(tmp_path / "private" / "a stack: 100% ü")
    yield stack
    stack.down(erase=True)
    assert not working_in(tmp_path)


def query(stack, sql):
    with psycopg.connect(stack.env()["DATABASE_URL"]) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchone() if cursor.description else None


def command(stack, *words):
    with redis.Redis.from_url(stack.env()["REDIS_URL"]) as client:
        return client.execute_command(*words)


def redis_port(stack):
    return urlsplit(stack.env()["REDIS_URL"]).port


def edit_record(stack, change):
    path = stack.directory / "redis" / "server.json"
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


def test_addresses_and_data_survive_a_stop_a_crash_and_a_down(stack):
    stack.up(["postgres", "redis"])
    env = stack.env()
    query(stack, "CREATE TABLE kept AS SELECT upper('é') AS text")
    command(stack, "SET", "kept", "yes")
    for kill in (False, True):
        for name in ("postgres", "redis"):
            stack.stop(name, kill=kill)
        assert not working_in(stack.directory)
        assert stack.status() == {"postgres": False, "redis": False}
        for name in ("postgres", "redis"):
            stack.start(name)

    with psycopg.connect(env["REPORTING_URL"]):  # a client does not hold up the shutdown
        assert stack.down() == ["redis", "postgres"]
    assert not working_in(stack.directory)
    assert stack.env() == {}

    stack.up(["postgres", "redis"])
    assert stack.env() == env
    assert query(stack, "SELECT text, current_setting('wal_level') FROM kept") == ("É", "logical")
    assert command(stack, "GET", "kept") == b"yes"
    assert stack.directory.parent.stat().st_mode & 0o777 == 0o700


def test_concurrent_and_repeated_ups_start_one_server(stack):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: Stack(stack.directory).up(["redis"]), range(4)))
    pid = stack.pid("redis")
    stack.up(["REDIS"])
    assert [process.pid for process in working_in(stack.directory)] == [pid]


def test_stacks_run_side_by_side(stack, own_stack):
    stack.up(["redis"])
    other = own_stack("redis")
    command(stack, "SET", "mine", "1")
    stack.down()
    assert command(other, "GET", "mine") is None


def test_erase_leaves_nothing_of_ours_and_all_else(stack):
    stack.up(["postgres"])
    maps = Path(f"/proc/{stack.pid('postgres')}/maps").read_text()
    shared = [Path(line.split()[-1]) for line in maps.splitlines() if "/dev/shm/" in line]
    (stack.directory / "notes.txt").write_text("mine")
    stack.down(erase=True)
    assert os.listdir(stack.directory) == ["notes.txt"]
    assert shared
    assert not any(path.exists() for path in shared)


def test_a_frozen_server_is_shut_down_cleanly(stack):
    stack.up(["redis"])
    os.kill(stack.pid("redis"), signal.SIGSTOP)
    stack.down()
    assert "ready to exit" in (stack.directory / "redis" / "server.log").read_text()


def test_down_spares_a_stranger_that_got_the_pid(stack):
    stack.up(["redis"])
    stack.stop("redis", kill=True)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        edit_record(stack, lambda record: record["process"].update(pid=stranger.pid))
        assert stack.down() == []
    assert stranger.returncode == 0


def test_a_taken_port_is_refused_after_a_stop_and_replaced_after_a_down(stack):
    stack.up(["redis"])
    port = redis_port(stack)
    stack.stop("redis")
    with socket.create_server(("127.0.0.1", port)):
        with pytest.raises(LanewayError, match=f"Port {port}, which redis had, is in use"):
            stack.start("redis")
        stack.down()
        stack.up(["redis"])
        assert redis_port(stack) != port


def test_a_failed_start_shows_the_log_and_stops_what_it_started(stack):
    stack.up(["redis"])
    stack.down()
    (stack.directory / "redis/appendonlydir/appendonly.aof.manifest").write_text("nonsense\n")
    with pytest.raises(LanewayError, match=r"(?s)redis ended while it was starting.*manifest"):
        stack.up(["postgres", "redis"])
    assert not working_in(stack.directory)
    assert stack.env() == {}


def test_a_failed_start_spares_what_was_running_and_what_is_not_ours(stack):
    stack.up(["redis"])
    (stack.directory / "postgres").mkdir()
    (stack.directory / "postgres" / "schema.sql").write_text("mine")
    with pytest.raises(LanewayError, match="not empty and not part of a stack"):
        stack.up(["postgres", "redis"])
    assert command(stack, "PING")
    stack.down(erase=True)
    assert (stack.directory / "postgres" / "schema.sql").read_text() == "mine"


def test_a_newer_record_is_refused_by_name(stack):
    stack.up(["redis"])
    edit_record(stack, lambda record: record.update(format=2))
    with pytest.raises(LanewayError, match=r"has format 2.*Upgrade Laneway"):
        stack.env()
    edit_record(stack, lambda record: record.update(format=1))


def test_a_service_goes_by_each_name_of_its_sink():
    assert with_needs(["S3", "mongo", "pg", "minio"]) == ["postgres", "mongodb", "minio"]


def test_mistakes_are_named_before_anything_starts(stack, tmp_path):
    with pytest.raises(LanewayError, match=r"no service named 'reddis'.*postgres, redis"):
        stack.up(["postgres", "reddis"])
    with pytest.raises(LanewayError, match="has no redis"):
        stack.start("redis")
    assert not stack.directory.exists()
    (tmp_path / "file").touch()
    with pytest.raises(LanewayError, match="Cannot keep a stack in"):
        Stack(tmp_path / "file").up(["redis"])


TEMPORARY = """
import signal
from laneway.ops.stack import Stack
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
signal.signal(signal.SIGHUP, signal.SIG_DFL)
with Stack.temporary() as stack:
    stack.up(["redis"])
    print(flush=True)
    input()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name)
def test_a_signal_erases_a_temporary_stack(number, tmp_path):
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", TEMPORARY], env=env, **pipes) as owner:
        owner.stdout.readline()
        assert working_in(tmp_path)

        def ended():
            owner.send_signal(number)  # again and again, as an impatient user would
            return owner.poll() is not None

        until(ended)
    assert not working_in(tmp_path)
    assert os.listdir(tmp_path) == []


def test_a_repeated_signal_does_not_break_into_the_cleanup():
    usual = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    steps = []

    def interrupted():
        with unwinding():
            try:
                signal.raise_signal(signal.SIGTERM)
            finally:
                signal.raise_signal(signal.SIGTERM)
                steps.append("cleaned up")

    try:
        with pytest.raises(SystemExit, match="143"):
            interrupted()
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert steps == ["cleaned up"]


def test_postgres_starts_again_while_its_crashed_process_is_not_yet_reaped(stack):
    script = "import sys, laneway.ops.stack as s; s.Stack(sys.argv[1]).up('postgres'); print(); input()"
    command = [sys.executable, "-u", "-c", script, stack.directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as idle_parent:
        idle_parent.stdout.readline()
        stack.stop("postgres", kill=True)
        stack.start("postgres")
        assert stack.status() == {"postgres": True}
        idle_parent.communicate(b"\n")
