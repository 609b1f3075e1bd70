"""One run: write, strike, stop, drain, and hand the evidence to the checker."""

import pickle
import signal
import threading
import time
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from random import Random

from tests.chaos import writers
from tests.chaos.checker import check
from tests.chaos.faults import Faults
from tests.chaos.on_call import Operator
from tests.chaos.shop import Shop
from tests.chaos.witness import OUTAGES, Witness

#: Without faults, a backlog is stuck if it does not change for this long, or outlasts the next.
STALL_SECONDS = 90
MAX_WAIT_SECONDS = 1800
MAX_MISSES = 15
MAX_CALM_SECONDS = 8
_OUTCOMES = "SELECT name, status FROM laneway.dead_letters JOIN laneway.targets t ON t.id = target_id"
_BACKFILLED = "SELECT coalesce(sum((receipt #>> '{counts,written}')::int), 0) FROM laneway.job_steps"
_HEADS = """
    SELECT DISTINCT ON (l.id) t.name, link_key, version, (h.due_at - now())::text, dead_letter_id, error
    FROM laneway.lanes l JOIN laneway.targets t ON t.id = l.target_id JOIN laneway.held h ON h.lane_id = l.id
    WHERE h.error IS NOT NULL AND h.due_at IS DISTINCT FROM '-infinity' ORDER BY l.id, h.id LIMIT 10
"""
_IN_CHARGE = """
    SELECT 1 FROM laneway.relay
    WHERE kind = %s AND (SELECT bool_and(streamed = (kind = 'wal')) FROM laneway.watched)
"""


class Stuck(Exception):
    pass


