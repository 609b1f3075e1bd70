from contextlib import closing

import pytest

from laneway.outbox.relays import lease
from laneway.outbox.relays.debezium import supervisor, sweeper
from tests.outbox.source import Relayed, Source


@pytest.fixture
def source(name, database):
    """A database for the write side alone, not yet installed."""
    with closing(Source(name, database)) as made:
        yield made


@pytest.fixture
def role(source, name):
    source.sql(f"CREATE ROLE {name}")
    yield name
    source.sql(f"RESET ROLE; DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


@pytest.fixture
def make_relayed(name, database, kafka, request, monkeypatch):
    """`make_relayed(kind)` adds topics and a relay to that, initialised but not yet running."""
    made = []
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.3)
    for module in (supervisor, sweeper):
        monkeypatch.setattr(module, "CHECK_SECONDS", 0.3)

    def make(kind, dsn=database, servers=kafka, **settings):
        made.append(Relayed(name, dsn, servers, lambda: request.getfixturevalue("connect_url")))
        made[-1].document.update(settings)
        made[-1].switch(kind)
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture(params=["builtin", "debezium", "wal"])
def relayed(request, make_relayed):
    return make_relayed(request.param)
