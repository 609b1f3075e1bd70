from tests.ops.conftest import laneway  # noqa: F401
