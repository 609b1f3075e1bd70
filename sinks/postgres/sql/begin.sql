-- The lock is the one that any write takes. Taken first, it keeps the table's shape as it is read here.
-- The settings make the text of a key, and the meaning of a time, the same for every role and server.
BEGIN;
{preamble}
SET LOCAL timezone = 'UTC';
SET LOCAL datestyle = 'ISO, YMD';
SET LOCAL intervalstyle = 'postgres';
SET LOCAL bytea_output = 'hex';
SET LOCAL extra_float_digits = 1;
SET LOCAL jit = off;
SET LOCAL lock_timeout = {table_ms};  -- Half the target's timeout, so that the error says what was waited for.
LOCK TABLE {table}, {fences} IN ROW EXCLUSIVE MODE;
SET LOCAL lock_timeout = {row_ms};
SELECT concat(
    t.oid,
    ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = t.oid ORDER BY attnum),
    ARRAY(SELECT oid FROM pg_attrdef WHERE adrelid = t.oid ORDER BY adnum),
    ARRAY(SELECT xmin FROM pg_index WHERE indrelid = t.oid ORDER BY indexrelid)
), EXISTS (SELECT FROM {waiting} WHERE relation = t.oid)
FROM (SELECT {table_text}::regclass::oid) AS t (oid)
