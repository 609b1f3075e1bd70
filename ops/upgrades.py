"""Keeps a migration from running under the workers of the release before."""

from contextlib import suppress

import structlog
from psycopg import errors, sql

from ..outbox.capture import install as outbox
from ..outbox.relays.lease import LEASE_SECONDS
from ..runtime import postgres
from ..runtime.errors import LanewayError
from ..runtime.waiting import until
from ..schemas.config import Config
from ..streams import ledger
from ..streams.jobs import store as jobs

#: A worker that was killed counts for this long. It is above a lane's silence under the default timeout.
SILENCE_SECONDS = 50
PATIENCE_SECONDS, LOOK_INTERVAL = 60.0, 0.5
# Every release has these columns.
_RELAY = f"""
    SELECT 'the relay' FROM {{}}.relay WHERE holder IS NOT NULL
      AND renewed_at > now() - interval '{LEASE_SECONDS} s'
      AND holder_pid IN (SELECT pid FROM pg_stat_activity)
"""
_OWNERS = f"""
    SELECT DISTINCT worker FROM {{}}.owners
    WHERE state IN ('running', 'paused') AND seen_at BETWEEN now() - interval '{SILENCE_SECONDS} s' AND now()
"""
log = structlog.get_logger()


def await_old_workers(config: Config) -> None:
    """Returns once nothing is to be migrated or no worker runs. A deployment may be stopping them now."""
    if running := _old_workers(config):
        log.warning("the upgrade waits for the workers to stop", running=running)
        until(lambda: not _old_workers(config), PATIENCE_SECONDS, LOOK_INTERVAL)
        if running := _old_workers(config):
            raise LanewayError(
                f"workers of the earlier release still run ({', '.join(running)}), so nothing was migrated; "
                "stop them, and run `laneway init` again"
            )


def _old_workers(config: Config) -> list[str]:
    schema = config.postgres.schema_name
    with (
        postgres.connect(config.source_dsn, "init") as source,
        postgres.connect(config.ledger_dsn, "init") as books,
    ):
        series = ((outbox.MIGRATIONS, source), (jobs.MIGRATIONS, source), (ledger.MIGRATIONS, books))
        if not any(migrations.outdated(connection, schema) for migrations, connection in series):
            return []
        found = []
        for query, connection in ((_RELAY, source), (_OWNERS, books)):
            with suppress(errors.UndefinedTable):
                found += [
                    name for (name,) in connection.execute(sql.SQL(query).format(sql.Identifier(schema)))
                ]
        return found
