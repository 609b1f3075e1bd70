"""The source goes back."""

import os
import shutil
import signal
from contextlib import contextmanager
from copy import deepcopy
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil
import psycopg

from tests.life.pins import Pins
from tests.life.processes import ROLES
from tests.life.servers import await_postgres, postgres_tool
from tests.support.deployment import query
from tests.support.waiting import until

_ROWS = "SELECT md5(string_agg(t::text, '' ORDER BY id)) FROM items t WHERE id % 4 <> 0"


class Backup(NamedTuple):
    whole: str
    without_laneway: str
    tables: str
    pins: Pins


def dump(shop, name, *options):
    """One can deadlock with Laneway's own DDL, or find a table gone, and is then made again."""
    path = str(shop.directory / f"{name}.dump")
    arguments = ["--format=custom", "--compress=0", f"--file={path}", *options]
    arguments += ["--no-publications"] * (shop.relay == "debezium")
    until(lambda: not postgres_tool("pg_dump", *arguments, shop.source, check=False).returncode, 30)
    return path


def back_up(shop):
    if shop.is_installed():
        shop.backup = Backup(
            dump(shop, "whole"),
            dump(shop, "without", "--exclude-schema=laneway"),
            dump(shop, "tables", "--table=public.*"),
            deepcopy(shop.pins),
        )


def _restore_over(shop, path, *options):
    """The application is stopped for it, and the workers are not. The copies get their columns back too."""
    with shop.writer.paused():
        done = postgres_tool(
            "pg_restore", "--clean", "--if-exists", *options, f"--dbname={shop.source}", path, check=False
        )
    shop.migrate_copies(shop.pins)
    (shop.directory / "restore.log").write_text(done.stderr)
    return f"{done.stderr.count('error:')} errors ignored"


def restore_in_place(shop, source, random):
    shop.pins = deepcopy(shop.backup.pins)
    options = ["--no-publications"] * (shop.relay == "wal" and random.random() < 0.3)
    outcome = " ".join([*options, _restore_over(shop, shop.backup.whole, *options)])
    if query(shop.source, "SELECT kind FROM laneway.relay") == [(shop.relay,)]:
        return outcome
    shop.init()  # The relay's log asks for this.
    shop.processes.stop(*ROLES)
    return f"{outcome}, from before the relay was switched"


def restore_tables_only(shop, source, random):
    return _restore_over(shop, shop.backup.tables)


def restore_without_laneway(shop, source, random):
    """Into a new database of the same name. The triggers fail, as their functions are missing."""
    with shop.writer.paused():
        shop.drop_database(shop.source)
        query(shop.stack.env()["DATABASE_URL"], f"CREATE DATABASE {urlsplit(shop.source).path[1:]}")
        postgres_tool("pg_restore", f"--dbname={shop.source}", shop.backup.without_laneway, check=False)
    return ""


@contextmanager
def losing_commits(dsn):
    """Commits in the block stay in memory, unless a session insists. Then a backend dies."""
    with psycopg.connect(dsn, autocommit=True) as victim:
        victim.execute("ALTER SYSTEM SET synchronous_commit = off")
        victim.execute("SELECT pg_reload_conf()")
        until(lambda: query(dsn, "SHOW synchronous_commit") == [("off",)])
        [(writer,)] = victim.execute("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
        backend = psutil.Process(victim.info.backend_pid)
        os.kill(writer, signal.SIGSTOP)
        try:
            yield
        finally:
            backend.kill()
            os.kill(writer, signal.SIGKILL)
    until(lambda: not psutil.pid_exists(writer) and not backend.is_running())
    await_postgres(dsn)
    query(dsn, "ALTER SYSTEM RESET synchronous_commit")
    query(dsn, "SELECT pg_reload_conf()")


def _note_loss(shop, before):
    lost = query(shop.source, _ROWS) != before
    shop.figures["crashes and failovers that lost commits"] += lost
    return "commits were lost" if lost else "nothing was lost"


def crash_source(shop, source, random):
    with losing_commits(shop.source):
        shop.let_flow(random)
        before = query(shop.source, _ROWS)
    return _note_loss(shop, before)


def _give_to_server(data, copy):
    owner = data.stat()
    for path in [copy, *copy.rglob("*")]:
        os.chown(path, owner.st_uid, owner.st_gid)


def _pull_plug(shop):
    os.kill(shop.stack.pid("postgres"), signal.SIGQUIT)
    until(lambda: not shop.stack.status()["postgres"])


def _go_back(shop, data, copy):
    _pull_plug(shop)
    shutil.rmtree(data)
    copy.rename(data)
    shop.stack.start("postgres")


def restore_disk(shop, source, random):
    """A snapshot of the disk has the replication slots too, so they go back with the rest."""
    data, copy = (shop.stack.directory / "postgres" / name for name in ("data", "snapshot"))
    source.execute("CHECKPOINT")
    _pull_plug(shop)
    shutil.copytree(data, copy)
    _give_to_server(data, copy)
    shop.stack.start("postgres")
    for _ in range(3):  # The workers have to connect again first.
        if shop.let_flow(random):
            break
    before = query(shop.source, _ROWS)
    with shop.writer.paused():
        _go_back(shop, data, copy)
    return _note_loss(shop, before)


def promote_standby(shop, source, random):
    """A standby that has received nothing since it was made takes the primary's address."""
    data, standby = (shop.stack.directory / "postgres" / name for name in ("data", "standby"))
    postgres_tool("pg_basebackup", "--checkpoint=fast", "--no-sync", "-D", standby, "-d", shop.source)
    (standby / "standby.signal").touch()
    _give_to_server(data, standby)
    shop.let_flow(random)
    before = query(shop.source, _ROWS)
    with shop.writer.paused():
        _go_back(shop, data, standby)
        query(shop.source, "SELECT pg_promote()")
    return _note_loss(shop, before)
