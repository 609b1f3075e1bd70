"""The Cypher of one target. Names come from the options and are checked there; values are parameters."""

from collections.abc import Sequence

from .options import Neo4jOptions

FENCE, ABSENT = "_LanewayFence", "_LanewayAbsent"

INDEXES = """
SHOW RANGE INDEXES YIELD entityType, labelsOrTypes, properties, state, owningConstraint
WHERE entityType = 'NODE' RETURN collect([labelsOrTypes[0], properties, state, owningConstraint])
"""
# A read takes no lock, so each fence is written to before it is read. Otherwise two writers both find
# themselves newer, and the slower one wins.
LOCK = f"""
UNWIND $rows AS id MERGE (f:{FENCE} {{id: id}}) SET f.locked = true
RETURN collect([id, f.state, elementId(f)])
"""
FENCES = f"UNWIND $rows AS id MATCH (f:{FENCE} {{id: id}}) RETURN collect([id, f.state])"
# A row is the element id that LOCK gave, which spares a second search of the index, and the new state.
MOVE = "UNWIND $rows AS row MATCH (f) WHERE elementId(f) = row[0] SET f.state = row[1]"
# The count is stored, so a graph without placeholders pays for no search.
HELD = f"""
MATCH (p:{ABSENT}) WITH count(p) AS placeholders WHERE placeholders > 0
UNWIND $rows AS id MATCH (:{ABSENT} {{_laneway: id}}) RETURN collect(id)
"""
UNLINK = """
UNWIND $rows AS row MATCH ()-[r]->() WHERE elementId(r) = row[0] AND r._laneway_from = row[1] DELETE r
"""
SWEEP = f"UNWIND $rows AS id MATCH (p:{ABSENT} {{_laneway: id}}) WHERE NOT EXISTS {{ (p)--() }} DELETE p"


def constraint(label: str, key: Sequence[str]) -> str:
    names = ", ".join(f"n.`{name}`" for name in key)
    return f"CREATE CONSTRAINT IF NOT EXISTS FOR (n:`{label}`) REQUIRE ({names}) IS UNIQUE"


class Statements:
    """Unless said otherwise, a row is a node's id, and a map that holds at least its key."""

    def __init__(self, options: Neo4jOptions, fields: Sequence[str]) -> None:
        tenant = [options.tenant_property] if options.tenant_property else []
        key = list(dict.fromkeys([*fields, *tenant]))
        node = _pattern(options.label, key, "row[1]")
        each_node = f"UNWIND $rows AS row MATCH (n{node})"
        self.indexes = [(FENCE, ["id"]), (ABSENT, ["_laneway"]), (options.label, key)]
        self.keys = f"MATCH (n:`{options.label}`) RETURN n {{{', '.join(f'.`{name}`' for name in key)}}}"
        self.read = f"{each_node} RETURN collect([row[0], properties(n)])"
        # Here a row is a row of MOVE, with the properties in its middle.
        self.upsert = f"{MOVE.replace('row[1]', 'row[2]')} MERGE (n{node}) SET n = row[1]"
        self.adopt = f"""
            UNWIND $rows AS row MATCH (p:{ABSENT} {{_laneway: row[0]}}) WHERE NOT EXISTS {{ ({node}) }}
            REMOVE p:{ABSENT} SET p = row[1], p:`{options.label}`
        """
        # What other records still refer to becomes a placeholder, and SWEEP removes the rest.
        self.vacate = f"""
            {each_node}
            CALL (n) {{ MATCH (n)-[r]-() WHERE r._laneway_from IS NULL DELETE r }}
            REMOVE n:$(labels(n)) SET n = {{_laneway: row[0]}}, n:{ABSENT}
        """

        def owned(path: str) -> str:
            return f"""
                {each_node}{path}(m) WHERE r._laneway_from = row[0]
                RETURN collect([row[0], elementId(r), m:{ABSENT}, type(r), startNode(r) = n, r._laneway_to])
            """

        self.all_links = owned("-[r]-")
        # By type and direction, so that a write of a customer does not walk through all of its orders.
        paths = [
            f"-[r:`{each.type}`]->" if each.direction == "out" else f"<-[r:`{each.type}`]-"
            for each in options.relationships
        ]
        self.links = [owned(path) for path in dict.fromkeys(paths)]
        self.link: list[str] = []
        for each, path in zip(options.relationships, paths, strict=True):
            other = list(dict.fromkeys([*each.key, *([] if each.shared else tenant)]))
            self.indexes.append((each.label, other))
            create = f"CREATE (n){path}(m) SET r._laneway_from = row[0], r._laneway_to = row[2]"
            # Here a row ends with the other node's id and key.
            self.link.append(f"""
                {each_node} OPTIONAL MATCH (found{_pattern(each.label, other, "row[3]")})
                FOREACH (m IN CASE WHEN found IS NULL THEN [] ELSE [found] END | {create})
                FOREACH (id IN CASE WHEN found IS NULL THEN [row[2]] ELSE [] END |
                    MERGE (m:{ABSENT} {{_laneway: id}}) {create})
            """)


def _pattern(label: str, key: Sequence[str], source: str) -> str:
    return f":`{label}` {{{', '.join(f'`{name}`: {source}.`{name}`' for name in key)}}}"
