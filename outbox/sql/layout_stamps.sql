-- For each of these types, a text that changes with the type, and with any column or index of its tables.
SELECT t.folded, md5(concat(t::text, ARRAY(
    SELECT xmin::text FROM pg_attribute WHERE attrelid = ANY (tables)
    UNION ALL SELECT indexrelid::text FROM pg_index WHERE indrelid = t.relation
    ORDER BY 1)))
FROM @schema@.types t,
    array_append(ARRAY(SELECT r.relation::oid FROM @schema@.routes r WHERE r.type = t.folded), t.relation::oid) AS tables
WHERE t.folded = ANY (%s) AND t.relation IS NOT NULL
