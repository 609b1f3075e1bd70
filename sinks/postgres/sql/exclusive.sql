-- The unique and exclusion indexes of table $1. With each: its name if it is deferrable, and the columns that
-- it reads, each with whether null sets a row apart in it, whether it is in a foreign key, and its type's category.
SELECT (SELECT format('%s.%I', connamespace::regnamespace, conname) FROM pg_constraint
        WHERE conindid = indexrelid AND conrelid = indrelid AND contype IN ('u', 'x') AND condeferrable),
       coalesce((
           SELECT json_agg(json_build_array(
               attname,
               NOT attnotnull AND NOT typnotnull AND to_jsonb(i) -> 'indnullsnotdistinct' IS DISTINCT FROM 'true',
               EXISTS (SELECT FROM pg_constraint WHERE conrelid = indrelid AND contype = 'f' AND attnum = ANY (conkey)),
               typcategory
           ) ORDER BY attnum DESC)
           FROM pg_attribute JOIN pg_type AS t ON t.oid = atttypid
           WHERE attrelid = indrelid AND (
               attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
               OR indexprs IS NOT NULL AND attnum IN (
                   SELECT refobjsubid FROM pg_depend
                   WHERE (classid, objid, refobjid) = ('pg_class'::regclass, indexrelid, indrelid)))
       ), '[]')
FROM pg_index AS i
WHERE indrelid = $1::oid AND (indisunique OR indisexclusion)
