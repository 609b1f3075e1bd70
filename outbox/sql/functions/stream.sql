-- The WAL relay's beginning, its checkpoints and its end.
--
-- Altering a sequence waits for each transaction that has used it, and holds up the next. So no transaction has
-- events on both sides of a switch.

CREATE OR REPLACE PROCEDURE @schema@.open_stream(slot name) LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    first bigint;
BEGIN
    IF NOT EXISTS (SELECT FROM @schema@.stream) THEN
        ALTER SEQUENCE @schema@.stamping RESTART;
        ALTER SEQUENCE @schema@.versions OWNED BY NONE;
        PERFORM nextval('@schema@.stamping');
        first := @schema@.next_version();
        INSERT INTO @schema@.stream (name, publication, version, first_streamed, lsn)
        VALUES (slot, @schema@.publication_stamp(slot), first, first, (
            SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots
            WHERE slot_name = slot AND database = current_database()));
        UPDATE @schema@.relay SET receipts = int8range(first, NULL);
    END IF;
    UPDATE @schema@.stream SET closing = false WHERE closing AND @schema@.is_stamping();
    UPDATE @schema@.relay SET kind = 'wal' WHERE kind <> 'wal';
END $$;

-- Once no table's rows are left in the WAL, it is known how many versions the relay will still give. The sequence goes
-- on above them, and the relay stops at the signal. Returns false if it is too early for that.
CREATE OR REPLACE FUNCTION @schema@.close_stream() RETURNS boolean LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET lock_timeout = '200ms' AS $$
DECLARE
    closing_id bigint;
BEGIN
    IF EXISTS (SELECT FROM @schema@.signals WHERE closes) THEN
        RETURN true;
    END IF;
    ALTER SEQUENCE @schema@.stamping RESTART;
    ALTER SEQUENCE @schema@.versions OWNED BY NONE;
    IF EXISTS (SELECT FROM @schema@.watched WHERE streamed) OR NOT EXISTS (
        SELECT FROM @schema@.stream WHERE closing AND (lsn IS NULL OR NOT EXISTS (
            SELECT FROM @schema@.layouts UNION ALL SELECT FROM @schema@.signals WHERE version IS NULL AND type IS NOT NULL))
    ) THEN
        RAISE lock_not_available;
    END IF;
    INSERT INTO @schema@.signals (id, closes) VALUES (@schema@.next_version(), true) RETURNING id INTO closing_id;
    UPDATE @schema@.relay SET receipts = int8range(lower(receipts), closing_id + 1);
    PERFORM setval('@schema@.versions', sum(count)::bigint + (SELECT count(*) FROM @schema@.outbox) + greatest(
        closing_id, max(floor), (SELECT version FROM @schema@.stream),
        (extract(epoch FROM clock_timestamp()) * 1000000)::bigint))
    FROM @schema@.signals WHERE version IS NULL;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- The relay's session waits for no commit. This one is to last as the application's do, and at least on this server.
CREATE OR REPLACE PROCEDURE @schema@.commit_durably() LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit TO DEFAULT;
    PERFORM set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'local'), true);
END $$;

-- Kafka has all up to here. `answers` has id, version and last. Returns false if another relay has taken over.
CREATE OR REPLACE FUNCTION @schema@.checkpoint(
    own_epoch bigint, place json, durable boolean, sent bigint[], answers json, topic text, partitions integer[],
    ends bigint[]
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    answered @schema@.signals;
BEGIN
    UPDATE @schema@.stream SET
        lsn = (place ->> 'lsn')::bigint, done = (place ->> 'done')::bigint, version = (place ->> 'version')::bigint,
        reached_at = coalesce(to_timestamp(nullif((place ->> 'time')::bigint, 0) / 1e6), reached_at), broken = false
    WHERE epoch = own_epoch;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF durable THEN
        CALL @schema@.commit_durably();
    END IF;
    DELETE FROM @schema@.outbox WHERE version = ANY (sent);
    INSERT INTO @schema@.relayed AS r
    SELECT topic, *, (place ->> 'version')::bigint FROM unnest(partitions, ends) ORDER BY 2
    ON CONFLICT (topic_id, partition) DO UPDATE
    SET next_offset = greatest(r.next_offset, excluded.next_offset), version = greatest(r.version, excluded.version);
    FOR answered IN SELECT * FROM json_populate_recordset(NULL::@schema@.signals, answers) LOOP
        UPDATE @schema@.signals SET version = answered.version, last = answered.last WHERE id = answered.id
        RETURNING type, layout INTO answered.type, answered.layout;
        UPDATE @schema@.departures SET stamp = answered.version WHERE version = answered.id;
        CONTINUE WHEN answered.type IS NULL;
        DELETE FROM @schema@.layouts WHERE type = answered.type;
        INSERT INTO @schema@.layouts SELECT answered.type, answered.layout WHERE answered.layout IS NOT NULL;
    END LOOP;
    RETURN true;
END $$;

REVOKE ALL ON ROUTINE @schema@.open_stream, @schema@.close_stream, @schema@.checkpoint FROM PUBLIC;
