-- Joined documents, the application's half: its writes only append marks.

CREATE OR REPLACE FUNCTION @schema@.route_value_sql(way @schema@.routes, field text) RETURNS text LANGUAGE sql STABLE
RETURN (
    SELECT 'r.' || quote_ident(attname) FROM pg_attribute
    WHERE attrelid = way.relation AND NOT attisdropped AND (
        attname = field OR attrelid = way.numbered_in AND attnum = (way.column_numbers ->> field)::integer)
    ORDER BY attname = field DESC LIMIT 1
);

-- As capture_sql: pasted into a trigger function, and asked on each write once the table no longer fits that.
CREATE OR REPLACE FUNCTION @schema@.mark_sql(
    type text, operation text, written regclass, trigger_name name, level text DEFAULT NULL
) RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    stale constant boolean :=
        operation = 'TRUNCATE' AND current_setting('transaction_isolation') NOT LIKE 'read %';
    closed constant boolean := operation = 'TRUNCATE' AND (
        row_security_active(written) OR NOT has_table_privilege(written, 'SELECT')
        OR NOT has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = written), 'USAGE'));
    kind @schema@.types;
    way @schema@.routes;
    sources text[];
    joining text[];
    watched text[];
    listed text;
    marks text[];
BEGIN
    SELECT * INTO kind FROM @schema@.types t WHERE t.folded = type;
    FOR way IN
        SELECT * FROM @schema@.routes w
        WHERE w.type = type AND w.route <> 'all' AND w.relation IN (written, pg_partition_root(written))
    LOOP
        sources := @schema@.sources_sql(way.relation, operation, written, trigger_name, level);
        joining := ARRAY(SELECT @schema@.route_value_sql(way, field) FROM unnest(way.columns) AS field);
        watched := ARRAY(SELECT @schema@.route_value_sql(way, field) FROM unnest(way.watched) AS field);
        IF way.route = 'root' AND (stale OR closed) THEN
            RAISE feature_not_supported USING MESSAGE = format(
                'Laneway makes documents of %s, and cannot see every row that this TRUNCATE removes; '
                'truncate at READ COMMITTED with the table open to its role, or use DELETE', way.relation);
        ELSIF stale OR closed OR array_position(joining, NULL) IS NOT NULL THEN
            -- Nobody can tell which documents changed, so all of them may have.
            marks := marks || $all$SELECT 'all', '[]'::jsonb, NULL::text, NULL::text$all$::text;
        ELSIF way.route = 'root' THEN
            SELECT string_agg(format(
                'SELECT %s, %s FROM %s', @schema@.identity_sql(kind), @schema@.link_sql(kind), source
            ), ' UNION ALL ') INTO listed FROM unnest(sources) AS source;
            marks := marks || format(
                'SELECT DISTINCT ON (k, t) %L, k, t, l FROM (%s) m (k, t, l)', way.route, listed);
        ELSE
            IF operation <> 'UPDATE' OR array_position(watched, NULL) IS NOT NULL THEN
                watched := '{}';
            END IF;
            SELECT string_agg(format(
                'SELECT jsonb_build_array(%s), json_build_array(%s)::text COLLATE "C", %s FROM %s',
                array_to_string(joining, ', '), array_to_string(watched, ', '), 3 - 2 * n, source
            ), ' UNION ALL ') INTO listed FROM unnest(sources) WITH ORDINALITY AS s (source, n);
            -- Old rows count 1 and new rows -1, so those that look the same cancel out. A null joins nothing.
            marks := marks || format(
                'SELECT DISTINCT %L, k, NULL::text, NULL::text FROM (%s) m (k, seen, sign) WHERE NOT k @> %L %s',
                way.route, listed, '[null]',
                CASE WHEN watched <> '{}' THEN 'GROUP BY k, seen HAVING sum(sign) <> 0' END);
        END IF;
    END LOOP;
    IF marks IS NULL THEN  -- A detached partition keeps its triggers.
        RETURN 'SELECT';
    END IF;
    RETURN format(
        'INSERT INTO @schema@.dirty (type, route, key, tenant, lane) SELECT %L, * FROM ((%s)) marks',
        type, array_to_string(marks, ') UNION ALL ('));
END $$;
