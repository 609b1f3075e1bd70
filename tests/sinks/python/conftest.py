import threading

import pytest

from tests.sinks.shaping.conftest import project  # noqa: F401


@pytest.fixture
def release():
    """What a hanging handler waits for, so that none outlives its test."""
    event = threading.Event()
    yield event
    event.set()
