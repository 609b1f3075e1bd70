"""A table whose changes Laneway or Debezium reads from the WAL, and backlogs for it."""

from contextlib import contextmanager
from functools import partial

from confluent_kafka.admin import NewTopic

from benchmarks.cases.shop import require_streamed
from benchmarks.contenders import laneway
from benchmarks.topic import length
from benchmarks.trial import fresh_site
from benchmarks.worker import Job, installed
from benchmarks.workload import PARTITIONS
from laneway.runtime import kafka
from tests.support.deployment import query
from tests.support.waiting import until

SHAPES = {
    "inserts in one transaction": """
        INSERT INTO orders
        SELECT id + {first}, customer_id, status, total, placed_at, reference, email, note FROM samples
    """,
    "updates in a transaction each": """
        DO $$ BEGIN FOR n IN 1..{count} LOOP
            UPDATE orders SET total = total + 1 WHERE id = n + {first};
            COMMIT;
        END LOOP; END $$
    """,
}
NOT_STREAMING = """
    SELECT (count(*) = 0)::int FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
    WHERE database = current_database() AND state = 'streaming'
"""


def load_samples(connection, samples):
    """Prepares the connection for SHAPES."""
    connection.execute("CREATE TEMP TABLE samples (LIKE orders); SET synchronous_commit = off")
    fill = "INSERT INTO samples SELECT * FROM json_populate_recordset(NULL::orders, %s)"
    connection.execute(fill, [(b"[%b]" % b",".join(samples)).decode()])


@contextmanager
def relaying(servers, contender, table, memory="1GB", target=lambda site: None):
    """Gives the job, its topic, and a function that counts what is there."""
    contender.install()
    with fresh_site(servers.env("postgres", "kafka")) as site:
        query(site.database, table)
        query(site.database, f"ALTER DATABASE {site.name} SET logical_decoding_work_mem = '{memory}'")
        job = Job(site, target(site), 0, "public.orders")
        job.role = "relay"
        admin = kafka.admin(job.config)
        topic = job.config.events_topic if contender is laneway else f"{site.name}.{job.table}"
        with _streamed(job) if contender is laneway else _topic(admin, topic), slots_released(site.database):
            yield job, topic, partial(length, admin, topic)


@contextmanager
def slots_released(dsn):
    """A database cannot be dropped while its slot is in use."""
    try:
        yield
    finally:
        slots = "pg_replication_slots WHERE database = current_database() AND active"
        until(lambda: not query(dsn, f"SELECT pg_terminate_backend(active_pid) FROM {slots}"))


@contextmanager
def _streamed(job):
    with installed(job.config):
        require_streamed(job.site.database)
        yield


@contextmanager
def _topic(admin, name):
    admin.create_topics([NewTopic(name, PARTITIONS)])[name].result()
    try:
        yield
    finally:
        admin.delete_topics([name])[name].result()
