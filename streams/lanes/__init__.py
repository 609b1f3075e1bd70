"""The lanes role: agents that drive the rules against Kafka, a sink and the ledger."""
