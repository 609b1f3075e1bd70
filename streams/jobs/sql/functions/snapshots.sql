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

-- Read the rows that `selection`, a WHERE clause and what follows it, picks of the table called r. It takes no lane.
-- Each column comes as one value, with a zero byte between its rows. Payloads are null unless all are small.
CREATE OR REPLACE FUNCTION @schema@.scan_rows(type text, selection text, max_row_bytes integer)
RETURNS TABLE (subjects bytea, tenants bytea, lanes bytea, payloads bytea) LANGUAGE plpgsql
SET timezone = 'UTC' SET datestyle = 'ISO, YMD'
SET intervalstyle = 'iso_8601' SET extra_float_digits = 1 SET bytea_output = 'hex' SET lc_monetary = 'C'
SET enable_seqscan = off SET jit = off SET row_security = off SET lock_timeout = '200ms'
AS $$
DECLARE
    kind @schema@.types;
    subject text;
    own_lane text;
BEGIN
    SELECT * INTO STRICT kind FROM @schema@.types t WHERE t.folded = type;
    EXECUTE format('LOCK TABLE %s IN ACCESS SHARE MODE', kind.relation);
    -- The usual key, spelt as the general expressions would, at a third of their cost.
    SELECT format('%L || r.%I::text || ''}''', '{' || to_json(kind.key[1])::text || ':', attname),
        format('%L || r.%I::text', kind.name || ':', attname)
    INTO subject, own_lane FROM pg_attribute
    WHERE (attrelid, attname) = (kind.relation, @schema@.column_of(kind, kind.key[1])) AND attnotnull
        AND atttypid = ANY ('{int2,int4,int8}'::regtype[]) AND cardinality(kind.key) = 1 AND kind.tenant IS NULL;
    RETURN QUERY EXECUTE format($query$
        SELECT string_agg(textsend(subject), $2), string_agg(textsend(coalesce(tenant, '')), $2),
            string_agg(textsend(lane), $2),
            CASE WHEN bool_and(coalesce(octet_length(payload) <= $1, false))
                THEN string_agg(textsend(payload), $2) FILTER (WHERE octet_length(payload) <= $1) END
        FROM (
            SELECT %s AS subject, %s AS tenant, coalesce(%s, %s) AS lane, CASE WHEN NOT (%s) THEN %s END AS payload
            FROM %s r %s
        ) picked
    $query$,
        coalesce(subject, @schema@.subject_sql(kind)), @schema@.tenant_sql(kind), @schema@.link_sql(kind),
        coalesce(own_lane, @schema@.own_lane_sql(kind)), format('coalesce(%s, false)', @schema@.risky_sql(kind)),
        @schema@.payload_sql(kind), kind.relation, selection
    ) USING max_row_bytes, '\x00'::bytea;
END $$;
REVOKE ALL ON FUNCTION @schema@.scan_rows FROM PUBLIC;
