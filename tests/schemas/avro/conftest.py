import json
from contextlib import closing

import pytest

from tests.sinks.backends.kafka import kafka_backend
from tests.support.registry import FakeRegistry


@pytest.fixture
def registry():
    with closing(FakeRegistry()) as server:
        yield server


@pytest.fixture
def save(tmp_path):
    def save(schema, name="order.avsc"):
        (tmp_path / name).write_text(json.dumps(schema))
        return tmp_path / name

    return save


@pytest.fixture
def log(kafka):
    with kafka_backend(kafka, "events") as backend:
        yield backend
