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

-- A restart changes the time, and a restore in place the file.
CREATE FUNCTION @schema@.server() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), pg_relation_filepath('@schema@.relay'))
$$;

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

-- Make every later version higher than `floor`. Writers draw from the sequence meanwhile, and the margin keeps
-- them from passing the new value before it is set.
CREATE FUNCTION @schema@.lift_versions(floor bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF @schema@.next_version() <= floor THEN
        PERFORM pg_advisory_xact_lock('pg_class'::regclass::integer, '@schema@.versions'::regclass::integer);
        PERFORM setval('@schema@.versions', greatest(floor, nextval('@schema@.versions') + 1000000));
    END IF;
END $$;
REVOKE ALL ON FUNCTION @schema@.lift_versions FROM PUBLIC;

-- A backend may have raised the version of a record by itself, as OpenSearch does in an update by query.
SELECT @schema@.lift_versions((extract(epoch FROM clock_timestamp()) * 1000000)::bigint) FROM @schema@.deployment;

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

CREATE FUNCTION @schema@.note_birth() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO @schema@.births VALUES (NEW.folded, '', 0, 0) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        INSERT INTO @schema@.births SELECT NEW.folded, topic_id, partition, next_offset FROM @schema@.relayed;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER note_birth AFTER INSERT ON @schema@.types FOR EACH ROW EXECUTE FUNCTION @schema@.note_birth();
