from concurrent.futures import ThreadPoolExecutor

import psycopg

from laneway.outbox.capture import install as outbox
from laneway.schemas.config import Config
from laneway.streams.jobs import store
from tests.support.deployment import query
from tests.support.waiting import until


def test_a_job_takes_no_more_lanes_once_the_application_has_waited_long_for_it(database):
    config = Config({"name": "locks", "postgres": {"dsn": database}})
    outbox.install(config)
    store.install(config)
    with ThreadPoolExecutor() as pool, psycopg.connect(database) as job:

        def busy(lane):
            return job.execute("SELECT laneway.try_lanes(ARRAY[%s::bigint])", [lane]).fetchone()[0]

        assert busy(1) == []
        writer = pool.submit(query, database, "SELECT laneway.lock_lanes('{1}')")
        waited = (
            "SELECT 1 FROM pg_locks"
            " WHERE %s = ANY (pg_blocking_pids(pid)) AND waitstart < now() - %s::interval"
        )
        until(lambda: query(database, waited, job.info.backend_pid, "300 ms"))
        assert busy(2) == [2]
        job.commit()
        writer.result()
        assert busy(2) == []
