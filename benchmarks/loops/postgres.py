"""One transaction for a batch: it moves the fences, and then writes the rows that won."""

import psycopg

FENCE = """
    WITH won AS (
        INSERT INTO fences SELECT * FROM unnest(%s::bigint[], %s::bigint[]) ORDER BY 1
        ON CONFLICT (id) DO UPDATE SET version = excluded.version WHERE fences.version < excluded.version
        RETURNING id)
    SELECT coalesce(array_agg(id), '{}') FROM won
"""
UPSERT = """
    INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %s::json)
    ON CONFLICT (id) DO UPDATE SET {columns}
"""


def writer(job):
    connection = psycopg.connect(job["dsn"], autocommit=True)
    connection.execute("CREATE TABLE fences (id bigint PRIMARY KEY, version bigint) WITH (fillfactor = 85)")
    names = [column.name for column in connection.execute(f"TABLE {job['table']}").description[1:]]
    upsert = UPSERT.format(table=job["table"], columns=", ".join(f"{n} = excluded.{n}" for n in names))

    def write(latest):
        ids = b",".join(latest).replace(b"order:", b"").decode()
        versions = b",".join([version for version, _ in latest.values()]).decode()
        with connection.transaction():
            [won] = connection.execute(FENCE, [f"{{{ids}}}", f"{{{versions}}}"], binary=True).fetchone()
            rows = b",".join([latest[b"order:%d" % id][1] for id in won]).decode()
            connection.execute(upsert, [f"[{rows}]"])

    return write
