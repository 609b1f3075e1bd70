CREATE TABLE @schema@.deployment (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    name text NOT NULL,
    max_event_bytes integer NOT NULL
);

CREATE TABLE @schema@.types (
    folded text PRIMARY KEY,  -- the name in lower case
    name text NOT NULL,
    declared jsonb NOT NULL,  -- its table in the configuration, to notice a change
    key text[] NOT NULL,      -- sorted by code point
    tenant text,
    -- The link key's template: link_literals[i] stands before link_fields[i], and one more ends it.
    link_literals text[],
    link_fields text[],
    -- The rest is for captured types.
    columns text[],
    relation regclass,
    -- Column numbers follow a rename, but a restore renumbers them. It also changes the table's oid,
    -- which `relation` follows and `numbered_in` does not.
    column_numbers jsonb,
    numbered_in oid
);

-- A queue. Each row is one Kafka record, spelt out as text so that both relays write the same bytes.
CREATE TABLE @schema@.outbox (
    version bigint PRIMARY KEY,
    id uuid NOT NULL DEFAULT gen_random_uuid(),
    specversion text NOT NULL DEFAULT '1.0',
    time text NOT NULL
        DEFAULT to_char(clock_timestamp() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'),
    type text NOT NULL,
    subject text NOT NULL,
    operation text NOT NULL,
    link_key text NOT NULL,
    tenant text,
    traceparent text,
    metadata text,
    oversize text,
    -- A letter for each of the four above that is present. Kafka Connect would send a null column as a
    -- header without a value, and it can choose which headers to drop only by a routing column.
    extras text NOT NULL,
    payload text NOT NULL
) WITH (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false  -- Truncation takes a lock that stalls every writer.
);

CREATE TABLE @schema@.idempotency_keys (
    tenant text NOT NULL,
    key text NOT NULL,
    fingerprint bytea NOT NULL,
    version bigint NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, key)
);
CREATE INDEX ON @schema@.idempotency_keys (created_at);

-- Where the events that have left the outbox end, in each incarnation of the topic.
CREATE TABLE @schema@.relayed (
    topic_id text,
    partition integer,
    next_offset bigint NOT NULL,
    PRIMARY KEY (topic_id, partition)
) WITH (fillfactor = 20);

CREATE TABLE @schema@.relay (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    kind text NOT NULL DEFAULT 'builtin' CHECK (kind IN ('builtin', 'debezium')),
    -- The lease of the active process.
    holder uuid,
    holder_pid integer,
    renewed_at timestamptz,
    -- Where a connector may exist, without credentials.
    connect_url text,
    -- The topic into which Debezium last copied the outbox. Null: it has to start afresh.
    topic_id text,
    -- An event that Debezium passed over. Only `laneway init` clears it.
    skipped_version bigint
);
INSERT INTO @schema@.relay DEFAULT VALUES;

-- Debezium confirms WAL only when it gets a change, so it writes here while the outbox is idle.
CREATE TABLE @schema@.heartbeat (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    beat_at timestamptz NOT NULL DEFAULT now()
);
INSERT INTO @schema@.heartbeat DEFAULT VALUES;
