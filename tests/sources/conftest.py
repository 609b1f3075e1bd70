from tests.drift.conftest import _untuned, laneway  # noqa: F401
