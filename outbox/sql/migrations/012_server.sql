-- `last_server` was unlogged so that a crash forgot it. Postgres 15.18 and its contemporaries can leave an unlogged
-- sequence unreadable on a promoted standby, which failed every write. A crash also resets the statistics.
DROP SEQUENCE @schema@.last_server;
CREATE SEQUENCE @schema@.last_server AS bigint MINVALUE -9223372036854775808;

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
