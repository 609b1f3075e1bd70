-- The largest groups, each with its oldest letter as the example, and the counts over all groups.
SELECT g.total, g.uncertain, g.type, g.error_code, g.count, example.id, example.error
FROM (
    SELECT d.type, d.error_code, count(*), min(d.id) AS first, (sum(count(*)) OVER ())::bigint AS total,
        (sum(count(*) FILTER (WHERE d.error_code = 'uncertain')) OVER ())::bigint AS uncertain
    FROM targets t JOIN dead_letters d ON d.target_id = t.id
    WHERE (t.deployment, t.name) = (%s, %s) AND d.status = 'dead'
    GROUP BY 1, 2 ORDER BY 3 DESC, 4 LIMIT %s
) g
JOIN dead_letters example ON example.id = g.first
ORDER BY g.count DESC, g.first
