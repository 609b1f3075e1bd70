-- The open transactions that have taken a version: nextval keeps its lock on the sequence until they end.
-- A prepared transaction has no process, and may change its name.
SELECT CASE WHEN pid IS NOT NULL THEN virtualtransaction ELSE 'prepared' END, pid
FROM pg_locks
WHERE locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation = %s::regclass
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
