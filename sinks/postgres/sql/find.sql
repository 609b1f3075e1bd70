-- The table that $1 names by the rules of SQL, or failing that, letter for letter.
SELECT format('%I.%I', n.nspname, c.relname)
FROM pg_class AS c
JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE c.oid = $2::oid
   OR n.nspname || '.' || c.relname = $1
   OR (c.relname::text = $1 AND pg_table_is_visible(c.oid))
ORDER BY c.oid = $2::oid DESC
LIMIT 1
