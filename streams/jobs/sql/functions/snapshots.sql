-- Lock these records as a live write would, read them, and give them fresh versions. `keys` is as given_sql takes
-- it. The version is null for a record that was busy, or is past `max_bytes`. Its `stamp` differs between two
-- readings only if an event of the record came, or will come, after the first.
-- The settings are those of the trigger functions, so that it writes the same JSON.
CREATE OR REPLACE FUNCTION @schema@.snapshot_rows(type text, keys json, max_bytes bigint, stamped boolean)
RETURNS TABLE (
    subject text, tenant text, link_key text, deleted boolean, payload text, size integer, stamp text, version bigint
) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET datestyle = 'ISO, YMD'
SET intervalstyle = 'iso_8601' SET extra_float_digits = 1 SET bytea_output = 'hex' SET lc_monetary = 'C'
SET enable_seqscan = off SET jit = off SET row_security = off SET work_mem = '32MB' SET lock_timeout = '200ms'
AS $$
DECLARE
    kind @schema@.types;
    source text;
    busy bigint[];
BEGIN
    SELECT * INTO STRICT kind FROM @schema@.types t WHERE t.folded = type;
    -- Before any lane, as TRUNCATE takes them in this order.
    EXECUTE format('LOCK TABLE %s IN ACCESS SHARE MODE', kind.relation);
    source := @schema@.given_sql(kind);

    -- A record's own lane keeps its state still. Only then can its link key be read, and that lane be locked.
    EXECUTE format('SELECT @schema@.try_lanes(array_agg(@schema@.lane_id(%s))) FROM %s',
        @schema@.own_lane_sql(kind), source) INTO busy USING keys;
    PERFORM @schema@.next_version();  -- It has seen to a restored sequence, so nextval will do.
    RETURN QUERY EXECUTE format($query$
        WITH states AS MATERIALIZED (
            SELECT subject, tenant, own_lane, link_key, deleted, octet_length(payload) AS size, %2$s AS stamp, %3$s,
                CASE WHEN octet_length(payload) <= $4 THEN payload ELSE '' END AS payload
            FROM (%1$s) o
        ), busy AS MATERIALIZED (
            SELECT unnest($2 || @schema@.try_lanes(array_agg(DISTINCT @schema@.lane_id(link_key)))) AS lane
            FROM states WHERE link_key <> own_lane
        )
        SELECT subject, tenant, link_key, deleted, CASE WHEN free THEN payload END, size, stamp,
            CASE WHEN free THEN nextval(%4$L) END
        FROM (
            SELECT *, @schema@.lane_id(own_lane) NOT IN (TABLE busy) AND @schema@.lane_id(link_key) NOT IN (TABLE busy)
                AND sum(octet_length(payload)) OVER earlier - octet_length(payload) < $3 AS free
            FROM states WINDOW earlier AS (ORDER BY deleted DESC, %3$s ROWS UNBOUNDED PRECEDING)
            ORDER BY deleted DESC, %3$s OFFSET 0
        ) measured
    $query$,
        @schema@.changes_sql(kind, ARRAY[source], true),
        CASE WHEN NOT stamped THEN 'NULL::text' ELSE format(
            'concat(md5(o.payload), o.deleted, (SELECT r.xmin FROM %s r WHERE %s LIMIT 1))',
            kind.relation, @schema@.lookup_sql(kind)) END,
        (SELECT string_agg('k' || n, ', ' ORDER BY n) FROM generate_subscripts(kind.key, 1) AS n),
        '@schema@.versions'
    ) USING keys, busy, max_bytes, (SELECT max_event_bytes FROM @schema@.deployment);
END $$;
REVOKE ALL ON FUNCTION @schema@.snapshot_rows FROM PUBLIC;
