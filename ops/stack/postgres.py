"""Postgres with logical WAL and two databases, `app` and `reporting`; and a standby that streams from it."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psycopg
from psycopg import sql

from ...runtime.errors import LanewayError
from . import cache
from .ports import listening
from .process import Command, run, server_user
from .service import HOST, Service, Site
from .versions import Releases, numbers

RELEASES = Releases("LANEWAY_POSTGRES_VERSION", default="18.6", oldest="14.1")
DATABASES = {"DATABASE_URL": "app", "REPORTING_URL": "reporting"}
SETTINGS = {
    "wal_level": "logical",
    "max_replication_slots": "100",
    "max_wal_senders": "100",
    "max_connections": "500",
    "timezone": "UTC",
    "log_timezone": "UTC",
    "unix_socket_directories": "",
}
_ENSURE_SLOT = """
    SELECT pg_create_physical_replication_slot(%(slot)s, true)
    WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = %(slot)s)
"""


class Postgres(Service):
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave
    abort_signal = signal.SIGQUIT  # SIGKILL would leak shared memory

    def install(self) -> Path:
        return _programs(RELEASES.asked())

    def prepare(self, site: Site) -> Command:
        data = site.directory / "data"
        if not data.exists():
            self._initialize(site)
        # After a crash its pid may be an unreaped process's, or a stranger's, and Postgres would not start.
        # It still refuses while any old backend is attached to the shared memory.
        (data / "postmaster.pid").unlink(missing_ok=True)
        settings = {**SETTINGS, "listen_addresses": HOST, "port": site.ports["client"]}
        options = (f"--{name}={value}" for name, value in settings.items())
        return _command(RELEASES.settle(site), "postgres", data, *options)

    def ready(self, site: Site) -> bool:
        try:
            with psycopg.connect(_url(site, "postgres"), autocommit=True, connect_timeout=2) as connection:
                present = {name for (name,) in connection.execute("SELECT datname FROM pg_database")}
                for name in set(DATABASES.values()) - present:
                    connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        except psycopg.OperationalError:
            return False
        return True

    def env(self, site: Site) -> dict[str, str]:
        return {variable: _url(site, database) for variable, database in DATABASES.items()}

    def follow(self, site: Site, primary: Site) -> None:
        """Make the stopped server a standby of `primary`. Without data it gets a copy of the primary's."""
        url, slot = _url(primary, "postgres"), site.directory.name
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(_ENSURE_SLOT, {"slot": slot})
            syncs_slots = connection.info.server_version >= 170000
        if not (site.directory / "data").exists():
            version = RELEASES.settle(site, primary)
            with _draft(site) as draft:
                source = f"host={HOST} port={primary.ports['client']} user=postgres"
                options = "--dbname", source, "--slot", slot, "--checkpoint=fast", "--no-sync"
                backup = _command(version, "pg_basebackup", draft, *options, "--write-recovery-conf")
                backup = replace(backup, env={**backup.env, "PGPASSWORD": primary.secret})
                run(backup, site.log, "copy the Postgres cluster")
        settings = {"primary_conninfo": f"'{url}?application_name={slot}'", "hot_standby_feedback": "on"}
        site.override(
            "data/postgresql.auto.conf", settings | ({"sync_replication_slots": "on"} if syncs_slots else {})
        )

    def _initialize(self, site: Site) -> None:
        user, version = server_user(), RELEASES.settle(site)
        options = ["--username=postgres", "--auth=scram-sha-256", "--no-sync", "--encoding=UTF8"]
        builtin = ["--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
        options += builtin if numbers(version) >= (17,) else ["--locale=C.UTF-8"]
        # initdb wants a password file outside the data directory that its user can read.
        with (
            _draft(site) as draft,
            tempfile.NamedTemporaryFile("w", dir="/tmp", prefix="laneway-") as password,
        ):
            print(site.secret, file=password, flush=True)
            if user:
                os.fchown(password.fileno(), user.pw_uid, user.pw_gid)
            initdb = _command(version, "initdb", draft, *options, f"--pwfile={password.name}")
            run(initdb, site.log, "create the Postgres cluster")


class Standby(Postgres):
    needs = peers = ("postgres",)

    def prepare(self, site: Site) -> Command:
        data, primary = site.directory / "data", site.peers["postgres"]
        promoted = data.exists() and not (data / "standby.signal").exists()
        if not promoted and listening(primary.ports["client"]):
            self.follow(site, primary)
        return super().prepare(site)

    def ready(self, site: Site) -> bool:
        return super().ready(_with_password(site))

    def env(self, site: Site) -> dict[str, str]:
        return {"STANDBY_URL": super().env(_with_password(site))["DATABASE_URL"]}

    def _initialize(self, site: Site) -> None:
        raise LanewayError("The standby is a copy of postgres, which does not answer. Start that first.")


def _programs(version: str) -> Path:
    return cache.conda("postgres", f"postgresql={version}")


def _command(version: str, program: str, data: Path, *options: str) -> Command:
    user = server_user()
    # The other user owns `data`, but may not be let through its parents (/root, say), and Postgres
    # makes every path absolute. This name for it has no such parents, so none has to be opened up.
    here = Path("/proc/self/cwd") if user and Path("/proc/self/cwd").exists() else data
    env = {"PATH": os.defpath, "LC_ALL": "C"}  # none of the caller's PG* variables
    shell: list[str] = []
    if here != data and numbers(version) < (16,):
        # These leave the directory to look for their programs, and could not come back through its parents.
        shell, here = ["sh", "-c", 'exec 9<. && cd / && exec "$@"', "sh"], Path("/proc/self/fd/9")
    return Command([*shell, _programs(version) / "bin" / program, "-D", here, *options], data, env, user)


def _with_password(standby: Site) -> Site:
    return replace(standby, secret=standby.peers["postgres"].secret)


@contextmanager
def _draft(site: Site) -> Iterator[Path]:
    """The data is built aside, so that an interrupted start is not taken for a database."""
    draft = site.directory / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    if user := server_user():
        os.chown(draft, user.pw_uid, user.pw_gid)
    yield draft
    draft.rename(site.directory / "data")


def _url(site: Site, database: str) -> str:
    return f"postgresql://postgres:{site.secret}@{HOST}:{site.ports['client']}/{database}"
