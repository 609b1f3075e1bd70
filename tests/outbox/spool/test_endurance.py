"""A short `make endurance`."""

from contextlib import closing

import pytest

from tests.outbox.spool.endurance import assert_in_lane_order, endure
from tests.outbox.spool.till import LANES
from tests.support.deployment import Deployment


@pytest.mark.slow
def test_acknowledged_rows_reach_a_sink_through_kills_and_an_outage(
    own_stack, name, tmp_path, make_database, redis_url
):
    stack = own_stack("kafka")
    brokers = stack.env()["KAFKA_BOOTSTRAP_SERVERS"]
    with closing(Deployment(name, tmp_path, make_database(), make_database(), brokers, redis_url)) as shop:
        endure(stack, shop, writes=8000, kills=4)


@pytest.mark.quick
@pytest.mark.parametrize("numbers", [[LANES, *range(LANES)], range(LANES), [*range(LANES + 1), 0]])
def test_the_check_notices_disorder_a_loss_and_a_repeat(numbers):
    with pytest.raises(AssertionError):
        assert_in_lane_order(numbers, LANES + 1)
