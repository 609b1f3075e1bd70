"""The operator: answers each dead letter with a plain JSON command on the admin topic.

Only a receipt that turns the command down makes it look again, so a lost command leaves the run stuck.
"""

import json
import time
from collections import Counter, defaultdict
from contextlib import suppress

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tests.chaos.shop import CACHE, CRM, TIMEOUT_SECONDS
from tests.chaos.witness import OUTAGES

#: Letters wait up to this long, so that followers gather behind them and some heal by themselves.
MAX_WAIT_SECONDS = 2
#: A call that has not arrived this long after its dead letter never will: its lease has run out.
QUIET_SECONDS = TIMEOUT_SECONDS + 2.5
_OPEN = """
    SELECT d.id, t.name, d.value, d.error_code
    FROM laneway.dead_letters d JOIN laneway.targets t ON t.id = d.target_id
    WHERE d.status = 'dead' ORDER BY d.id
"""


class Operator:
    def __init__(self, shop, witness, random):
        self._shop, self._witness, self._random = shop, witness, random
        self._producer = Producer(witness.client | {"message.timeout.ms": 0})
        self._receipts = Consumer(witness.client | {"group.id": "operator", "enable.auto.commit": False})
        self._due, self._answered, self._sent = {}, set(), {}
        self.refusals = []
        self.discards = defaultdict(dict)
        self.figures = Counter()
        self.hurry = False
        """Set for the drain: no waiting, and no requeue that is bound to fail."""

    def attend(self):
        chosen, resolved = defaultdict(list), defaultdict(list)
        with suppress(*OUTAGES):
            self._read_receipts()
            for id, target, value, code in self._witness.source(_OPEN):
                if code in ("uncertain", "unconfirmed"):
                    if id not in self._answered and (answer := self._look(id, code, json.loads(value))):
                        resolved[answer].append(id)
                        self._answered.add(id)
                    continue
                due = self._due.setdefault(id, time.monotonic() + self._random.random() * MAX_WAIT_SECONDS)
                if id not in self._answered and (self.hurry or time.monotonic() >= due):
                    chosen[self._decide(id, target, json.loads(value) if value else None)].append(id)
                    self._answered.add(id)
        for command, ids in chosen.items():
            self._send(command, ids)
        for (command, *fields), ids in resolved.items():
            self._send(command, ids, **dict(zip(("applied", "remote_id"), fields, strict=False)))
        self._producer.poll(0)

    def close(self):
        self._producer.purge()
        self._producer.poll(0)
        self._receipts.close()

    def _read_receipts(self):
        """A step that lands late can put a call in doubt after its letter was written."""
        if not self._receipts.assignment():
            self._receipts.assign([TopicPartition(f"{self._shop.name}.results", 0, OFFSET_BEGINNING)])
        for record in self._receipts.consume(1000, 0):
            receipt = {} if record.error() else json.loads(record.value())
            ids = self._sent.get(receipt.get("id"))
            if ids and (receipt["status"] != "done" or receipt.get("skipped")):
                self.refusals.append(receipt)
                self.figures["commands that were turned down"] += 1
                self._sent[receipt["id"]] = None
                self._answered -= set(ids)
                for id in ids:
                    self._due.pop(id, None)

    def _send(self, command, ids, **fields):
        body = {"id": f"{command}-{len(self._sent)}", "command": command, "select": {"ids": ids}, **fields}
        self._sent[body["id"]] = ids
        self._producer.produce(f"{self._shop.name}.admin", json.dumps(body))

    def _look(self, id, code, row):
        """Into the CRM. Returns the command and what it says was found there, or None if it is too early."""
        api, deleted = self._shop.api, "token" not in row
        quiet = time.monotonic() >= self._due.setdefault(id, time.monotonic() + QUIET_SECONDS)
        call = None if deleted else api.by_token.get(row["token"])
        if code == "unconfirmed":  # A call that may be repeated has run out of attempts.
            return ("requeue",)
        if call and call.action == "create":
            self.figures["resolved as applied, with a remote id"] += 1
            return "resolve", True, call.remote_id
        if call or (deleted and row["id"] not in api.present):
            self.figures["resolved as applied"] += 1
            return "resolve", True
        if quiet:
            self.figures["resolved as not applied"] += 1
            return "resolve", False
        return None

    def _decide(self, id, target, row):
        """`row` is None for an oversize event, which no repair of the target can help."""
        dice = self._random.random()
        if dice < 0.15 and not self.hurry:
            return "requeue"
        if dice < 0.4 or row is None:
            self.discards[target].setdefault(id, self._witness.position(target))
            return "discard"
        if target == CACHE.name:
            # Not DEL, which the history would take for the sink's. It fails if the sink has the key by now.
            self._shop.redis.eval("redis.pcall('LPOP', KEYS[1])", 1, self._shop.key(row["id"]))
        elif target == CRM.name:
            self._shop.api.pardons.add(row["token"])
        else:
            self._witness.reporting(
                f"INSERT INTO {target}.pardons VALUES (%s) ON CONFLICT DO NOTHING", row["token"]
            )
        return "requeue"
