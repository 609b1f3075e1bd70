from contextlib import closing

import pytest

from laneway.streams import ledger
from tests.support.deployment import Deployment


@pytest.fixture
def books(name, tmp_path, make_database):
    """A deployment with a ledger and nothing else. Its Kafka and Redis are never contacted."""
    deployment = Deployment(name, tmp_path, make_database(), make_database(), "unused", "redis://unused")
    ledger.install(deployment.config)
    return deployment


@pytest.fixture
def connection(books):
    with closing(ledger.connect(books.config)) as opened:
        yield opened
