-- Whoever writes an event calls lock_lanes and then next_version. The locks last until commit, so within
-- a lane version order is commit order. A record's default lane doubles as the lock of the record, and is
-- taken too when the event goes to another lane: that keeps a record's versions rising as it moves.

CREATE OR REPLACE FUNCTION @schema@.lane_id(link_key text) RETURNS bigint LANGUAGE sql IMMUTABLE
RETURN hashtextextended(link_key COLLATE "C", 0);

-- Always true, so that a statement can wait for it in a WHERE clause.
CREATE OR REPLACE FUNCTION @schema@.lock_lanes(lanes bigint[]) RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off AS $$
DECLARE
    -- Every relock leaves an index entry that the next one has to visit, which is quadratic in a long
    -- transaction on one lane. So recent locks are noted in a setting, which rolls back as they do.
    note constant text := 'laneway.locked_' || '@schema@.lane_locks'::regclass::oid;
    held bigint[] := nullif(current_setting(note, true), '');
    places tid[];
    place tid;
    wanted bigint;
    shared bigint[];
BEGIN
    IF cardinality(lanes) > 2 THEN
        -- In sorted order, or two statements could each hold what the other wants. Of a large statement, only
        -- the lanes that several rows share are worth noting.
        WITH listed AS (
            SELECT lane, count(*) AS uses FROM unnest(lanes) AS lane GROUP BY lane
        ), taken AS (
            INSERT INTO @schema@.lane_locks
            SELECT lane FROM listed WHERE (lane = ANY (held)) IS NOT TRUE ORDER BY 1 RETURNING ctid
        )
        SELECT ARRAY(TABLE taken), ARRAY(
            SELECT lane FROM listed WHERE uses > 1 OR cardinality(lanes) <= 16 ORDER BY uses DESC LIMIT 16)
        INTO places, shared;
        DELETE FROM @schema@.lane_locks WHERE ctid = ANY (places);
        RETURN set_config(note, (shared || held)[:64]::text, true) IS NOT NULL;
    ELSIF cardinality(lanes) > 0 THEN
        FOREACH wanted IN ARRAY ARRAY[least(lanes[1], lanes[2]), greatest(lanes[1], lanes[2])] LOOP
            CONTINUE WHEN wanted = ANY (held[:32]);  -- An older one moves to the front, so that it stays noted.
            IF (wanted = ANY (held)) IS NOT TRUE THEN
                INSERT INTO @schema@.lane_locks VALUES (wanted) RETURNING ctid INTO place;
                DELETE FROM @schema@.lane_locks WHERE ctid = place;
            END IF;
            held := wanted || held;
        END LOOP;
        RETURN set_config(note, held[:64]::text, true) IS NOT NULL;
    END IF;
    RETURN true;
END $$;

-- Lock the lanes that are free, and return the others. Waiting could make the application a deadlock's victim.
CREATE OR REPLACE FUNCTION @schema@.lock_free_lanes(lanes bigint[]) RETURNS bigint[] LANGUAGE plpgsql
SET lock_timeout = '2ms' AS $$
DECLARE
    half constant integer := cardinality(lanes) / 2;
BEGIN
    PERFORM @schema@.lock_lanes(lanes);
    RETURN '{}';
EXCEPTION WHEN lock_not_available THEN
    IF half = 0 THEN
        RETURN lanes;
    END IF;
    RETURN @schema@.lock_free_lanes(lanes[:half]) || @schema@.lock_free_lanes(lanes[half + 1:]);
END $$;

-- `last_server` stands for one life of one server: a restart changes its start, and a crash resets its statistics.
CREATE OR REPLACE FUNCTION @schema@.next_version() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    server constant bigint := hashtextextended(concat_ws(
        ' ', extract(epoch FROM pg_postmaster_start_time()), extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()),
        pg_relation_filepath('@schema@.versions')  -- A copy of the database has its own, under whatever name.
    ), 0);
BEGIN
    -- After a restore or a failover the sequence is behind what sinks have seen, and new writes would look
    -- stale. It rises more slowly than the clock in microseconds, so the clock is ahead of them all.
    IF pg_sequence_last_value('@schema@.last_server') IS DISTINCT FROM server THEN
        BEGIN
            -- Two sessions that both moved it could move it back. Rolling this block back frees the
            -- lock at once, and leaves the sequences as they were set.
            PERFORM pg_advisory_xact_lock('pg_class'::regclass::integer, '@schema@.versions'::regclass::integer);
            IF pg_sequence_last_value('@schema@.last_server') IS DISTINCT FROM server THEN
                -- Others may be drawing if the statistics were reset by hand. The margin stays ahead of them.
                PERFORM setval('@schema@.versions', clock) FROM (
                    SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) AS present (clock)
                WHERE clock > (SELECT nextval('@schema@.versions')) + 10000;
                PERFORM setval('@schema@.last_server', server);
            END IF;
            RAISE SQLSTATE 'LW000';
        EXCEPTION WHEN SQLSTATE 'LW000' THEN
            NULL;
        END;
    END IF;
    RETURN nextval('@schema@.versions');
END $$;

REVOKE ALL ON FUNCTION @schema@.lock_lanes, @schema@.lock_free_lanes, @schema@.next_version FROM PUBLIC;
