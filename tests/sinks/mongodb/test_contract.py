import pytest

from laneway.testing.contract import LOSSES, SinkContract
from tests.sinks.backends.mongodb import mongodb_backend


@pytest.fixture
def backend(private_stack):
    with mongodb_backend(private_stack) as backend:
        yield backend


class TestMongoDB(SinkContract):
    losses = (*LOSSES, "dropped_with_fences")
    outages = ("down", "frozen", "full", "read_only", "password", "missing", "denied")
