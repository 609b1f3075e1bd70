-- What capture needs to know of a table.
SELECT
    c.oid,
    c.oid::regclass::text,
    CASE
        WHEN c.relkind NOT IN ('r', 'p') THEN 'is not a table; capture the tables beneath it'
        WHEN c.relispartition THEN format('is a partition; capture %%s', pg_partition_root(c.oid))
        WHEN c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent))
            THEN 'uses inheritance, whose keys are not unique across tables; publish its changes instead'
        WHEN EXISTS (
            SELECT FROM pg_partition_tree(c.oid) t JOIN pg_class p ON p.oid = t.relid WHERE p.relkind = 'f'
        ) THEN 'has a foreign partition, whose changes no trigger sees; publish its changes instead'
        WHEN NOT (has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'TRIGGER'))
            THEN format('is closed to us; GRANT SELECT, TRIGGER ON %%s TO %%I', c.oid::regclass, current_user)
        WHEN row_security_active(c.oid)
            THEN format('hides rows from us by row-level security; ALTER ROLE %%I BYPASSRLS', current_user)
    END,
    (
        SELECT jsonb_object_agg(a.attname, jsonb_build_object(
            'number', a.attnum,
            'required', a.attnotnull,
            'scalar', t.typcategory NOT IN ('A', 'C') AND t.typname NOT IN ('json', 'jsonb')
        ))
        FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    ),
    (
        SELECT jsonb_agg(jsonb_build_object('primary', i.indisprimary, 'columns', (
            SELECT jsonb_agg(a.attname) FROM pg_attribute a
            WHERE a.attrelid = c.oid AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
        )))
        FROM pg_index i
        WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
    )
FROM pg_class c
WHERE c.oid = to_regclass(%(table)s)
