-- These functions return SQL text about a row of the table, called r.

CREATE OR REPLACE FUNCTION @schema@.value_sql(kind @schema@.types, field text) RETURNS text LANGUAGE sql STABLE
RETURN coalesce('r.' || quote_ident(@schema@.column_of(kind, field)), 'NULL::text');

CREATE OR REPLACE FUNCTION @schema@.text_sql(kind @schema@.types, field text) RETURNS text LANGUAGE sql STABLE
RETURN format('@schema@.key_text(to_jsonb(%s)) COLLATE "C"', @schema@.value_sql(kind, field));

-- An extension's type has its `=` outside our search path, and no other would use the index.
CREATE OR REPLACE FUNCTION @schema@.equals_sql(kind @schema@.types, field text) RETURNS text LANGUAGE sql STABLE
RETURN coalesce((
    SELECT format('OPERATOR(%s.=)', o.oprnamespace::regnamespace)
    FROM pg_attribute a, @schema@.base_of(a.atttypid) base JOIN pg_operator o
        ON (o.oprname, o.oprleft, o.oprright, o.oprnamespace) = ('=', base.oid, base.oid, base.typnamespace)
    WHERE a.attrelid = kind.relation AND a.attname = @schema@.column_of(kind, field)
), '=');

CREATE OR REPLACE FUNCTION @schema@.subject_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN (
    SELECT string_agg(format(
        '%L || coalesce(@schema@.key_json(to_jsonb(%s)), %L)',
        CASE n WHEN 1 THEN '{' ELSE ',' END || to_json(field)::text || ':', @schema@.value_sql(kind, field), 'null'
    ), ' || ' ORDER BY n) || ' || ''}'' COLLATE "C"'
    FROM unnest(kind.key) WITH ORDINALITY AS part (field, n)
);

CREATE OR REPLACE FUNCTION @schema@.tenant_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN kind.tenant IS NULL THEN 'NULL::text'
    ELSE format('nullif(%s, %L)', @schema@.text_sql(kind, kind.tenant), '') END;

CREATE OR REPLACE FUNCTION @schema@.keys_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN (
    SELECT string_agg(format('%s AS k%s', @schema@.value_sql(kind, field), n), ', ' ORDER BY n)
    FROM unnest(kind.key) WITH ORDINALITY AS part (field, n)
);

-- Finds it by its index, given a row o with its key as k1, k2 and so on. The index may begin with the tenant, o.kt.
CREATE OR REPLACE FUNCTION @schema@.lookup_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN (
    SELECT string_agg(format('%s %s o.k%s', @schema@.value_sql(kind, field), @schema@.equals_sql(kind, field),
        CASE WHEN n <= cardinality(kind.key) THEN n::text ELSE 't' END), ' AND ' ORDER BY n)
    FROM unnest(kind.key || kind.tenant) WITH ORDINALITY AS part (field, n)
    LEFT JOIN pg_attribute ON attrelid = kind.relation AND attname = @schema@.column_of(kind, field)
    WHERE n <= cardinality(kind.key) OR attnotnull
);

-- Its key and its tenant, as a mark has them.
CREATE OR REPLACE FUNCTION @schema@.identity_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN (
    SELECT format('jsonb_build_object(%s), %s',
        string_agg(format('%L, %s', field, @schema@.value_sql(kind, field)), ', '), @schema@.tenant_sql(kind))
    FROM unnest(kind.key) AS field
);

-- Spelt as `own_lane` spells it.
CREATE OR REPLACE FUNCTION @schema@.own_lane_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN format(
    '@schema@.shortened(%s%L || coalesce(%s, %L))',
    CASE WHEN kind.tenant IS NOT NULL
        THEN format('coalesce(@schema@.escaped(%s) || %L, %L) || ', @schema@.tenant_sql(kind), '/', '') END,
    kind.name,
    (SELECT string_agg(format(
        CASE cardinality(kind.key) WHEN 1 THEN '%L || %s' ELSE '%L || @schema@.escaped(%s)' END,
        ':', @schema@.text_sql(kind, field)
    ), ' || ' ORDER BY n) FROM unnest(kind.key) WITH ORDINALITY AS part (field, n)),
    '');

