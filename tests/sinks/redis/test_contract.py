import pytest

from laneway.sinks import Readable
from laneway.sinks.redis.sink import RedisSink
from laneway.testing.contract import LOSSES, SinkContract
from laneway.testing.contract_repair import RepairTests
from tests.sinks.backends.redis import redis_backend

pytestmark = pytest.mark.quick


class TestRedis(SinkContract):
    losses = LOSSES
    outages = ("down", "frozen", "full", "read_only", "password", "no_replicas", "denied")

    @pytest.fixture(params=["redis", "valkey"])
    def backend(self, private_stack, request):
        with redis_backend(private_stack, request.param) as backend:
            yield backend


class Unopenable(RedisSink):
    reopen = Readable.reopen


class TestASinkThatCannotReopen(RepairTests):
    pytest_generate_tests = SinkContract.pytest_generate_tests
    losses = LOSSES

    @pytest.fixture
    def backend(self, private_stack):
        with redis_backend(private_stack) as backend:
            backend.sink = Unopenable
            yield backend
