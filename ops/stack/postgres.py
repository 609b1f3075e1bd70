"""Postgres with logical WAL, and two databases: `app` and `reporting`."""

import os
import pwd
import shutil
import signal
import tempfile
from pathlib import Path

import psycopg
from psycopg import sql

from . import cache
from .process import Command, run
from .service import HOST, Service, Site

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


class Postgres(Service):
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave
    abort_signal = signal.SIGQUIT  # SIGKILL would leak shared memory

    def install(self) -> Path:
        return cache.conda("postgres", "postgresql=18.6")

    def prepare(self, site: Site) -> Command:
        data = site.directory / "data"
        if not data.exists():
            self._initialize(site, data)
        # After a crash its pid may be an unreaped process's, or a stranger's, and Postgres would not start.
        # It still refuses while any old backend is attached to the shared memory.
        (data / "postmaster.pid").unlink(missing_ok=True)
        settings = {**SETTINGS, "listen_addresses": HOST, "port": site.ports["client"]}
        return self._command("postgres", data, *(f"--{name}={value}" for name, value in settings.items()))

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

    def _initialize(self, site: Site, data: Path) -> None:
        # Built aside, so that an interrupted initdb is not taken for a database.
        draft = site.directory / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        if user := _user():
            os.chown(draft, user.pw_uid, user.pw_gid)
        options = ["--username=postgres", "--auth=scram-sha-256", "--no-sync", "--encoding=UTF8"]
        options += ["--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
        # initdb wants a password file outside the data directory that its user can read.
        with tempfile.NamedTemporaryFile("w", dir="/tmp", prefix="laneway-") as password:
            print(site.secret, file=password, flush=True)
            if user:
                os.fchown(password.fileno(), user.pw_uid, user.pw_gid)
            initdb = self._command("initdb", draft, *options, f"--pwfile={password.name}")
            run(initdb, site.log, "create the Postgres cluster")
        draft.rename(data)

    def _command(self, program: str, data: Path, *options: str) -> Command:
        user = _user()
        # The other user owns `data`, but may not be let through its parents (/root, say), and Postgres
        # makes every path absolute. This name for it has no such parents, so none has to be opened up.
        here = Path("/proc/self/cwd") if user and Path("/proc/self/cwd").exists() else data
        env = {"PATH": os.defpath, "LC_ALL": "C"}  # none of the caller's PG* variables
        return Command([self.install() / "bin" / program, "-D", here, *options], data, env, user)


def _user() -> pwd.struct_passwd | None:
    """Postgres refuses to run as root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def _url(site: Site, database: str) -> str:
    return f"postgresql://postgres:{site.secret}@{HOST}:{site.ports['client']}/{database}"
