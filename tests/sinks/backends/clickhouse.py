from contextlib import closing, contextmanager

import clickhouse_connect

from laneway.schemas.events.event import exact_json
from laneway.sinks.clickhouse.sink import ClickHouseSink
from laneway.testing.contract import WRONG_PASSWORD, Backend
from tests.sinks.backends.embedded import dead_server

OWN = "_type String, _tenant String, _version UInt64, _deleted UInt8, _format UInt8"
COLUMNS = """
    n Nullable(Int64), text Nullable(String), amount Nullable(Decimal(76, 21)), ratio Nullable(Float64),
    moment Nullable(DateTime64(6, 'UTC')), blob Nullable(String), tags Array(String),
    mood Nullable(Enum('calm', 'cross')), document Nullable(String)"""
ENGINE = "ENGINE = ReplacingMergeTree(_version, _deleted)"


class ClickHouseBackend(Backend):
    """It holds the folder only during a call. A worker in another process must be stopped for that."""

    sink = ClickHouseSink
    destination = "records"

    def __init__(self, folder):
        self.folder = str(folder)

    def client(self):
        return closing(clickhouse_connect.get_client(interface="chdb", path=self.folder))

    def sql(self, *statements):
        with self.client() as client:
            for statement in statements:
                client.command(statement)

    def rows(self, query):
        with self.client() as client:
            return client.query(query).result_rows

    def table(self, columns, order="id", engine=ENGINE, more=""):
        self.sql(
            f"CREATE TABLE records ({columns}, {OWN}) {engine} ORDER BY ({order}, _type, _tenant) {more}"
        )
        return {"path": self.folder, "table": "records"}

    def create(self, key, per_tenant):
        columns = ", ".join([*(f"{field} String" for field in key), COLUMNS])
        # As a replicated table does, it drops an insert that equals an earlier one.
        return self.table(columns, ", ".join(key), more="SETTINGS non_replicated_deduplication_window = 100")

    def records(self):
        with self.client() as client:
            found = list(client.query("SELECT * FROM records FINAL WHERE NOT _deleted").named_results())
        return [{**row, "document": exact_json.decode(row.get("document") or "null")} for row in found]

    def lose(self, kind):
        again = ("CREATE TABLE new AS records", "DROP TABLE records", "RENAME TABLE new TO records")
        self.sql(
            *{"emptied": ["TRUNCATE records"], "deleted": ["DELETE FROM records WHERE 1"]}.get(kind, again)
        )

    def restart(self):
        """The engine stops with its last client. A merge is what could drop a tombstone."""
        self.sql("OPTIMIZE TABLE records FINAL")

    def add_foreign(self):
        self.sql("INSERT INTO records (id, _type, _version, _format) VALUES ('foreign', 'customer', 1, 1)")

    @contextmanager
    def outage(self, kind):
        if kind in ("down", "frozen"):
            with dead_server(kind) as options:
                yield {**options, "url": options["url"].replace("//", f"//nobody:{WRONG_PASSWORD}@")}
            return
        setting = {
            "full": "min_free_disk_ratio_to_perform_insert",
            "read_only": "table_readonly",
            "too_many_parts": "parts_to_throw_insert",
        }.get(kind)
        alter = "ALTER TABLE records {} SETTING " + str(setting)
        self.sql(alter.format("MODIFY") + " = 1" if setting else "RENAME TABLE records TO away")
        yield None
        self.sql(alter.format("RESET") if setting else "RENAME TABLE away TO records")


@contextmanager
def clickhouse_backend(folder):
    """The embedded engine, on an empty folder."""
    yield ClickHouseBackend(folder)
