-- Writes the statement that turns a table's changed rows into events, for the table as it is now.
-- `laneway init` pastes it into a trigger function, where its plan is cached. Once the table no longer fits
-- that text, the trigger asks here on every write: slower, but the application's write goes through.

-- The column behind a configured field, following a rename. Null if it was dropped.
CREATE FUNCTION @schema@.column_of(kind @schema@.types, field text) RETURNS name LANGUAGE sql STABLE
RETURN (
    SELECT attname FROM pg_attribute
    WHERE attrelid = kind.relation AND NOT attisdropped AND (
        attname = field OR attrelid = kind.numbered_in AND attnum = (kind.column_numbers ->> field)::integer)
    ORDER BY attname = field DESC LIMIT 1
);

-- The functions below return SQL text about a row of the table, called r.

CREATE FUNCTION @schema@.value_sql(kind @schema@.types, field text) RETURNS text LANGUAGE sql STABLE
RETURN coalesce('r.' || quote_ident(@schema@.column_of(kind, field)), 'NULL::text');

CREATE FUNCTION @schema@.text_sql(kind @schema@.types, field text) RETURNS text LANGUAGE sql STABLE
RETURN format('@schema@.key_text(to_jsonb(%s)) COLLATE "C"', @schema@.value_sql(kind, field));

-- An extension's type has its `=` outside our search path, and no other would use the index.
CREATE FUNCTION @schema@.equals_sql(kind @schema@.types, field text) RETURNS text LANGUAGE sql STABLE
RETURN coalesce((
    SELECT format('OPERATOR(%s.=)', o.oprnamespace::regnamespace)
    FROM pg_attribute a
    JOIN pg_type declared ON declared.oid = a.atttypid
    JOIN pg_type base ON base.oid = coalesce(nullif(declared.typbasetype, 0), declared.oid)
    JOIN pg_operator o
        ON (o.oprname, o.oprleft, o.oprright, o.oprnamespace) = ('=', base.oid, base.oid, base.typnamespace)
    WHERE a.attrelid = kind.relation AND a.attname = @schema@.column_of(kind, field)
), '=');

CREATE FUNCTION @schema@.link_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN coalesce((
    SELECT format('@schema@.shortened(nullif(%s, %L))', string_agg(
        quote_literal(literal) || CASE WHEN field IS NULL THEN '' ELSE ' || ' || @schema@.text_sql(kind, field) END,
        ' || ' ORDER BY n), '')
    FROM unnest(kind.link_literals, kind.link_fields) WITH ORDINALITY AS part (literal, field, n)
    HAVING count(*) > 0
), 'NULL::text');

-- to_json, as to_jsonb raises on a json column that holds U+0000.
CREATE FUNCTION @schema@.payload_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN kind.columns IS NULL THEN 'to_json(r.*)::text' ELSE (
    SELECT format('(SELECT to_json(p.*)::text FROM (SELECT %s) p)', string_agg(
        format('%s AS %I', @schema@.value_sql(kind, field), field), ', ' ORDER BY n))
    FROM unnest(kind.columns) WITH ORDINALITY AS listed (field, n)
    WHERE @schema@.column_of(kind, field) IS NOT NULL
) END;

