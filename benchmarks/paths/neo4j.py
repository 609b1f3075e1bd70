"""Kafka to Neo4j: a node for each order, without relationships."""

from types import ModuleType

import msgspec
from neo4j import GraphDatabase

from benchmarks.drain import drain
from benchmarks.trial import Result, Site
from benchmarks.workload import Workload, require_equal

SERVICES = ("postgres", "kafka", "neo4j")
EVENTS = 20_000
KEYS = ("distinct",)
ERASE = "MATCH (n:{}) {} CALL (n) {{ DELETE n }} IN TRANSACTIONS OF 5000 ROWS"


def measure(site: Site, contender: ModuleType, workload: Workload) -> Result:
    url, password, label = site.env["NEO4J_URL"], site.env["NEO4J_PASSWORD"], site.name
    target = {"sink": "neo4j", "url": url, "password": password, "label": label}
    driver = GraphDatabase.driver(url, auth=("neo4j", password), notifications_min_severity="OFF")
    with driver, driver.session(database="neo4j") as session:
        session.run(f"CREATE CONSTRAINT {label} FOR (n:{label}) REQUIRE n.id IS UNIQUE").consume()
        try:
            result = drain(site, contender, workload, target)
            orders = session.run(f"MATCH (n:{label}) RETURN properties(n)").value()
            expected = {id: msgspec.json.decode(payload) for id, payload in workload.final.items()}
            require_equal(expected, {order["id"]: order for order in orders})
            return result
        finally:
            session.run(ERASE.format(label, "")).consume()
            session.run(ERASE.format("_LanewayFence|Fence", f"WHERE n.id STARTS WITH '{label}'")).consume()
            session.run(f"DROP CONSTRAINT {label}").consume()
