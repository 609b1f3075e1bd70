-- Under the WAL relay, commit order makes the versions. What `next_version` gives is then a receipt, and whoever
-- needs a version, or a place among the events, asks the relay for it.

CREATE OR REPLACE FUNCTION @schema@.is_stamping() RETURNS boolean LANGUAGE sql
RETURN pg_sequence_last_value('@schema@.stamping') IS NOT NULL;

-- Returns the signal's id, or null under another relay.
CREATE OR REPLACE FUNCTION @schema@.signal(floor bigint DEFAULT 0, count integer DEFAULT 1) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    given bigint;
BEGIN
    IF @schema@.is_stamping() THEN
        INSERT INTO @schema@.signals (id, floor, count) VALUES (@schema@.next_version(), floor, count)
        RETURNING id INTO given;
    END IF;
    RETURN given;
END $$;

-- No event has a higher version. The margin is for what the WAL relay has sent since its checkpoint.
CREATE OR REPLACE FUNCTION @schema@.highest_version() RETURNS bigint LANGUAGE sql
RETURN CASE WHEN NOT @schema@.is_stamping() THEN @schema@.next_version() ELSE greatest(
    (SELECT version + 1000000 FROM @schema@.stream), (SELECT max(floor) FROM @schema@.signals WHERE version IS NULL),
    (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) END;

-- Make every later version higher than `floor`. Writers draw from the sequence meanwhile, and the margin keeps
-- them from passing the new value before it is set.
CREATE OR REPLACE FUNCTION @schema@.lift_versions(floor bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF @schema@.signal(floor) IS NULL AND @schema@.next_version() <= floor THEN
        PERFORM pg_advisory_xact_lock('pg_class'::regclass::integer, '@schema@.versions'::regclass::integer);
        PERFORM setval('@schema@.versions', greatest(floor, nextval('@schema@.versions') + 1000000));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @schema@.last_version() RETURNS bigint LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF @schema@.is_stamping() THEN
        IF current_setting('transaction_read_only')::boolean THEN
            RAISE read_only_sql_transaction USING MESSAGE =
                'under the WAL relay, last_version() writes a receipt; call it in the transaction that wrote';
        END IF;
        RETURN @schema@.signal();
    END IF;
    BEGIN
        RETURN currval('@schema@.versions');
    EXCEPTION WHEN object_not_in_prerequisite_state THEN
        RETURN NULL;
    END;
END $$;
COMMENT ON FUNCTION @schema@.last_version IS 'The version of the last event that this session wrote, or its receipt.';

REVOKE ALL ON FUNCTION @schema@.is_stamping, @schema@.signal, @schema@.highest_version, @schema@.lift_versions
FROM PUBLIC;
