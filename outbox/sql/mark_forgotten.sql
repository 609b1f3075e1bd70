-- Forgotten records of joined types are made again by their query, and must not be captured as bare rows.
-- A streamed row cannot be read in its place among the changes, so it is left to the repair.
WITH streamed AS (
    DELETE FROM @schema@.forgotten f USING @schema@.watched w WHERE w.type = lower(f.type COLLATE "C") AND streamed
), gone AS (
    DELETE FROM @schema@.forgotten f USING @schema@.queries q WHERE q.type = lower(f.type COLLATE "C")
    RETURNING q.type, f.subject::jsonb, f.tenant, f.link_key
)
INSERT INTO @schema@.dirty (route, type, key, tenant, lane) SELECT 'root', * FROM gone
