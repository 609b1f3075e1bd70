-- Effects. Unlike a projection, an effect target writes here for every call: a checkpoint, and then its result.

CREATE TABLE @schema@.effect_targets (
    target_id integer PRIMARY KEY REFERENCES @schema@.targets ON DELETE CASCADE,
    start text NOT NULL CHECK (start IN ('now', 'earliest', 'backfill')),
    first_version bigint NOT NULL,                    -- what lies below it is history, and is never sent
    namespace uuid NOT NULL DEFAULT gen_random_uuid(),  -- of its idempotency keys, which outlast a rename
    links boolean NOT NULL DEFAULT true,              -- whether a create must give a remote id
    former_names text[] NOT NULL DEFAULT '{}'
);

-- One row for each record that a target has met. It is never pruned: it is all that stops a replay.
CREATE TABLE @schema@.links (
    target_id integer NOT NULL REFERENCES @schema@.targets ON DELETE CASCADE,
    record uuid NOT NULL,
    type text NOT NULL,      -- in lower case
    tenant text NOT NULL,    -- empty if there is none
    subject text NOT NULL,
    remote_id text,
    result text,             -- JSON, as text because jsonb refuses U+0000
    version bigint NOT NULL DEFAULT 0,        -- the last whose own call is done
    complete boolean NOT NULL DEFAULT true,   -- and its follow-ups too
    calls jsonb NOT NULL DEFAULT '{}',        -- the digest of each call's last success; its own is under ''
    sent bigint NOT NULL DEFAULT 0,           -- the highest version that took effect, or may have
    changed_at timestamptz NOT NULL DEFAULT now(),
    -- The checkpoint. While it is open no other version of the record is sent, from whatever lane.
    open_version bigint,
    open_deletes boolean,
    token uuid,               -- of the try that may close it
    opened_at timestamptz,
    lease_until timestamptz,  -- null once that try has reported
    doubted boolean NOT NULL DEFAULT false,  -- an earlier try may have taken effect
    quiet_at timestamptz,     -- by when the requests of such tries have timed out
    confirmed boolean NOT NULL DEFAULT false,  -- an operator says that one did
    confirmed_id text,
    PRIMARY KEY (record, target_id)
) WITH (fillfactor = 80);
CREATE UNIQUE INDEX ON @schema@.links (remote_id, (target_id + 0), type, tenant) WHERE remote_id IS NOT NULL;

-- An event that waits for another record's link, or for its own record's checkpoint to close.
CREATE TABLE @schema@.waits (
    target_id integer NOT NULL REFERENCES @schema@.targets ON DELETE CASCADE,
    record uuid NOT NULL,
    version bigint NOT NULL,
    partition integer NOT NULL,
    needs_target text,  -- null if it waits for the checkpoint
    needs_record uuid NOT NULL,
    look boolean NOT NULL DEFAULT true,  -- what it needs may have changed
    since timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (record, target_id, version)
);
CREATE INDEX ON @schema@.waits (needs_record);
CREATE INDEX ON @schema@.waits ((target_id + 0)) WHERE look;

-- The outbox of successes, for write-backs and for the outcomes topic. A row goes once it has been delivered.
CREATE TABLE @schema@.results (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    target_id integer NOT NULL REFERENCES @schema@.targets ON DELETE CASCADE,
    route text NOT NULL CHECK (route IN ('write_back', 'topic')),
    record uuid NOT NULL,
    type text NOT NULL,
    tenant text NOT NULL,
    subject text NOT NULL,
    version bigint NOT NULL,
    operation text NOT NULL,
    remote_id text,
    result text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    due_at timestamptz NOT NULL DEFAULT now(),  -- ahead while someone is delivering it
    attempts integer NOT NULL DEFAULT 0,
    error text
);
CREATE INDEX ON @schema@.results (target_id, route, due_at);
CREATE INDEX ON @schema@.results (record, (id + 0));

-- Events that a target's own write-back caused.
CREATE TABLE @schema@.echoes (
    version bigint PRIMARY KEY,
    target_id integer NOT NULL REFERENCES @schema@.targets ON DELETE CASCADE,
    record uuid NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON @schema@.echoes (created_at);
