from contextlib import contextmanager

import psycopg
from psycopg.conninfo import make_conninfo

from laneway.runtime.postgres import connect
from laneway.schemas.events.event import exact_json
from laneway.sinks.postgres.sink import PostgresSink
from laneway.testing.contract import FIELDS, WRONG_PASSWORD, Backend
from tests.support.proxy import Proxy

# No test can fill the disk, so a trigger makes the server raise the error that a full one does.
FULL = """
CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
CREATE TRIGGER no_room BEFORE INSERT ON copies FOR EACH ROW EXECUTE FUNCTION no_room()
"""
READ_ONLY = """
ALTER DATABASE reporting SET default_transaction_read_only = on; COMMIT;
SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name LIKE 'laneway sink%'
"""
RECREATE = "CREATE TABLE new (LIKE copies INCLUDING ALL); DROP TABLE copies; ALTER TABLE new RENAME TO copies"
CAUSES_AND_REPAIRS = {
    "full": (FULL, "DROP TRIGGER no_room ON copies"),
    "read_only": (READ_ONLY, "SET TRANSACTION READ WRITE; ALTER DATABASE reporting RESET ALL"),
    "missing": ("ALTER TABLE copies RENAME TO gone", "ALTER TABLE gone RENAME TO copies"),
    "no_index": ("DROP INDEX by_id", "CREATE UNIQUE INDEX by_id ON copies (id)"),
}


class PostgresBackend(Backend):
    sink = PostgresSink
    destination = "copies"

    def __init__(self, stack, url, proxy):
        self.stack, self.url, self.proxy = stack, url, proxy

    def run(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(statement)

    def create(self, key, per_tenant):
        key = ["tenant", *key] if per_tenant else key
        columns = dict.fromkeys(key, "text") | FIELDS | {"mood": "mood"}
        self.run(f"""
            DROP SCHEMA IF EXISTS public, laneway CASCADE; CREATE SCHEMA public;
            CREATE TYPE mood AS {FIELDS["mood"]};
            CREATE TABLE copies ({", ".join(f"{name} {kind}" for name, kind in columns.items())});
            CREATE UNIQUE INDEX by_id ON copies ({", ".join(key)})
        """)
        return {"dsn": self.proxy.url, "table": "copies", "tenant_column": "tenant" if per_tenant else None}

    def records(self):
        with connect(self.url, "test") as connection:
            return [
                exact_json.decode(row)
                for (row,) in connection.execute("SELECT to_json(c)::text FROM copies c")
            ]

    def lose(self, kind):
        self.run("TRUNCATE copies" if kind == "emptied" else RECREATE)

    def restart(self):
        self.stack.stop("postgres")
        self.stack.start("postgres")

    @contextmanager
    def outage(self, kind):
        if kind == "password":
            yield {"dsn": make_conninfo(self.url, password=WRONG_PASSWORD)}
        elif kind in ("down", "frozen"):
            with self.proxy.outage(kind):
                yield None
        else:
            cause, repair = CAUSES_AND_REPAIRS[kind]
            self.run(cause)
            try:
                yield None
            finally:
                self.run(repair)


@contextmanager
def postgres_backend(stack):
    """The reporting database of a stack, which `create` empties."""
    stack.up(["postgres"])
    url = stack.env()["REPORTING_URL"]
    with Proxy(url) as proxy:
        yield PostgresBackend(stack, url, proxy)
