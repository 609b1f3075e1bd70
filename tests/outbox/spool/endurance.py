"""Spool writes through SIGKILLs and a broker outage: each must reach a sink, in lane order."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import tomli_w
from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from laneway.ops.stack import Stack
from laneway.ops.stack.signals import unwinding
from laneway.outbox import Spool
from laneway.runtime import kafka
from tests.outbox.spool.till import LANES, NOTE, acknowledged
from tests.support.deployment import Deployment
from tests.support.launcher import LANEWAY
from tests.support.servers import Servers
from tests.support.waiting import until
from tests.test_imports import ROOT

PATIENCE = 600


class Process:
    def __init__(self, command, config, log):
        self._command, self._environment, self.log = (
            command,
            {**os.environ, "LANEWAY_CONFIG": str(config)},
            log,
        )
        self.start()

    def start(self):
        with self.log.open("a") as log:
            self._process = subprocess.Popen(
                self._command, env=self._environment, cwd=ROOT, stdout=log, stderr=log
            )

    def running(self):
        assert self._process.poll() in (None, 0), self.log.read_text()
        return self._process.returncode is None

    def kill(self):
        self._process.kill()
        self._process.wait()


def endure(stack, shop, writes, kills, say=print):
    """`stack` has the shop's Kafka, and is the caller's own."""
    shop.document["types"] = {"sale": {"key": ["id"], "link_key": "customer:{customer_id}"}}
    shop.document["targets"] = {"reporting": shop.document["targets"]["reporting"] | {"types": ["sale"]}}
    shop.init().start("lanes")
    node = {key: shop.document[key] for key in ("name", "partitions", "kafka", "types")}
    config, notes = shop.directory / "node.toml", shop.directory / "acknowledged"
    config.write_text(tomli_w.dumps(node | {"spool": {"node": "till-7", "urgent": ["customer:*7"]}}))
    notes.touch()

    with ExitStack() as cleanup:
        # Closed again, or no restart would have to recover the log.
        def status():
            with Spool(config) as spool:
                return spool.status()

        def start(name, *command):
            process = Process(command, config, shop.directory / f"{name}.log")
            cleanup.callback(process.kill)
            return process

        def forwards():
            before = status().states["forwarded"]
            until(
                lambda: (
                    forwarder.running()
                    and ((it := status()).states["forwarded"] > before or not it.owed.count)
                ),
                PATIENCE,
                forwarder.log.read_text,
            )

        forwarder = start("forwarder", *LANEWAY, "spool", "forward")
        for turn in range(1, kills + 1):
            # The till may run ahead of its kill, but only so far that the later ones find it at work too.
            goal = writes * turn // kills
            till = start("till", sys.executable, "-m", "tests.outbox.spool.till", notes, str(goal))
            target = (goal - writes // kills // 2) * NOTE.size
            while notes.stat().st_size < target and till.running():
                time.sleep(0.002)
            till.kill()
            if turn == kills // 2:
                stack.stop("kafka", kill=True)
                forwarder.log.write_text("")
                say("the broker is killed")
            elif turn == kills // 2 + 1:
                until(lambda: "cannot forward" in forwarder.log.read_text(), PATIENCE)
                assert status().owed.count
                stack.start("kafka")
                say("the broker is back")
                forwards()
            else:
                forwards()
            forwarder.kill()
            forwarder.start()
            say(f"kill {turn}: {notes.stat().st_size // NOTE.size} acknowledged, {status().owed.count} owed")
        till = start("till", sys.executable, "-m", "tests.outbox.spool.till", notes, str(writes))
        until(lambda: not till.running(), PATIENCE)
        until(lambda: forwarder.running() and not status().owed.count, PATIENCE, forwarder.log.read_text)
        assert {state: count for state, count in status().states.items() if count} == {"forwarded": writes}

    versions = acknowledged(notes)
    assert len(versions) == writes
    copies = check_topic(shop, versions)
    until(lambda: shop.report("SELECT count(*) FROM order_view") == [(writes,)], PATIENCE)
    assert_in_lane_order([id for (id,) in shop.report("SELECT id FROM history ORDER BY n")], writes)
    say(f"{writes} rows reached the sink, each once and in lane order; the topic had {copies} repeats")


def check_topic(shop, versions):
    """The first copies are in lane order, and every copy has the version that was acknowledged."""
    firsts, copies = {}, 0
    with closing(kafka.consumer(shop.config, f"{shop.name}-reader")) as consumer:
        consumer.assign([TopicPartition(shop.config.events_topic, n, OFFSET_BEGINNING) for n in range(4)])

        def complete():
            nonlocal copies
            while batch := consumer.consume(5000, 0.5):
                for headers in (dict(message.headers()) for message in batch if not message.error()):
                    n = int(headers["laneway_spool_id"].removeprefix(b"receipt-"))
                    assert int(headers["ce_sequence"]) == versions[n]
                    copies += n in firsts
                    firsts.setdefault(n)
            return len(firsts) == len(versions)

        until(complete, PATIENCE, lambda: f"the topic has {len(firsts)} of {len(versions)} rows")
    assert_in_lane_order(firsts, len(versions))
    assert all(versions[n] < versions[n + LANES] for n in range(len(versions) - LANES))
    return copies


def assert_in_lane_order(numbers, writes):
    expected = list(range(LANES))
    for n in numbers:
        assert n == expected[n % LANES], f"{n} came in place of {expected[n % LANES]}"
        expected[n % LANES] += LANES
    assert min(expected) >= writes


def main():
    parser = argparse.ArgumentParser("python -m tests.outbox.spool.endurance", description=__doc__)
    parser.add_argument("--writes", type=int, default=200_000)
    parser.add_argument(
        "--kills", type=int, default=20, help="of the application, and as many of the forwarder"
    )
    options = parser.parse_args()
    if options.kills < 2 or options.writes < 1000 * options.kills:
        parser.error("give at least 2 kills, and 1000 writes for each")
    started = time.monotonic()
    with unwinding(), Stack.temporary() as stack, tempfile.TemporaryDirectory() as directory:
        servers = Servers(stack)
        with servers.database() as source, servers.database() as reporting:
            shop = Deployment("edge", Path(directory), source, reporting, servers.kafka, servers.redis)
            with closing(shop):
                endure(
                    *(stack, shop, options.writes, options.kills),
                    lambda line: print(f"{time.monotonic() - started:4.0f} s  {line}", flush=True),
                )


if __name__ == "__main__":
    main()
