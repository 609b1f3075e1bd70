-- Joined documents.

CREATE TABLE @schema@.queries (
    type text PRIMARY KEY,  -- in lower case
    search_path text NOT NULL,
    -- Both take the wanted records as $1, and give key, tenant and one value.
    lanes text NOT NULL,     -- from the root table: the link key
    documents text NOT NULL  -- from the user's query: the payload
);

-- The ways from a changed row to its documents. Each has its own queue of marks, and they take turns.
CREATE TABLE @schema@.routes (
    type text,
    route text,  -- 'root', 'all', or a digest of the joins
    relation regclass NOT NULL,
    marker text NOT NULL,     -- names the table's trigger function
    columns text[] NOT NULL,  -- A mark holds their values.
    watched text[],           -- An update counts only if it changes one of these, or of `columns`.
    column_numbers jsonb NOT NULL,  -- as in `types`
    numbered_in oid NOT NULL,
    lookup text,  -- Gives key and tenant for the mark $1, after the record $2, and at most $3 rows.
    error text,   -- why its marks cannot be worked off
    PRIMARY KEY (type, route)
);

-- No two marks can conflict, and a writer reads none, so marking never waits and never fails to serialize.
CREATE TABLE @schema@.dirty (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    origin bigint,  -- The oldest mark that this one stands in for. The barrier goes by it.
    since timestamptz NOT NULL DEFAULT clock_timestamp(),
    due timestamptz NOT NULL DEFAULT clock_timestamp(),
    type text NOT NULL,
    route text NOT NULL,
    key jsonb NOT NULL,  -- On the root route a record's key, and on the others an array of values.
    tenant text,
    lane text,    -- where a delete goes, since no row is left to tell
    reached jsonb -- the last record of a fan-out that is under way
) WITH (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false
);
CREATE INDEX ON @schema@.dirty (type, route, due);
CREATE INDEX ON @schema@.dirty (jsonb_hash(key)) WHERE route <> 'root';
