-- The WAL relay. `relays/wal/__init__.py` says how these work together.

-- Has a row from the switch to the WAL relay until the last of its events has left.
CREATE TABLE @schema@.stream (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    name text NOT NULL,  -- of the slot and of the publication
    publication text,    -- what `publication_stamp` gave when the slot was made
    epoch bigint NOT NULL DEFAULT 0,  -- Only the relay that raised it last may write a checkpoint.
    -- The checkpoint. Kafka has every transaction that ends by `lsn`, and `done` changes of the next.
    lsn bigint,  -- null while there is no slot to trust
    done bigint NOT NULL DEFAULT 0,
    version bigint NOT NULL,
    reached_at timestamptz NOT NULL DEFAULT now(),  -- when the last of those transactions was committed
    -- Outbox rows and signals below this may be older than the slot, so they are read from their tables.
    first_streamed bigint NOT NULL,
    broken boolean NOT NULL DEFAULT false,  -- What was sent after the checkpoint cannot be read again.
    closing boolean NOT NULL DEFAULT false  -- Another relay is to take over.
) WITH (fillfactor = 20);

-- How each streamed type's rows become events, at the checkpoint.
CREATE TABLE @schema@.layouts (type text PRIMARY KEY, layout jsonb NOT NULL);

-- Messages to the relay, which meets each at its transaction's place in the WAL.
CREATE TABLE @schema@.signals (
    id bigint PRIMARY KEY,  -- from `versions`
    floor bigint NOT NULL DEFAULT 0,   -- Later versions are above this.
    count integer NOT NULL DEFAULT 1,  -- how many versions to set aside
    type text,     -- From here on, this type has `layout`, or with a null is not streamed.
    layout jsonb,
    closes boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- The answer, once Kafka has all that came before.
    version bigint,  -- the first of those set aside
    last bigint      -- that of its transaction's last event before it
) WITH (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false
);
CREATE INDEX ON @schema@.signals (id) WHERE version IS NULL;
CREATE INDEX ON @schema@.signals (created_at);

-- Has a value while events get their versions from the WAL relay. Unlike a row it is the same in every snapshot,
-- and whoever has read it holds off a change until they commit.
CREATE SEQUENCE @schema@.stamping;

-- The tables that we have put into the publication, with the replica identity that each had.
CREATE TABLE @schema@.identities (relation regclass PRIMARY KEY, identity text NOT NULL);

ALTER TABLE @schema@.watched
    ADD COLUMN streamed boolean NOT NULL DEFAULT false,  -- Its rows come from the WAL.
    ADD COLUMN unstreamed text;                          -- why they do not, under the WAL relay

-- Under the WAL relay a departure's `version` is a signal, and this is its answer.
ALTER TABLE @schema@.departures ADD COLUMN stamp bigint;

ALTER TABLE @schema@.relay
    DROP CONSTRAINT relay_kind_check,
    ADD CONSTRAINT relay_kind_check CHECK (kind IN ('builtin', 'debezium', 'wal', 'none')),
    -- The numbers that `versions` gave while the WAL relay was last in use. They are no event's version.
    ADD COLUMN receipts int8range NOT NULL DEFAULT 'empty';
