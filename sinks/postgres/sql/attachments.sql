-- What belongs to table $1 or rests on it, and would not pass to a successor. Each is a phrase.
WITH given (live) AS (VALUES ($1::regclass))
SELECT pg_describe_object('pg_constraint'::regclass, oid, 0) FROM pg_constraint, given
WHERE contype = 'f' AND live IN (conrelid, confrelid)
UNION ALL
SELECT pg_describe_object('pg_trigger'::regclass, oid, 0) FROM pg_trigger, given WHERE tgrelid = live AND NOT tgisinternal
UNION ALL
SELECT 'row-level security' FROM pg_class, given WHERE oid = live AND relrowsecurity
UNION ALL
SELECT 'partitions or inheritance' FROM pg_inherits, given WHERE live IN (inhrelid, inhparent)
UNION ALL
SELECT pg_describe_object('pg_publication'::regclass, prpubid, 0) FROM pg_publication_rel, given WHERE prrelid = live
UNION ALL
SELECT DISTINCT pg_describe_object(classid, objid, 0)
FROM given JOIN pg_depend ON (refclassid, refobjid) = ('pg_class'::regclass, live)
LEFT JOIN pg_rewrite AS r ON (classid, objid) = ('pg_rewrite'::regclass, r.oid) LEFT JOIN pg_class AS c ON c.oid = r.ev_class
WHERE classid = 'pg_proc'::regclass OR c.relkind <> 'v'
