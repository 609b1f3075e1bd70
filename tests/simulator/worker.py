"""A worker process around the real rules. Each method is one thing that can happen to it next."""

from msgspec.structs import replace

from laneway.sinks import Retry, Unavailable
from laneway.streams.rules.machine import Machine
from laneway.streams.rules.steps import Ask, Interrupted, Position, Prove, Write
from tests.simulator.truth import Broken


class _Witness:
    """Between a worker and the ledger, it sees that a worker changes nothing once its heir has claimed."""

    def __init__(self, worker):
        self._worker = worker

    def __getattr__(self, method):
        worker, world = self._worker, self._worker.world
        writes = method in ("follow", "park", "settle", "report")

        def call(*arguments):
            if world.verbose:
                world.trace(worker.name, "calls", method, *arguments[1:])
            result = getattr(world.ledger, method)(*arguments)
            if method == "claim" and worker.member and not worker.outdated:
                world.claimants |= dict.fromkeys(arguments[0], worker)
            if method == "report" and world.hold and arguments[2] == world.hold:
                world.at_rest.add(worker)
            if writes and not world.restored:
                for claim in arguments[0]:
                    if world.claimants.get(claim.partition) is not worker:
                        raise Broken(f"{worker.name} wrote to the ledger after its heir had claimed")
            return result

        setattr(self, method, call)
        return call


class Worker:
    stride = 12  # The most that it does before something else happens.

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.machine = Machine(world.policy, world.random)
        self.cursors = {}  # the partitions that it believes it has, and where it reads them
        self.witness = _Witness(self)
        self.member = True
        self.frozen = False
        self.step = None
        self._settled = None  # the assignment that it has fully taken up
        self.answer = None  # a 1-tuple, once the step has taken effect
        self.outdated = False  # the step was asked for before a revocation

    def poll(self):
        """Learn of a rebalance."""
        world = self.world
        if self.member and self._settled == world.owners:
            return
        if gone := [p for p in self.cursors if not self.member or world.owners[p] is not self]:
            if world.chance(0.7):
                self.commit()
            self.machine.revoke(gone)
            self.outdated = self.step is not None
            for partition in gone:
                del self.cursors[partition]
        self.member = True
        # A cooperative rebalance hands a partition on only when its last owner has let go, or was expelled.
        busy = {p for other in world.workers if other.member for p in other.cursors}
        if new := [p for p, owner in enumerate(world.owners) if owner is self and p not in busy]:
            starts = {partition: world.committed.get(partition, Position(0, 0)) for partition in new}
            self.cursors |= {partition: start.offset for partition, start in starts.items()}
            self.machine.assign(starts)
            world.trace(self.name, "assigned", starts)
        self._settled = list(world.owners) if len(self.cursors) == world.owners.count(self) else None

    def fetch(self):
        events, ends, log = [], {}, self.world.log
        for partition, cursor in self.cursors.items():
            if cursor < len(log[partition]) and self.machine.hungry:
                records = log[partition][cursor : cursor + 1 + self.world.pick(8)]
                events += [replace(event) for event in records if event]
                self.cursors[partition] = ends[partition] = cursor + len(records)
        if ends:
            self.machine.feed(events, ends)

    def commit(self):
        self.world.commit(self, self.machine.positions)

    def advance(self):
        """Ask for a step, let it take effect, or take its answer. False if there is nothing to do."""
        world = self.world
        if self.step is None:
            self.step, self.outdated = self.machine.start(world.now), False
            return self.step is not None
        if self.answer is None:
            self.answer = (self._perform(self.step),)
            if world.verbose:
                world.trace(self.name, self.step, "->", self.answer[0])
        else:
            (answer,), self.answer = self.answer, None
            self.step = self.machine.answer(answer, world.now)
        if type(self.step) is Write and self in world.at_rest:
            raise Broken(f"{self.name} writes, though it said that it was paused")
        if type(self.step) is Prove and self.answer is None and world.chance(0.7):
            self.advance()
        return True

    def _perform(self, step):
        world = self.world
        if isinstance(step, Prove):
            if self.outdated or world.fault("commit refused"):
                return Interrupted("no answer")
            return None if world.commit(self, step.positions) else Interrupted("not a member")
        down = Interrupted("no answer") if isinstance(step, Ask) else Unavailable("no answer")
        if world.ledger_down if isinstance(step, Ask) else world.sink_down:
            return down
        if world.fault("lands late"):
            world.late.append(step)
            return down
        if type(step) is not Write:
            answer = world.take_effect(step, self.witness)
            return down if world.fault("reply lost") else answer
        return self._write(step.events, down)

    def _write(self, events, down):
        world = self.world
        if len(events) > world.largest_write:
            return world.note("write too slow") and down
        zombie = self.outdated or not self.member
        if len(events) > 1 and not world.kind.endswith("atomic") and world.fault("partial batch"):
            count = 1 + world.pick(len(events) - 1)
            outcomes = world.write(events[:count], zombie)
            if world.chance(0.5):
                return outcomes + [down] * (len(events) - count)
            world.truth.retried.update(event.version for event in events)
            return outcomes  # too few, which must not pass for success
        answer = world.write(events, zombie)
        if world.fault("reply lost"):
            if world.chance(0.7):
                return down
            world.truth.retried.update(event.version for event in events)
            return Retry("it worked, but the sink says otherwise")
        return answer
