from contextlib import closing

from laneway.runtime.reader import NO_END, Reader
from tests.support.waiting import until


def test_a_follower_that_starts_past_the_end_of_a_truncated_partition_misses_nothing(shop):
    shop.document["partitions"] = 1
    config, found = shop.init().config, []
    shop.produce([(b"lane", b"after the truncation", [])])
    with closing(Reader(config, config.group("_test"), config.events_topic, follow=True)) as reader:
        reader.begin({0: range(100, NO_END)})
        until(lambda: found.extend(reader.page(10, 0.1)) or reader.reached[0] == 1)
    assert [record.value() for record in found] == [b"after the truncation"]
