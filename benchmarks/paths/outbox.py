"""The outbox to Kafka. The backlog is one Postgres transaction, and the clock stops when Kafka has it all."""

from collections import defaultdict
from collections.abc import Sequence
from types import ModuleType

import psycopg

from benchmarks.topic import records
from benchmarks.trial import Result, Site
from benchmarks.worker import Job, installed, working
from benchmarks.workload import Workload, require_equal
from laneway.schemas.events.event import Event
from laneway.schemas.events.wire import subject_of
from laneway.streams.topics.offsets import Offsets

SERVICES = ("postgres", "kafka")
KEYS, SIZES = ("distinct",), (250, 4096)
TARGETS = {"debezium": 1.3}
COPY = "COPY laneway.outbox (version, type, subject, operation, link_key, extras, payload) FROM STDIN"
NOT_READY = """
    SELECT (holder IS NULL AND NOT EXISTS (
        SELECT FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
        WHERE database = current_database() AND state = 'streaming'))::int
    FROM laneway.relay
"""


def measure(site: Site, contender: ModuleType, workload: Workload) -> Result:
    job, expected, count = Job(site, None, workload.warm_up), defaultdict(list), 0
    with (
        installed(job.config),
        working(contender, job) as worker,
        psycopg.connect(site.database, autocommit=True) as connection,
    ):
        offsets = Offsets(job.config)
        topic = offsets.topic()

        def load(events: Sequence[Event]) -> None:
            nonlocal count
            connection.execute("BEGIN")
            connection.execute("SELECT setval('laneway.versions', %s)", [count + len(events)])
            with connection.cursor().copy(COPY) as copy:
                for event in events:
                    count += 1
                    subject, payload = subject_of(event.key), event.payload.decode()
                    copy.write_row((count, event.type, subject, "upsert", event.link_key, "", payload))
                    expected[event.key["id"]].append((b"%d" % count, event.payload))

        def release() -> None:
            connection.execute("COMMIT")
            worker.wait(lambda: max(count - sum(offsets.ends(topic).values()), 0))

        worker.wait(lambda: connection.execute(NOT_READY).fetchone()[0])
        for _ in range(workload.warm_ups(contender)):
            load(workload.warming())
            release()
        load(workload.timed())
        result = worker.timed(workload.events, release)
        found = defaultdict(list)
        for id, message in records(site, job.settings["topic"]):
            found[id].append((dict(message.headers())["ce_sequence"], message.value()))
    require_equal(expected, found)
    return result
