"""Real servers and workers under faults. `python -m tests.chaos --help` says how to run it."""
