-- What capture needs to know of a table. This locks nothing, unlike pg_partition_tree.
SELECT
    c.oid,
    c.oid::regclass::text,
    (pg_identify_object('pg_class'::regclass, c.oid, 0)).identity,
    CASE
        WHEN c.relkind NOT IN ('r', 'p') THEN 'is not a table; capture the tables beneath it'
        WHEN c.relispartition THEN format('is a partition; capture %%s', pg_partition_root(c.oid))
        WHEN c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent))
            THEN 'uses inheritance, whose keys are not unique across tables; publish its changes instead'
        WHEN EXISTS (SELECT FROM pg_foreign_table WHERE pg_partition_root(ftrelid) = c.oid)
            THEN 'has a foreign partition, whose changes no trigger sees; publish its changes instead'
        WHEN NOT has_schema_privilege(c.relnamespace, 'USAGE')
            THEN format('is closed to us; GRANT USAGE ON SCHEMA %%s TO %%I', c.relnamespace::regnamespace, current_user)
        WHEN NOT (has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'TRIGGER'))
            THEN format('is closed to us; GRANT SELECT, TRIGGER ON %%s TO %%I', c.oid::regclass, current_user)
        WHEN row_security_active(c.oid)
            THEN format('hides rows from us by row-level security; ALTER ROLE %%I BYPASSRLS', current_user)
    END,
    ARRAY(
        SELECT jsonb_build_array(
            a.attname, a.attnum, a.attnotnull, t.typcategory,
            t.typcategory NOT IN ('A', 'C') AND t.typname NOT IN ('json', 'jsonb'),
            -- Without a length, and integers at their widest, so that widening a column needs no `laneway init`.
            CASE WHEN t.oid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN 'pg_catalog.int8'
                ELSE format('%%s.%%I', t.typnamespace::regnamespace, t.typname) END)
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum
    ),
    ARRAY(
        SELECT jsonb_build_array(i.indisprimary, (
            SELECT jsonb_agg(a.attname ORDER BY n)
            FROM unnest(i.indkey[0:i.indnkeyatts - 1]) WITH ORDINALITY AS k (number, n)
            JOIN pg_attribute a ON (a.attrelid, a.attnum) = (c.oid, number)
        ))
        FROM pg_index i
        WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
    )
FROM pg_class c
WHERE c.oid = coalesce(%(oid)s::oid, to_regclass(%(table)s))
