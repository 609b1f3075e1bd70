"""One seed: a small log, a few workers, a storm of faults, and then calm in which everything must drain."""

from collections import Counter
from functools import cache
from random import Random

from msgspec.structs import replace

from laneway.runtime.errors import Halt
from laneway.schemas.config.settings import RetrySettings
from laneway.schemas.events.event import Event
from laneway.schemas.events.wire import Decoder, make_event
from laneway.streams.rules.policy import Policy
from laneway.streams.rules.steps import Ask, Interrupted, ReadFences, Write
from tests.simulator.dlq_topic import DlqTopic
from tests.simulator.ledger import Ledger
from tests.simulator.truth import Broken, Truth
from tests.simulator.worker import Worker

MAX_CALM_STEPS = 20_000
RETRIES = [RetrySettings(attempts=n, first_delay="200ms", max_delay="2s") for n in (1, 2, 3)]


@cache
def make(record, version, lane, readable):
    event = make_event("row", {"id": record}, version, link_key=f"lane {lane}", deleted=version % 5 == 0)
    payload = event.payload if readable else b"not JSON"
    return Decoder(["row"], 1000).decode(event.lane, payload, event.headers, 0, 0)


def _brief(value):
    if isinstance(value, Event):
        return f"v{value.version}"
    if isinstance(value, Write | ReadFences):
        return f"{type(value).__name__} {_brief(value.events)}"
    if hasattr(value, "intent") or hasattr(value, "token"):  # A step of the life cycle.
        what = getattr(value, "kind", "") or getattr(getattr(value, "call", ""), "name", "")
        return f"{type(value).__name__} {what} {_brief(getattr(value, 'intent', value).event)}"
    if isinstance(value, list | tuple):
        return f"[{' '.join(map(_brief, value))}]"
    return "Ask" if isinstance(value, Ask) else repr(value) if isinstance(value, Exception) else str(value)