class Run:
    shop_type, faults_type = Shop, Faults

    def __init__(self, plan, seed, say=lambda line: None):
        self._plan, self._seed, self._say = plan, seed, say
        self._stop, self._stop_writing = threading.Event(), threading.Event()
        self._tasks = []
        self.faults = defaultdict(Counter)
        """By relay."""
        self._spans = []  # (relay, the topic's ends when it was alone in charge, and when that ended)

    def judge(self, stack, snapshot, directory):
        """Returns the verdict. `directory` gets the workers' logs, and after a violation the evidence."""
        with ExitStack() as cleanup:
            self._shop = shop = cleanup.enter_context(closing(self.shop_type(stack, snapshot, directory)))
            self._witness = cleanup.enter_context(closing(Witness(shop)))
            self._operator = cleanup.enter_context(
                closing(Operator(shop, self._witness, self._random("operator")))
            )
            plan = self._plan
            self._writers = writers.Writers(shop, plan)
            shop.api.mishap_share, shop.api.random = plan.mishap_share, self._random("api")
            self._pool = cleanup.enter_context(ThreadPoolExecutor(32))
            cleanup.callback(self._stop.set)
            cleanup.callback(self._stop_writing.set)
            stuck = None
            try:
                self._perform()
            except Stuck as error:
                stuck = f"{error}; the first parked lanes: {self._parked_lanes()}"
            self._stop_writing.set()
            self._stop.set()
            for task in self._tasks:
                task.result()
            shop.workers.close()
            self._writers.settle()
            self._say("checking")
            evidence = self._witness.evidence(self._writers.committed, self._operator.discards)

        verdict = check(evidence)
        if stuck:
            verdict.fail("stuck", stuck)
        for receipt in self._operator.refusals:
            self._say(f"turned down: {receipt}")
        for worker in shop.workers.all:
            for trouble in worker.troubles():
                verdict.fail("crashed", trouble)
            for gap in worker.gaps():
                verdict.fail("needless gap", gap)
        self._add_figures(verdict, evidence.topic)
        if verdict.violations:
            (directory / "evidence.pickle").write_bytes(pickle.dumps(evidence))
        return verdict

    def _parked_lanes(self):
        with suppress(*OUTAGES):
            return self._witness.source(_HEADS)
        return None

    def _perform(self):
        shop, phases = self._shop, self._plan.phases
        shop.install(phases[0].relay)
        if any(phase.relay == "debezium" for phase in phases):
            self._start(shop.stack.up, "connect")
        # A worker exits if it starts without these servers, and trying costs a second of CPU.
        self._every(0.5, lambda: shop.down & {"postgres", "kafka"} or shop.workers.replenish())
        self._every(0.3, self._witness.sample)
        self._every(0.3, self._operator.attend)
        self._until(lambda: self._witness.source("SELECT 1 FROM laneway.owners"), "no worker has started")
        writing = [
            self._start(self._writers.write, self._random(f"writer {n}"), self._stop_writing)
            for n in range(writers.COUNT)
        ]
        for number, phase in enumerate(phases):
            if phase.relay != shop.relay:
                self._switch(phase.relay)
            self._go_through(number, phase)
        if self._chancy_claims():
            self._reach(self._unmet_claims)
        self._stop_writing.set()
        self._finish(writing)
        self._drain()

    def _go_through(self, number, phase):
        self._until(lambda: self._witness.source(_IN_CHARGE, phase.relay), f"{phase.relay} is not in charge")
        began, quota = self._ends(), len(self._writers.committed) + phase.events
        self._writers.quota = quota
        tracks = [self._start(self._follow, track, f"{number}.{n}") for n, track in enumerate(phase.tracks)]
        self._finish(tracks)
        self._reach(lambda: {"uncommitted": max(quota - len(self._writers.committed), 0)})
        # The relay has to carry its share itself. What it has left at the switch, the other takes over.
        share = sum(began.values()) + phase.events // 2
        self._reach(lambda: {"unrelayed": max(share - sum(self._witness.ends().values()), 0)})
        self._spans.append((phase.relay, began, self._ends()))
        self._say(f"{len(self._writers.committed):,} events committed")

    def _follow(self, track, name):
        random = self._random(f"track {name}")
        faults = self.faults_type(self._shop, self._witness, self._random(f"faults {name}"), self._stop)
        waiting, misses = deque(random.sample(track, len(track))), Counter()
        while waiting and not self._stop.wait(random.random() * self._plan.calm_seconds):
            if self._shop.down:  # Little moves meanwhile, so most faults would miss.
                continue
            self._let_calls_pass()
            fault, began = waiting.popleft(), time.monotonic()
            if struck := faults.strike(fault):
                self.faults[self._shop.relay][fault] += 1
            elif misses[fault] < MAX_MISSES:
                misses[fault] += 1
                waiting.append(fault)
            self._say(f"{fault}{'' if struck else ' missed'} ({time.monotonic() - began:.0f} s)")

    def _let_calls_pass(self):
        """Or on a slow machine every worker would die at its first call."""
        history, deadline = self._shop.api.history, time.monotonic() + MAX_CALM_SECONDS
        enough = len(history) + self._plan.calls_between
        while len(history) < enough and time.monotonic() < deadline and not self._stop.wait(0.1):
            pass

    def _switch(self, relay):
        """As the manual says, while the application writes: `init`, then restart the processes."""
        self._shop.init(relay)
        outdated = [worker for worker in self._shop.workers.alive if worker.signal(signal.SIGTERM)]
        self._until(lambda: not any(worker.alive for worker in outdated), "a worker does not stop")
        self.faults[relay]["switch_relay"] += 1
        self._say(f"switched to {relay}")

    def _unmet_claims(self):
        """Some of them are left to chance, so a short run may have to go on a little longer."""
        seen = [f"{target}: dead letters {status}" for target, status in self._witness.source(_OUTCOMES)]
        seen += list(self._writers.figures)
        return {claim: not any(each.startswith(claim) for each in seen) for claim in self._chancy_claims()}

    def _chancy_claims(self):
        return [claim for claim in self._plan.claims if "dead letters" in claim or claim == "late commits"]

    def _drain(self):
        self._say("draining")
        self._operator.hurry = True
        self._until(lambda: self._witness.source("SELECT laneway.signal()"), "the source does not answer")
        self._reach(self._witness.backlog)
        self._witness.sample()
        [(self._writers.figures["backfilled rows"],)] = self._witness.source(_BACKFILLED)

    def _add_figures(self, verdict, topic):
        verdict.figures.update(self._writers.figures)
        verdict.figures.update(self._shop.api.figures + self._operator.figures)
        if (created := verdict.figures["crm: records created"]) < self._plan.least_contacts:
            verdict.fail("never happened", f"{self._plan.least_contacts} contacts in the CRM, only {created}")
        verdict.figures["worker processes"] = len(self._shop.workers.all)
        versions = set()
        for message in sorted(topic):
            if message.version not in versions:
                versions.add(message.version)
                partition, offset = message[:2]
                spans = (
                    relay for relay, start, end in self._spans if start[partition] <= offset < end[partition]
                )
                verdict.figures[f"events relayed by {next(spans, 'either, in a switch or the drain')}"] += 1

        planned = defaultdict(Counter)
        for phase in self._plan.phases:
            planned[phase.relay].update(fault for track in phase.tracks for fault in track)
        for relay, faults in planned.items():
            for fault, count in (faults - self.faults[relay]).items():
                verdict.fail("never happened", f"{fault} under {relay}, {count} of {faults[fault]} times")
        for claim in (*self._plan.claims, *(f"events relayed by {relay}" for relay in planned)):
            if not verdict.figures[claim]:
                verdict.fail("never happened", claim)

    def _random(self, purpose):
        return Random(f"{self._seed} {purpose}")

    def _start(self, function, *arguments):
        self._tasks.append(self._pool.submit(function, *arguments))
        return self._tasks[-1]

    def _every(self, seconds, function):
        def repeat():
            function()
            while not self._stop.wait(seconds):
                function()

        self._start(repeat)

    def _finish(self, tasks):
        while not all(task.done() for task in tasks):
            self._tick()

    def _ends(self):
        return self._until(self._witness.ends, "Kafka does not answer")

    def _until(self, condition, problem):
        deadline = time.monotonic() + STALL_SECONDS
        while time.monotonic() < deadline:
            with suppress(*OUTAGES):
                if value := condition():
                    return value
            self._tick()
        raise Stuck(problem)

    def _reach(self, remaining):
        """Wait until all of some counts are zero, for as long as they keep changing."""
        left, deadline = None, time.monotonic() + MAX_WAIT_SECONDS

        def changed():
            now = remaining()
            return now != left and time.monotonic() < deadline and now

        while left is None or any(left.values()):
            left = self._until(changed, f"still left: {left}")
            self._tick()

    def _tick(self):
        """A moment's wait, which also raises what went wrong in the harness's own threads."""
        time.sleep(0.2)
        for task in self._tasks:
            if task.done():
                task.result()
