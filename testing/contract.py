"""The tests that every projection must pass, on its real backend.

    class TestMySink(SinkContract):
        outages = ("down", "password")

        @pytest.fixture
        def backend(self):
            return MyBackend()

Where a backend cannot be put to one of the tests, set that test to None in the subclass and say why.
"""

import pytest

from .contract_backend import FIELDS, LOSSES, OUTAGES, WRONG_PASSWORD, Backend, Target, delete, put

pytest.register_assert_rewrite(
    *(f"{__name__}_{part}" for part in ("failures", "fences", "reading", "records", "repair"))
)

from .contract_failures import FailureTests  # noqa: E402
from .contract_fences import FenceTests  # noqa: E402
from .contract_reading import ReadingTests  # noqa: E402
from .contract_records import RecordTests  # noqa: E402
from .contract_repair import RepairTests  # noqa: E402

__all__ = [
    "FIELDS",
    "LOSSES",
    "OUTAGES",
    "WRONG_PASSWORD",
    "Backend",
    "SinkContract",
    "Target",
    "delete",
    "put",
]


class SinkContract(FenceTests, FailureTests, RecordTests, ReadingTests, RepairTests):
    """Subclass it, under a name that pytest collects, and supply a `backend` fixture."""
