"""The fixtures leave nothing behind."""

import os
import socket
import subprocess
import sys

import psycopg
import pytest

from laneway.ops.stack.postgres import Postgres
from laneway.ops.stack.service import Site
from tests.ops.stack.processes import working_in
from tests.support.containers import engine_answers, launch
from tests.support.paths import ROOT
from tests.support.waiting import until

SUITE = """
import os, pathlib

def test_it(redis_url, servers, worker_id):
    assert list(servers.env()) == ["REDIS_URL"]
    pathlib.Path(worker_id).write_text(redis_url)
    if worker_id == "gw1":
        os._exit(1)
"""


def test_workers_share_one_lazy_stack_that_ends_even_if_one_crashes(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    (scratch := tmp_path / "scratch").mkdir()
    env = {name: value for name, value in os.environ.items() if name != "LANEWAY_TEST_STACK"}
    env |= {"TMPDIR": str(scratch), "PYTHONPATH": str(ROOT)}
    env |= {"LANEWAY_TEST_SERVERS": "local"}
    options = ["-p", "tests.conftest", "-n2", "--dist=each", "--max-worker-restart=0"]
    run = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=tmp_path, env=env)
    assert run.returncode == pytest.ExitCode.TESTS_FAILED
    assert (tmp_path / "gw0").read_text() == (tmp_path / "gw1").read_text()
    assert not working_in(scratch)
    assert not list(scratch.glob("laneway-*"))


def test_a_database_is_dropped_although_its_slot_is_active(servers, name):
    with psycopg.connect(servers.postgres, autocommit=True) as admin:

        def slot():
            return admin.execute("SELECT active FROM pg_replication_slots WHERE slot_name = %s", [name])

        with servers.database() as url:
            options = ["-d", url, "--slot", name, "--create-slot", "--start", "--no-loop", "-f", os.devnull]
            reader = subprocess.Popen([Postgres().install() / "bin" / "pg_recvlogical", *options])
            until(lambda: slot().fetchone() == (True,))
        reader.wait(60)
        assert slot().fetchone() is None
    with pytest.raises(psycopg.OperationalError, match="does not exist"):
        psycopg.connect(url)


def test_a_socket_with_no_engine_behind_it_means_local_servers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/engine")
    assert not engine_answers()
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind("engine")
        assert not engine_answers()


def test_containers_get_the_settings_of_the_local_stack(tmp_path):
    peers = {"KAFKA_BOOTSTRAP_SERVERS": "127.0.0.1:3", "DATABASE_URL": "postgresql://u:p@127.0.0.1:4/app"}
    site = Site(tmp_path, {"client": 1, "controller": 2}, "s", peers)
    assert "wal_level=logical" in launch("postgres", site).command
    assert launch("redis", site).command[:5] == ["redis-server", "--bind", "127.0.0.1", "--port", "1"]
    assert launch("kafka", site).env["KAFKA_AUTO_CREATE_TOPICS_ENABLE"] == "false"
    connect = launch("connect", site).env
    assert connect["BOOTSTRAP_SERVERS"] == "127.0.0.1:3"
    assert connect["CONNECT_LISTENERS"] == "http://127.0.0.1:1"


def test_a_wait_that_times_out_says_what_it_waited_for():
    with pytest.raises(AssertionError, match=r"no rows \(last value: \[\]\)"):
        until(list, timeout=0, message="no rows")