CREATE OR REPLACE FUNCTION @schema@.link_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN coalesce((
    SELECT format('@schema@.shortened(nullif(%s, %L))', string_agg(
        quote_literal(literal) || CASE WHEN field IS NULL THEN '' ELSE ' || ' || @schema@.text_sql(kind, field) END,
        ' || ' ORDER BY n), '')
    FROM unnest(kind.link_literals, kind.link_fields) WITH ORDINALITY AS part (literal, field, n)
    HAVING count(*) > 0
), 'NULL::text');

-- Whether making its payload may fail: a value may be too large for JSON, and a virtual column may raise.
CREATE OR REPLACE FUNCTION @schema@.risky_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN (
    SELECT CASE WHEN bool_or(attgenerated = 'v') THEN 'true' WHEN count(*) = 0 THEN 'false'
        ELSE format('greatest(%s) > 100000', string_agg(format('pg_column_size(r.%I)', name), ', ' ORDER BY n)) END
    FROM @schema@.fields_of(kind) LEFT JOIN pg_attribute ON (attrelid, attname) = (kind.relation, name)
);

-- A trigger's rows as a FROM item called r. Postgres leaves their virtual columns to us.
CREATE OR REPLACE FUNCTION @schema@.source_sql(relation oid, rows text) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = relation AND attgenerated = 'v')
    THEN rows || ' r'
    ELSE (
        SELECT format('(SELECT %s FROM %s given) r', string_agg(
            CASE WHEN attgenerated = 'v'
                THEN format('(%s)::%s AS ', pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod))
                ELSE '' END || quote_ident(name), ', ' ORDER BY number), rows)
        FROM @schema@.columns_of(relation) LEFT JOIN pg_attribute ON (attrelid, attnum) = (relation, number)
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (relation, number)
    ) END;

-- The rows that a trigger has fired for, the old before the new. A row trigger passes them as $1 and $2. Without
-- a `level` they are old_rows and new_rows as they stand.
CREATE OR REPLACE FUNCTION @schema@.sources_sql(
    relation oid, operation text, written regclass, trigger_name name, level text
) RETURNS text[] LANGUAGE sql STABLE
RETURN CASE operation
    -- TRUNCATE fires on each partition too. A parent lists only those that lack the trigger.
    WHEN 'TRUNCATE' THEN ARRAY[format(
        '%s r WHERE r.tableoid = %s OR r.tableoid NOT IN (SELECT tgrelid FROM pg_trigger WHERE tgname = %L)',
        written, written::oid, trigger_name)]
    ELSE ARRAY(
        SELECT CASE WHEN level IS NULL THEN name || ' r'
            ELSE @schema@.source_sql(relation, CASE level WHEN 'ROW' THEN format('(SELECT ($%s).*)', n) ELSE name END) END
        FROM (VALUES (1, 'old_rows', 'DELETE'), (2, 'new_rows', 'INSERT')) AS side (n, name, alone)
        WHERE operation IN (alone, 'UPDATE') ORDER BY n)
END;

-- The records that $1 names, as a FROM item. It is a JSON list of objects with the key's fields and the tenant's.
CREATE OR REPLACE FUNCTION @schema@.given_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN (
    SELECT format('(SELECT %s FROM json_to_recordset($1) given (%s)) r',
        string_agg(format('%s AS %I', CASE WHEN identifies THEN quote_ident(field) ELSE 'NULL::text' END, attname), ', '),
        string_agg(format('%I %s', field, format_type(atttypid, atttypmod)), ', ') FILTER (WHERE identifies))
    FROM @schema@.naming_columns(kind) JOIN pg_attribute ON (attrelid, attname) = (kind.relation, name)
);
