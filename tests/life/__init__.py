"""Puts a deployment through what happens to databases, and checks its copies. `make life` runs it."""
