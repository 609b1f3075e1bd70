"""`make matrix`: the main scenarios on other versions of Postgres, Kafka and Python."""
