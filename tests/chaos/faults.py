"""The faults. Each returns whether it is known to have struck. One that missed is tried again, uncounted."""

import json
import os
import signal
import time
from contextlib import ExitStack, closing, contextmanager, suppress

from confluent_kafka import Consumer, Producer

from tests.chaos.shop import SESSION_SECONDS, TARGETS, TIMEOUT_SECONDS
from tests.chaos.witness import OUTAGES

PATIENCE_SECONDS = 20
# What only these requests contain.
PARKING, CARRYING_OUT, REDIS_WRITE = b'"link_key":', b"command_advance", b"Writes one batch"
CHECKPOINT, RESULT = b'"kind":"begin"', b'"kind":"applied"'
SETTLING = b'{"lsn":'


class Faults:
    """`strike("hang redis")` calls `hang("redis")`."""

    def __init__(self, shop, witness, random, stop):
        self._shop, self._witness, self._random, self._stop = shop, witness, random, stop
        self._jobs = {}

    def strike(self, fault):
        name, *arguments = fault.split()
        return bool(getattr(self, name)(*arguments))

    # Workers

    def kill_worker(self):
        return (worker := self._wait(self._an_owner)) and worker.kill()

    def stop_worker(self):
        worker = self._wait(self._an_owner)
        return worker and worker.signal(signal.SIGTERM) and self._wait(lambda: not worker.alive, 40)

    def freeze_worker(self):
        """Until others have all its partitions."""
        if worker := self._wait(self._an_owner):
            with _frozen(worker.signal):
                return self._wait(lambda: worker not in self._owners()) and self._pause(0, 1)
        return False

    def kill_relay(self):
        return (worker := self._wait(self._relay)) and worker.kill()

    def freeze_relay(self):
        """Until a standby has its lease."""
        if worker := self._wait(self._relay):
            with _frozen(worker.signal):
                return self._wait(lambda: self._relay() not in (worker, None)) and self._pause(0, 1)
        return False

    def kill_while_settling(self):
        """Kafka has what the WAL relay sent, and its checkpoint never says so."""
        return self._kill_sender(SETTLING, self._is_unsettled, "source", delivered_share=0)

    def expel_while_settling(self):
        """The WAL relay's checkpoint reaches the source only after another has taken over the stream."""
        with ExitStack() as thaw, self._shop.proxies["source"].ambush(SETTLING) as catch:
            if worker := self._sender(catch):
                thaw.enter_context(_frozen(worker.signal))
                return self._wait(lambda: self._reader() not in (worker, None)) and self._pause(0, 1)
        return False

    def cut_stream(self):
        """Postgres ends the session that reads the WAL."""
        return self._wait(
            lambda: self._witness.source(f"SELECT pg_terminate_backend(pid) {_READER}") == [(True,)]
        )

    def kill_while_parking(self):
        return self._kill_sender(PARKING)

    def kill_while_requeuing(self):
        """The command is stored, and not yet carried out."""
        return self._kill_sender(CARRYING_OUT, lambda: self._witness.source(_OPEN_REQUEUE))

    def kill_while_checkpointing(self):
        return self._kill_sender(CHECKPOINT)

    def kill_while_calling(self):
        """The API has done the work, and not yet answered."""
        with self._shop.api.ambush() as senders:
            worker = self._wait(lambda: senders) and self._shop.workers.named(senders[0])
            return worker and worker.kill()

    def kill_while_storing(self):
        return self._kill_sender(RESULT)

    def expel_while_parking(self):
        """Its call reaches the ledger only after others have claimed its partitions."""
        with ExitStack() as thaw, self._shop.proxies["ledger"].ambush(PARKING) as catch:
            if worker := self._sender(catch):
                thaw.enter_context(_frozen(worker.signal))
                return self._wait(lambda: worker not in self._owners())
        return False

    def rebalance_storm(self):
        """A stranger joins each target's group again and again, takes partitions, and leaves."""
        settings = {
            "partition.assignment.strategy": "cooperative-sticky",
            "enable.auto.commit": False,
            "session.timeout.ms": SESSION_SECONDS * 1000,
            "heartbeat.interval.ms": 200,
        }
        visits = 0
        for _ in range(3):
            with ExitStack() as leave:
                strangers = []
                for target in TARGETS:
                    group = {"group.id": f"{self._shop.name}.{target.name}"}
                    strangers.append(
                        leave.enter_context(closing(Consumer(self._witness.client | settings | group)))
                    )
                    strangers[-1].subscribe([f"{self._shop.name}.events"])
                self._wait(
                    lambda group=strangers: all(list(map(_has_partitions, group))), 2 * SESSION_SECONDS
                )
                visits += sum(map(_has_partitions, strangers))
        return visits >= 3

    def backfill(self, target):
        """Through the admin topic. Its worker is killed after a step, and the drain waits for its end."""
        # A job waits while its target lags. Another try must not start a second one beside it.
        id = self._jobs.setdefault(target, f"{target}-{self._random.getrandbits(32)}")
        intent = {"kind": "backfill", "target": target}
        producer = Producer(self._witness.client)
        command = {"id": id, "command": "job", "action": "start", "job": id, "intent": intent}
        producer.produce(f"{self._shop.name}.admin", json.dumps(command))
        producer.flush(PATIENCE_SECONDS)
        if not (found := self._wait(lambda: self._witness.source(_JOB, id), 3 * PATIENCE_SECONDS)):
            return False
        del self._jobs[target]
        if worker := self._shop.workers.named(found[0][0]):
            worker.kill()
        return True

    # The network

    def hang(self, proxy):
        return self._swallow(self._shop.proxies[proxy], "hang")

    def drop_replies(self, proxy):
        return self._swallow(self._shop.proxies[proxy], "drop_replies")

    def delay_redis_write(self):
        """It lands after its sender has given up on it and gone on."""
        with self._shop.proxies["redis"].ambush(REDIS_WRITE) as catch:
            return self._wait(catch.caught.is_set) and self._pause(TIMEOUT_SECONDS + 1, TIMEOUT_SECONDS + 2)

    def cut_off_commit(self):
        """A writer does not learn whether it committed."""
        with self._shop.proxies["writers"].ambush(b"COMMIT") as catch:
            catch.deliver, catch.answer = self._random.random() < 0.5, False
            return self._wait(catch.caught.is_set)

    # Servers

    def kill(self, server):
        with self._down(server, kill=True):
            return self._pause(0, 1)

    def restart(self, server):
        with self._down(server, kill=False):
            return self._pause(0, 1)

    def freeze(self, server):
        with self._frozen_server(server):
            return self._pause(SESSION_SECONDS, 2 * SESSION_SECONDS)

    def kill_relay_while_sending(self):
        """Kafka stands still, so that the relay dies waiting for an acknowledgement."""
        if worker := self._wait(self._relay):
            with self._frozen_server("kafka"):
                return self._pause(0.5, 1) and worker.kill()
        return False

    def blackout(self):
        """Kafka crashes, and then so does every worker, with all that it had not delivered."""
        if not self._wait(self._an_owner):
            return False
        source = self._witness.source
        self._wait(lambda: source(_DEAD))
        with self._down("kafka", kill=True):
            # No new event arrives now, so old poison has to make the dead letters that cannot be delivered.
            if self._wait(lambda: source(_REQUEUE_DEAD)[0][0], 2):
                self._wait(lambda: source(_DEAD), SESSION_SECONDS)
            self._pause(2, 3)
            return sum(worker.kill() for worker in self._shop.workers.alive)

    def _kill_sender(self, pattern, wanted=lambda: True, proxy="ledger", delivered_share=0.5):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline and not self._stop.is_set():
            with self._shop.proxies[proxy].ambush(pattern) as catch, suppress(*OUTAGES):
                if (worker := self._sender(catch)) and wanted():
                    catch.deliver = self._random.random() < delivered_share
                    return worker.kill()
        return False

    def _sender(self, catch):
        return self._wait(catch.caught.is_set) and self._shop.workers.named(catch.sender)

    def _swallow(self, proxy, mode):
        before = proxy.swallowed_bytes
        getattr(proxy, mode)()
        try:
            return self._wait(lambda: proxy.swallowed_bytes > before, 5) and self._pause(
                0.5, TIMEOUT_SECONDS + 1
            )
        finally:
            proxy.restore()

    @contextmanager
    def _down(self, server, kill):
        self._shop.down.add(server)
        self._shop.stack.stop(server, kill=kill)
        try:
            yield
        finally:
            self._shop.stack.start(server)
            self._shop.down.remove(server)

    def _frozen_server(self, server):
        pid = self._shop.stack.pid(server)
        return _frozen(lambda number: os.kill(pid, number))

    def _owners(self):
        pids = {int(name.rpartition(":")[2]) for (name,) in self._witness.source(_OWNERS)}
        return [worker for worker in self._shop.workers.alive if worker.process.pid in pids]

    def _an_owner(self):
        return (owners := self._owners()) and self._random.choice(owners)

    def _relay(self):
        found = self._witness.source(_RELAY)
        return self._shop.workers.named(found[0][0]) if found else None

    def _is_unsettled(self):
        """Whether the topic has more than the source knows of, besides a transaction's marker."""
        settled = dict(self._witness.source("SELECT partition, next_offset FROM laneway.relayed"))
        return any(end > settled.get(partition, 0) + 1 for partition, end in self._witness.ends().items())

    def _reader(self):
        found = self._witness.source(f"SELECT application_name {_READER}")
        return self._shop.workers.named(found[0][0]) if found else None

    def _wait(self, condition, seconds=PATIENCE_SECONDS):
        """Its value, or None. Other faults are at work meanwhile, so an outage only means "not yet"."""
        deadline = time.monotonic() + seconds
        while True:
            with suppress(*OUTAGES):
                if value := condition():
                    return value
            if time.monotonic() > deadline or self._stop.wait(0.1):
                return None

    def _pause(self, least, most):
        return not self._stop.wait(self._random.uniform(least, most))


_OWNERS = "SELECT DISTINCT worker FROM laneway.owners"
_RELAY = "SELECT application_name FROM laneway.relay JOIN pg_stat_activity ON pid = holder_pid"
_RELAY += " WHERE holder IS NOT NULL"
_READER = "FROM laneway.stream JOIN pg_replication_slots ON slot_name = name"
_READER += " JOIN pg_stat_activity ON pid = active_pid"
_JOB = """
    SELECT (SELECT application_name FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND objid = hashtext(uid::text)::oid LIMIT 1)
    FROM laneway.jobs WHERE id = %s AND sequence > 0
"""
_DEAD = "SELECT id FROM laneway.dead_letters WHERE status = 'dead' AND error_code <> 'uncertain'"
_REQUEUE_DEAD = f"SELECT laneway.dead_letters_resolve(array({_DEAD}), 'requeued', 'blackout')"
_OPEN_REQUEUE = (
    "SELECT 1 FROM laneway.commands WHERE finished_at IS NULL AND content ->> 'command' = 'requeue'"
)


def _has_partitions(consumer):
    consumer.poll(0)
    return bool(consumer.assignment())


@contextmanager
def _frozen(send):
    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)
