-- Of records that were read from the topic, note those that are not in the outbox.
INSERT INTO @schema@.unexplained
SELECT * FROM json_to_recordset(%s) seen (
    id text, version bigint, partition integer, time timestamptz, type text, tenant text, subject text, link_key text)
WHERE (SELECT o.id::text FROM @schema@.outbox o WHERE o.version = seen.version) IS DISTINCT FROM id
ON CONFLICT DO NOTHING
