-- Settings under which table $1 can lose writes, or fences take room for nothing.
WITH RECURSIVE fenced (relation) AS (
    (SELECT relation FROM {fences} ORDER BY relation LIMIT 1)
    UNION ALL
    SELECT (SELECT f.relation FROM {fences} AS f WHERE f.relation > fenced.relation ORDER BY 1 LIMIT 1)
    FROM fenced WHERE relation IS NOT NULL
)
SELECT format('%s is off, so a crash of Postgres loses writes that are not sent again; turn it on', name)
FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off'
UNION ALL
SELECT format('%1$s is unlogged, so a crash empties it; run ALTER TABLE %1$s SET LOGGED', oid::regclass)
FROM pg_class WHERE oid = $1::regclass AND relpersistence = 'u'
UNION ALL
SELECT format('a dropped table left its fences; run DELETE FROM %s WHERE relation = %s', $2::text, relation)
FROM fenced WHERE relation IS NOT NULL AND NOT EXISTS (SELECT FROM pg_class WHERE oid = relation)
