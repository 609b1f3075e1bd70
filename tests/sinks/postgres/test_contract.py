import pytest

from laneway.testing.contract import LOSSES, SinkContract
from tests.sinks.backends.postgres import CAUSES_AND_REPAIRS, postgres_backend

pytestmark = pytest.mark.quick


class TestPostgres(SinkContract):
    losses = LOSSES
    outages = ("down", "frozen", "password", *CAUSES_AND_REPAIRS)

    @pytest.fixture
    def backend(self, private_stack):
        with postgres_backend(private_stack) as backend:
            yield backend
