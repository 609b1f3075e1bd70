"""The WAL relay's versions and checkpoints, and a backfill's signals, against a model of Postgres.

The real `Stamper` reads real pgoutput messages. A commit reaches the WAL some time before it is visible, the
clock may step back, the relay dies anywhere, and a checkpoint that was not durable may be lost. A record's
state is a number that rises with each write, so a copy that goes back shows at once.
"""

import struct
from collections import Counter, deque
from dataclasses import dataclass, field
from random import Random

from laneway.outbox.capture.registry import Type
from laneway.outbox.relays.wal.feed import is_visible
from laneway.outbox.relays.wal.layouts import Layout
from laneway.outbox.relays.wal.pgoutput import EPOCH, START
from laneway.outbox.relays.wal.stamps import Batch, Position, Stamper

ROWS, SIGNALS, KEYS = 1, 2, range(3)
LAYOUTS = {"row": Layout(Type("row", "row", {}, ["id"], None, None, None, relation=ROWS), 0, 2, 2, [])}
#: Each can be left out, to show that the world needs it.
RULES = ("visibility", "end", "gate", "skipping")


def _relation(oid, schema, name, columns):
    described = b"".join(b"\1%b\0%b" % (it.encode(), bytes(8)) for it in columns.split())
    return b"R%b%b\0%b\0f%b%b" % (oid.to_bytes(4), schema, name, len(columns.split()).to_bytes(2), described)


def _insert(oid, *values):
    texts = [None if it is None else str(it).encode() for it in values]
    row = b"".join(b"n" if it is None else b"t" + len(it).to_bytes(4) + it for it in texts)
    return b"I%bN%b%b" % (oid.to_bytes(4), len(values).to_bytes(2), row)


RELATIONS = [
    _relation(ROWS, b"public", b"rows", "id state"),
    _relation(SIGNALS, b"laneway", b"signals", "id floor count type layout closes"),
]


@dataclass
class Transaction:
    xid: int
    messages: list = field(default_factory=list)
    rows: dict = field(default_factory=dict)


