-- `laneway init` pins a type's fields. These functions find the column behind each, as the table is now.

-- The next two ask the server's caches, since a writer's snapshot may be older than a rename.
CREATE OR REPLACE FUNCTION @schema@.column_name(relation oid, number integer) RETURNS name LANGUAGE sql STABLE
RETURN CASE WHEN has_column_privilege(relation, number::smallint, 'SELECT') IS NOT NULL  -- It is not dropped.
    THEN (pg_identify_object_as_address('pg_class'::regclass, relation, number)).object_names[3] END;

CREATE OR REPLACE FUNCTION @schema@.columns_of(relation oid) RETURNS TABLE (number integer, name name)
LANGUAGE sql STABLE STRICT
BEGIN ATOMIC
    SELECT n, called
    FROM generate_series(1, coalesce((SELECT relnatts + 32 FROM pg_class WHERE oid = relation), 1600)) AS n,
        @schema@.column_name(relation, n) AS called
    WHERE called IS NOT NULL;
END;

-- The column that was pinned, under whatever name. If that is gone, or the numbers are of another table, the
-- one that has its last name, or else the field's, unless that is a column of `except_columns`.
CREATE OR REPLACE FUNCTION @schema@.pinned_column(kind @schema@.types, field text) RETURNS name
LANGUAGE plpgsql STABLE AS $$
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
CREATE OR REPLACE FUNCTION @schema@.fields_of(kind @schema@.types) RETURNS TABLE (n bigint, field text, name name)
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

-- The columns that name a row's record or its lane. Each comes once, though after a rename two fields can mean it.
CREATE OR REPLACE FUNCTION @schema@.naming_columns(kind @schema@.types)
RETURNS TABLE (name name, field text, identifies boolean) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT DISTINCT ON (name) name, field, n <= cardinality(kind.key || kind.tenant)
    FROM unnest(kind.key || kind.tenant || kind.link_fields) WITH ORDINALITY AS part (field, n),
        @schema@.column_of(kind, field) AS name
    WHERE name IS NOT NULL ORDER BY name, n;
END;
