"""A worker whose sink is an effect. In the dispatcher's place, it takes the life cycle's steps singly."""

from laneway.sinks.base import NOT_ATTEMPTED, Failure, Unavailable
from laneway.streams.effects.steps import SEND_WITHIN, Begin, Finish
from laneway.streams.rules.steps import Later, Wait, Write
from tests.simulator.truth import Broken
from tests.simulator.worker import Worker


class Flight:
    """One run of the life cycle."""

    def __init__(self, world, event, claim):
        world.tokens += 1
        self.steps = world.lifecycle.advance(event, claim, f"{world.tokens:032x}")
        self.step, self.began, self.outcome = next(self.steps), world.now, None


class EffectWorker(Worker):
    stride = 24

    def __init__(self, world, name):
        super().__init__(world, name)
        self.flights = {}  # By version. They outlast their write, and even their partition.
        self.lanes = None  # Of the write under way: the indexes that each lane has left.

    def advance(self):
        world = self.world
        flying = [flight for flight in self.flights.values() if flight.step] if self.flights else ()
        if self.lanes is not None:
            if self.lanes and not (world.chance(0.5) and world.fault("write cut short")):
                self._advance_lane(self.lanes[world.pick(len(self.lanes))])
            else:
                self._end_write()
            return True
        if flying and (not world.fault_rate or world.chance(0.3)):
            self._fly(flying[world.pick(len(flying))])
            return True
        busy = super().advance()
        if type(self.step) is Write and self.answer is None:
            self._begin_write()
        return busy

    def _begin_write(self):
        lanes = {}
        for index, event in enumerate(self.step.events):
            lanes.setdefault(event.lane, []).append(index)
        self.lanes, self.outcomes = list(lanes.values()), [NOT_ATTEMPTED] * len(self.step.events)
        self.claims = {claim.partition: claim for claim in self.machine.claims}

    def _advance_lane(self, lane):
        event = self.step.events[lane[0]]
        if (flight := self.flights.get(event.version)) is None:
            flight = self.flights[event.version] = Flight(self.world, event, self.claims[event.partition])
        if flight.step and self._fly(flight):
            return
        del self.flights[event.version]
        if flight.outcome is not None and not isinstance(flight.outcome, Later):
            self.outcomes[lane.pop(0)] = flight.outcome
            if not lane or isinstance(flight.outcome, Failure):
                self.lanes.remove(lane)

    def _end_write(self):
        for index, *_ in self.lanes:
            busy = self.step.events[index].version in self.flights or self.world.chance(0.2)
            self.outcomes[index] = Wait("under way", code="busy", seconds=0.25) if busy else Later()
        self.lanes, self.answer = None, (self.outcomes,)
        self.world.trace(self.name, self.step, "->", self.outcomes)

    def _fly(self, flight):
        """False once it has ended."""
        world, step = self.world, flight.step
        if isinstance(step, Begin | Finish):
            answer = self._ask(step)
            if isinstance(answer, Unavailable) and type(step) is Finish:
                return True  # It is asked again.
        else:
            answer = world.request(step) if world.now - flight.began < SEND_WITHIN else Later()
        world.trace(self.name, step, "->", answer)
        try:
            flight.step = flight.steps.send(answer)
        except StopIteration as end:
            flight.step, flight.outcome = None, end.value
        return flight.step is not None

    def _ask(self, step):
        world = self.world
        if world.ledger_down:
            return Unavailable("no answer")
        if world.fault("lands late"):
            world.late.append(step)
            return Unavailable("no answer")
        answer = world.take_effect(step)
        if answer.verdict == "go" and world.claimants.get(step.event.partition) is not self:
            raise Broken(f"{self.name} opened a checkpoint after its heir had claimed")
        return Unavailable("no answer") if world.fault("reply lost") else answer
