-- Remove the rows of records that were read from the topic, and return the versions that had no row.
-- The id must match too: anyone may produce a record with any version.
WITH seen AS (
    SELECT * FROM unnest(%(versions)s::bigint[], %(ids)s::uuid[], %(partitions)s::integer[], %(ends)s::bigint[])
        AS seen (version, id, partition, next_offset)
), removed AS (
    DELETE FROM @schema@.outbox o USING seen WHERE o.version = seen.version AND o.id = seen.id
    RETURNING seen.*
), noted AS (
    INSERT INTO @schema@.relayed AS r
    SELECT %(topic)s, partition, max(next_offset), max(version) FROM removed GROUP BY partition ORDER BY partition
    ON CONFLICT (topic_id, partition) DO UPDATE
    SET next_offset = greatest(r.next_offset, excluded.next_offset), version = greatest(r.version, excluded.version)
)
SELECT version FROM seen EXCEPT SELECT version FROM removed
