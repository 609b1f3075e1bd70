-- What changes when a column of table $1 is converted or made anew, or when its storage is replaced.
SELECT 'the column ' || attname, concat_ws(' ', attnum, atttypid, atttypmod)
FROM pg_attribute
WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped
UNION ALL
SELECT 'the table ' || relname, relfilenode::text
FROM pg_class
WHERE oid = $1::oid OR oid IN (
    WITH RECURSIVE part AS (
        SELECT inhrelid FROM pg_inherits WHERE inhparent = $1::oid
        UNION ALL
        SELECT i.inhrelid FROM pg_inherits AS i JOIN part ON i.inhparent = part.inhrelid
    )
    TABLE part
)
