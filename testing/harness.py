"""Runs a handler or a target under the real lane rules, with a ledger in memory and a clock that jumps."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any, Literal, NamedTuple

from msgspec import structs

from ..runtime.functions import check_function
from ..schemas.config.detached import Source
from ..schemas.config.settings import TargetSettings
from ..schemas.events.event import CHANGES, Event, KeyValue
from ..schemas.events.wire import change_headers, make_event
from ..sinks.base import APPLIED, NOT_ATTEMPTED, Failure, Outcome, Retry, Unavailable
from ..sinks.ordering import write_around
from ..sinks.python.handler import Handler
from ..sinks.python.sink import HandlerSink, PythonOptions
from ..sinks.user_code import name_of
from ..streams.lanes.policies import heals, policy_for
from ..streams.rules.machine import Machine
from ..streams.rules.steps import Ask, Position, Step, Write
from .ledger import ModelLedger
from .target import Backend, Target

#: How many writes in a row may meet an outage before `run` returns with the target paused.
MAX_OUTAGE_WRITES = 20


class Delivery(NamedTuple):
    """One try at one event."""

    event: Event
    outcome: Outcome


class DeadLetter(NamedTuple):
    event: Event
    code: str
    error: str
    attempts: int


class Harness:
    """A handler, whose keywords are a target's keys in laneway.toml; or else a `target` of that file."""

    def __init__(
        self,
        handler: Callable[[Any], Any] | None = None,
        *,
        target: str | None = None,
        config: Source = None,
        batch: bool | int = False,
        concurrency: int = 1,
        heal: bool = False,
        retry: Mapping[str, Any] | None = None,
        timeout: str = "30s",
    ) -> None:
        self._target = None
        if target is not None and not (
            handler or batch or concurrency > 1 or heal or retry or timeout != "30s"
        ):
            self._target = Target(target, config)
            settings, self._backend = self._target.settings, self._target.backend
        elif callable(handler) and target is None and config is None:
            check_function(handler, name := name_of(handler))
            options = PythonOptions(handler="any:name", batch=batch, concurrency=concurrency)
            settings = TargetSettings.model_validate(
                {"sink": "python", "heal": heal, "retry": retry or {}, "timeout": timeout}
            )
            calls = Handler(handler, name, options.batch, options.concurrency)
            self._backend = Backend(HandlerSink(calls, settings.timeout))
        else:
            raise ValueError('give a function and its settings, or else target="name", whose file has them')
        # Probes recur for as long as a lane is parked, so `run` would never end.
        self._policy = replace(policy_for("harness", settings, self._backend), probe=False)
        self._ledger = ModelLedger(heals(settings, self._backend))
        self._version = 0
        self._log: list[Event] = []
        self._faults: dict[int, list[Failure]] = {}  # By version.
        self._outages = 0
        self.deliveries: list[Delivery] = []
        """Every try so far. Those of one lane are in order."""
        self._start_worker()

    def send(
        self,
        type: str,
        data: Mapping[str, Any],
        *,
        key: str | Sequence[str] | None = None,
        deleted: bool = False,
        link_key: str | None = None,
        tenant: str | None = None,
        change: str | None = None,
        old: Mapping[str, Any] | None = None,
    ) -> Event:
        """Publish an event with the next version. `key` names the key fields in `data`.

        `old` has what the changed fields held, and makes it an update.
        """
        if change not in (None, *CHANGES):
            raise ValueError(f"change is {change!r}; choose from: {', '.join(CHANGES)}")
        deleted = deleted or change == "delete"
        names = [key] if isinstance(key, str) else key
        if self._target:
            op = "delete" if deleted else "upsert"
            type, data, names, link_key, tenant = self._target.complete(
                type, data, names, op=op, link_key=link_key, tenant=tenant
            )
        fields: dict[str, KeyValue] = {}
        for name in names or ["id"]:
            if data.get(name) is None:
                raise ValueError(f"the data has no key field '{name}'; add it, or name the fields with key=")
            fields[name] = data[name]
        version = self._version + 1
        event = make_event(type, fields, version, data, deleted=deleted, link_key=link_key, tenant=tenant)
        if self._target and self._target.has_rows(type):
            event.headers += self._target.history(event, change, old)
        elif old is None or deleted:
            event.headers += change_headers(change, None, old)
        else:
            event.headers += change_headers(change or "update", old.keys(), old)
        self.feed([event])
        return event

    def feed(self, events: Iterable[Event]) -> None:
        """Take events as they are, such as those of `Published`. A target passes over other types."""
        for event in events:
            self._version = max(self._version, event.version)
            if self._target:
                if not self._target.takes(event.type):
                    continue
                self._target.meet(event)
            event.partition, event.offset = 0, len(self._log)
            self._log.append(structs.replace(event))  # Another harness may be given it too.
            self._machine.feed(self._log[-1:], {0: len(self._log)})

    def fail(self, event: Event, failure: Failure | None = None, *, times: int = 1) -> None:
        """Make the next tries at an event fail, by default with `Retry`, without calling the handler."""
        self._faults.setdefault(event.version, []).extend([failure or Retry("failed by the test")] * times)

    def run(self, seconds: float = math.inf) -> None:
        """Work until nothing is left that happens by itself, or until the clock has moved by `seconds`."""
        ledger, machine, self._outages = self._ledger, self._machine, 0
        end = ledger.now + seconds
        while self._outages < MAX_OUTAGE_WRITES or end < math.inf:
            if (step := machine.start(ledger.now)) is not None:
                while step is not None:
                    step = machine.answer(self._perform(step), ledger.now)
                continue
            # Straight to the next retry, over the reports that a worker would make twice a second.
            wake_at = machine.wake_at if machine.pause else max(machine.wake_at, ledger.next_due)
            if wake_at > end or wake_at == math.inf:
                break
            ledger.now = max(wake_at, math.nextafter(ledger.now, math.inf))
        if end < math.inf:
            ledger.now = end

    def redeliver(self) -> None:
        """Crash before any offset is committed: a new worker reads every event again. Then `run`."""
        self._start_worker()
        self.run()

    def requeue(self, *letters: DeadLetter) -> None:
        """Requeue these dead letters, or all. Then `run`."""
        self._resolve(letters, "requeued")

    def discard(self, *letters: DeadLetter) -> None:
        """Discard these dead letters, or all. Then `run`."""
        self._resolve(letters, "discarded")

    @property
    def applied(self) -> list[Event]:
        """The events that the handler took without a failure, once for each time that it did."""
        return [each.event for each in self.deliveries if each.outcome is APPLIED]

    @property
    def received(self) -> list[Event]:
        """The same, as `where`, `transform` and `fields` have left them."""
        return list(self._backend.received)

    @property
    def parked(self) -> list[Event]:
        """The failed events, dead letters included, and those that wait behind them."""
        return [row.event for rows in self._ledger.lanes.values() for row in rows]

    @property
    def dead_letters(self) -> list[DeadLetter]:
        heads = [rows[0] for rows in self._ledger.lanes.values()]
        return [DeadLetter(row.event, row.error_code, row.error, row.attempts) for row in heads if row.dead]

    @property
    def paused(self) -> str | None:
        """Why the target is paused, if it is."""
        return self._machine.pause

    def _start_worker(self) -> None:
        self._machine = Machine(self._policy, Random(0))
        self._machine.assign({0: Position(0, 0)})
        if self._log:
            self._machine.feed(self._log, {0: len(self._log)})

    def _resolve(self, letters: Sequence[DeadLetter], outcome: Literal["requeued", "discarded"]) -> None:
        versions = dict.fromkeys(letter.event.version for letter in letters or self.dead_letters)
        if closed := versions.keys() - self._ledger.dead_versions():
            raise ValueError(f"version {min(closed)} is not an open dead letter")
        for version in versions:
            self._ledger.resolve(version, outcome)
        self.run()

    def _perform(self, step: Step) -> Any:
        if isinstance(step, Ask):
            return step.call(self._ledger)
        return self._write(step.events) if isinstance(step, Write) else None

    def _write(self, events: Sequence[Event]) -> Sequence[Outcome] | Unavailable:
        faults = {i: due[0] for i, event in enumerate(events) if (due := self._faults.get(event.version))}
        try:
            sink = self._target.sink if self._target else self._backend
            sink.open()
            outcomes = write_around(events, faults, sink.write)
        except Unavailable as outage:
            self._outages += 1
            return outage
        tried = [
            Delivery(*pair) for pair in zip(events, outcomes, strict=True) if pair[1] is not NOT_ATTEMPTED
        ]
        for index, fault in faults.items():
            if outcomes[index] is fault:
                self._faults[events[index].version].pop(0)
        self.deliveries += tried
        self._outages = self._outages + 1 if any(isinstance(each, Unavailable) for each in outcomes) else 0
        return outcomes
