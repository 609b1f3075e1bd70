-- What shows that a type's events no longer add up to its records. It is written in the transaction that
-- finds it, and each target turns a token that it has not seen into a doubt in the ledger.
CREATE TABLE @schema@.evidence (
    type text NOT NULL,   -- in lower case
    cause text NOT NULL,  -- A later finding of the same cause takes the place of an earlier one.
    token uuid NOT NULL DEFAULT gen_random_uuid(),
    detail text NOT NULL,
    weak boolean NOT NULL DEFAULT false,     -- worth a comparison, but not an operator's time
    lasting boolean NOT NULL DEFAULT false,  -- the cause is still there, so no repair can end it
    noted_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (type, cause)
);

-- Nobody noted what these tables held when their capture began. The targets that ran them take this token as seen.
INSERT INTO @schema@.evidence (type, cause, token, detail)
SELECT folded, 'earlier_rows', '00000000-0000-0000-0000-000000000000', 'its table may have rows from before its capture'
FROM @schema@.types WHERE relation IS NOT NULL;

-- Rows that left by DROP or DETACH. Many people keep those in a copy, so no repair removes them unasked.
CREATE TABLE @schema@.departures (
    type text NOT NULL,
    version bigint NOT NULL,  -- above that of each of their events
    region text,              -- a condition on the key's columns that each of them meets; null for any key
    PRIMARY KEY (type, version)
);

-- Which database the topics belong to. A copy takes this row along, and so can tell that it is one.
CREATE TABLE @schema@.source (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    database text,                          -- the cluster's system identifier and the database's oid
    adoption uuid,                          -- new at each `laneway adopt`
    addresses text[] NOT NULL DEFAULT '{}'  -- as host:port
);
INSERT INTO @schema@.source DEFAULT VALUES;

-- Has a row once the relay has looked for transactions that this server lost. A crash or a promotion empties it.
CREATE UNLOGGED TABLE @schema@.examined (singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton));
-- The id of the topic that it read then, and how far it read each partition.
ALTER TABLE @schema@.relay ADD COLUMN examined_topic text, ADD COLUMN examined_to bigint[];

-- Records in the topic that have no row in the outbox, while the relay finds out whether they are repeats.
CREATE UNLOGGED TABLE @schema@.unexplained (
    id text PRIMARY KEY,
    version bigint NOT NULL,
    partition integer NOT NULL,
    time timestamptz,
    type text NOT NULL,
    tenant text,
    subject text NOT NULL,
    link_key text NOT NULL
);

-- How far the topics had been filled when each type was first declared. None of its events lies before that.
CREATE TABLE @schema@.births (
    type text NOT NULL,
    topic_id text NOT NULL,
    partition integer NOT NULL,
    next_offset bigint NOT NULL,
    PRIMARY KEY (type, topic_id, partition)
);
-- The row with no topic only says that the type is known.
INSERT INTO @schema@.births SELECT folded, '', 0, 0 FROM @schema@.types;

-- Much changes a table's rows without firing a trigger. The catalog shows it, against a snapshot that is kept here.

CREATE TABLE @schema@.watched (
    label text PRIMARY KEY,  -- in the names of its triggers
    type text NOT NULL,      -- in lower case
    schema_name name NOT NULL,  -- Whichever table has this name is the one that is meant.
    table_name name NOT NULL,
    relation regclass,  -- The table of the snapshot. A restore changes its oid here, and not there.
    had_rows boolean NOT NULL,  -- when its capture began
    views text[] NOT NULL DEFAULT '{}',  -- those that a joined type's query reads
    snapshot jsonb,  -- null until the first look
    digest text,
    used integer[],  -- the columns that the type's records are made of
    partitions oid[] NOT NULL DEFAULT '{}',
    regions jsonb NOT NULL DEFAULT '{}',  -- The condition of each partition, which cannot be asked once it is gone.
    mend_at timestamptz  -- when to try again to install what is missing
);

-- What a trigger leaves for the next look. It has no constraint, so a writer can neither wait nor fail here.
CREATE TABLE @schema@.remarks (
    label text NOT NULL,
    relation oid NOT NULL,
    place tid,    -- A captured row in a partition that no look has seen. Any other row came with the partition.
    failure text  -- Or else why a write was not captured in full.
) WITH (vacuum_truncate = false);

-- There is no snapshot from before this migration, but triggers that are missing now were missing then.
INSERT INTO @schema@.evidence (type, cause, detail)
SELECT DISTINCT type, 'triggers', 'a table or a partition lacked its triggers before the upgrade'
FROM (
    SELECT folded, relation FROM @schema@.types WHERE relation IS NOT NULL
    UNION SELECT type, relation FROM @schema@.routes
) AS captured (type, relation), LATERAL (
    SELECT relation UNION SELECT inhrelid FROM pg_inherits WHERE pg_partition_root(inhrelid) = relation
) AS members (member)
WHERE 4 > (
    SELECT count(*) FROM pg_trigger
    WHERE tgrelid = member AND tgenabled IN ('O', 'A') AND starts_with(tgname, 'laneway_' || left(type, 30) || '_'))
ON CONFLICT DO NOTHING;

CREATE TYPE @schema@.change AS (
    subject text, tenant text, own_lane text, link_key text, deleted boolean, payload text);

DROP FUNCTION IF EXISTS @schema@.capture_sql, @schema@.mark_sql, @schema@.shortcut_sql, @schema@.probe_sql,
    @schema@.follow, @schema@.restate_documents;

-- The rest stops writers until the commit. It takes its locks in the order in which `publish` does.

-- `laneway init` pins a type's fields: `columns` lists them, whether or not the configuration does.
ALTER TABLE @schema@.types
    -- The column behind each name of `column_numbers`, as it was last seen. A dump keeps only the names.
    ADD COLUMN column_names jsonb,
    ADD COLUMN table_columns jsonb,  -- every column that the table had then, and its number
    ADD COLUMN left_out jsonb,       -- the column behind each name of `except_columns`
    ADD COLUMN future_unless text,   -- Under "*", a later column is sent unless its name matches this.
    ADD COLUMN outputs jsonb;        -- for a joined type, the column of its query behind each field

ALTER TABLE @schema@.deployment ADD COLUMN money_digits integer NOT NULL DEFAULT 2,  -- by the database's locale
    ADD COLUMN money_locale text NOT NULL DEFAULT 'C';  -- C for any that has two digits

-- Its body is state, which `set_tripwire` writes and no upgrade may reset. So it is not among the functions.
CREATE FUNCTION @schema@.tripwire() RETURNS integer LANGUAGE sql AS 'SELECT NULL::integer';

-- The default is the domain's, since Debezium reads NULL as 0 in a column whose own default is a function.
CREATE DOMAIN @schema@.tripped AS integer;
ALTER TABLE @schema@.outbox ADD COLUMN tripped @schema@.tripped;
ALTER DOMAIN @schema@.tripped SET DEFAULT @schema@.tripwire();

-- Postgres 15.18 and its contemporaries can leave an unlogged sequence unreadable on a promoted standby, which fails
-- every write. This comes last, since a writer that waited for the sequence would fail once it is gone.
-- The new one also lifts the next version to the clock. A backend may have raised the version of a record by itself,
-- as OpenSearch does in an update by query.
DROP SEQUENCE @schema@.last_server;
CREATE SEQUENCE @schema@.last_server AS bigint MINVALUE -9223372036854775808;
