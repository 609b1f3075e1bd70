"""Debezium follows the source to another server, and to another password, without a command."""

import shutil
import subprocess
import threading

import pytest
from psycopg.conninfo import make_conninfo

from laneway.ops.setup import initialise
from laneway.outbox.relays import health
from laneway.outbox.relays.debezium import slot
from laneway.outbox.relays.role import run_relay
from laneway.runtime.errors import LanewayError
from laneway.runtime.health import Health
from tests.outbox.source import first_copies
from tests.support.deployment import query
from tests.support.failover import Pair
from tests.support.proxy import Proxy
from tests.support.waiting import until

STORED = {"store_password": True}  # The shared Connect knows only the shared server's password.


def streams(relayed):
    found = slot.find(relayed.db, relayed.config)
    return found and found.reader and found.confirmed


def secure(stack, folder):
    """One certificate serves the server, the client and as their root. Returns a DSN's settings."""
    key, certificate, data = (
        folder / "server.key",
        folder / "server.crt",
        stack.directory / "postgres" / "data",
    )
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    for file in (key, certificate):
        shutil.chown(shutil.copy(file, data), data.stat().st_uid)
    for statement in (
        "ALTER SYSTEM SET ssl = on",
        "ALTER SYSTEM SET ssl_ca_file = 'server.crt'",
        "SELECT pg_reload_conf()",
    ):
        query(stack.env()["DATABASE_URL"], statement)
    return {"sslmode": "require", "sslrootcert": certificate, "sslcert": certificate, "sslkey": key}


def test_a_failover_that_loses_the_slot_and_one_that_keeps_it(own_stack, make_relayed, tmp_path, monkeypatch):
    stack = own_stack("postgres")
    tls, pair = secure(stack, tmp_path), Pair(stack)
    stack.up(["standby"])
    either = pair.either(pair.url("postgres"))
    dsn = make_conninfo(either, channel_binding="require", require_auth="scram-sha-256", **tls)
    relayed = make_relayed("debezium", dsn, relay=dict(STORED))
    running, versions = relayed.start(), []

    def publish():
        versions.extend(relayed.publish({"id": 1}) for _ in range(3))

    def fail_over():
        publish()
        pair.await_replay()
        pair.fail_over()
        relayed.db = relayed.connect(autocommit=True)
        publish()
        assert first_copies(relayed.drained()) == {"note:1": versions}
        until(lambda: streams(relayed))
        publish()
        assert first_copies(relayed.drained()) == {"note:1": versions}
        assert health.backlog(relayed.config).connector_state == "RUNNING"
        health.check_replication(relayed.config)

    publish()
    relayed.drained()
    assert not pair.has_synchronised_slot()
    fail_over()

    pair.rebuild_standby()
    pair.synchronise()
    until(pair.has_synchronised_slot)
    fail_over()
    assert not running.done()

    reader = "SELECT client_dn FROM pg_stat_ssl JOIN pg_replication_slots ON pid = active_pid"
    assert until(lambda: relayed.sql(reader)) == "/CN=test"
    monkeypatch.setenv("SSL_CERT_FILE", str(tls["sslrootcert"]))  # Our system trusts it. Connect's does not.
    relayed.document["postgres"]["dsn"] = make_conninfo(either, sslrootcert="system")
    with pytest.raises(LanewayError, match="valid certification path"):
        initialise(relayed.config)


def test_a_connector_that_cannot_reach_the_source_is_not_called_well(make_relayed, database):
    with Proxy(database) as proxy:
        relayed = make_relayed("debezium")
        relayed.document["relay"]["connector"]["database.port"] = proxy.port
        initialise(relayed.config)
        pulse, stop = Health(), threading.Event()
        running = relayed.pool.submit(lambda: (pulse.bind(), run_relay(relayed.config, stop)))
        try:
            until(lambda: pulse.state == ("working", None) and streams(relayed))
            proxy.refuse()
            until(lambda: "is DISCONNECTED" in (pulse.state[1] or ""))
            assert relayed.connector().status().state == "RUNNING"
            assert health.backlog(relayed.config).connector_state == "DISCONNECTED"
            with pytest.raises(LanewayError, match="no session on"):
                health.check_connector(relayed.config)
            assert pulse.state[0] == "waiting"
            proxy.restore()
            until(lambda: pulse.state == ("working", None))
        finally:
            stop.set()
            running.result(60)


def test_the_connector_is_not_moved_to_an_address_that_connect_cannot_use(make_relayed, database):
    relayed = make_relayed("debezium")
    with Proxy(database) as proxy:
        proxy.refuse()
        relayed.document["relay"]["connector"]["database.port"] = proxy.port
        relayed.connector().stop()
        relayed.sql("UPDATE laneway.relay SET topic_id = NULL")
        version = relayed.publish({"id": 1})
        relayed.start()
        assert first_copies(relayed.drained()) == {"note:1": [version]}


def test_a_rotated_password(make_relayed, database, name, tmp_path):
    passwords = tmp_path / "pgpass"
    passwords.touch(0o600)

    def rotate(password):
        query(database, f"ALTER ROLE {name} PASSWORD '{password}'")
        passwords.write_text(f"*:*:*:{name}:{password}\n")

    relayed = make_relayed("builtin", relay=dict(STORED))
    relayed.sql(f"CREATE ROLE {name} SUPERUSER LOGIN")
    try:
        rotate("the first")
        dsn = make_conninfo(database, user=name, password="", passfile=str(passwords))
        relayed.document["postgres"]["dsn"] = dsn
        relayed.switch("debezium")
        relayed.start()
        versions = [relayed.publish({"id": 1})]
        relayed.drained()
        rotate("the second")
        relayed.sql(  # The relay's own session goes on, and remembers the first.
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity"
            " WHERE usename = %s AND application_name LIKE 'Debezium%%'",
            [name],
        )
        versions.append(relayed.publish({"id": 1}))
        assert first_copies(relayed.drained()) == {"note:1": versions}
    finally:
        relayed.stop()
        relayed.document["postgres"]["dsn"] = database
        relayed.switch("builtin")
        relayed.sql(f"REASSIGN OWNED BY {name} TO CURRENT_USER; DROP OWNED BY {name}; DROP ROLE {name}")
