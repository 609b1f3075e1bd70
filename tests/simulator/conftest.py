import pytest

from laneway.schemas.config import Config
from laneway.streams import ledger
from tests.simulator.effect_world import TARGET


@pytest.fixture
def config(database):
    targets = {name: {"sink": "redis", "heal": name == "True"} for name in ("True", "False", TARGET)}
    document = {"name": "sim", "postgres": {"dsn": database}, "types": {"row": {"key": ["id"]}}}
    document["kafka"] = {"bootstrap.servers": "never.invalid"}  # Its settings say how long a lease is.
    config = Config(document | {"targets": targets})
    ledger.install(config)
    return config
