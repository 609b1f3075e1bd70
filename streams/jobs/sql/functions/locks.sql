-- Whether another session has waited so long for this one that it will soon look for a deadlock. Were we then in
-- even the briefest wait for it, Postgres would make it the victim.
CREATE OR REPLACE FUNCTION @schema@.keeps_others_waiting() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    long_ago constant timestamptz := clock_timestamp() - current_setting('deadlock_timeout')::interval / 4;
BEGIN
    IF now() > long_ago THEN
        RETURN false;
    END IF;
    RETURN EXISTS (
        SELECT FROM pg_locks WHERE NOT granted AND waitstart < long_ago AND pg_backend_pid() = ANY (pg_blocking_pids(pid)));
END $$;

-- Lock the lanes that are free, and return the others. A job never waits, so that the application is never
-- the victim of a deadlock with it. After many failures, all that is left counts as busy.
CREATE OR REPLACE FUNCTION @schema@.try_lanes(lanes bigint[]) RETURNS bigint[]
LANGUAGE plpgsql SET lock_timeout = '1ms' AS $$
DECLARE
    busy bigint[] := '{}';
    first integer := 1;
    size integer := cardinality(lanes);
    failures integer := 0;
BEGIN
    WHILE first <= cardinality(lanes) AND failures < 100 AND NOT @schema@.keeps_others_waiting() LOOP
        BEGIN
            PERFORM @schema@.lock_lanes(lanes[first : first + size - 1]);
            first := first + size;
            size := size * 2;
        EXCEPTION WHEN lock_not_available THEN
            failures := failures + 1;
            IF size = 1 THEN
                busy := busy || lanes[first];
                first := first + 1;
            END IF;
            size := greatest(size / 8, 1);
        END;
    END LOOP;
    RETURN busy || lanes[first :];
END $$;
REVOKE ALL ON FUNCTION @schema@.try_lanes FROM PUBLIC;
