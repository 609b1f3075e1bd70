"""Turns a batch into Kafka records, with what only the server knows of its tables and types."""

from datetime import UTC, datetime
from functools import lru_cache
from operator import itemgetter
from weakref import WeakKeyDictionary

import msgspec
import psycopg

from ....runtime.postgres import Connection
from ....schemas.config import Config
from ....schemas.events.wire import METADATA_HEADER, OVERSIZE_HEADER, SPEC_VERSION, stamped_id
from ...queries import schema_of, statement
from ..records import ID, VERSION, Headers, Record, encoded_constants, record_of
from .layouts import Defined, places_of
from .shapes import Made, Shape
from .stamps import Batch, Route

#: A shape passes over its rows many times, which is faster while they fit the processor's cache.
SLICE_ROWS = 500
_SPEC = ("ce_specversion", SPEC_VERSION)
_OPERATIONS = (("ce_operation", b"upsert"), ("ce_operation", b"delete"))
#: Classes of SQLSTATE that a value or its type is to blame for. All others are the server's trouble.
_OF_A_VALUE = ("0A", "22", "23", "2F", "38", "39", "3F", "42", "54", "P0", "XX")


class _Catalog(msgspec.Struct):
    width: int | None
    columns: list[Defined]
    types: dict[int, tuple[str, str]]


class Translator:
    def __init__(self, config: Config, connection: Connection) -> None:
        self._config, self._connection, self._constant = config, connection, encoded_constants(config)
        self._shapes: WeakKeyDictionary[Route, list[Shape]] = WeakKeyDictionary()
        #: By type: why the last batch's events may not add up to its changes.
        self.flaws: dict[str, str] = {}

    def records(self, batch: Batch, horizon: int) -> list[Record]:
        """In the order of their versions. `horizon` is a whole transaction id above the batch's."""
        self.flaws, found = {}, list[tuple[int, Record]]()
        for stamp, row in batch.events:
            if stamp is not None:
                receipt, row = int(row[VERSION]), [*row]
                row[ID], row[VERSION] = stamped_id(stamp, receipt), b"%d" % stamp
            found.append((stamp or 0, record_of(row, self._constant)))
        for route, changes in batch.changes.items():
            if route not in self._shapes:
                self._shapes[route] = self._shapes_of(route)
            for shape in self._shapes[route]:
                for start in range(0, len(changes), SLICE_ROWS):
                    events = shape.events(changes[start : start + SLICE_ROWS])
                    self._add(found, shape.kind.name, events, horizon)
                    if shape.flaw:
                        self.flaws[shape.kind.folded] = shape.flaw
        found.sort(key=itemgetter(0))
        return [record for _, record in found]

    def _add(self, found: list[tuple[int, Record]], name: str, events: list[Made], horizon: int) -> None:
        kind, (source, content), add = ("ce_type", name.encode()), self._constant, found.append
        before, when = 0, _SPEC
        for version, change, deleted, subject, tenant, lane, payload, metadata, size, history in events:
            _, time, xid, _, _, trace = change
            if time != before:
                before, when = time, ("ce_time", b"%b.%06dZ" % (_second(time // 10**6), time % 10**6))
            id = stamped_id(version, horizon - ((horizon - xid) & 0xFFFFFFFF))
            headers: Headers = [
                _SPEC,
                ("ce_id", id),
                kind,
                when,
                ("ce_subject", subject),
                _OPERATIONS[deleted],
                ("ce_sequence", b"%d" % version),
                source,
                content,
            ]
            if tenant:
                headers.append(("ce_tenant", tenant))
            if trace:
                headers.append(("traceparent", trace))
            if metadata:
                headers.append((METADATA_HEADER, metadata))
            if size:
                headers.append((OVERSIZE_HEADER, b"%d" % size))
            headers += history
            add((version, (lane, payload, headers)))

    def _shapes_of(self, route: Route) -> list[Shape]:
        """Its changes are visible by now, so the catalog is no older than they are."""
        relation, shapes = route.relation, []
        values = {"table": relation.oid, "types": [it.type for it in relation.attributes]}
        [(text,)] = self._connection.execute(statement(self._config, "relation"), values)
        now = msgspec.json.decode(text, type=_Catalog)
        for nth, layout in enumerate(route.layouts):
            types = {it.type: (it.rule, it.category) for it in layout.columns} | now.types
            rules, categories = ({type: it[n] for type, it in types.items()} for n in (0, 1))
            columns = {it.number: it for it in now.columns}
            places = places_of(layout, relation.attributes, columns, now.width, categories)
            shapes.append(Shape(layout, nth, relation, places, rules, self._ask))
        return shapes

    def _ask(self, type: int, texts: list[bytes]) -> list[tuple[bytes, bytes | None] | None]:
        query = (
            "SELECT convert_to(value, 'UTF8'), convert_to(hint, 'UTF8')"
            f" FROM {schema_of(self._config)}.json_of("
            "%s::oid, ARRAY(SELECT convert_from(unnest(%b::bytea[]), 'UTF8')))"
        )
        try:
            return [*self._connection.execute(query, [type, texts], binary=True)]
        except psycopg.Error as error:
            if not (error.sqlstate or "").startswith(_OF_A_VALUE):
                raise
            if (half := len(texts) // 2) == 0 or (error.sqlstate or "").startswith(("3F", "42")):
                return [None] * len(texts)
            return self._ask(type, texts[:half]) + self._ask(type, texts[half:])


@lru_cache(4)
def _second(seconds: int) -> bytes:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S").encode()
