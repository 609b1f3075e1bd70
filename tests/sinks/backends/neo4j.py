from contextlib import contextmanager

from neo4j import GraphDatabase

from laneway.schemas.events.event import exact_json
from laneway.sinks.neo4j.sink import Neo4jSink
from laneway.testing.contract import WRONG_PASSWORD, Backend
from tests.support.proxy import Proxy


class Neo4jBackend(Backend):
    sink = Neo4jSink
    destination = "nowhere"

    def __init__(self, stack, driver, proxy):
        self.stack, self.driver, self.proxy = stack, driver, proxy
        self.address = {"url": proxy.url, "password": stack.env()["NEO4J_PASSWORD"]}

    def run(self, statement, **parameters):
        records = self.driver.execute_query(statement, parameters, database_="neo4j").records
        return [tuple(record) for record in records]

    def create(self, key, per_tenant):
        # Each key has a label of its own, so that constraints, and with them query plans, can stay.
        self.label = "_".join(["Copy", *key, *["tenant"] * per_tenant])
        return {**self.address, "label": self.label, "tenant_property": "tenant" if per_tenant else None}

    def records(self):
        found = [node for (node,) in self.run(f"MATCH (n:{self.label}) RETURN properties(n)")]
        for node in found:
            if "document" in node:
                node["document"] = exact_json.decode(node["document"])
        return found

    def lose(self, kind):
        self.run(f"MATCH (n{f':{self.label}' if kind == 'emptied' else ''}) DETACH DELETE n")

    def restart(self):
        self.stack.stop("neo4j", kill=True)
        self.stack.start("neo4j")

    def spoil(self, id):
        return {"n": 2**70 + 1}

    def add_foreign(self):
        self.run(f"CREATE (:Other {{id: 'x'}}), (:{self.label} {{n: 1}}), (:{self.label} {{id: [1]}})")

    @contextmanager
    def outage(self, kind):
        if kind in ("down", "frozen"):
            with self.proxy.outage(kind):
                yield None
        else:
            yield {"password": {"password": WRONG_PASSWORD}, "missing": {"database": self.destination}}[kind]


@contextmanager
def neo4j_backend(stack):
    """A graph without nodes, on a stack whose Neo4j no other test uses meanwhile."""
    stack.up(["neo4j"])
    url, auth = stack.env()["NEO4J_URL"], ("neo4j", stack.env()["NEO4J_PASSWORD"])
    quiet = {"notifications_min_severity": "OFF", "telemetry_disabled": True, "liveness_check_timeout": 1}
    with GraphDatabase.driver(url, auth=auth, **quiet) as driver, Proxy(url) as proxy:
        backend = Neo4jBackend(stack, driver, proxy)
        backend.run("MATCH (n) DETACH DELETE n")
        yield backend
