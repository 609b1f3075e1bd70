"""The CRM that the effect target calls. It loses replies, and its record of calls is the evidence."""

from collections import Counter
from contextlib import contextmanager

from tests.chaos.checker.evidence import Call, Row
from tests.support.crm import Crm, Fault

#: The poison that it refuses until the operator pardons it.
REFUSED = 1
_MISHAPS = {
    "lost replies": Fault(drop="after"),
    "replies cut short": Fault(drop="midway"),
    "lost requests": Fault(drop="before"),
    "errors after the work": Fault(status=500, apply=True),
    "errors before the work": Fault(status=503),
    "throttled calls": Fault(status=429, headers={"Retry-After": "1"}),
}
_WEIGHTS = (6, 1, 1, 1, 1, 1)


class Api(Crm):
    def __init__(self):
        super().__init__(latency=0.02)
        self.history, self.figures, self.pardons = [], Counter(), set()
        self.by_token, self.present = {}, set()
        """What the operator can see: each call that took effect, and the records that exist."""
        self.mishap_share, self.random = 0, None
        self.hook, self.after = self._meet, self._note
        self._owners, self._traps = {}, []

    def target(self):
        """Only the delete may be repeated, so that every other call must take effect at most once."""
        one = f"{self.url}/contact/{{remote_id}}"
        return {
            "sink": "http",
            "start": "earliest",
            "concurrency": 64,
            "headers": {"X-Worker": "${CHAOS_WORKER:-init}"},
            "create": {"url": f"{self.url}/contact", "id": "id"},
            "update": {"url": one, "repeatable": False},
            "delete": {"url": one},
            "lookup": {"url": f"{self.url}/contact?token={{token}}", "id": "results.0.id"},
        }

    def rows(self):
        return {
            row["id"]: Row(*(row[name] for name in Row._fields)) for row in self.records["contact"].values()
        }

    @contextmanager
    def ambush(self):
        """The next write takes effect and gets no answer. Yields a list, which gets its sender's name."""
        senders = []
        self._within(lambda: self._traps.append(senders))
        try:
            yield senders
        finally:
            senders.append(None)
            self.release()

    def _meet(self, call):
        if call.method == "GET":
            # Its search misses some records, so that the operator gets creates to resolve too.
            made = self.by_token.get(token := int(call.query["token"]))
            found = f'{{"id": "{made.remote_id}"}}' if made and token % 8 else ""
            self.figures["creates found by a lookup"] += bool(found)
            return Fault(status=200, body=f'{{"results": [{found}]}}'.encode())
        row = call.data
        if row.get("poison") == REFUSED and row["token"] not in self.pardons:
            return Fault(status=422)
        self._traps = [senders for senders in self._traps if not senders]
        if self._traps:
            self._traps[0].append(call.headers["x-worker"])
            return Fault(hang="after")
        if self.random.random() < self.mishap_share:
            [name] = self.random.choices(list(_MISHAPS), _WEIGHTS)
            self.figures[name] += 1
            return _MISHAPS[name]
        return None

    def _note(self, call):
        row = call.data
        record = row["id"] if row else self._owners[call.id]
        self._owners.setdefault(call.id, record)
        self.history.append(made := Call(call.action, record, row.get("token"), call.id))
        self.by_token[made.token] = made
        (self.present.add if row else self.present.discard)(record)
