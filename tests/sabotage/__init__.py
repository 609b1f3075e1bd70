"""Breaks the product on purpose, to prove the checker. `make sabotage` runs it."""
