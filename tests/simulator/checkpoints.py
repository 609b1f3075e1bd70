"""A model of the ledger's SQL for effects: links, checkpoints, waits, and an operator's decisions."""

from dataclasses import dataclass, field

from laneway.streams.effects.steps import Begin, Permit, Receipt
from laneway.testing.ledger import AT_ONCE
from tests.simulator.ledger import Ledger


@dataclass(slots=True)
class Checkpoint:
    version: int
    opened_at: float
    token: str | None = None
    lease_until: float = AT_ONCE
    quiet_at: float = AT_ONCE
    doubted: bool = False
    confirmed: bool = False
    confirmed_id: str | None = None


@dataclass(slots=True)
class Link:
    remote_id: str | None = None
    version: int = 0
    calls: dict = field(default_factory=dict)
    complete: bool = True
    sent: int = 0
    open: Checkpoint | None = None
    quiet_at: float = AT_ONCE


class CheckpointLedger(Ledger):
    def __init__(self, lease, patience):
        super().__init__(heal=False)
        self.lease, self.patience = lease, patience
        self.links = {}
        self.waits = {}  # By version: the event, the record that it needs (None for its own), and since when.

    def link(self, record):
        """Its remote id, its version, its calls, and the version of its open checkpoint."""
        link = self._link(record)
        return link.remote_id, link.version, link.calls, link.open and link.open.version

    def error_code(self, version):
        return self._head(version).error_code

    def take(self, step):
        partition = step.event.partition
        self.writes[partition] += 1
        if type(step) is not Begin:
            return self._finish(step)
        if self.epochs[partition] != step.claim.epoch or self.writes[partition] <= step.claim.mark:
            return Permit("fenced")
        return self._begin(step)

    def resolve(self, version, outcome):
        head = self._head(version)
        if self._in_doubt(head.event) and (outcome == "discarded" or head.error_code == "uncertain"):
            return False
        super().resolve(version, outcome)
        return True

    def decide(self, version, applied, remote_id, outcome):
        event = self._head(version).event
        link = self._link(event.record)
        if not self._in_doubt(event):
            return False
        if applied:
            point = link.open
            point.confirmed, point.confirmed_id, point.doubted = True, remote_id, True
            point.token, point.lease_until = None, AT_ONCE
        elif max(link.open.lease_until, link.open.quiet_at) > self.now:
            return False
        else:
            link.open, link.quiet_at = None, AT_ONCE
        super().resolve(version, outcome)
        return True

    def _link(self, record):
        return self.links.get(record) or self.links.setdefault(record, Link())

    def _head(self, version):
        return next(rows[0] for rows in self.lanes.values() if rows[0].event.version == version)

    def _in_doubt(self, event):
        return self.link(event.record)[3] == event.version

    def _begin(self, step):
        event, now = step.event, self.now
        link, version = self._link(event.record), event.version
        *_, since = self.waits.pop(version, (now,))
        if version < link.sent or (version == link.version and link.complete) or version in self.ended:
            return Permit("done")
        point = link.open
        if point and (point.version != version or (point.lease_until > now and point.token != step.token)):
            self.waits[version] = event, None, now
            return Permit("claimed", open_version=point.version, lease_left=max(point.lease_until - now, 0))
        if not point and version > link.sent and link.quiet_at > now:
            return Permit("late", lease_left=link.quiet_at - now)
        found = [self._link(need.record).remote_id for need in step.needs]
        if None in found and not (point and point.confirmed):
            missing = found.index(None)
            if self._in_circle(event, needed := step.needs[missing].record):
                return Permit("cycle", missing=missing)
            if now - since >= self.patience:
                return Permit("overdue", missing=missing)
            self.waits[version] = event, needed, since
            return Permit("needs", missing=missing, waited=now - since)
        if point is None:
            point = link.open = Checkpoint(version, now, step.token, now + self.lease, link.quiet_at)
        elif point.token != step.token:
            point.doubted, point.quiet_at = True, max(point.quiet_at, point.lease_until)
            point.token, point.lease_until = step.token, now + self.lease
        doubted_for = now - point.opened_at if point.doubted else None
        known = link.remote_id, link.calls, link.version == version, found
        return Permit("go", *known, doubted_for, point.confirmed, point.confirmed_id)

    def _in_circle(self, event, needed):
        behind = {row.event.record for row in self.lanes.get(self.lane_ids.get(event.lane), ())}
        for _ in range(len(self.waits) + 1):
            if needed == event.record or needed in behind:
                return True
            needed = next((n for e, n, _ in self.waits.values() if e.record == needed and n), None)
            if needed is None or self._link(needed).remote_id:
                break
        return False

    def _finish(self, step):
        """The model API never gives one id twice, so there are no conflicts."""
        link = self._link(step.event.record)
        if (point := link.open) is None or point.token != step.token:
            return Receipt("outdated")
        if step.kind == "doubted" or (step.kind == "released" and point.doubted):
            if step.kind == "doubted":
                point.quiet_at = max(point.quiet_at, point.lease_until)
            point.doubted, point.lease_until = True, AT_ONCE
            return Receipt("stored")
        link.open, link.quiet_at = (
            None,
            self.now + self.lease if step.kind == "repeatable" else point.quiet_at,
        )
        if step.kind != "released":
            link.sent, link.calls = step.event.version, dict(step.calls)
        if step.kind == "applied":
            link.version, link.complete, link.remote_id = step.event.version, step.complete, step.remote_id
        return Receipt("stored")

    def _write_letter(self, row):
        if self._in_doubt(row.event):
            row.error_code = "uncertain"
        super()._write_letter(row)

    def _standing(self, owned):
        for rows in self.lanes.values() if self.waits else ():
            head = rows[0]
            if head.error_code == "waiting" and (wait := self.waits.get(head.event.version)):
                over = self._link(wait[1]).remote_id if wait[1] else not self._link(head.event.record).open
                if over and head.event.partition in owned:
                    head.due_at = AT_ONCE
        standing = super()._standing(owned)
        for partition in owned:
            standing.marks[partition] = self.writes[partition]
        return standing
