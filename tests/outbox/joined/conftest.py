from contextlib import closing

import pytest

from tests.outbox.joined.shop import SALE, TABLES, Joined


@pytest.fixture
def empty(name, database):
    with closing(Joined(name, database)) as made:
        yield made


@pytest.fixture
def sales(empty):
    """Sales 1 and 2 are Ada's and 3 is Bo's. Sale 1 has a line. No mark or event is waiting."""
    empty.sql(TABLES)
    empty.sql("INSERT INTO sales VALUES (1, 1), (2, 1), (3, 2); INSERT INTO lines VALUES (1, 1, 1)")
    empty.install(sale=SALE)
    return empty
