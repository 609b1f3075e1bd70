-- A lane that holds an event from before the barrier. An offset from a deleted topic says nothing, but such
-- an event was parked before the barrier was set.
SELECT l.link_key, head.dead_letter_id, head.error_code, head.error
FROM targets t
JOIN lanes l ON l.target_id = t.id
CROSS JOIN LATERAL (SELECT * FROM held WHERE lane_id = l.id ORDER BY id LIMIT 1) head
WHERE (t.deployment, t.name) = (%(deployment)s, %(target)s)
  AND (head.kafka_offset < (%(ends)s::bigint[])[l.partition + 1] OR head.held_at < %(since)s)
LIMIT 1
