"""Neo4j as a destination."""
