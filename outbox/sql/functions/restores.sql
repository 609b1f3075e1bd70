-- A restore or a failover can take back transactions whose events have already left.

-- A restart changes the time, and a restore in place the file.
CREATE OR REPLACE FUNCTION @schema@.server() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), pg_relation_filepath('@schema@.relay'))
$$;

-- Capture a page of them again as they are now, present or not. Returns how many.
-- Its settings are those of the trigger functions, so that it writes the same JSON.
CREATE OR REPLACE FUNCTION @schema@.recapture(page integer) RETURNS integer LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET datestyle = 'ISO, YMD'
SET intervalstyle = 'iso_8601' SET extra_float_digits = 1 SET bytea_output = 'hex' SET lc_monetary = 'C'
SET lock_timeout = '200ms'  -- In a deadlock with the application, this gives way.
AS $$
DECLARE
    kind @schema@.types;
    taken integer;
BEGIN
    SELECT t.* INTO kind FROM @schema@.forgotten f JOIN @schema@.types t ON t.folded = lower(f.type)
    WHERE t.relation IS NOT NULL LIMIT 1;
    IF NOT FOUND THEN
        RETURN 0;
    END IF;
    -- It stands in for a delete's transition table, from which capture takes only the keys.
    EXECUTE format('CREATE TEMPORARY TABLE old_rows ON COMMIT DROP AS SELECT %s FROM %s r LIMIT 0', (
        SELECT string_agg(format(CASE WHEN identifies THEN 'r.%I' ELSE 'NULL::text AS %I' END, name), ', ')
        FROM @schema@.naming_columns(kind)
    ), kind.relation);
    EXECUTE $fill$
        WITH gone AS (
            DELETE FROM @schema@.forgotten
            WHERE id = ANY (ARRAY(SELECT id FROM @schema@.forgotten WHERE lower(type) = ($1).folded LIMIT $2))
            RETURNING subject::jsonb || jsonb_strip_nulls(jsonb_build_object(coalesce(($1).tenant, ''), tenant)) AS key
        )
        INSERT INTO old_rows SELECT r.* FROM gone, jsonb_populate_record(NULL::old_rows, (
            SELECT jsonb_object_agg(coalesce(@schema@.column_of($1, field), ''), value)
            FROM jsonb_each(gone.key) AS part (field, value))) r
    $fill$ USING kind, page;
    GET DIAGNOSTICS taken = ROW_COUNT;
    -- A trigger's rows are locked by the write that fired it. These are not, so lock before reading them.
    EXECUTE format('SELECT @schema@.lock_lanes(array_agg(@schema@.lane_id(own_lane))) FROM (%s) c',
        @schema@.changes_sql(kind, ARRAY['old_rows r'], false));
    EXECUTE @schema@.capture_sql(kind.folded, 'DELETE', kind.relation, '');
    RETURN taken;
END $$;
REVOKE ALL ON FUNCTION @schema@.recapture FROM PUBLIC;
