-- Each column of a table, or each of those given, with the type that is left under its domains and arrays.
WITH RECURSIVE layers AS (
    SELECT attnum, attname, attnotnull, atttypid AS type, atttypmod AS modifier, 0 AS arrays, 0 AS depth
    FROM pg_attribute WHERE attrelid = %(table)s::oid AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT n::smallint, name, false, type, modifier, 0, 0
    FROM unnest(%(names)s::name[], %(types)s::oid[], %(modifiers)s::integer[]) WITH ORDINALITY AS given (name, type, modifier, n)
    UNION ALL
    SELECT attnum, attname, attnotnull,
           CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
           CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE modifier END,
           arrays + (t.typtype <> 'd')::int, depth + 1
    FROM layers JOIN pg_type t ON t.oid = layers.type
    WHERE t.typtype = 'd' OR (t.typcategory = 'A' AND t.typelem <> 0)
)
SELECT DISTINCT ON (attnum)
    attname, attnotnull, arrays, modifier,
    CASE WHEN converted THEN 'json' WHEN builtin THEN t.typname::text ELSE 'text' END,
    col_description(%(table)s::oid, attnum),
    converted
FROM layers JOIN pg_type t ON t.oid = layers.type,
    LATERAL (SELECT t.typnamespace = 'pg_catalog'::regnamespace) AS origin (builtin),
    LATERAL (SELECT t.typtype = 'c' OR t.oid = 'record'::regtype OR NOT builtin AND EXISTS (
        SELECT FROM pg_cast WHERE (castsource, casttarget) = (t.oid, 'json'::regtype))) AS spelling (converted)
ORDER BY attnum, depth DESC
