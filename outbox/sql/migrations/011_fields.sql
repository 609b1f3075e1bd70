-- `laneway init` pins a type's fields: `columns` lists them, whether or not the configuration does.

ALTER TABLE @schema@.types
    -- The column behind each name of `column_numbers`, as it was last seen. A dump keeps only the names.
    ADD COLUMN column_names jsonb,
    ADD COLUMN table_columns jsonb,  -- every column that the table had then, and its number
    ADD COLUMN left_out jsonb,       -- the column behind each name of `except_columns`
    ADD COLUMN future_unless text,   -- Under "*", a later column is sent unless its name matches this.
    ADD COLUMN outputs jsonb;        -- for a joined type, the column of its query behind each field

-- The next two ask the server's caches, since a writer's snapshot may be older than a rename.
CREATE FUNCTION @schema@.column_name(relation oid, number integer) RETURNS name LANGUAGE sql STABLE
RETURN CASE WHEN has_column_privilege(relation, number::smallint, 'SELECT') IS NOT NULL  -- It is not dropped.
    THEN (pg_identify_object_as_address('pg_class'::regclass, relation, number)).object_names[3] END;

CREATE FUNCTION @schema@.columns_of(relation oid) RETURNS TABLE (number integer, name name)
LANGUAGE sql STABLE STRICT
BEGIN ATOMIC
    SELECT n, called
    FROM generate_series(1, coalesce((SELECT relnatts + 32 FROM pg_class WHERE oid = relation), 1600)) AS n,
        @schema@.column_name(relation, n) AS called
    WHERE called IS NOT NULL;
END;

-- The column that was pinned, under whatever name. If that is gone, or the numbers are of another table, the
-- one that has its last name, or else the field's, unless that is a column of `except_columns`.
CREATE FUNCTION @schema@.pinned_column(kind @schema@.types, field text) RETURNS name LANGUAGE plpgsql STABLE AS $$
DECLARE
    numbered constant name := CASE WHEN kind.relation = kind.numbered_in
        THEN @schema@.column_name(kind.relation, (kind.column_numbers ->> field)::integer) END;
BEGIN
    IF numbered = field OR numbered IS NOT NULL AND kind.column_names IS NOT NULL THEN
        RETURN numbered;
    END IF;
    RETURN coalesce((
        SELECT name FROM @schema@.columns_of(kind.relation) WHERE name IN (field, kind.column_names ->> field)
            AND NOT EXISTS (
                SELECT FROM jsonb_each_text(kind.left_out) AS kept (given, last)
                WHERE name = coalesce(
                    CASE WHEN kind.relation = kind.numbered_in
                        THEN @schema@.column_name(kind.relation, (kind.table_columns ->> last)::integer) END,
                    (SELECT c.name FROM @schema@.columns_of(kind.relation) c WHERE c.name IN (last, given)
                     ORDER BY c.name = last DESC LIMIT 1)))
        ORDER BY name = field LIMIT 1
    ), numbered);
END $$;

-- Without its tenant a key would name another record, so it counts as dropped too.
CREATE OR REPLACE FUNCTION @schema@.column_of(kind @schema@.types, field text) RETURNS name LANGUAGE sql STABLE
RETURN CASE
    WHEN kind.tenant IS NOT NULL AND field = ANY (kind.key) AND @schema@.pinned_column(kind, kind.tenant) IS NULL
    THEN NULL ELSE @schema@.pinned_column(kind, field) END;

-- The fields that an event has now, in order, and the column behind each. `secret_names.py` says how a name is
-- spelt for the pattern, and which categories of type hold no secret.
CREATE FUNCTION @schema@.fields_of(kind @schema@.types) RETURNS TABLE (n bigint, field text, name name)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT n, field, name
    FROM unnest(kind.columns) WITH ORDINALITY AS listed (field, n), @schema@.column_of(kind, field) AS name
    WHERE name IS NOT NULL
    UNION ALL
    SELECT 2000 + number, name::text COLLATE "default", name FROM @schema@.columns_of(kind.relation)
    WHERE kind.future_unless IS NOT NULL AND kind.relation = kind.numbered_in
        AND number > (SELECT max(value::integer) FROM jsonb_each_text(kind.table_columns))
        AND name <> ALL (kind.columns) AND NOT kind.left_out ? name
        AND name NOT IN (SELECT value FROM jsonb_each_text(kind.column_names || kind.left_out))
        AND (
            regexp_replace(
                lower('_' || regexp_replace(name, '([a-z0-9])([A-Z])', '\1_\2', 'g') || '_'), '[^a-z0-9]+', '_', 'g'
            ) !~ (kind.future_unless COLLATE "C")
            OR EXISTS (
                SELECT FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
                WHERE (attrelid, attnum) = (kind.relation, number) AND typcategory IN ('B', 'D', 'E', 'T'))
        );
