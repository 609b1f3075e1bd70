-- The WAL relay cannot read again what it sent after its checkpoint. An outbox row among that must not get a second
-- version, and a streamed row's event is covered by the doubt. `wire.py` has the form of these ids.
WITH sent AS (
    SELECT id, version, ('x0' || substr(id, 21, 3) || right(id, 12))::bit(64)::bigint AS cause
    FROM @schema@.unexplained WHERE id ~ '^[0-9a-f]{8}-[0-9a-f]{4}-8[0-9a-f]{2}a-8[0-9a-f]{3}-[0-9a-f]{12}$'
), removed AS (
    DELETE FROM @schema@.outbox WHERE version IN (SELECT cause FROM sent) RETURNING version
), raised AS (
    UPDATE @schema@.stream SET version = greatest(version, (SELECT max(version) FROM sent))
)
DELETE FROM @schema@.unexplained WHERE id IN (
    -- A transaction's id is far below any receipt, which comes from the clock.
    SELECT id FROM sent WHERE cause IN (TABLE removed) OR cause < 1e15)
