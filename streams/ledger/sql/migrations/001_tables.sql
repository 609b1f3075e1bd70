-- The ledger holds the exceptions only. A healthy event never touches it.

CREATE TABLE @schema@.targets (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    deployment text NOT NULL,
    name text NOT NULL,
    heal boolean NOT NULL,
    partitions integer NOT NULL,  -- the count under which its lanes were placed
    UNIQUE (deployment, name)
);

-- Whoever changes a partition's lanes holds its row here, so those changes never interleave.
CREATE TABLE @schema@.owners (
    target_id integer NOT NULL REFERENCES @schema@.targets ON DELETE CASCADE,
    partition integer NOT NULL,
    epoch bigint NOT NULL DEFAULT 1,
    -- Counts the calls that parked something. Offset commits carry it, which exposes a restored ledger.
    writes bigint NOT NULL DEFAULT 0,
    held bigint NOT NULL DEFAULT 0 CHECK (held >= 0),
    -- The owner's last report. Kafka forgets offsets when a topic is deleted or a group is long idle.
    topic_id text,
    next_offset bigint,
    worker text NOT NULL,
    state text NOT NULL DEFAULT 'running' CHECK (state IN ('running', 'paused', 'stopped', 'halted')),
    detail text,
    seen_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (target_id, partition)
);

-- A lane has a row exactly while it is parked.
CREATE TABLE @schema@.lanes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    target_id integer NOT NULL,
    partition integer NOT NULL,
    digest uuid NOT NULL,    -- of the link key's bytes, which may be too long to index, or no text at all
    link_key text NOT NULL,
    token bigint NOT NULL,   -- what a worker puts in its filter
    held bigint NOT NULL DEFAULT 0 CHECK (held >= 0),
    due_at timestamptz,      -- when something in it can next be tried; null while it waits for an operator
    parked_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (digest, target_id, partition),
    FOREIGN KEY (target_id, partition) REFERENCES @schema@.owners ON DELETE CASCADE
) WITH (fillfactor = 70);
CREATE INDEX ON @schema@.lanes (target_id, due_at) WHERE due_at IS NOT NULL;

-- The unfinished events of parked lanes, in the order of their ids. The first of a lane is its head.
CREATE TABLE @schema@.held (
    lane_id bigint NOT NULL REFERENCES @schema@.lanes ON DELETE CASCADE,
    id bigint GENERATED ALWAYS AS IDENTITY,
    event uuid NOT NULL,     -- the same for every delivery of one event
    record uuid,             -- null, like the next four, where the headers could not be read
    type text,
    tenant text,
    subject text,
    version bigint,
    kafka_offset bigint NOT NULL,
    key bytea NOT NULL,
    value bytea,
    headers bytea NOT NULL,  -- a MessagePack list of [name, value]
    attempts integer NOT NULL DEFAULT 0,
    due_at timestamptz DEFAULT '-infinity',  -- null once it has been given up
    healing boolean NOT NULL DEFAULT false,  -- its attempts were made in the head's place
    error_code text,
    error text,
    dead_letter_id bigint,   -- set while its dead letter is open
    held_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (lane_id, id)
);
CREATE UNIQUE INDEX ON @schema@.held (event, (lane_id + 0));
-- Each query must fit one index only, whatever the statistics say: "+ 0" keeps this and the primary key apart.
CREATE INDEX ON @schema@.held (record, (lane_id + 0), due_at, id DESC) WHERE record IS NOT NULL;
CREATE INDEX ON @schema@.held (version);

-- One row for each time an event was given up. It is also the outbox of the DLQ topic, and a discarded or
-- healed row is what stops a redelivery from reviving its event.
CREATE TABLE @schema@.dead_letters (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    target_id integer NOT NULL REFERENCES @schema@.targets ON DELETE CASCADE,
    partition integer NOT NULL,
    lane_id bigint NOT NULL,
    held_id bigint NOT NULL,
    link_key text NOT NULL,
    token bigint NOT NULL,
    event uuid NOT NULL,
    type text,
    tenant text,
    subject text,
    version bigint,
    kafka_offset bigint NOT NULL,
    key bytea NOT NULL,
    value bytea,
    headers bytea NOT NULL,
    attempts integer NOT NULL,
    error_code text NOT NULL,
    error text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    publish_at timestamptz DEFAULT now(),  -- null once the DLQ topic has it; ahead while someone is sending it
    status text NOT NULL DEFAULT 'dead' CHECK (status IN ('dead', 'requeued', 'discarded', 'healed')),
    resolved_at timestamptz,
    resolved_by text,
    CHECK ((status = 'dead') = (resolved_at IS NULL))
);
CREATE INDEX ON @schema@.dead_letters (target_id, id) WHERE status = 'dead';
CREATE INDEX ON @schema@.dead_letters (target_id, id) WHERE status = 'discarded';
CREATE INDEX ON @schema@.dead_letters (event, target_id) WHERE status IN ('discarded', 'healed');
CREATE INDEX ON @schema@.dead_letters (version) WHERE status = 'discarded';
CREATE INDEX ON @schema@.dead_letters (id) WHERE publish_at IS NOT NULL;
CREATE INDEX ON @schema@.dead_letters (resolved_at) WHERE resolved_at IS NOT NULL;
