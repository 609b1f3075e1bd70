-- The columns of table $1 that can be written, with each domain followed down to its base type.
WITH RECURSIVE typed AS (
    SELECT attnum, atttypid AS type, atttypmod AS modifier
    FROM pg_attribute
    WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    UNION ALL
    SELECT attnum, typbasetype, typtypmod FROM typed JOIN pg_type ON oid = type WHERE typtype = 'd'
)
SELECT a.attname,
       format_type(a.atttypid, a.atttypmod),
       format_type(type, modifier),
       format_type(type, -1),
       CASE WHEN a.attidentity <> ''
            THEN format('nextval(%L)', pg_get_serial_sequence(a.attrelid::regclass::text, a.attname))
            ELSE coalesce(pg_get_expr(d.adbin, d.adrelid), pg_get_expr(declared.typdefaultbin, 0))
       END,
       a.attidentity <> 'a',
       a.atttypid,
       a.attnotnull OR declared.typnotnull,
       base.typname IN ('interval', 'float4', 'float8')
           OR EXISTS (SELECT FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic)
FROM typed
JOIN pg_type AS base ON base.oid = type AND base.typtype <> 'd'
JOIN pg_attribute AS a ON a.attrelid = $1::regclass AND a.attnum = typed.attnum
JOIN pg_type AS declared ON declared.oid = a.atttypid
LEFT JOIN pg_attrdef AS d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
ORDER BY a.attnum
