"""Orders with their customers and lines, the documents that join them, and an index of those."""

import secrets
from contextlib import contextmanager
from itertools import zip_longest

import httpx
import psycopg

from benchmarks.paths.opensearch import orders
from benchmarks.workload import require_equal

#: Five orders have one customer, and three customers take the three kinds of change.
MULTIPLE = 15
#: No two tables share an id, or PGSync would refresh documents that did not change.
TABLES = """
    CREATE TABLE customers (id bigint PRIMARY KEY, name text, revision integer);
    CREATE TABLE orders (
        id bigint PRIMARY KEY, customer_id bigint, cents bigint, note text, revision integer);
    CREATE TABLE lines (id bigint PRIMARY KEY, order_id bigint, product text, revision integer);
    INSERT INTO customers SELECT 100000000 + n, left(md5(n::text), 16), 0
    FROM generate_series(0, {count} / 5 - 1) n;
    INSERT INTO orders
    SELECT n, 100000000 + n / 5, n * 7919::bigint % 100000, md5(n::text), 0
    FROM generate_series(0, {count} - 1) n;
    INSERT INTO lines SELECT 200000000 + n, n / 3, left(md5(n::text), 8), 0
    FROM generate_series(0, {count} * 3 - 1) n;
    ALTER TABLE orders ADD FOREIGN KEY (customer_id) REFERENCES customers;
    ALTER TABLE lines ADD FOREIGN KEY (order_id) REFERENCES orders;
    CREATE INDEX ON orders (customer_id, id);
    CREATE INDEX ON lines (order_id);
    ANALYZE
"""
#: Changes each of the first documents once: a third each through their order, a line and their customer.
REVISE = """
    UPDATE orders SET revision = {revision} WHERE id < {count} AND id / 5 % 3 = 0;
    UPDATE lines SET revision = {revision}
    WHERE order_id < {count} AND order_id / 5 % 3 = 1 AND id = 200000000 + order_id * 3;
    UPDATE customers SET revision = {revision} WHERE id < 100000000 + {count} / 5 AND (id - 100000000) % 3 = 2
"""
QUERY = """
    SELECT o.id, o.cents, o.note, o.revision,
        json_build_object('name', c.name, 'revision', c.revision) AS customer,
        (SELECT json_agg(json_build_object('id', id, 'product', product, 'revision', revision) ORDER BY id)
         FROM lines WHERE order_id = o.id) AS lines
    FROM orders o LEFT JOIN customers c ON c.id = o.customer_id
    WHERE o.id IN :keys
"""
DOCUMENTS = f"SELECT to_json(d) FROM ({QUERY.replace(':keys', '(SELECT id FROM orders)')}) d ORDER BY id"
#: The same documents in PGSync's terms.
NODES = {
    "table": "orders",
    "columns": ["id", "cents", "note", "revision"],
    "children": [
        {
            "table": "customers",
            "label": "customer",
            "columns": ["name", "revision"],
            "relationship": {"variant": "object", "type": "one_to_one"},
        },
        {
            "table": "lines",
            "columns": ["id", "product", "revision"],
            "relationship": {"variant": "object", "type": "one_to_many"},
        },
    ],
}


def _fields(**kinds):
    return {"properties": {name: {"type": it} if isinstance(it, str) else it for name, it in kinds.items()}}


MAPPING = _fields(
    id="long",
    cents="long",
    note="text",
    revision="integer",
    customer=_fields(name="text", revision="integer"),
    lines=_fields(id="long", product="keyword", revision="integer"),
    # PGSync finds documents by these. Left to itself, OpenSearch would also index some as text.
    _meta=_fields(**dict.fromkeys(("orders", "customers", "lines"), _fields(id="keyword"))),
)


class Index:
    def __init__(self, client, name):
        self.client, self.name = client, name

    def writes(self):
        """So far. Asking refreshes nothing."""
        stats = self.client.get(f"{self.name}/_stats/indexing").raise_for_status().json()
        return stats["_all"]["primaries"]["indexing"]["index_total"]

    def revised(self, revision):
        """How many documents have it."""
        self.client.post(f"{self.name}/_refresh").raise_for_status()
        terms = [{"term": {f"{part}revision": revision}} for part in ("", "customer.", "lines.")]
        reply = self.client.post(f"{self.name}/_count", json={"query": {"bool": {"should": terms}}})
        return reply.raise_for_status().json()["count"]

    def require_equal(self, dsn):
        with psycopg.connect(dsn) as connection, connection.cursor("documents") as cursor:
            cursor.itersize = 5000
            rows = (document for (document,) in cursor.execute(DOCUMENTS))
            for expected, found in zip_longest(rows, orders(self.client, self.name), fillvalue={}):
                found.pop("_meta", None)
                found.get("lines", []).sort(key=lambda line: line["id"])
                id = (expected or found)["id"]
                require_equal({id: expected}, {id: found})


@contextmanager
def index(url):
    name = f"bench{secrets.token_hex(4)}"
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        client.put(name, json={"settings": {"number_of_replicas": 0}, "mappings": MAPPING}).raise_for_status()
        try:
            yield Index(client, name)
        finally:
            client.delete(name)
