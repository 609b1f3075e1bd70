"""A run on three brokers and a standby: their faults, and how long each target stands still for them."""

import json
import secrets
import threading
import time
from collections import defaultdict
from contextlib import nullcontext, suppress
from itertools import pairwise
from urllib.parse import urlsplit

from confluent_kafka.admin import AdminClient

from laneway.ops.stack.kafka import NODES
from tests.chaos.faults import Faults
from tests.chaos.run import Run
from tests.chaos.shop import PARTITIONS, TARGETS, Shop
from tests.chaos.witness import OUTAGES, PULSE
from tests.support.deployment import query
from tests.support.failover import Pair

#: Beyond the time for which the cluster itself could not serve.
MAX_STILL_SECONDS = 15
#: A server stays away this long after the others have taken over, so that clients must do without it.
AWAY_SECONDS = 8
SETTLE_SECONDS = 180
_BEAT = f"SELECT laneway.publish('{PULSE}', jsonb_build_object('id', n)) FROM generate_series(1, 30) n"
#: Until then the standby's copy of a failover slot would not outlast its promotion.
_SYNCED = "SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary AND slot_name ~ '_wal$'"
_OFFSETS = "__consumer_offsets"


class ClusterShop(Shop):
    """Clients get both hosts of Postgres, and the Kafka settings that users have."""

    def __init__(self, stack, snapshot, directory):
        super().__init__(stack, snapshot, directory)
        self.pair = Pair(stack)
        self.source, self.reporting = map(self.pair.either, (self.source, self.reporting))
        self.pair.synchronise()
        self.still, self.stills = None, []

    def _database(self, servers):
        """It goes with the stack, whose first server may be a standby by then."""
        name = f"chaos_{secrets.token_hex(6)}"
        query(servers.postgres, f"CREATE DATABASE {name}")
        return nullcontext(urlsplit(servers.postgres)._replace(path=f"/{name}").geturl())

    def url(self, role):
        return self.reporting if role == "reporting" else self.source

    def _document(self, relay):
        document = super()._document(relay)
        del document["kafka"]["session.timeout.ms"]
        document["relay"].pop("connector", None)
        document["types"][PULSE] = {"key": ["id"]}
        return document


class Stillness:
    """Notes when each target's offsets move, and when the cluster cannot serve."""

    def __init__(self, shop, witness):
        self._shop, self._witness, self._admin = shop, witness, AdminClient(witness.client)
        self._offsets, self._moves = {}, defaultdict(list)
        self._outages, self._looked = [], time.monotonic()

    def topics(self):
        return self._admin.list_topics(timeout=2).topics

    def watch_target(self, target):
        with suppress(*OUTAGES):
            for partition, offset in self._witness.offsets(target).items():
                if offset > self._offsets.get((target, partition), 0):
                    self._offsets[target, partition] = offset
                    self._moves[target, partition].append(time.monotonic())

    def watch_cluster(self):
        serves, before, self._looked = self.serves(), self._looked, time.monotonic()
        if not serves:
            self._outages.append((before, self._looked))

    def serves(self):
        """Whether Postgres takes writes, and each partition has a leader that runs."""
        if "primary" in self._shop.down:
            return False
        status = self._shop.stack.status()
        running = {id for id, name in enumerate(NODES, 1) if status[name]}
        with suppress(*OUTAGES):
            topics = self.topics().values()
            return all(each.leader in running for topic in topics for each in topic.partitions.values())
        return False

    def moved_since(self, moment):
        places = [(target.name, n) for target in TARGETS for n in range(PARTITIONS)]
        return all(self._moves[place] and self._moves[place][-1] > moment for place in places)

    def longest(self, began, ended):
        """The seconds beyond the cluster's own recovery, the seconds in all, the target and the partition."""
        stills = []
        for place, moves in list(self._moves.items()):
            for start, end in pairwise([began, *(at for at in moves if began < at < ended), ended]):
                excused = sum(max(min(end, b) - max(start, a), 0) for a, b in self._outages)
                stills.append((end - start - excused, end - start, *place))
        return max(stills)


