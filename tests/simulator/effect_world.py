"""A world whose sink is an effect: the real life cycle between a ledger and a model API."""

from dataclasses import replace
from functools import cache
from uuid import UUID

from laneway.sinks.base import Unavailable, Uncertain
from laneway.sinks.effect import Throttled
from laneway.sinks.effect_options import EffectOptions
from laneway.streams.effects.lifecycle import LAST_LOOK, Lifecycle
from laneway.streams.effects.steps import SEND_WITHIN, Begin, Find, Finish, Wanted
from laneway.streams.rules.policy import Policy
from laneway.streams.rules.steps import Write
from tests.simulator.api import Api, ModelEffect
from tests.simulator.checkpoints import CheckpointLedger
from tests.simulator.effect_worker import EffectWorker
from tests.simulator.truth import Broken
from tests.simulator.world import RETRIES, World, make

TARGET, MAX_WAIT = "effect", 8
FOLLOW_UPS = [(), (), [("tag", True)], [("note", False)], [("note", False), ("tag", True)]]
#: No requeue helps these.
HOPELESS = ("dependency_cycle", "dependency_timeout")


@cache
def _options(ttl):
    options = EffectOptions(start="now", needs={"parent": {"key": ["parent"]}})
    return options.model_copy(update={"idempotency_ttl": ttl, "max_wait": MAX_WAIT})


class EffectWorld(World):
    worker_type, restorable, storm, quiet_spells = EffectWorker, False, 60, 3

    def set_up(self, make_ledger):
        choose = self.random.choice
        self.kind, self.timeout = "effect", choose([0.25, 1, 3])
        options = _options(choose([None, None, 2, 5, 10_000]))
        self.effect = ModelEffect(options, self.chance(0.4), self.chance(0.5), choose(FOLLOW_UPS))
        self.needy = choose([0, 0, 3])  # One version in so many needs another record.
        self.lifecycle = Lifecycle(self.effect, UUID(int=0), self.timeout, self._wanted)
        sizes = choose([3, 1000, 1000, 1000]), choose([1, 3, 8, 50]), 10_000, choose([8, 1024])
        self.policy = Policy(TARGET, choose(RETRIES), False, True, False, *sizes, checkpoints=True)
        self.truth = Api(self.effect, self.policy.retry.attempts)
        self.ledger = (make_ledger or CheckpointLedger)(self.timeout + SEND_WITHIN, MAX_WAIT)
        self.tokens, self.on_the_way = 0, []

    def _wanted(self, event):
        if not self.needy or event.deleted or event.version % self.needy:
            return []
        return [Wanted("parent", TARGET, make(event.version // 3 % 2, 1, 0, True).record)]

    # The servers

    def request(self, step):
        """A request arrives within the timeout, or never."""
        if self.sink_down:
            return Unavailable("connection refused")
        if self._mishap("429"):
            return Throttled("slow down", seconds=self.random.random())
        if self._mishap("request lost"):
            return Uncertain("no reply")
        if type(step) is Find:
            self.note("lookup")
            return self.truth.find(step.intent)
        if self._mishap("request arrives late"):
            self.on_the_way.append((self.now + self.timeout * self.random.random(), step))
            return Uncertain("no reply")
        answer = self.truth.receive(*step, self.now, late=False)
        return Uncertain("no reply") if self._mishap("reply lost") else answer

    def _mishap(self, name):
        """Requests are few among the steps, so they fail more often."""
        return self.chance(2 * self.fault_rate) and self.note(name)

    def tick(self, seconds):
        super().tick(seconds)
        self.on_the_way.sort(key=lambda each: each[0])
        while self.on_the_way and self.on_the_way[0][0] <= self.now:
            at, step = self.on_the_way.pop(0)
            self.trace("late", step, "->", self.truth.receive(*step, at, late=True))

    def take_effect(self, step, ledger=None):
        if type(step) is Write:  # It died with its worker.
            return None
        if not isinstance(step, Begin | Finish):
            return super().take_effect(step, ledger)
        answer, api, event = self.ledger.take(step), self.truth, step.event
        if answer.verdict == "go":
            api.permitted[event.record] = max(api.permitted.get(event.record, 0), event.version)
            if event.deleted and event.record not in api.live:
                api.made[event.version] = None  # There is nothing to delete.
        elif answer.verdict in ("claimed", "needs", "cycle", "overdue"):
            self.note(f"checkpoint refused: {answer.verdict}")
        return answer

    def _hand(self, event):
        """A job waits for the committed offset. That has not passed a call in doubt before it is parked."""
        held = self.ledger.held_versions()
        lane = self.truth.lanes[event.lane]
        if any(e.version not in held and self.ledger.link(e.record)[3] == e.version for e in lane):
            return False
        return super()._hand(event)

    # The operator

    def resolve(self, version, outcome):
        """Tries the outcome as it is. If that is refused, looks at the remote side and says what is there."""
        if not self.ledger.resolve(version, outcome):
            api, event = self.truth, self.truth.events[version]
            remote_id, begun, calls, _ = self.ledger.link(event.record)
            name = "delete" if event.deleted else "update" if remote_id else "create"
            if begun == version:
                left = [c.name for c in self.effect.follow_ups_of(event) if calls.get(c.name) != c.digest]
                name = left[0]
            applied = (version, name) in api.applied
            outcome = "requeued" if applied else outcome
            made = api.made[version] if applied and name == "create" else None
            if not self.ledger.decide(version, applied, made, outcome):
                self.note("decision refused", version)
                return
            self.note("resolved as applied" if applied else "resolved as not applied", version)
        if outcome == "discarded":
            self.truth.discarded.add(version)
        self.note(outcome, version)

    def attend(self):
        """Parked events can wait for one that the pause leaves unread. Only a higher limit ends that."""
        held = self.ledger.held_versions()
        if len(held) >= self.policy.max_parked and not self.ledger.dead_versions():
            opened = {self.ledger.link(self.truth.events[version].record)[3] for version in held}
            if opened - held - {None}:
                self.policy = replace(self.policy, max_parked=1000)
                self.restart()
        super().attend()

    def hopeless(self, version):
        return super().hopeless(version) or self.ledger.error_code(version) in HOPELESS

    # Calm

    def spell(self, quiet):
        return LAST_LOOK + 1 if quiet else 6

    def progress(self):
        return self.truth.requests, self.ledger.dead_versions()

    def check_rest(self):
        api, dead = self.truth, self.ledger.dead_versions()
        held = self.ledger.held_versions()
        for events in api.lanes.values():
            left = [event for event in events if not api.finished(event)]
            waiting = [event for event in events if event.version in held]
            # Only a dead letter excuses it: in its lane, or with the checkpoint that its lane waits for.
            if left and not any(e.version in dead or self.ledger.link(e.record)[3] in dead for e in waiting):
                raise Broken(f"v{left[0].version} is stuck, and no dead letter says why")
        for record, remote_id in api.live.items():
            linked, *_, version = self.ledger.link(record)
            if linked != remote_id and not (
                version in dead and self.ledger.error_code(version) == "uncertain"
            ):
                raise Broken(f"{remote_id} is neither linked nor visibly uncertain")

    def check_end(self):
        super().check_end()
        self.check_rest()
