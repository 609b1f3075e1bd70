import pytest

from laneway.outbox.relays.wal import relay

THINGS = "CREATE TABLE things (id int PRIMARY KEY, name text, secret text)"


@pytest.fixture
def make_streamed(make_relayed, monkeypatch):
    """`make_streamed(sql, **types)` is under the WAL relay, which is not yet running."""
    monkeypatch.setattr(relay, "BEAT_SECONDS", 0.3)

    def make(sql=THINGS, settings=None, **types):
        made = make_relayed("wal", **settings or {})
        made.sql(sql)
        made.install(**types or {"thing": {"table": "things", "except_columns": ["secret"]}})
        return made

    return make


@pytest.fixture
def streamed(make_streamed):
    return make_streamed()
