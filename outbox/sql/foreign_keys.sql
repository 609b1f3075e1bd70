-- The foreign keys between a table and some others, in either direction: the other, our columns and its own.
SELECT DISTINCT other,
    ARRAY(SELECT attname::text FROM unnest(ours) WITH ORDINALITY AS k (number, n)
        JOIN pg_attribute ON (attrelid, attnum) = (this, number) ORDER BY n),
    ARRAY(SELECT attname::text FROM unnest(theirs) WITH ORDINALITY AS k (number, n)
        JOIN pg_attribute ON (attrelid, attnum) = (other, number) ORDER BY n)
FROM pg_constraint, LATERAL (
    VALUES (conrelid, conkey, confrelid, confkey), (confrelid, confkey, conrelid, conkey)
) AS side (this, ours, other, theirs)
WHERE contype = 'f' AND this = %(table)s::oid AND other = ANY (%(others)s::oid[])
ORDER BY 1, 2, 3
