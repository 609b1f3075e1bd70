"""What a verification found: its counts, and a few examples of each problem."""

from collections import Counter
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
from ..store import Job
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
_KEEP = f"""
    INSERT INTO {{schema}}.job_examples SELECT uid, %s, %s, %s, %s, %s, %s FROM {{schema}}.jobs j
    WHERE uid = %s AND {MAX_EXAMPLES} > (
        SELECT count(*) FROM {{schema}}.job_examples WHERE (job, problem) = (j.uid, %s))
    ON CONFLICT DO NOTHING
"""


def report(job: Reading, drift: Sequence[Drift], fates: Mapping[str, Sequence[Drift]]) -> Counter[str]:
    """Keeps examples of what is not parked, and returns its counts."""
    counts = Counter[str]({fate: len(fates.get(fate, ())) for fate in ("kept", "foreign")})
    query = _KEEP.format(schema=schema_of(job.config))
    for problem, _, event, names, _, parked in drift:
        counts[problem] += not parked
        if not parked and counts[problem] <= MAX_EXAMPLES:
            fields = [describe(name or '""')[:MAX_NAME_CHARS] for name in names[:MAX_FIELDS]]
            record = record_digest(event.record), event.type, *record_parts(event.record)[1:]
            job.source.execute(query, [problem, *record, fields, job.uid, problem])
    return counts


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
