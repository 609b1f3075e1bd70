SELECT o.partition, o.state, o.detail, o.worker, greatest(extract(epoch FROM now() - o.seen_at), 0)::float8,
       o.topic_id, o.next_offset, o.writes, o.held, t.partitions
FROM targets t JOIN owners o ON o.target_id = t.id
WHERE (t.deployment, t.name) = (%s, %s)
ORDER BY o.partition
