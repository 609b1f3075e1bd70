-- The own lane of the row `r`, spelt as changes_sql spells it.
CREATE FUNCTION @schema@.own_lane_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN format(
    '@schema@.shortened(%s%L || coalesce(%s, %L))',
    CASE WHEN kind.tenant IS NOT NULL THEN format(
        'coalesce(@schema@.escaped(nullif(%1$s, %2$L)) || %3$L, %2$L) || ', @schema@.text_sql(kind, kind.tenant), '', '/'
    ) END,
    kind.name,
    (SELECT string_agg(format(
        CASE cardinality(kind.key) WHEN 1 THEN '%L || %s' ELSE '%L || @schema@.escaped(%s)' END,
        ':', @schema@.text_sql(kind, field)
    ), ' || ' ORDER BY n) FROM unnest(kind.key) WITH ORDINALITY AS part (field, n)),
    '');

-- Most statements write one row, and for that capture_sql's plan takes longer to start than to run. This
-- writes a shortcut to go before it: a PL/pgSQL block that makes the same event and returns. Whatever is
-- unusual it leaves to the full statement: a changed key or tenant, a row that is gone, or too many bytes.
--
-- Only text leaves its query. A variable of a column's type would fail the write once that type is changed.
CREATE FUNCTION @schema@.shortcut_sql(type text, operation text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    kind @schema@.types;
    tenant text := 'NULL::text';
    subject text;
    identity text;
    matches text;
BEGIN
    SELECT * INTO kind FROM @schema@.types t WHERE t.folded = type;
    IF operation NOT IN ('INSERT', 'UPDATE') OR row_security_active(kind.relation)
        OR NOT has_table_privilege(kind.relation, 'SELECT') THEN
        RETURN '';
    END IF;
    SELECT
        string_agg(format(
            '%L || coalesce(@schema@.key_json(to_jsonb(%s)), %L)',
            CASE n WHEN 1 THEN '{' ELSE ',' END || to_json(field)::text || ':', value, 'null'
        ), ' || ' ORDER BY n) || ' || ''}''',
        string_agg(value, ', ')
    INTO subject, identity
    FROM unnest(kind.key) WITH ORDINALITY AS part (field, n), @schema@.value_sql(kind, field) AS value;
    IF kind.tenant IS NOT NULL THEN
        tenant := format('nullif(%s, %L)', @schema@.text_sql(kind, kind.tenant), '');
        identity := identity || ', ' || @schema@.value_sql(kind, kind.tenant);
    END IF;

    -- The operators find the row by its index. The images say that it is spelt the same.
    SELECT string_agg(format(
        '%1$s %2$s (SELECT %1$s FROM new_rows r)', @schema@.value_sql(kind, field), @schema@.equals_sql(kind, field)
    ), ' AND ') INTO matches
    FROM unnest(kind.key || kind.tenant) AS field
    JOIN pg_attribute ON attrelid = kind.relation AND attname = @schema@.column_of(kind, field)
    WHERE attnotnull OR field = ANY (kind.key);
    SELECT matches || string_agg(format(
        ' AND record_image_eq(ROW(%1$s), (SELECT ROW(%1$s) FROM %2$s r))', identity, source
    ), '') INTO matches
    FROM unnest(CASE operation WHEN 'UPDATE' THEN '{new_rows,old_rows}' ELSE '{new_rows}'::text[] END) AS source;

    RETURN format($block$
        DECLARE
            subject text; tenant text; own_lane text; lane text; payload text;
        BEGIN
            PERFORM FROM new_rows OFFSET 1 LIMIT 1;
            IF NOT FOUND THEN
                SELECT %1$s, %2$s, %3$s, %4$s, %5$s INTO subject, tenant, own_lane, lane, payload
                FROM %6$s r WHERE %7$s;
                IF octet_length(payload) <= %8$s AND octet_length(subject) <= 8192 THEN
                    IF @schema@.lock_lanes(ARRAY[@schema@.lane_id(own_lane) %9$s]) THEN
                        INSERT INTO @schema@.outbox (version, type, subject, operation, link_key, tenant, extras, payload)
                        VALUES (@schema@.next_version(), %10$L, subject, 'upsert', coalesce(lane, own_lane),
                            left(tenant, 256), CASE WHEN tenant IS NULL THEN '' ELSE 't' END, payload);
                        RETURN NULL;
                    END IF;
                END IF;
            END IF;
        END;
    $block$,
        subject, tenant, @schema@.own_lane_sql(kind), @schema@.link_sql(kind), @schema@.payload_sql(kind),
        kind.relation, matches, (SELECT max_event_bytes FROM @schema@.deployment),
        CASE WHEN kind.link_literals IS NOT NULL THEN ', @schema@.lane_id(coalesce(lane, own_lane))' END,
        kind.name
    );
END $$;
