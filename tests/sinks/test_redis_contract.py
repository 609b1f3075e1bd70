import pytest

from laneway.testing.contract import SinkContract
from tests.sinks.backends.redis import redis_backend

pytestmark = pytest.mark.quick


class TestRedis(SinkContract):
    outages = ("down", "frozen", "full", "read_only", "password", "no_replicas", "denied")

    @pytest.fixture(params=["redis", "valkey"])
    def backend(self, private_stack, request):
        with redis_backend(private_stack, request.param) as backend:
            yield backend
