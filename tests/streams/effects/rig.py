"""The real lane rules, runtime, ledger and HTTP sink of one target, stepped by the test and without Kafka."""

import time
from contextlib import closing
from random import Random

from msgspec.structs import replace

from laneway.outbox.capture import install as outbox
from laneway.schemas.commands import Command
from laneway.schemas.config import Config
from laneway.schemas.events.wire import make_event
from laneway.sinks.registry import target_factory
from laneway.streams import ledger
from laneway.streams.effects.runtime import Runtime, act_under
from laneway.streams.lanes.policies import policy_for
from laneway.streams.ledger.commands import execute
from laneway.streams.ledger.owner import OwnerLedger
from laneway.streams.rules.machine import Machine
from laneway.streams.rules.steps import Ask, Interrupted, Position, Write
from tests.support.deployment import query
from tests.support.waiting import until


def http_target(url, kind="contact", **options):
    return {
        "sink": "http",
        "types": [kind],
        "start": "earliest",
        "retry": {"attempts": 3, "first_delay": "10ms"},
        "create": {"method": "POST", "url": f"{url}/{kind}", "id": "id"},
        "update": {"method": "PUT", "url": f"{url}/{kind}/{{remote_id}}"},
        "delete": {"method": "DELETE", "url": f"{url}/{kind}/{{remote_id}}"},
    } | options


class Worker:
    def __init__(self, config, target, log):
        self.runtime = Runtime(config, target, target_factory(config, target, outbox.type_keys(config)))
        self.runtime.start()
        self.sink = self.runtime.intake()
        self.ledger = OwnerLedger(config, target, "topic", lambda history: None, heal=False)
        self.machine = Machine(policy_for(target, config.target(target), self.sink, True), Random(0))
        self.machine.assign({0: Position(0, 0)})
        self._log, self._types, self._read = log, config.target(target).types, 0

    def turn(self):
        """Returns whether there was anything to do."""
        if fresh := self._log[self._read :]:
            self._read = len(self._log)
            self.machine.feed([replace(e) for e in fresh if e.type in self._types], {0: self._read})
        first = step = self.machine.start(time.monotonic())
        while step is not None:
            step = self.machine.answer(self._perform(step), time.monotonic())
        return first is not None

    def _perform(self, step):
        if isinstance(step, Write):
            act_under(self.machine.claims, self.sink)
            return list(self.sink.write(step.events)) if step.events else []
        try:
            return step.call(self.ledger) if isinstance(step, Ask) else None
        except Interrupted as interrupted:
            return interrupted

    def close(self):
        self.runtime.close()
        self.ledger.close()


class Rig:
    def __init__(self, database):
        self.database, self.log, self.workers, self._commands = database, [], {}, 0
        self.late_waits = 0

    def start(self, types=None, **targets):
        types = types or {name: {"key": ["id"]} for name in ("contact", "company", "deal")}
        self.config = Config(
            {"name": "rig", "partitions": 1, "postgres": {"dsn": self.database}}
            | {"types": types, "targets": targets}
        )
        outbox.install(self.config)
        ledger.install(self.config)
        self.restart()

    def restart(self):
        """New workers, which read every event again."""
        self.close()
        self.workers = {name: Worker(self.config, name, self.log) for name in self.config.target_names}

    def send(self, id, type="contact", deleted=False, lane=None, tenant=None, **data):
        offset = len(self.log)
        event = make_event(type, {"id": id}, offset + 1, data, deleted=deleted, link_key=lane, tenant=tenant)
        self.log.append(replace(event, offset=offset))

    def until(self, condition):
        def step():
            for worker in self.workers.values():
                for _ in range(5):
                    if not worker.turn():
                        break
            return condition()

        return until(step)

    def settle(self, held=0):
        """Until every event is read, and only so many are left in the ledger."""

        def settled():
            self._skip_late_requests()
            offsets = {each.machine.positions.get(0, (0,))[0] for each in self.workers.values()}
            return offsets == {len(self.log)} and self.sql("SELECT count(*) FROM laneway.held") == [(held,)]

        self.until(settled)

    def _skip_late_requests(self):
        """An event that waits for an earlier request to land would do so for the target's whole timeout."""
        late = "strpos(error, 'can no longer land') > 0 AND due_at > now()"
        if self.sql(f"SELECT true FROM laneway.held WHERE {late}"):
            self.late_waits += 1
            self.sql(
                "WITH quiet AS (UPDATE laneway.links SET quiet_at = now() WHERE quiet_at > now()),"
                f" due AS (UPDATE laneway.held SET due_at = now() WHERE {late} RETURNING lane_id)"
                " UPDATE laneway.lanes SET due_at = now() WHERE id IN (TABLE due)"
            )

    def sql(self, statement, *arguments):
        return query(self.database, statement, *arguments)

    def links(self):
        rows = self.sql("SELECT subject::json ->> 'id', remote_id FROM laneway.links WHERE remote_id <> ''")
        return {int(id): remote_id for id, remote_id in rows}

    def dead(self):
        return self.sql("SELECT id, error_code FROM laneway.dead_letters WHERE status = 'dead' ORDER BY id")

    def heads(self):
        return self.sql("SELECT error_code, attempts, error FROM laneway.held WHERE error <> '' ORDER BY id")

    def pass_time(self, interval):
        """For leases and keys."""
        moved = ", ".join(
            f"{each} = {each} - %s::interval" for each in ("opened_at", "lease_until", "quiet_at")
        )
        self.sql(f"UPDATE laneway.links SET {moved}", *[interval] * 3)

    def command(self, name, **fields):
        self._commands += 1
        with closing(ledger.connect(self.config)) as connection:
            return execute(
                self.config, connection, Command(id=str(self._commands), command=name, **fields), None
            )

    def resolve(self, **fields):
        return self.command("resolve", select={"ids": [id for id, _ in self.dead()]}, **fields)

    def close(self):
        for worker in self.workers.values():
            worker.close()
