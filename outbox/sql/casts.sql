-- A table's full name, and the type in which each column's marks are read: without a length, and integers
-- at their widest, so that widening a column needs no `laneway init`. Then the order of its primary key.
SELECT
    (pg_identify_object('pg_class'::regclass, %(table)s::oid, 0)).identity,
    jsonb_object_agg(a.attname, CASE
        WHEN t.oid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN 'pg_catalog.int8'
        ELSE format('%%s.%%I', t.typnamespace::regnamespace, t.typname) END),
    ARRAY(
        SELECT attname::text FROM pg_constraint, unnest(conkey) WITH ORDINALITY AS k (number, n), pg_attribute
        WHERE conrelid = %(table)s::oid AND contype = 'p' AND (attrelid, attnum) = (conrelid, number) ORDER BY n)
FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
WHERE a.attrelid = %(table)s::oid AND a.attnum > 0 AND NOT a.attisdropped
