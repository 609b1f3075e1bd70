"""What a verification found: its counts, and a few examples of each problem."""

from collections.abc import Mapping, Sequence
from typing import Any

from ....outbox.queries import schema_of
from ....runtime.errors import describe
from ....runtime.postgres import Connection
from ....schemas.config import Config
from ....schemas.events.event import exact_json
from ....schemas.events.wire import record_parts
from ...ledger.stored import record_digest
from ...origins.base import Reading
from ..records import Job
from .compare import PROBLEMS, Drift

MAX_EXAMPLES, MAX_FIELDS, MAX_NAME_CHARS = 10, 20, 100
COUNTS = (
    "equal",
    *PROBLEMS,
    "repaired",
    "in_flight",
    "parked",
    "expired",
    "unsendable",
    "foreign",
    "kept",
    "ahead",
    "discarded",
)


def keep_examples(context: Reading, drift: Sequence[Drift]) -> None:
    schema = schema_of(context.config)
    for problem in PROBLEMS:
        for each in [each for each in drift if each.problem == problem][:MAX_EXAMPLES]:
            _, tenant, subject = record_parts(each.event.record)
            fields = [describe(name or '""')[:MAX_NAME_CHARS] for name in each.fields[:MAX_FIELDS]]
            context.source.execute(
                f"INSERT INTO {schema}.job_examples SELECT uid, %s, %s, %s, %s, %s, %s FROM {schema}.jobs j"
                f" WHERE uid = %s AND {MAX_EXAMPLES} > ("
                f"SELECT count(*) FROM {schema}.job_examples WHERE (job, problem) = (j.uid, %s))"
                " ON CONFLICT DO NOTHING",
                [
                    problem,
                    record_digest(each.event.record),
                    each.event.type,
                    tenant,
                    subject,
                    fields,
                    context.uid,
                    problem,
                ],
            )


def examples(source: Connection, config: Config, job: Job) -> list[dict[str, Any]]:
    rows = source.execute(
        f"SELECT problem, type, tenant, subject, fields FROM {schema_of(config)}.job_examples"
        " WHERE job = %s ORDER BY 1, 2, 3, 4",
        [job.uid],
    )
    return [
        {"problem": problem, "type": type, "tenant": tenant, "key": exact_json.decode(key), "fields": fields}
        for problem, type, tenant, key, fields in rows
    ]


def remaining(counts: Mapping[str, int]) -> int:
    """The drift that was found and not repaired."""
    return sum(counts.get(problem, 0) for problem in PROBLEMS) - counts.get("repaired", 0)
