-- What is still unexplained was lost, unless its row has become visible since. Returns the types.
WITH lost AS (
    SELECT * FROM @schema@.unexplained u
    WHERE (SELECT o.id::text FROM @schema@.outbox o WHERE o.version = u.version) IS DISTINCT FROM u.id
), noted AS (
    INSERT INTO @schema@.forgotten (type, tenant, subject, link_key)
    SELECT type, tenant, subject, link_key FROM lost ON CONFLICT DO NOTHING
)
SELECT lower(type COLLATE "C"), count(*) FROM lost GROUP BY 1
