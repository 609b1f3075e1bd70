"""One transaction for a batch: it moves the fences, and then writes the rows that won."""

import psycopg

FENCES = """
    CREATE TABLE fences (
        version bigint NOT NULL, relation regclass NOT NULL, live boolean NOT NULL,
        key text COLLATE "C", tenant text COLLATE "C", type text COLLATE "C",
        PRIMARY KEY (relation, key, tenant, type))
    WITH (fillfactor = 85)
"""
FENCE = """
    WITH won AS (
        INSERT INTO fences
        SELECT version, %s::regclass, true, ('(' || id || ')') COLLATE "C", '', 'order'
        FROM unnest(%s::text[], %s::bigint[]) AS batch (id, version) ORDER BY 4
        ON CONFLICT (relation, key, tenant, type) DO UPDATE SET version = excluded.version, live = true
        WHERE fences.version < excluded.version
        RETURNING key)
    SELECT coalesce(array_agg(btrim(key, '()')::bigint), '{}') FROM won
"""
UPSERT = """
    INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, %s::json)
    ON CONFLICT (id) DO UPDATE SET {columns}
"""


def writer(job):
    connection = psycopg.connect(job["dsn"], autocommit=True)
    connection.execute(FENCES)
    names = [column.name for column in connection.execute(f"TABLE {job['table']}").description[1:]]
    upsert = UPSERT.format(table=job["table"], columns=", ".join(f"{n} = excluded.{n}" for n in names))

    def write(latest):
        ids = b",".join(latest).replace(b"order:", b"").decode()
        versions = b",".join([version for version, _ in latest.values()]).decode()
        fences = [job["table"], f"{{{ids}}}", f"{{{versions}}}"]
        with connection.transaction():
            [won] = connection.execute(FENCE, fences, binary=True).fetchone()
            rows = b",".join([latest[b"order:%d" % id][1] for id in won]).decode()
            connection.execute(upsert, [f"[{rows}]"])

    return write
