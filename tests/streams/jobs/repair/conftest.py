import pytest

from laneway.streams.jobs import runner
from tests.ops.conftest import laneway  # noqa: F401


@pytest.fixture(autouse=True)
def _untuned(monkeypatch):
    """The commands run in this process, which must keep its priority."""
    monkeypatch.setattr(runner, "tune_process", lambda: None)
