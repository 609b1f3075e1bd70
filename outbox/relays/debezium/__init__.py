"""Debezium as the relay, and the worker that looks after it."""
