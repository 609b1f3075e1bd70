import pytest

from laneway.testing.contract import LOSSES, SinkContract
from tests.sinks.backends.s3 import s3_backend


@pytest.fixture
def backend(private_stack):
    with s3_backend(private_stack) as backend:
        yield backend


class TestS3(SinkContract):
    losses = LOSSES
    batch_size = 150  # Each event is two requests.
    race_rounds = 4
