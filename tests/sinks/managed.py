"""A managed target's sink on a source, without Kafka between them."""

from contextlib import closing

from laneway.outbox.capture.install import install, type_keys
from laneway.outbox.capture.layouts import Layouts
from laneway.schemas.events.event import exact_json
from laneway.schemas.events.wire import METADATA_HEADER, make_event
from laneway.sinks.base import APPLIED
from laneway.sinks.registry import sink_factory
from laneway.sinks.routing import columns_by_type
from laneway.streams.jobs.repair.compare import same

EVERY_KIND = """
    CREATE TYPE mood AS ENUM ('calm', 'cross'); CREATE TYPE spot AS (x int, y json);
    CREATE DOMAIN price AS numeric(8,2) CHECK (VALUE > 0); CREATE DOMAIN tags AS varchar(5)[];
    CREATE TABLE things (
        id int, "Part No" text, mood mood, moods mood[], price price, tags tags, spot spot,
        spots spot[], doc jsonb, at timestamptz(3), day date, ratio real, any_number numeric, flag bool,
        uid uuid, span interval, raw bytea,
        days daterange, PRIMARY KEY (id, "Part No")) PARTITION BY HASH (id);
    CREATE TABLE things_all PARTITION OF things FOR VALUES WITH (MODULUS 1, REMAINDER 0);
"""
EVERY_VALUE = """
    INSERT INTO things VALUES (
        1, 'a''b', 'cross', '{calm,NULL}', 19.90, '{x,y}', (1, 'null'), ARRAY[(2, 'null')::spot],
        '{"a": [1, "b"]}',
        '2026-01-02 03:04:05.678+00', '2026-01-02', 1.5, 1.0 / 3, true, gen_random_uuid(), '1 day', '\\x00ff',
        '[2026-01-01,2026-02-01)');
    INSERT INTO things (id, "Part No") VALUES (2, '')
"""


class Managed:
    def __init__(self, source, **target):
        self.source = source
        source.document |= {"capture": {"tables": ["public.*"]}, "targets": {"it": target | {"manage": True}}}
        source.document["types"] = {}

    def init(self):
        """With a new sink, as after a worker's restart."""
        install(self.source.config)
        config = self.source.config
        layouts, self.types = Layouts(config, config.types), list(config.types)
        sink = sink_factory(config, "it", type_keys(config), None, lambda: layouts.read(self.source.db))()
        self.sink = self.source.cleanup.enter_context(closing(sink))
        self.sink.open()
        return self

    def migrate(self, statements):
        """The sink stays open through it, and through `init`. Returns the obstacles by type."""
        self.source.sql(statements)
        install(self.source.config)
        return self.obstacles()

    def obstacles(self):
        return {
            type: it.obstacle for type, it in columns_by_type(self.sink, self.types).items() if it.obstacle
        }

    def events(self, statements):
        self.source.sql(statements)
        events = []
        for row in self.source.take():
            more = {"deleted": row.operation == "delete", "tenant": row.tenant}
            events.append(
                make_event(
                    row.type, exact_json.decode(row.subject), row.version, row.payload.encode(), **more
                )
            )
            events[-1].headers += [(METADATA_HEADER, row.metadata.encode())] if row.metadata else []
        return events

    def write(self, statements):
        events = self.events(statements)
        assert self.sink.write(events) == [APPLIED] * len(events)
        assert all(map(same, self.sink.expected(events), self.sink.read(events)))
