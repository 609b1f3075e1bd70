-- The columns of each index of table $1 that ON CONFLICT can use.
SELECT ARRAY(
    SELECT attname::text FROM pg_attribute
    WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
)
FROM pg_index
WHERE indrelid = $1::regclass
  AND indisunique AND indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL
