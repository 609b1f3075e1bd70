-- Remove rows that Kafka has acknowledged, and note where they end.
WITH removed AS (
    DELETE FROM @schema@.outbox WHERE version = ANY (%(versions)s::bigint[]) RETURNING version
)
INSERT INTO @schema@.relayed AS r
SELECT %(topic)s, *, (SELECT coalesce(max(version), 0) FROM removed)
FROM unnest(%(partitions)s::integer[], %(ends)s::bigint[]) ORDER BY 2
ON CONFLICT (topic_id, partition) DO UPDATE
SET next_offset = greatest(r.next_offset, excluded.next_offset), version = greatest(r.version, excluded.version)
