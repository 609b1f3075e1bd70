-- Take or renew the lease. A holder that was killed has no session; one that is frozen stops renewing.
WITH taken AS (
    UPDATE @schema@.relay SET holder = %(holder)s, holder_pid = pg_backend_pid(), renewed_at = now()
    WHERE kind = %(kind)s AND (
        holder IS NULL OR holder = %(holder)s
        OR renewed_at NOT BETWEEN now() - make_interval(secs => %(seconds)s) AND now() + interval '1 minute'
        OR NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = holder_pid)
    )
    RETURNING 1
)
SELECT kind, EXISTS (SELECT FROM taken) FROM @schema@.relay
