"""Avro: users' schemas, both framings, and a schema registry."""
