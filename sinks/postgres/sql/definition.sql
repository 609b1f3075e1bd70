-- The columns of table $1, each with the type of its elements if it is an array.
SELECT attname, coalesce(e.typname, t.typname), atttypmod, e.oid IS NOT NULL, col_description(attrelid, attnum)
FROM pg_attribute
JOIN pg_type AS t ON t.oid = atttypid
LEFT JOIN pg_type AS e ON e.oid = t.typelem AND t.typcategory = 'A'
WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