class StreamWorld:
    def __init__(self, seed, without=None, verbose=False):
        self.random, self.without, self.verbose, self.seen = Random(seed), without, verbose, Counter()
        self.kind = self.policy = "fenced" if self.random.random() < 0.5 else "unfenced"
        self.clock, self.xid, self.signals = EPOCH + 10**6, 2**32 - 20, 0  # Its ids wrap around.
        self.wal, self.running, self.horizon = [], {}, self.xid + 1
        self.table, self.written = dict.fromkeys(KEYS, 1), 1  # The first rows have no events.
        self.checkpoints = [(Position(0, 0, 1), {})]
        self.topic, self.offset, self.versions, self.handed = [], 0, {}, deque()
        self.copy, self.fences, self.gate = {}, {}, False

    def run(self):
        relay, job, random = self._relay(), self._backfill(), self.random
        for step in range(100_000):
            calm = step > 300
            move = random.choices(
                range(7), (0 if calm else 2, 2, 6, 0 if calm else 0.3, 3, 3, 0 if calm else 0.1)
            )
            match move[0]:
                case 0:
                    self._write()
                case 1 if self.running:
                    self._show(random.choice(list(self.running)))
                case 2:
                    next(relay)
                case 3:
                    self.seen["relay dies"] += 1
                    del self.checkpoints[random.randint(1, len(self.checkpoints)) :]
                    relay = self._relay()
                case 4:
                    self._consume()
                case 5 if next(job, "done") == "done" and calm and self._at_rest():
                    assert self.copy == self.table, "the copy differs"
                    return self.seen
                case 6:
                    self.seen["clock steps back"] += 1
                    self.clock -= random.randrange(1000)
        raise AssertionError("it never comes to rest")

    def _at_rest(self):
        caught_up = self.checkpoints[-1][0].lsn == len(self.wal) and self.offset == len(self.topic)
        return caught_up and not self.running and not self.handed

    def _write(self):
        locked = {key for each in self.running.values() for key in each.rows}
        if free := [key for key in KEYS[1:] if key not in locked]:
            made = Transaction(0)
            for key in self.random.choices(free, k=self.random.choice([1, 1, 2, 9])):
                made.rows[key] = self.written = self.written + 1
                made.messages.append(_insert(ROWS, key, self.written))
            self._commit(made)

    def _commit(self, made):
        made.xid = self.xid = self.xid + 1
        self.clock += self.random.choice([0, 1, 50])
        begin = b"B" + struct.pack("!qqI", 0, self.clock - EPOCH, made.xid % 2**32)
        commit = b"C\0" + struct.pack("!qqq", 0, len(self.wal) + 1, 0)
        self.wal.append([begin, *made.messages, commit])
        self.running[made.xid] = made

    def _show(self, xid):
        self.table |= self.running.pop(xid).rows
        self.horizon = max(self.horizon, xid + 1)

    def _relay(self):
        position, answers = self.checkpoints[-1]
        if self.without == "skipping":
            position = position._replace(done=0)
        self.seen["resumes inside a transaction"] += position.done > 0
        stamper, lsn, arrived = Stamper("laneway", position, LAYOUTS, 1, 1), position.lsn, deque(RELATIONS)
        while True:
            arrived += [message for each in self.wal[lsn:] for message in each]
            lsn, batch = len(self.wal), Batch()
            count = min(self.random.randint(1, 12), len(arrived))
            stamper.read((bytes(START) + arrived.popleft() for _ in range(count)), batch)
            yield
            while self.without != "visibility":
                if is_visible(batch.xids, self.horizon, [it for it in self.running if it < self.horizon]):
                    break
                self.seen["waits to see a commit"] += 1
                yield
            while self.gate:
                yield
            for version, *_, (key, state), _ in (it for each in batch.changes.values() for it in each):
                self._send(int(key), int(state), version + 2)
                yield
            answers = answers | {it.id: it.version for it in batch.answers}
            if batch.answers or self.random.random() < 0.5:
                self.checkpoints.append((stamper.position, answers))

    def _send(self, key, state, version):
        if state not in self.versions:
            assert version > max(self.versions.values(), default=0), "a version fell"
        assert self.versions.setdefault(state, version) == version, "a repeat has another version"
        self.topic.append((key, state, version))

    def _consume(self):
        """What was handed over is in its lane, before each event that the target has yet to read."""
        if self.handed:
            self._apply(*self.handed.popleft())
        elif self.offset < len(self.topic):
            self.offset += 1
            if (event := self.topic[self.offset - 1]) not in self.topic[: self.offset - 1]:
                self._apply(*event)

    def _apply(self, key, state, version):
        if self.kind == "unfenced" or version > self.fences.get(key, 0):
            if self.verbose:
                print(f"record {key} gets state {state} at version {version}")
            assert state >= self.copy.get(key, 0), "the copy went back"
            self.copy[key], self.fences[key] = state, version

    def _signal(self, count=1):
        self.signals = id = self.signals + 1
        self._commit(Transaction(0, [_insert(SIGNALS, id, 0, count, None, None, "f")]))
        while id not in self.checkpoints[-1][1]:
            yield
        return self.checkpoints[-1][1][id]

    def _backfill(self):
        for _ in range(6):
            first = yield from self._signal(len(KEYS))
            yield
            chunk = [(key, state, first + key) for key, state in self.table.items()]
            yield
            if self.without != "end":
                yield from self._signal()
            end = len(self.topic)
            while self.offset < end:
                yield
            yield
            assert not {version for *_, version in chunk} & {*self.versions.values()}, "a version is shared"
            if self.kind == "fenced":
                for row in chunk:
                    self._apply(*row)
                    yield
                continue
            self.gate = self.without != "gate"
            unchanged = [row for row in chunk if self.table[row[0]] == row[1]]
            for _ in range(self.random.randrange(20)):
                yield
            self.handed += unchanged
            self.gate = False
