-- The statements that give table $2 the owner, the rights and the sequences of table $1.
WITH given (live, successor) AS (VALUES ($1::regclass, $2::regclass)),
rights AS (
    SELECT c.oid = live AS wanted, NULL::name AS attname, (aclexplode(relacl)).* FROM pg_class AS c, given
    WHERE c.oid IN (live, successor)
    UNION ALL
    SELECT true, attname, (aclexplode(attacl)).* FROM pg_attribute, given
    WHERE attrelid = live AND attname IN (SELECT attname FROM pg_attribute WHERE attrelid = successor AND NOT attisdropped)
)
SELECT statement FROM given, LATERAL (
    SELECT 1, format('ALTER TABLE %s OWNER TO %s', successor, relowner::regrole) FROM pg_class WHERE oid = live
    UNION ALL  -- Default privileges may have given the successor more.
    SELECT 2 + wanted::integer, CASE WHEN wanted
        THEN format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(attname) || ')', successor, role,
            CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        ELSE format('REVOKE ALL ON %s FROM %s', successor, role) END
    FROM rights, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') AS role WHERE wanted OR grantee <> grantor
    UNION ALL
    SELECT 4, format('ALTER SEQUENCE %s OWNED BY %s.%I', objid::regclass, successor, attname)
    FROM pg_depend JOIN pg_class AS s ON (classid, objid, s.relkind) = ('pg_class'::regclass, s.oid, 'S')
    JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
    WHERE (refclassid, refobjid, deptype) = ('pg_class'::regclass, live, 'a')
      AND attname IN (SELECT attname FROM pg_attribute WHERE attrelid = successor AND NOT attisdropped)
) AS each (turn, statement)
ORDER BY turn
