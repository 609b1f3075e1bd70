"""The operator: answers each dead letter once, with a plain JSON command on the admin topic."""

import json
import time
from collections import defaultdict
from contextlib import suppress

from confluent_kafka import Producer

from tests.chaos.shop import CACHE
from tests.chaos.witness import OUTAGES

#: Letters wait up to this long, so that followers gather behind them and some heal by themselves.
MAX_WAIT_SECONDS = 2
_OPEN = """
    SELECT d.id, t.name, d.value FROM laneway.dead_letters d JOIN laneway.targets t ON t.id = d.target_id
    WHERE d.status = 'dead' ORDER BY d.id
"""


class Operator:
    def __init__(self, shop, witness, random):
        self._shop, self._witness, self._random = shop, witness, random
        self._producer = Producer(witness.client | {"message.timeout.ms": 0})
        self._due, self._answered = {}, set()
        self.discards = defaultdict(dict)
        self.hurry = False
        """Set for the drain: no waiting, and no requeue that is bound to fail."""

    def attend(self):
        chosen = defaultdict(list)
        with suppress(*OUTAGES):
            for id, target, value in self._witness.source(_OPEN):
                due = self._due.setdefault(id, time.monotonic() + self._random.random() * MAX_WAIT_SECONDS)
                if id not in self._answered and (self.hurry or time.monotonic() >= due):
                    chosen[self._decide(id, target, json.loads(value) if value else None)].append(id)
                    self._answered.add(id)
        for command, ids in chosen.items():
            body = {"id": f"{command}-{ids[0]}", "command": command, "select": {"ids": ids}}
            self._producer.produce(f"{self._shop.name}.admin", json.dumps(body))
        self._producer.poll(0)

    def close(self):
        self._producer.purge()
        self._producer.poll(0)

    def _decide(self, id, target, row):
        """`row` is None for an oversize event, which no repair of the target can help."""
        dice = self._random.random()
        if dice < 0.15 and not self.hurry:
            return "requeue"
        if dice < 0.4 or row is None:
            self.discards[target][id] = self._witness.position(target)
            return "discard"
        if target == CACHE.name:
            # Not DEL, which the history would take for the sink's. It fails if the sink has the key by now.
            self._shop.redis.eval("redis.pcall('LPOP', KEYS[1])", 1, self._shop.key(row["id"]))
        else:
            self._witness.reporting(
                f"INSERT INTO {target}.pardons VALUES (%s) ON CONFLICT DO NOTHING", row["token"]
            )
        return "requeue"
