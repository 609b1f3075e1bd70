"""From the outbox to Kafka: the built-in relay, Debezium, and what they share."""
