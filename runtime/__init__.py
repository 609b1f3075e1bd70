"""Plumbing that knows nothing of events: clients, migrations, back-off, child processes and health."""