-- A query for the present state of the records in `sources`, each a FROM item called r with the table's
-- columns. It gives subject, tenant, own_lane, link_key, deleted, payload, and the key as k1, k2 and so on.
--
-- Only keys are taken from the sources. The user's own trigger may have changed a row again, and the outer
-- statement would then publish the older state under the higher version. The price is an index lookup.
CREATE FUNCTION @schema@.changes_sql(kind @schema@.types, sources text[], reread boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    tenant constant text := CASE WHEN kind.tenant IS NULL THEN 'NULL::text'
        ELSE format('nullif(%s, %L)', @schema@.text_sql(kind, kind.tenant), '') END;
    subject text;
    own_lane text;
    keys text;
    matches text;
    touched text;
    current_row text;
BEGIN
    SELECT
        string_agg(format(
            '%L || coalesce(@schema@.key_json(to_jsonb(%s)), %L)',
            CASE n WHEN 1 THEN '{' ELSE ',' END || to_json(field)::text || ':', value, 'null'
        ), ' || ' ORDER BY n) || ' || ''}'' COLLATE "C"',
        string_agg(format(
            CASE cardinality(kind.key) WHEN 1 THEN '%L || %s' ELSE '%L || @schema@.escaped(%s)' END,
            ':', @schema@.text_sql(kind, field)
        ), ' || ' ORDER BY n),
        string_agg(format('%s AS k%s', value, n), ', ' ORDER BY n),
        string_agg(format('%s %s o.k%s', value, @schema@.equals_sql(kind, field), n), ' AND ')
    INTO subject, own_lane, keys, matches
    FROM unnest(kind.key) WITH ORDINALITY AS part (field, n), @schema@.value_sql(kind, field) AS value;

    -- Keys can be equal and yet spelt differently (citext), and then they are different records.
    matches := format('%s AND %s = o.subject', matches, subject);
    own_lane := format('%L || coalesce(%s, %L)', kind.name, own_lane, '');
    IF kind.tenant IS NOT NULL THEN
        own_lane := format('coalesce(@schema@.escaped(%s) || %L, %L) || %s', tenant, '/', '', own_lane);
        keys := format('%s, %s AS kt', keys, @schema@.value_sql(kind, kind.tenant));
        matches := format('%s AND %s IS NOT DISTINCT FROM o.tenant', matches, tenant) || coalesce((
            SELECT format(' AND r.%I %s o.kt', attname, @schema@.equals_sql(kind, kind.tenant))
            FROM pg_attribute  -- The unique index may begin with the tenant.
            WHERE attrelid = kind.relation AND attname = @schema@.column_of(kind, kind.tenant) AND attnotnull
        ), '');
    END IF;

    SELECT string_agg(format('SELECT %s FROM %s', needed, source), ' UNION ALL ') INTO touched
    FROM unnest(sources) AS source, (
        SELECT coalesce(string_agg(DISTINCT 'r.' || quote_ident(@schema@.column_of(kind, field)), ', '), '')
        FROM unnest(kind.key || kind.tenant || kind.link_fields) AS field
    ) AS columns (needed);

    current_row := CASE
        WHEN NOT reread THEN 'SELECT NULL::text, NULL::text'
        -- A row that we may not read is not a deleted row. An empty payload parks its lane instead.
        WHEN row_security_active(kind.relation) OR NOT has_table_privilege(kind.relation, 'SELECT')
            OR NOT has_schema_privilege((SELECT relnamespace FROM pg_class WHERE oid = kind.relation), 'USAGE')
            THEN 'SELECT ''''::text, NULL::text'
        -- LIMIT forces a lookup for each key. The plan is cached, and must suit one row as well as a million.
        ELSE format(
            'SELECT %s, %s FROM %s r WHERE %s LIMIT 1',
            @schema@.payload_sql(kind), @schema@.link_sql(kind), kind.relation, matches)
    END;

    RETURN format($query$
        SELECT o.*, n.payload IS NULL AS deleted, coalesce(n.payload, o.subject) AS payload,
            coalesce(CASE WHEN n.payload IS NULL THEN o.last_lane ELSE n.lane END, o.own_lane) AS link_key
        FROM (
            SELECT DISTINCT ON (1, 2)
                %s AS subject, %s AS tenant, @schema@.shortened(%s) AS own_lane, %s AS last_lane, %s
            FROM (%s) r
        ) o
        LEFT JOIN LATERAL (%s) n (payload, lane) ON true
    $query$, subject, tenant, own_lane, @schema@.link_sql(kind), keys, touched, current_row);
END $$;

CREATE FUNCTION @schema@.capture_sql(type text, operation text, written regclass, trigger_name name)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    kind @schema@.types;
    sources text[];
BEGIN
    SELECT * INTO kind FROM @schema@.types t
    WHERE t.folded = type AND t.relation IN (written, pg_partition_root(written));
    IF NOT FOUND THEN  -- A detached partition keeps its triggers.
        RETURN 'SELECT';
    END IF;
    IF operation = 'TRUNCATE' AND current_setting('transaction_isolation') NOT LIKE 'read %' THEN
        RAISE feature_not_supported USING MESSAGE = format(
            'Laneway captures %s, and above READ COMMITTED it cannot see every row that TRUNCATE removes; '
            'truncate at READ COMMITTED, or use DELETE', kind.relation);
    END IF;
    sources := CASE operation
        WHEN 'INSERT' THEN ARRAY['new_rows r']
        WHEN 'UPDATE' THEN ARRAY['old_rows r', 'new_rows r']
        WHEN 'DELETE' THEN ARRAY['old_rows r']
        -- TRUNCATE fires on each partition too. A parent lists only those that are newer than our triggers.
        ELSE ARRAY[format(
            '%s r WHERE r.tableoid = %s OR r.tableoid NOT IN (SELECT tgrelid FROM pg_trigger WHERE tgname = %L)',
            written, written::oid, trigger_name)]
    END;
    -- The WHERE clause runs once, before the first version is drawn. Whatever is too large for a record is
    -- left out or cut, so that the event parks its lane instead of failing the write or the relay.
    -- Deletes go first, to make room under a target's unique constraints.
    RETURN format($statement$
        WITH changes AS MATERIALIZED (%1$s)
        INSERT INTO @schema@.outbox (version, type, subject, operation, link_key, tenant, oversize, extras, payload)
        SELECT @schema@.next_version(), %2$L,
            CASE WHEN octet_length(c.subject) <= 8192 THEN c.subject ELSE '' END,
            CASE WHEN c.deleted THEN 'delete' ELSE 'upsert' END,
            c.link_key,
            left(c.tenant, 256),
            CASE WHEN octet_length(c.payload) > %3$s THEN octet_length(c.payload)::text END,
            CASE WHEN c.tenant IS NULL THEN '' ELSE 't' END
                || CASE WHEN octet_length(c.payload) > %3$s THEN 'o' ELSE '' END,
            CASE WHEN octet_length(c.payload) > %3$s THEN '' ELSE c.payload END
        FROM changes c
        WHERE (
            SELECT @schema@.lock_lanes(array_agg(@schema@.lane_id(l.own_lane)) %4$s) FROM changes l
        )
        ORDER BY c.deleted DESC, %5$s
    $statement$,
        @schema@.changes_sql(kind, sources, operation <> 'TRUNCATE'),
        kind.name,
        (SELECT max_event_bytes FROM @schema@.deployment),
        CASE WHEN kind.link_literals IS NOT NULL THEN '|| array_agg(@schema@.lane_id(l.link_key))' END,
        (SELECT string_agg('c.k' || n, ', ' ORDER BY n) FROM generate_subscripts(kind.key, 1) AS n)
    );
END $$;

-- A query that reads nothing, and fails wherever the pasted statements would.
CREATE FUNCTION @schema@.probe_sql(type text) RETURNS text LANGUAGE sql STABLE
SET search_path = pg_catalog, pg_temp
RETURN (
    SELECT format('%s FROM %s r WHERE false', string_agg(CASE
        WHEN field = ANY (kind.key || kind.tenant)
        THEN format('%1$s %2$s %1$s', @schema@.value_sql(kind, field), @schema@.equals_sql(kind, field))
        ELSE @schema@.value_sql(kind, field) END, ', '), kind.relation)
    FROM @schema@.types kind, jsonb_object_keys(kind.column_numbers) AS field
    WHERE kind.folded = type GROUP BY kind.relation
);
