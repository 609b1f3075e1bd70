"""Orders with their lines and customer, and a refresher that a test turns by hand."""

from contextlib import closing

from laneway.outbox.capture.refresher import Refresher
from tests.outbox.source import Source, exact
from tests.support.waiting import until

TABLES = """
    CREATE TABLE customers (id bigint PRIMARY KEY, name text, seen int);
    CREATE TABLE products (id int PRIMARY KEY, title text);
    CREATE TABLE sales (id bigint PRIMARY KEY, customer_id bigint REFERENCES customers, parts int DEFAULT 1);
    CREATE TABLE lines (
        id int PRIMARY KEY, sale_id bigint REFERENCES sales, product_id int REFERENCES products);
    CREATE INDEX ON sales (customer_id, id);
    CREATE INDEX ON lines (sale_id);
    INSERT INTO customers VALUES (1, 'Ada'), (2, 'Bo');
    INSERT INTO products VALUES (1, 'tea'), (2, 'milk');
"""
QUERY = """
    SELECT s.id, c.name, 100 / s.parts AS share, ARRAY(
        SELECT title FROM lines l JOIN products p ON p.id = product_id WHERE sale_id = s.id ORDER BY l.id
    ) AS titles
    FROM sales s LEFT JOIN customers c ON c.id = s.customer_id WHERE s.id IN :keys AND s.parts >= 0
"""
SALE = {"table": "sales", "query": QUERY, "refresh_on": ["lines", "customers", "products"]}


class Joined(Source):
    def refresher(self):
        return self.cleanup.enter_context(closing(Refresher(self.config)))

    def marks(self):
        return self.sql("SELECT count(*) FROM laneway.dirty")

    def drain(self):
        with closing(Refresher(self.config)) as refresher:

            def done():
                while refresher.round():
                    pass
                return not self.marks()

            until(done, 60, lambda: self.sql("SELECT array_agg(error) FROM laneway.routes"))

    def latest(self):
        """The last event of each record, once no mark is left."""
        self.drain()
        return {(row.tenant, row.subject): row for row in self.take()}

    def documents(self, field):
        """That field of each document that was sent, by id. None stands for a delete."""
        bodies = [exact(row.payload) for row in self.latest().values()]
        return {body["id"]: body.get(field) for body in bodies}

    def turn(self, route="root", connection=None):
        return (
            (connection or self.db).execute("SELECT laneway.refresh('sale', %s, 100)", [route]).fetchone()[0]
        )