class ClusterFaults(Faults):
    def strike(self, fault):
        still, now = self._shop.still, time.monotonic()
        self._wait(lambda: self._in_sync() and still.moved_since(now), SETTLE_SECONDS)
        began, struck = time.monotonic(), super().strike(fault)
        now = time.monotonic()
        self._wait(lambda: still.moved_since(now), SETTLE_SECONDS)
        self._shop.stills.append((fault, self._shop.relay, *still.longest(began, time.monotonic())))
        return struck

    def rolling_restart(self):
        for node in self._random.sample(NODES, len(NODES)):
            if not (self.restart(node) and self._wait(self._in_sync, SETTLE_SECONDS)):
                return False
        return True

    def kill_leader(self):
        return self._kill_broker(
            self._leader(f"{self._shop.name}.events", self._random.randrange(PARTITIONS))
        )

    def kill_coordinator(self):
        code = 0
        for character in f"{self._shop.name}.{self._random.choice(TARGETS).name}":
            code = (31 * code + ord(character)) % 2**32  # Java's hash of a string
        return self._kill_broker(self._leader(_OFFSETS, min(code, 2**32 - code)))

    def kill_controller(self):
        state = self._shop.stack.directory / NODES[0] / "data" / "__cluster_metadata-0" / "quorum-state"
        return self._kill_broker(json.loads(state.read_text())["leaderId"])

    def promote_standby(self):
        pair, down = self._shop.pair, self._shop.down
        if self._shop.relay == "wal" and not self._wait(
            lambda: query(pair.url(pair.standby), _SYNCED), SETTLE_SECONDS
        ):
            return False
        down.add("primary")
        pair.fail_over()
        down.remove("primary")
        self._do_without()
        pair.rebuild_standby()
        pair.synchronise()
        return True

    def _kill_broker(self, id):
        if id not in range(1, len(NODES) + 1):
            return False
        with self._down(NODES[id - 1], kill=True):
            return self._wait(self._shop.still.serves, SETTLE_SECONDS) and self._do_without()

    def _do_without(self):
        self._pause(AWAY_SECONDS, AWAY_SECONDS + 2)
        now = time.monotonic()
        self._wait(lambda: self._shop.still.moved_since(now), 2 * MAX_STILL_SECONDS)
        return True

    def _leader(self, topic, number):
        partitions = self._wait(self._shop.still.topics)[topic].partitions
        return partitions[number % len(partitions)].leader

    def _in_sync(self):
        topics = self._shop.still.topics().values()
        return all(len(it.isrs) == len(NODES) for topic in topics for it in topic.partitions.values())


class ClusterRun(Run):
    shop_type, faults_type = ClusterShop, ClusterFaults

    def _perform(self):
        shop = self._shop
        shop.still = Stillness(shop, self._witness)
        self._every(0.5, shop.still.watch_cluster)
        for target in TARGETS:
            self._every(0.5, lambda name=target.name: shop.still.watch_target(name))
        super()._perform()

    def _go_through(self, number, phase):
        """Every partition gets events all the time, so that a quiet one is not taken for one that stalls."""
        over = threading.Event()

        def beat():
            while not (over.wait(0.5) or self._stop.is_set()):
                with suppress(*OUTAGES):
                    self._witness.source(_BEAT)

        self._start(beat)
        super()._go_through(number, phase)
        over.set()

    def _add_figures(self, verdict, topic):
        super()._add_figures(verdict, topic)
        for fault, relay, beyond, whole, target, partition in self._shop.stills:
            line = (
                f"{fault} under {relay}: partition {partition} of {target} stood still for {whole:.1f} s, "
                f"{beyond:.1f} s beyond the cluster's recovery"
            )
            self._say(line)
            if beyond > MAX_STILL_SECONDS:
                verdict.fail("stood still", line)
