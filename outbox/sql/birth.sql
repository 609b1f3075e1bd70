-- If the type is new, note how far the topics have been filled.
WITH born AS (INSERT INTO @schema@.births VALUES (%s, '', 0, 0) ON CONFLICT DO NOTHING RETURNING type)
INSERT INTO @schema@.births SELECT type, topic_id, partition, next_offset FROM born, @schema@.relayed
