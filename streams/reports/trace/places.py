"""A traced record in one target: what the ledger has of it, and what the backend has."""

from contextlib import closing

from ....runtime.errors import describe
from ....runtime.postgres import Connection
from ....schemas.config import Config
from ....schemas.events.event import Event, Unreadable, exact_json
from ....schemas.events.wire import make_event
from ....sinks.base import Sink
from ....sinks.reading import Readable
from ....sinks.registry import is_effect
from ....sinks.shaping.sink import backend_of, has_fences
from ...jobs.repair.compare import difference, same
from ...ledger.reports import live, read_reports, state_of
from ...ledger.stored import record_digest
from ...origins.sinks import sinks_of
from ...origins.subject import Subject
from .findings import Blocker, Standing

SINK_SECONDS = 5.0
_TARGET = "(SELECT id FROM targets WHERE (deployment, name) = (%(deployment)s, %(target)s))"
_HELD = f"""
    SELECT (sum(own.count) OVER ())::bigint, l.link_key, head.type, head.subject,
           head.record IS NOT DISTINCT FROM %(record)s, head.attempts, head.error_code, head.error,
           head.dead_letter_id,
           coalesce((SELECT in_doubt(d) FROM dead_letters d WHERE id = head.dead_letter_id), false)
    FROM (SELECT lane_id, count(*), max(version) FROM held WHERE record = %(record)s GROUP BY 1) own
    JOIN lanes l ON l.id = own.lane_id AND l.target_id + 0 = {_TARGET}
    CROSS JOIN LATERAL (SELECT * FROM held WHERE lane_id = l.id ORDER BY id LIMIT 1) head
    ORDER BY own.max DESC LIMIT 1
"""
_DISCARDED = f"""
    SELECT id, version FROM dead_letters WHERE target_id = {_TARGET} AND status = 'discarded'
      AND subject = %(key)s AND lower(type COLLATE "C") = %(type)s AND tenant IS NOT DISTINCT FROM %(tenant)s
    ORDER BY version DESC NULLS LAST LIMIT 1
"""
_LINK = f"SELECT nullif(version, 0), remote_id FROM links WHERE (record, target_id) = (%(record)s, {_TARGET})"


def look_in_ledger(
    config: Config, ledger: Connection, target: str, subject: Subject, found: Standing
) -> None:
    reports = read_reports(ledger, config, target)
    partitions = range(max(reports, default=0) + 1 if config.source_of(target) else config.partitions)
    found.state, found.reason = state_of(reports, live(config, target, reports), partitions)
    values = {
        "deployment": config.name,
        "target": target,
        "record": record_digest(subject.record),
        "key": subject.key_json,
        "type": subject.type.lower(),
        "tenant": subject.tenant,
    }
    row = ledger.execute(_HELD, values).fetchone()
    found.held, found.blocker = (row[0], Blocker(*row[1:])) if row else (0, None)
    found.discarded, found.discarded_version = ledger.execute(_DISCARDED, values).fetchone() or (None, None)
    found.version, found.remote_id = ledger.execute(_LINK, values).fetchone() or (None, None)


def look_in_backend(
    config: Config, subject: Subject, truth: Event | None, target: str, found: Standing
) -> None:
    """`truth` is the record's present state, if that is known."""
    if is_effect(config, target):
        return
    try:
        sink = sinks_of(config, target, SINK_SECONDS)()
        if backend_of(sink).embedded:
            found.backend_error = "only its worker can open an embedded engine"
        elif has_fences(sink) or isinstance(backend_of(sink), Readable):
            with closing(sink):
                sink.open()
                _read(sink, subject, None if isinstance(truth, Unreadable) else truth, found)
    except (
        Exception
    ) as error:  # Someone's sink or transform may raise anything. The other targets still count.
        found.backend_error = describe(error)


def _read(sink: Sink, subject: Subject, truth: Event | None, found: Standing) -> None:
    key = exact_json.decode(subject.key_json)
    [found.version] = sink.versions([truth or make_event(subject.type, key, 1, tenant=subject.tenant)])
    backend = backend_of(sink)
    if not (truth and isinstance(sink, Readable) and isinstance(backend, Readable) and backend.stores):
        return
    [stored], [expected] = sink.read([truth]), sink.expected([truth])
    if same(expected, stored):
        found.copy = "absent" if stored is None else "equal"
    elif stored is None and backend.expires:
        found.copy = "expired"
    else:
        found.copy, found.fields = difference(expected, stored)
    if subject.state and found.version and found.version > subject.state.version and found.copy != "equal":
        found.unread = True  # The row was written again while we looked.
