"""The Postgres ledger behind the interface of the model, so that the same worlds test its SQL."""

from laneway.streams import ledger
from laneway.streams.ledger.owner import OwnerLedger

#: One simulated second is this many real ones, so the time that a run really takes counts for nothing.
SCALE = 100_000


class RealLedger(OwnerLedger):
    def __init__(self, config, target):
        super().__init__(config, target, "topic", lambda history: None)
        self.sql = ledger.connect(config)
        self.sql.execute("DELETE FROM targets")

    def advance(self, seconds):
        for table in ("lanes", "held"):
            self.sql.execute(f"UPDATE {table} SET due_at = due_at - %s * interval '1 s'", [seconds * SCALE])

    def held_versions(self):
        return {version for (version,) in self.sql.execute("SELECT version FROM held")}

    def dead_versions(self):
        counted = "SELECT coalesce(sum(held), 0) FROM"
        held, by_lane, by_owner = self.sql.execute(
            f"SELECT (SELECT count(*) FROM held), ({counted} lanes), ({counted} owners)"
        ).fetchone()
        assert held == by_lane == by_owner
        rows = self.sql.execute("SELECT version FROM dead_letters WHERE status = 'dead' ORDER BY id")
        return [version for (version,) in rows]

    def resolve(self, version, outcome):
        ids = "array(SELECT id FROM dead_letters WHERE version = %s)"
        resolved = self.sql.execute(f"SELECT dead_letters_resolve({ids}, %s, 'test')", [version, outcome])
        assert resolved.fetchone() == (1,)

    def park(self, claims, events, failed):
        return super().park(claims, events, {index: _scaled(each) for index, each in failed.items()})

    def settle(self, claims, finished, overtaken, failed):
        return super().settle(claims, finished, overtaken, [(held, _scaled(each)) for held, each in failed])

    def close(self):
        super().close()
        self.sql.close()


def _scaled(attempt):
    return attempt._replace(delay=attempt.delay and attempt.delay * SCALE)
