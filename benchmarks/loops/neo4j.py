"""One statement for a batch: it locks each fence, compares it, and writes the nodes that won."""

import msgspec
from neo4j import GraphDatabase

WRITE = """
    UNWIND $rows AS row MERGE (f:Fence {id: row[0]}) SET f.locked = true
    WITH f, row WHERE coalesce(f.version, 0) < row[1] SET f.version = row[1]
    MERGE (n:%s {id: row[2].id}) SET n = row[2]
"""


def writer(job):
    driver = GraphDatabase.driver(job["url"], auth=("neo4j", job["password"]), telemetry_disabled=True)
    driver.execute_query("CREATE CONSTRAINT IF NOT EXISTS FOR (f:Fence) REQUIRE f.id IS UNIQUE")
    label, decode = job["label"], msgspec.json.decode

    def write(latest):
        rows = [
            (f"{label} {key.decode()}", int(v), decode(data)) for key, (v, data) in sorted(latest.items())
        ]
        driver.execute_query(WRITE % label, rows=rows, database_="neo4j")

    return write
