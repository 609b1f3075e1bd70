"""The combinations that are run. Each version is in some cell; their product would take hours."""

from typing import NamedTuple


class Cell(NamedTuple):
    python: str
    postgres: str
    kafka: str
    protocol: str

    @property
    def environment(self):
        return {
            "LANEWAY_POSTGRES_VERSION": self.postgres,
            "LANEWAY_KAFKA_VERSION": self.kafka,
            "LANEWAY_TEST_GROUP_PROTOCOL": self.protocol,
        }


CELLS = {
    "3.11": Cell("3.11.14", "15.18", "3.3.2", "classic"),
    "3.12": Cell("3.12.15", "16.14", "3.9.2", "classic"),
    "3.13": Cell("3.13.16", "17.10", "4.0.2", "consumer"),
    "3.14": Cell("3.14.8", "18.6", "4.4.0", "classic"),
    "3.15": Cell("3.15.1", "18.6", "4.4.0", "consumer"),
}
