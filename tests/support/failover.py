"""Turns the two Postgres servers of a stack around, as a failover manager would."""

import shutil
from contextlib import suppress
from dataclasses import replace
from urllib.parse import urlsplit

import psycopg

from laneway.ops.stack.server import Server
from tests.support.deployment import query
from tests.support.waiting import until

_VARIABLES = {"postgres": "DATABASE_URL", "standby": "STANDBY_URL"}


class Pair:
    def __init__(self, stack):
        self._stack = stack
        self.primary, self.standby = _VARIABLES

    def url(self, server):
        return self._stack.env()[_VARIABLES[server]]

    def either(self, url):
        """`url` with both hosts, so that a client finds the one that takes writes."""
        parts = urlsplit(url)
        hosts = ",".join(urlsplit(self.url(server)).netloc.rpartition("@")[2] for server in _VARIABLES)
        netloc = f"{parts.netloc.rpartition('@')[0]}@{hosts}"
        return parts._replace(netloc=netloc, query="target_session_attrs=read-write").geturl()

    def synchronise(self):
        """From now on nothing is committed, or decoded for a failover slot, before the standby has it."""
        until(self._streams, message="the standby does not stream")
        self._set(self.standby)

    def await_replay(self):
        """Until the standby has all that is committed now."""
        [(written,)] = query(self.url(self.primary), "SELECT pg_current_wal_lsn()")
        replayed = f"SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{written}'"
        until(lambda: query(self.url(self.standby), replayed))

    def has_synchronised_slot(self):
        query(self.url(self.primary), "SELECT pg_log_standby_snapshot()")
        lasting = "SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary"
        return bool(query(self.url(self.standby), lasting))

    def fail_over(self):
        self._stack.stop(self.primary, kill=True)
        self.primary, self.standby = self.standby, self.primary
        self._set("")
        assert query(self.url(self.primary), "SELECT pg_promote(true, 300)") == [(True,)]

    def rebuild_standby(self):
        """The former primary comes back as a copy of the new one."""
        old, new = (Server(self._stack.directory, name) for name in (self.standby, self.primary))
        shutil.rmtree(old.directory / "data")
        primary = new.site()
        password = urlsplit(self.url(self.primary)).password
        old.service.follow(old.site(), replace(primary, secret=password))
        self._stack.start(self.standby)

    def _streams(self):
        with suppress(psycopg.OperationalError):
            return query(
                self.url(self.primary),
                "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"
                f" AND application_name = '{self.standby}'",
            )

    def _set(self, standby):
        url = self.url(self.primary)
        names = "name IN ('synchronous_standby_names', 'synchronized_standby_slots')"
        for (name,) in query(url, f"SELECT name FROM pg_settings WHERE {names}"):
            query(url, f"ALTER SYSTEM SET {name} = '{standby}'")
        query(url, "SELECT pg_reload_conf()")
