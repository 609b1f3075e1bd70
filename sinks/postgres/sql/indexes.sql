-- The columns of each whole, plain, unique index of table $1 in its order, and its name if it is deferrable.
SELECT ARRAY(
    SELECT attname::text FROM pg_attribute
    WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
    ORDER BY array_position(indkey::int2[], attnum)
), CASE WHEN NOT indimmediate THEN indexrelid::regclass::text END
FROM pg_index
WHERE indrelid = $1::regclass
  AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
