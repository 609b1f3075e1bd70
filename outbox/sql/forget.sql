-- Of records that were read from the topic, note those that this database never wrote.
INSERT INTO @schema@.forgotten (type, tenant, subject, link_key)
SELECT type, tenant, subject, link_key
FROM json_to_recordset(%s) seen (version bigint, id text, type text, tenant text, subject text, link_key text)
WHERE version > (SELECT coalesce(max(r.version), 0) FROM @schema@.relayed r)
  AND (SELECT o.id::text FROM @schema@.outbox o WHERE o.version = seen.version) IS DISTINCT FROM id
ON CONFLICT DO NOTHING
