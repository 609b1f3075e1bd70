-- The tables that are an application's: not Postgres's, an extension's or Laneway's, and no copy that Laneway manages.
SELECT c.oid, nspname, relname, format('%I.%I', nspname, relname),
       ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND NOT relispartition
  AND nspname !~ '^pg_' AND nspname <> 'information_schema'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
  AND NOT EXISTS (
      SELECT FROM pg_class m JOIN pg_attribute ON attrelid = m.oid AND attname = 'component'
      WHERE m.relnamespace = n.oid AND m.relname = 'migrations')
  AND strpos(coalesce(obj_description(c.oid, 'pg_class'), ''), '{"laneway":') = 0
ORDER BY nspname <> 'public', nspname, relname
