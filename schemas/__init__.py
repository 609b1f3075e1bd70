"""The contracts that every other part shares: events, configuration and wire formats."""
