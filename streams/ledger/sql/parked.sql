SELECT count(*), coalesce(sum(l.held), 0)::bigint, extract(epoch FROM now() - min(head.held_at))::float8
FROM targets t
JOIN lanes l ON l.target_id = t.id
CROSS JOIN LATERAL (SELECT held_at FROM held WHERE lane_id = l.id ORDER BY id LIMIT 1) head
WHERE (t.deployment, t.name) = (%s, %s)