END;

-- to_json, as to_jsonb raises on a json column that holds U+0000.
CREATE OR REPLACE FUNCTION @schema@.payload_sql(kind @schema@.types) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN kind.columns IS NULL THEN 'to_json(r.*)::text' ELSE (
    SELECT format('(SELECT to_json(p.*)::text FROM (SELECT %s) p)', string_agg(
        format('r.%I AS %I', name, field), ', ' ORDER BY n))
    FROM @schema@.fields_of(kind)
) END;

-- What a pasted statement assumes of its table. It is worked out when the trigger's plan is made, and Postgres
-- makes that again whenever `relation` changes.
CREATE FUNCTION @schema@.shape(relation regclass, type text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN (
    SELECT md5(concat(@schema@.payload_sql(t), @schema@.link_sql(t))) FROM @schema@.types t WHERE t.folded = type
);

-- `documents` for a job, which delivers them itself. `keys` is a list of objects with the key's fields and the
-- tenant's. The version is null for a record that was busy, or is past `max_bytes`.
CREATE OR REPLACE FUNCTION @schema@.restate_documents(type_name text, keys json, max_bytes bigint, stamped boolean)
RETURNS TABLE (
    subject text, tenant text, link_key text, deleted boolean, payload text, size integer, stamp text,
    version bigint, metadata text
) LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET timezone = 'UTC' SET datestyle = 'ISO, YMD'
SET intervalstyle = 'iso_8601' SET extra_float_digits = 1 SET bytea_output = 'hex' SET lc_monetary = 'C'
AS $$
#variable_conflict use_column
DECLARE
    kind @schema@.types;
    wanted jsonb[];
BEGIN
    SELECT * INTO STRICT kind FROM @schema@.types t WHERE t.folded = type_name;
    EXECUTE (
        SELECT format(
            'SELECT ARRAY(SELECT DISTINCT to_jsonb(w) FROM'
            ' (SELECT %s FROM (SELECT * FROM json_to_recordset($1) given (%s)) r (%s)) w (key, tenant) ORDER BY 1)',
            @schema@.identity_sql(kind),
            string_agg(format('%I %s', field, format_type(atttypid, atttypmod)), ', '),
            string_agg(quote_ident(attname), ', '))
        FROM (SELECT DISTINCT unnest(kind.key || kind.tenant)) AS named (field)
        JOIN pg_attribute ON attrelid = kind.relation AND attname = @schema@.column_of(kind, field)
    ) INTO wanted USING keys;
    RETURN QUERY
    WITH made AS MATERIALIZED (
        SELECT *, sum(octet_length(payload)) OVER (ORDER BY version ROWS UNBOUNDED PRECEDING)
            - octet_length(payload) < max_bytes AS fits
        FROM @schema@.documents(type_name, wanted)
    ), failed AS (
        INSERT INTO @schema@.unsent
        SELECT @schema@.record_digest(type_name, subject, tenant), type_name, wanted[n] -> 'key', tenant, link_key
        FROM made WHERE version IS NOT NULL AND payload = '' ON CONFLICT DO NOTHING
    )
    SELECT d.subject, d.tenant, d.link_key, d.operation = 'delete', CASE WHEN fits THEN d.payload END,
        coalesce(d.oversize::integer, octet_length(d.payload)),
        CASE WHEN stamped THEN concat(d.operation, sha256(convert_to(d.payload, 'UTF8')), d.link_key) END,
        CASE WHEN fits THEN d.version END, d.metadata
    FROM made d ORDER BY d.version;
END $$;
