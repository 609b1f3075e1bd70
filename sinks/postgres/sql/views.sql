-- The views that read table $1 directly, each with the statement that binds it to whatever has that name then.
SELECT DISTINCT c.oid::regclass::text, format('CREATE OR REPLACE VIEW %s %s AS %s',
    c.oid::regclass, 'WITH (' || array_to_string(c.reloptions, ', ') || ')', pg_get_viewdef(c.oid))
FROM pg_depend JOIN pg_rewrite AS r ON (classid, objid) = ('pg_rewrite'::regclass, r.oid)
JOIN pg_class AS c ON c.oid = r.ev_class
WHERE (refclassid, refobjid) = ('pg_class'::regclass, $1::regclass) AND c.relkind = 'v'
