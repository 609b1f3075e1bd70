from tests.streams.jobs.repair.conftest import _untuned, laneway  # noqa: F401
