-- An effect target's lanes that wait without having failed, each kind with its oldest as the example.
SELECT DISTINCT ON (head.error_code)
    head.error_code, count(*) OVER (PARTITION BY head.error_code), l.link_key, head.error
FROM targets t
JOIN effect_targets e ON e.target_id = t.id
JOIN lanes l ON l.target_id = t.id
CROSS JOIN LATERAL (SELECT error_code, error, due_at FROM held WHERE lane_id = l.id ORDER BY id LIMIT 1) head
WHERE (t.deployment, t.name) = (%s, %s) AND head.error_code IN ('waiting', 'throttled', 'busy') AND head.due_at IS NOT NULL
ORDER BY head.error_code, l.id