class World:
    worker_type, restorable, storm, quiet_spells = Worker, True, 100, 2

    def __init__(self, seed, make_ledger=None, verbose=False):
        self.random = Random(seed)
        self.verbose, self.seen, self._dice = verbose, Counter(), self.random.random
        choose = self.random.choice
        self.set_up(make_ledger)
        self.log = [[] for _ in range(choose([1, 2, 3]))]
        self.lane_count = choose([1, 2, 4])
        self.homes = [self.pick(self.lane_count) for _ in range(choose([2, 4, 8]))]  # each record's lane
        self.fault_rate, self.bad_rate = choose([0.01, 0.05, 0.15]), choose([0.05, 0.2, 0.4])
        self.largest_write = choose([1, 2, 1000, 1000, 1000])  # a slow sink times out on more
        self.now, self.committed, self.late = 0.0, {}, []
        self.sink_down = self.ledger_down = self.restored = False
        self.backup = None
        self.claimants, self.writes = {}, 0
        self.workers = [self.worker_type(self, f"worker {n}") for n in range(choose([1, 2, 3]))]
        self.owners = [choose(self.workers) for _ in self.log]
        # Each world has only some kinds of fault, so that a rare one gets to happen often.
        faults = [self.crash, self.rebalance, self.freeze, self.repeat, self.outage, self.operate]
        self.faults = [fault for fault in faults if self.chance(0.6)] + [self.land, self.operate]
        if self.restorable and hasattr(self.ledger, "backup") and self.chance(0.1):
            self.faults.append(self.restore)
        elif self.chance(0.25):  # Not with a restore: no topic has what was handed over.
            self.faults += [self.hand_over, self.hand_over]
        self.dlq = DlqTopic(self) if self.chance(0.2) else None
        if self.dlq:
            self.faults += [self.dlq.publish, self.dlq.publish]
        self.hold, self.at_rest = None, set()
        if seed % 7 == 5 and self.restore not in self.faults:
            self.faults += [self.pause, self.pause]

    def set_up(self, make_ledger):
        choose = self.random.choice
        self.kind = choose(["atomic", "stops", "unordered", "unordered-atomic"])
        heal = self.chance(0.7)
        self.policy = Policy(
            target="simulated",
            retry=choose(RETRIES),
            coalesce=heal and self.chance(0.8),
            ordered=not self.kind.startswith("unordered"),
            probe=heal and self.chance(0.7),
            max_parked=choose([3, 1000, 1000, 1000]),
            batch_size=choose([1, 3, 8, 50]),
            batch_bytes=choose([30, 10_000]),
            filter_bits=choose([8, 1024]),
        )
        self.truth = Truth(heal, self.policy.retry.attempts)
        self.ledger = (make_ledger or Ledger)(heal)

    def run(self):
        """Raises `Broken`. Returns what happened, by kind."""
        for worker in self.workers:
            worker.poll()
        for _ in range(30 + self.pick(self.storm)):
            self._guarded(self._stormy_step)
        self.fault_rate, self.sink_down, self.ledger_down = 0, False, False
        if self.hold:
            self.pause()
        self._calm()
        if not self.restored and len(self.ledger.held_versions()) < self.policy.max_parked:
            self.check_rest()
        self.truth.poison.clear()
        for _ in range(200):
            if not self.late and self._drained():
                break
            while self.late:
                self.land()
            self.attend()
            self._calm(briefly=True)
        else:
            raise Broken("the ledger never drained, or a partition still lags")
        self.check_end()
        return self.seen

    def attend(self):
        for version in self.ledger.dead_versions():
            self.resolve(version, "discarded" if self.hopeless(version) else "requeued")

    def hopeless(self, version):
        return version in self.truth.unreadable

    def check_rest(self):
        if stuck := self.truth.stuck(self.ledger.dead_versions(), self.policy.probe):
            raise Broken(f"versions {stuck} are stuck, though nothing is wrong with them")

    def check_end(self):
        if left := [
            version for version, event in self.truth.events.items() if not self.truth.finished(event)
        ]:
            raise Broken(f"versions {left} were lost")
        if self.dlq:
            self.dlq.check_drained()

    def chance(self, probability):
        return self._dice() < probability

    def pick(self, count):
        return int(self._dice() * count)

    def fault(self, name):
        return self._dice() < self.fault_rate and self.note(name)

    def note(self, name, *details):
        self.seen[name] += 1
        self.trace(name, *details)
        return True

    def trace(self, *words):
        if self.verbose:
            print(f"{self.now:7.2f}", *map(_brief, words))

    # The servers

    def commit(self, worker, positions):
        if not worker.member:
            return False
        for partition, position in positions.items():
            if position != self.committed.get(partition):
                if not self.restored:
                    self.truth.check_commit(
                        self.log[partition][: position.offset], self.ledger.held_versions()
                    )
                self.committed[partition] = position
                self.trace(worker.name, "commits", partition, position)
        return True

    def write(self, events, zombie):
        self.writes += 1
        # A write that was on its way when an operator discarded its event cannot be called back.
        return self.truth.write(events, self.kind, may_revive=zombie or self.restored)

    def take_effect(self, step, ledger=None):
        if isinstance(step, ReadFences):
            return [self.truth.fences[event.record] or None for event in step.events]
        if not isinstance(step, Ask):
            return self.write(step.events, zombie=True)
        try:
            return step.call(ledger or self.ledger)
        except Interrupted as fenced:
            self.note("fenced")
            return fenced

    def tick(self, seconds):
        self.now += seconds
        self.ledger.advance(seconds)

    # What can happen

    def publish(self, handed=False):
        truth, version, record = self.truth, len(self.truth.events) + 1, self.pick(len(self.homes))
        if self.chance(0.1):
            self.homes[record] = self.pick(self.lane_count)
        lane, flaw = self.homes[record], self.pick(5) if self.chance(self.bad_rate) else None
        event, partition = make(record, version, lane, flaw != 2), lane % len(self.log)
        if not handed:
            self._append(event, partition)
        elif not self._hand(replace(event, partition=partition, offset=-1)):
            return
        truth.publish(event)
        if flaw in (0, 1):
            truth.flaky[version] = 1 + self.pick(4)
        elif flaw:
            (truth.unreadable if flaw == 2 else truth.poison).add(version)
        if self.verbose:
            self.trace("published", f"v{version} of record {record} in lane {lane}")

    def hand_over(self):
        self.publish(handed=True)

    def _hand(self, event):
        """A job parks it behind the owner's back, once the owner has dealt with the rest of its lane."""
        held, truth = self.ledger.held_versions(), self.truth
        if not all(each.version in held or truth.finished(each) for each in truth.lanes[event.lane]):
            return False
        return self.ledger.hand_over(event) and self.note("handed over", event)

    def repeat(self):
        partition = self.pick(len(self.log))
        start = self.pick(len(self.log[partition]))
        for event in filter(None, self.log[partition][start : start + 1 + self.pick(5)]):
            self._append(event, partition)
            self.note("repeated event", event.version)

    def crash(self):
        index = self.pick(len(self.workers))
        old, new = self.workers[index], self.worker_type(self, f"worker {index} at {self.now:.2f}")
        if isinstance(old.step, Ask | Write) and old.answer is None:
            self.late.append(old.step)
        self.workers[index] = new
        self.owners = [self.random.choice(self.workers) if owner is old else owner for owner in self.owners]
        self.note("crash", old.name)

    def rebalance(self):
        self.owners[self.pick(len(self.log))] = self.random.choice(self.workers)
        self.note("rebalance")

    def freeze(self):
        worker = self.random.choice(self.workers)
        worker.frozen = not worker.frozen
        if worker.frozen:
            worker.member = False
            self.owners = [
                self.random.choice(self.workers) if each is worker else each for each in self.owners
            ]
            self.note("freeze", worker.name)

    def outage(self):
        self.sink_down, self.ledger_down = self.chance(0.3), self.chance(0.3)
        self.note("outage", self.sink_down, self.ledger_down)

    def pause(self):
        """Or resume. A worker that has said that it is paused must begin no write."""
        self.hold, self.at_rest = None if self.hold else f"pause {self.seen['pause']}", set()
        self.ledger.pause(self.hold)
        self.note("pause", self.hold)

    def land(self):
        if self.late:
            step = self.late.pop(self.pick(len(self.late)))
            self.trace("late", step, "->", self.take_effect(step))

    def operate(self):
        if dead := self.ledger.dead_versions():
            version = self.random.choice(dead)
            if self.chance(0.5):
                self.truth.poison.discard(version)
            self.resolve(version, self.random.choice(["requeued", "discarded"]))

    def resolve(self, version, outcome):
        self.truth.check_dead([version])
        self.ledger.resolve(version, outcome)
        if outcome == "discarded":
            self.truth.discarded.add(version)
        self.note(outcome, version)

    def restore(self):
        if self.backup is None:
            self.backup = self.ledger.backup()
        else:
            self.ledger.restore(self.backup)
            self.backup, self.restored = None, True
            self.late = [step for step in self.late if not isinstance(step, Ask)]  # their connections died
            self.note("ledger restored")

    def _append(self, event, partition):
        records = self.log[partition]
        records.append(replace(event, partition=partition, offset=len(records)))
        if self.chance(0.15):
            records.append(None)  # a transaction marker, or a type that the target does not receive

    def _guarded(self, action):
        try:
            return action()
        except Halt:
            if not self.restored:
                raise
        self.note("halt")  # The operator rewinds the target and starts it again.
        self.restart()
        self.committed = {}
        return True

    def restart(self):
        self.workers = [self.worker_type(self, f"worker {n} restarted") for n in range(len(self.workers))]
        self.owners = [self.random.choice(self.workers) for _ in self.log]

    def _stormy_step(self):
        dice = self._dice()
        if dice < 0.17:
            self.publish()
        elif dice < 0.27:
            self.tick(self._dice() * (1 if dice < 0.255 else 16))  # Some outlast a lease or a watch.
        elif dice < 0.39:
            self.faults[self.pick(len(self.faults))]()
        elif not (worker := self.workers[self.pick(len(self.workers))]).frozen:
            if self.chance(0.9 if worker.member else 0.2):
                worker.poll()
            worker.fetch()
            for _ in range(1 + self.pick(worker.stride)):
                if not worker.advance():
                    break
            if self.chance(0.4):
                worker.commit()

    def spell(self, quiet):
        """Longer than any delay."""
        return 6

    def progress(self):
        """A write that was too slow is progress too: the next is smaller."""
        return self.writes, self.seen["write too slow"]

    def _drained(self):
        for partition, records in enumerate(self.log):
            if self.committed.get(partition, (0, 0))[0] != len(records):
                return False
        return not self.ledger.held_versions()

    def _calm(self, briefly=False):
        """Run until nothing is left or nothing changes; `briefly`, until the operator has work again."""
        quiet, before = 0, None
        for _ in range(500):
            self.tick(self.spell(quiet))
            halted = self._guarded(self._calm_spell)
            offsets = {partition: position.offset for partition, position in self.committed.items()}
            after = (offsets, self.ledger.held_versions(), self.progress(), self.seen["fenced"])
            quiet, before = (quiet + 1 if after == before and not halted else 0), after
            drained = self._drained() and not self.restored  # A restored ledger only looks empty.
            if quiet == self.quiet_spells or drained or (briefly and self.ledger.dead_versions()):
                return self.truth.check_dead(self.ledger.dead_versions())
        raise Broken("it never came to rest")

    def _calm_spell(self):
        for worker in self.workers:
            worker.poll()
        for worker in self.workers:
            for _ in range(MAX_CALM_STEPS):
                if worker.step is None:
                    worker.fetch()
                if not worker.advance():
                    break
            else:
                raise Broken(f"{worker.name} spins")
            worker.commit()
