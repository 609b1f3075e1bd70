SELECT r.route, count(*), extract(epoch FROM now() - min(r.created_at))::float8, max(r.error)
FROM targets t JOIN results r ON r.target_id = t.id
WHERE (t.deployment, t.name) = (%s, %s)
GROUP BY 1 ORDER BY 1
