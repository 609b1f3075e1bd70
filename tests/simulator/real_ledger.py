"""The Postgres ledger behind the interface of the model, so that the same worlds test its SQL."""

import psycopg
from msgspec import json
from msgspec.structs import replace

from laneway.sinks.effect_options import EffectOptions
from laneway.streams import ledger
from laneway.streams.effects.checkpoints import EffectLedger
from laneway.streams.effects.steps import Permit
from laneway.streams.lanes import dlq
from laneway.streams.ledger import stored
from laneway.streams.ledger.owner import OwnerLedger
from laneway.streams.rules.suspects import lane_token

#: One simulated second is this many real ones, so the time that a run really takes counts for nothing.
SCALE = 100_000


class RealLedger(OwnerLedger):
    def __init__(self, config, target):
        super().__init__(config, target, "topic", lambda history: None, config.target(target).heal)
        self.sql = ledger.connect(config)
        self.sql.execute("DELETE FROM targets")

    def advance(self, seconds):
        for table in ("lanes", "held"):
            self.sql.execute(f"UPDATE {table} SET due_at = due_at - %s * interval '1 s'", [seconds * SCALE])
        # These spans are fixed in the SQL, so they are not scaled.
        for column in ("watch_until", "seen_at", "alone_at"):
            self.sql.execute(f"UPDATE owners SET {column} = {column} - %s * interval '1 s'", [seconds])
        self.sql.execute("UPDATE dead_letters SET publish_at = publish_at - %s * interval '1 s'", [seconds])

    def hand_over(self, event):
        rows = [stored.row(event) | {"link_key": event.link_key, "token": lane_token(event.lane)}]
        query = "SELECT hand_over(%s, %s, 1000000, NULL, 'infinity')"
        return self.sql.execute(query, [self._target, json.encode(rows).decode()]).fetchone() == (None,)

    def pause(self, hold):
        self.sql.execute("UPDATE targets SET hold = %s", [hold])

    def letter_versions(self):
        return dict(self.sql.execute("SELECT id, version FROM dead_letters").fetchall())

    def lease_letters(self):
        return dlq.lease_letters(self._config, self.sql)

    def mark_letters(self, letters):
        dlq.mark_letters(self.sql, letters)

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
        return resolved.fetchone() == (1,)

    def park(self, claims, events, failed):
        return super().park(claims, events, {index: _scaled(each) for index, each in failed.items()})

    def settle(self, claims, finished, overtaken, failed):
        return super().settle(claims, finished, overtaken, [(held, _scaled(each)) for held, each in failed])

    def close(self):
        super().close()
        self.sql.close()


class RealCheckpointLedger(RealLedger):
    def __init__(self, config, target, lease, patience):
        super().__init__(config, target)
        [(self._target,)] = self.sql.execute(
            "WITH t AS (INSERT INTO targets VALUES (DEFAULT, %s, %s, false, %s) RETURNING id)"
            " INSERT INTO effect_targets SELECT id, 'earliest', 0 FROM t RETURNING target_id",
            [config.name, target, config.partitions],
        )
        options = EffectOptions(start="earliest").model_copy(update={"max_wait": patience * SCALE})
        self._effects = EffectLedger(config, target, self._target, options, lease * SCALE)

    def advance(self, seconds):
        super().advance(seconds)
        for table, columns in (("links", ("opened_at", "lease_until", "quiet_at")), ("waits", ("since",))):
            earlier = ", ".join(f"{each} = {each} - %(by)s * interval '1 s'" for each in columns)
            self.sql.execute(f"UPDATE {table} SET {earlier}", {"by": seconds * SCALE})

    def take(self, step):
        [answer] = self._effects.commit([step])
        if not isinstance(answer, Permit):
            return answer
        spans = {name: getattr(answer, name) for name in ("doubted_for", "lease_left", "waited")}
        return replace(answer, **{name: span and span / SCALE for name, span in spans.items()})

    def link(self, record):
        query = "SELECT remote_id, version, calls, open_version FROM links WHERE record = %s"
        return self.sql.execute(query, [stored.record_digest(record)]).fetchone() or (None, 0, {}, None)

    def error_code(self, version):
        query = "SELECT error_code FROM dead_letters WHERE version = %s AND status = 'dead'"
        return self.sql.execute(query, [version]).fetchone()[0]

    def decide(self, version, applied, remote_id, outcome):
        try:
            self.sql.execute(
                "SELECT dead_letter_decide(%s, id, %s, %s, %s, 'test', false)"
                " FROM dead_letters WHERE version = %s AND status = 'dead'",
                [self._config.name, applied, remote_id, outcome == "discarded", version],
            )
        except psycopg.Error as error:
            if "may still arrive" not in str(error):
                raise
            return False
        return True

    def close(self):
        super().close()
        self._effects.close()


def _scaled(attempt):
    return attempt._replace(delay=attempt.delay and attempt.delay * SCALE)
