-- Whether pg_restore is connected, and whether psql is at work, as it may be on a plain dump.
-- Any role may read another's application_name and locks, but not its state.
SELECT coalesce(bool_or(application_name = 'pg_restore'), false), coalesce(bool_or(
    application_name = 'psql'
    AND (state_change > clock_timestamp() - interval '1s' OR pid IN (SELECT pid FROM pg_locks))), false)
FROM pg_stat_activity WHERE datname = current_database()
