import pytest

from laneway.ops.demo.comparison import Snapshot
from laneway.runtime.errors import LanewayError

ORDER = {"id": 1, "customer": 3, "status": "paid"}


@pytest.mark.parametrize(
    ("cache", "message"),
    [
        ({}, "order 1: .* cache has no row"),
        ({1: ORDER, 2: ORDER | {"id": 2}}, "order 2: the source has no row"),
        ({1: ORDER | {"status": "placed"}}, "status=paid, and cache has .* status=placed"),
    ],
    ids=["missing", "left over", "changed"],
)
def test_each_kind_of_difference_is_named(cache, message):
    snapshot = Snapshot({1: ORDER}, {"cache": cache, "reporting": {1: dict(ORDER)}}, {})
    snapshot.require_equal("reporting")
    assert (snapshot.behind("cache", 3), snapshot.behind("cache", 4)) == (1, 0)
    with pytest.raises(LanewayError, match=message):
        snapshot.require_equal("cache")
