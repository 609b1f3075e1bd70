-- One statement, so that a discard cannot fall between the two halves and look like success.
-- A record with broken headers is stored without its version, so it is known by its place.
WITH target AS (SELECT id FROM targets WHERE (deployment, name) = (%(deployment)s, %(target)s))
SELECT true AS discarded, d.partition, d.link_key, d.id, d.error_code, d.error
FROM dead_letters d
WHERE (d.version = %(version)s OR d.version IS NULL AND (d.partition, d.kafka_offset) = (%(partition)s, %(offset)s))
  AND d.status = 'discarded' AND d.target_id + 0 = (TABLE target)
UNION ALL
SELECT false, l.partition, l.link_key, head.dead_letter_id, head.error_code, head.error
FROM held h
JOIN lanes l ON l.id = h.lane_id
CROSS JOIN LATERAL (SELECT * FROM held WHERE lane_id = l.id ORDER BY id LIMIT 1) head
WHERE (h.version = %(version)s OR h.version IS NULL AND (l.partition, h.kafka_offset) = (%(partition)s, %(offset)s))
  AND l.target_id + 0 = (TABLE target)
ORDER BY discarded DESC LIMIT 1
