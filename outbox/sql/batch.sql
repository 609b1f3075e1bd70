-- The oldest of the rows that are wanted, from the floor: a cursor would skip a transaction that commits late.
-- The first row is taken whatever its size.
SELECT
    link_key, payload, extras,
    specversion, id::text, type, time, subject, operation, version::text AS sequence,
    tenant, traceparent, metadata, oversize, change, changed, old_values
FROM (
    SELECT *, sum(
        octet_length(payload) + octet_length(subject) + coalesce(octet_length(metadata), 0)
        + coalesce(octet_length(changed), 0) + coalesce(octet_length(old_values), 0)
    ) OVER (
        ORDER BY version ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ) AS bytes_before
    FROM (
        SELECT * FROM @schema@.outbox WHERE version >= %s::bigint AND @wanted@
        ORDER BY version LIMIT @rows@
    ) oldest
) measured
WHERE coalesce(bytes_before, 0) < @bytes@
ORDER BY version
